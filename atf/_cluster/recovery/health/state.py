"""A quick look at all that a test could leave out of order."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._cluster.core.scripts import run_script
from atf._cluster.read.node import Node, node_from, outage_of
from atf._cluster.read.queue import FORMAT, QueueRow, parse_queue
from atf._cluster.read.settings import called_for
from atf._errors import EnvironmentFailure, FormatError
from atf._formats import hostlist, live_settings
from atf._formats.live_settings import Values
from atf._formats.output import parse_record, split_records
from atf._hosts.base import Host, Process
from atf._hosts.side_by_side import where_reachable

if TYPE_CHECKING:
    from atf._cluster.engine import Engine
    from atf._formats.config import ConfigFile

#: Cluster seconds for the controller to answer.
_TIMEOUT = 20
#: Beyond this many hosts, only the controller's word on the nodes is taken.
_MOST_HOSTS = 32
_LARGEST_FILE = 16 << 20
_OUT_OF_SERVICE = re.compile(r"State=\S*(DOWN|DRAIN|FAIL)")

# Arguments: a config directory or nothing, process ids, and further paths.
_SURVEY = r"""
d=$1 pids=$2; shift 2
for p in $pids; do
    read -r _ _ state _ <"/proc/$p/stat" && [ "$state" = T ] && printf 'frozen|%s\0' "$p"
done
[ -z "$d" ] || set -- "$@" "$d"/*.conf "$d"/*.lua "$d"/*.yaml
for f; do [ ! -c "$f" ] || [ ! -L "$f" ] || printf 'link|%s|%s\0' "$(readlink -- "$f")" "$f"; done
LC_ALL=C stat -L --printf '%F|%a|%u:%g|0x%t 0x%T|%s|%i %z|%n\0' -- "$@"
exit 0
"""


class FileLocation(NamedTuple):
    host: Host
    path: str


class File(NamedTuple):
    content: bytes
    mode: int
    owner: str


class Device(NamedTuple):
    mode: int
    owner: str
    #: Major and minor, as for mknod.
    numbers: str
    #: What the path is a symbolic link to, if it is one.
    target: str = ""


@dataclass
class State:
    """A cluster at one moment, as far as our rights let us see."""

    #: The daemons that the config calls for, and that we can look for.
    needed: set[Daemon] = field(default_factory=set)
    running: set[Daemon] = field(default_factory=set)
    frozen: set[Daemon] = field(default_factory=set)
    files: dict[FileLocation, File] = field(default_factory=dict)
    #: Files that are there, but whose content is unknown.
    unread: set[FileLocation] = field(default_factory=set)
    #: What gres.conf names, with ``None`` for a device that is missing.
    devices: dict[FileLocation, Device | None] = field(default_factory=dict)
    #: The hosts whose files and devices were seen.
    reached: set[Host] = field(default_factory=set)
    unreachable: set[Host] = field(default_factory=set)
    #: Why the controller was not heard. If it was not, nodes and jobs are unknown.
    silence: str = ""
    #: The nodes that are out of service.
    outages: Mapping[str, Node] = field(default_factory=dict)
    #: Each live job, by its group: the test user's, or on a disposable cluster all.
    jobs: Mapping[int, QueueRow] = field(default_factory=dict)
    #: Those of their jobs that have ended, but are not yet off their nodes.
    completing: set[int] = field(default_factory=set)
    #: What scontrol can change in nodes, partitions and the controller.
    settings: Values = field(default_factory=dict)
    config: ConfigFile | None = None


@dataclass(frozen=True)
class _Layout:
    """What the config says there is to look at."""

    daemons: Sequence[Daemon] = ()
    includes: Sequence[str] = ()
    devices: Mapping[Host, Sequence[str]] = field(default_factory=dict)
    config: ConfigFile | None = field(default=None, compare=False)


class Observer:
    """Looks at one cluster, and reads again only the files that have changed since last time."""

    def __init__(self, engine: Engine, *, thorough: bool = False) -> None:
        self._engine = engine
        self._backend = backend = engine.backend
        #: Few sites let in a user without rights anywhere but on the login host.
        self._visits = backend.consent >= Consent.MODIFY
        self._most_hosts = None if thorough else _MOST_HOSTS
        self._layout: _Layout | None = None
        self._files: dict[FileLocation, File] = {}
        self._contents: dict[FileLocation, tuple[str, bytes]] = {}

    def observe(self) -> State:
        """Raises ``EnvironmentFailure`` if the login host or the controller's is out of reach."""
        known, self._layout = self._layout, self._layout or self._read_layout(_Layout())
        state = self._survey(self._layout)
        changed, self._files = state.files != self._files, state.files
        if known and changed:
            self._layout = self._read_layout(known)
            state = state if self._layout == known else self._survey(self._layout)
        state.config = self._layout.config
        if SLURMCTLD in state.frozen or SLURMCTLD in state.needed - state.running:
            state.silence = "it is frozen" if SLURMCTLD in state.frozen else "it is not running"
        else:
            self.ask_controller(state)
        return state

    def ask_controller(self, state: State) -> None:
        """Bring a state's nodes, jobs and settings up to date."""
        queries, login = self._engine.queries, self._backend.login
        whose = (
            [f"--user={self._engine.backend.test_user}"] if self._engine.session.is_shared else []
        )
        commands = [
            ["squeue", "--all", "--noheader", f"--Format={FORMAT}", *whose],
            ["scontrol", "--all", "--future", "show", "nodes"],
        ]
        if self._visits:
            commands += [
                ["scontrol", "--all", "show", "partitions"],
                ["scontrol", "show", "config"],
            ]

        def spawn(command: Sequence[str]) -> Process:
            env = {"SLURM_TIME_FORMAT": "%s"} if command[0] == "squeue" else None
            return queries.spawn(command, env, user=login.admin)

        first, *clients = map(spawn, commands)
        jobs = first.wait(_TIMEOUT)
        nodes, *rest = (client.wait(_TIMEOUT if jobs.ok else 0) for client in clients)
        if not jobs.ok:
            state.silence = " ".join((jobs.stderr or jobs.stdout).split()) or "no answer"
            return
        if not whose and "COMPLETING" in nodes.stdout:
            # The jobs may have been listed after an Epilog's end, and the nodes before.
            nodes = spawn(commands[1]).wait(_TIMEOUT)
        rows = [row for row in parse_queue(jobs.stdout) if row.is_active]
        state.jobs = {row.group: row for row in rows if row.state != "COMPLETING"}
        state.completing = {row.group for row in rows if row.state == "COMPLETING"}
        # A site may hide its nodes from us.
        out = filter(_OUT_OF_SERVICE.search, split_records(nodes.stdout, "NodeName"))
        state.outages = {n.name: n for n in map(node_from, map(parse_record, out)) if outage_of(n)}
        if rest and all(result.ok for result in (nodes, *rest)):
            state.settings = live_settings.parse(nodes.stdout, *(each.stdout for each in rest))

    def _read_layout(self, fallback: _Layout) -> _Layout:
        try:
            config = self._engine.store.read()
            if not self._visits:
                return _Layout(includes=config.paths())
            gres = self._engine.store.read("gres.conf")
            includes, daemons = [*config.paths(), *gres.paths()], called_for(config)
            if not self._is_small(config):
                daemons = [daemon for daemon in daemons if not daemon.node]
            # A host that was lost in this run is still tried, so that its return is noticed.
            off = set(self._backend.absent_nodes()) - {d.node for d in self._backend.unreachable}
            hosts = self._hosts_of([daemon for daemon in daemons if daemon.node not in off])
            nodes = {daemon.node: host for daemon, host in hosts.items() if daemon.node}
            return _Layout(list(hosts), includes, _devices(gres, config, nodes), config)
        except FormatError:
            return fallback

    def _is_small(self, config: ConfigFile) -> bool:
        nodes = config.nodes().items()
        hosts = {fields.get("nodehostname", name) for name, fields in nodes}
        return self._most_hosts is None or len(hosts) <= self._most_hosts

    def _hosts_of(self, daemons: Sequence[Daemon]) -> dict[Daemon, Host]:
        hosts = {}
        for daemon in daemons:
            with suppress(EnvironmentFailure):  # A cluster may have nodes that we cannot place.
                hosts[daemon] = self._backend.host_of(daemon)
        return hosts

    def _survey(self, layout: _Layout) -> State:
        backend, state = self._backend, State()
        daemons: dict[Host, list[Daemon]] = {}
        for daemon in layout.daemons:
            daemons.setdefault(backend.host_of(daemon), []).append(daemon)
        copies = list(backend.config_hosts())[: self._most_hosts]

        def visit(host: Host) -> None:
            pids = backend.pids(daemons[host]) if host in daemons else {}
            if lost := [backend.unreachable[d] for d in pids if d in backend.unreachable]:
                raise lost[0]
            state.needed.update(pids)
            state.running.update(daemon for daemon in pids if pids[daemon])
            with suppress(EnvironmentFailure):  # A container ends with its daemon.
                self._examine(host, state, layout, pids, has_config=host in copies)
                state.reached.add(host)

        visit(copies[0])
        others = {*copies, *daemons} - {copies[0]}
        state.unreachable = others - where_reachable(visit, others).keys()
        return state

    def _examine(
        self,
        host: Host,
        state: State,
        layout: _Layout,
        pids: Mapping[Daemon, list[int]],
        *,
        has_config: bool,
    ) -> None:
        devices = layout.devices.get(host, ())
        folder = str(self._backend.config_dir) if has_config else ""
        numbers = " ".join(str(pid) for own in pids.values() for pid in own)
        paths = [*devices, *(layout.includes if has_config else ())]
        output = run_script(host, f"examine {host.name}", _SURVEY, folder, numbers, *paths)
        state.devices.update(dict.fromkeys(FileLocation(host, path) for path in devices))
        links = {}
        for record in output.decode(errors="surrogateescape").split("\0"):
            match record.split("|", 6):
                case ["frozen", pid]:
                    state.frozen.update(daemon for daemon in pids if int(pid) in pids[daemon])
                case ["link", target, path]:
                    links[path] = target
                case ["character special file", mode, owner, major_minor, _, _, path]:
                    device = Device(int(mode, 8), owner, major_minor, links.get(path, ""))
                    state.devices[FileLocation(host, path)] = device
                case [kind, mode, owner, _, size, version, path] if kind.startswith("regular"):
                    place = FileLocation(host, path)
                    fits = int(size) <= _LARGEST_FILE and path not in devices
                    content = self._content(place, f"{size} {version}") if fits else None
                    if content is None:
                        state.unread.add(place)
                    else:
                        state.files[place] = File(content, int(mode, 8), owner)

    def _content(self, place: FileLocation, version: str) -> bytes | None:
        if self._contents.get(place, ("",))[0] != version:
            try:
                self._contents[place] = version, place.host.read(place.path)
            except (FileNotFoundError, EnvironmentFailure):  # It may be private.
                return None
        return self._contents[place][1]


def _devices(
    gres: ConfigFile, config: ConfigFile, hosts: Mapping[str, Host]
) -> dict[Host, list[str]]:
    """The device files that each host needs, given the host of each node."""
    found: dict[Host, dict[str, None]] = {}
    nodes = config.nodes()
    for key, value, rest in gres.statements():
        fields = {name.lower(): text for name, text in {key: value, **rest}.items()}
        if "file" in fields:
            named = hostlist.expand(fields["nodename"]) if "nodename" in fields else hosts
            for node in named:
                if node in hosts and fields.get("name", "") in nodes[node].get("gres", ""):
                    paths = hostlist.expand(fields["file"])
                    found.setdefault(hosts[node], {}).update(dict.fromkeys(paths))
    return {host: list(paths) for host, paths in found.items()}
