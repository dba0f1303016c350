"""``Standby``: the backend's side of the server."""

from __future__ import annotations

import os
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.sandbox.network import HOME_ADDRESS
from atf._backends.sandbox.slurm_files import TELL
from atf._backends.sandbox.standby.plan import AWAKE, DIRECTORY, OFF, Node, Plan
from atf._errors import DaemonError, EnvironmentFailure, FormatError
from atf._formats import config_places, hostlist
from atf._formats.config import ConfigDraft, ConfigFile
from atf._formats.config_resolve import dormant_nodes

if TYPE_CHECKING:
    from atf._backends.sandbox.builds import Builds
    from atf._backends.sandbox.host import InsideHost

_LOG = Path("/var/log/atf-standby.log")
_MAIN = f"import sys; sys.path.append(sys.argv[1]); from {__package__}.server import main; main()"
#: The fields of a node that bear on its registration.
_SHAPE = (
    *("boards", "cpus", "procs", "sockets", "socketsperboard", "corespersocket", "threadspercore"),
    *("gres", "corespeccount", "cpuspeclist", "memspeclimit", "parameters"),
    "restrictedcorespergpu",
)
#: Seconds for all nodes to register.
_TIMEOUT = 600


class Standby:
    """Does nothing until it is ``enable``d. ``command`` tells what starts a node's slurmd."""

    def __init__(
        self,
        login: InsideHost,
        builds: Builds,
        command: Callable[[str, ConfigFile], Sequence[str]],
    ) -> None:
        self._login = login
        self._builds = builds
        self._command = command
        #: With up to so many nodes, none rests.
        self._most_started: int | None = None
        self._plan: Plan | None = None
        #: All that went into it.
        self._basis: object = None
        self._resting: set[str] = set()

    @property
    def is_enabled(self) -> bool:
        return self._most_started is not None

    def enable(self, most_started: int) -> None:
        if self._most_started is None:
            self._most_started = most_started

    def absent(self) -> Collection[str]:
        """The nodes that rest or are powered down."""
        if self._plan is None and self._most_started is not None:
            self.follow(self._read("slurm.conf"))
        if self._plan is None:
            return ()
        return self._resting.difference(self._names_in(AWAKE)).union(self._names_in(OFF))

    def resting(self, nodes: Collection[str]) -> list[str]:
        chosen = self._resting.intersection(nodes)
        return sorted(chosen.difference(*map(self._names_in, (AWAKE, OFF)))) if chosen else []

    def follow(self, config: ConfigFile) -> None:
        """Have the server run for the nodes of this configuration."""
        if self._most_started is None:
            return
        with suppress(FormatError):  # It is for Slurm to refuse.
            gres, builds = self._read("gres.conf"), self._builds
            files = config.statements(), gres.statements()
            basis = *files, self._command("", config), builds.sources, {**builds.node_sources}
            if basis != self._basis:
                if (plan := self._plan_for(config, gres)) != self._plan:
                    self._restart(plan, self._most_started)
                self._basis = basis

    def release(self, nodes: Sequence[str]) -> None:
        """Free the ports of nodes whose slurmds are about to be started."""
        if self._plan and nodes:
            self._tell("release", hostlist.compress(nodes))

    def wake(self, nodes: Collection[str]) -> None:
        if resting := self.resting(nodes):
            self._tell("wake", hostlist.compress(resting))

    def prepare(self) -> None:
        """Have the server get ready to ``register``, while the controller starts."""
        if self._resting:
            self._tell("prepare")

    def register(self) -> None:
        """Return once the controller knows each resting node."""
        if self._resting and (problem := self._tell("register")):
            raise DaemonError(problem)

    def _restart(self, plan: Plan, most_started: int) -> None:
        if self._plan:
            self._tell("quit")
            gone = self._plan.nodes.keys() - plan.nodes.keys()
            stale = [f"{d}/{name}" for d in (AWAKE, OFF) for name in gone & {*self._names_in(d)}]
            self._login.run(["rm", "-f", "--", *stale], user="root", cwd="/").check()
        static = [name for name, node in plan.nodes.items() if not node.is_dormant]
        # One always runs, so that whatever is done to all slurmds has one to be done to.
        started = static[:1] if len(plan.nodes) > most_started else static
        self._resting = set(static).difference(started)
        script = f"""set -e; mkdir -p {AWAKE} {OFF}; cd {AWAKE}
            for node in $1; do [ -e {OFF}/$node ] || : >./$node; done
            shift; cd {DIRECTORY}; exec "$@" >>{_LOG} 2>&1"""
        server = [sys.executable, "-IB", "-c", _MAIN, str(Path(__file__).parents[4])]
        command = ["sh", "-fc", script, "sh", " ".join(started), *server]
        if not self._login.run(command, user="root", cwd="/", input=pickle.dumps(plan)).ok:
            said = self._login.read(_LOG).decode(errors="replace")
            raise EnvironmentFailure(f"Cannot hold the ports of the sandbox's nodes.\n{said}")
        self._plan = plan

    def _tell(self, verb: str, nodes: str = "") -> str:
        result = self._login.run([str(TELL), verb], cwd="/", input=nodes.encode(), timeout=_TIMEOUT)
        if not result.ok:
            raise EnvironmentFailure(f"The server for resting nodes is gone. See {_LOG}. {result}")
        return result.stdout.strip()

    def _names_in(self, directory: Path) -> list[str]:
        return os.listdir(self._login.seen_from_here(directory))

    def _read(self, name: str) -> ConfigDraft:
        path, version = self._builds.own.config_dir / name, self._builds.current.version
        return ConfigDraft(str(path), self._login.read, missing_ok=True, version=version)

    def _plan_for(self, config: ConfigFile, gres: ConfigDraft) -> Plan:
        own = self._builds.own
        main = self._read("slurm.conf")
        described = defaultdict(list)
        for names, fields in gres.records("NodeName"):
            for name in hostlist.expand(names):
                described[name].append(tuple(fields.items()))
        shapes: dict[object, int] = {}
        usual, nodes = tuple(self._command("", config)), {}
        dormant = dormant_nodes(defined := config.nodes())
        for name, fields in defined.items():
            if fields.get("port", "").isdecimal():
                is_usual = name not in self._builds.node_sources
                command = usual if is_usual else tuple(self._command(name, config))
                shape = (command, *map(fields.get, _SHAPE), *described.get(name, ()))
                number = shapes.setdefault(shape, len(shapes))
                host = host_name(name, fields)
                place = (fields.get("nodeaddr", "127.0.0.1"), int(fields["port"]))
                nodes[name] = Node(place, host, number, command, name in dormant)
        timeout = config.get("MessageTimeout", "")
        return Plan(
            nodes,
            hostlist.expand_numbers(config.get("SlurmctldPort", "6817")),
            config.get("SlurmctldPidFile", "/var/run/slurmctld.pid"),
            [*main.paths(), *gres.paths()],
            config.get("SlurmdPidFile", "/var/run/slurmd.pid"),
            config_places.spool_dir(config),
            int(timeout) if timeout.isdecimal() else 10,
            str(own.munged.parent.with_name("bin") / "munge"),
            str(self._builds.source_of("slurmd").version),
        )


def host_name(node: str, fields: Mapping[str, str]) -> str:
    """That which a node's slurmd is given. Empty if it keeps the sandbox's."""
    is_placed_by_twin = fields.get("nodeaddr") == HOME_ADDRESS
    return fields.get("nodehostname", node) if is_placed_by_twin else ""
