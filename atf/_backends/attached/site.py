"""What Slurm says about a cluster: its build, its config, and which host runs which daemon."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import RLock

from atf._backends.attached.fleet import Fleet, HostAddress
from atf._backends.attached.installation import FoundBuild, Installation
from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._backends.settings.model import Attached
from atf._errors import EnvironmentFailure, FormatError, UsageError
from atf._formats.config import ConfigDraft, ConfigFile
from atf._formats.output import parse_records, parse_show_config
from atf._formats.version import Version
from atf._hosts.base import Host

#: Real seconds to wait for the controller when slurm.conf can answer in its place. Clients try a
#: controller that is down for the whole of MessageTimeout.
_BRIEFLY = 3.0
_PATIENTLY = 60.0
_CONTROLLER = re.compile(r"([^\s(]+)(?:\((.+)\))?")
_LOOPBACK = re.compile(r"localhost(\..*)?|127\.[\d.]+|::1")
_SILENT = re.compile(r"NOT_RESPONDING|\*|POWER(ED|ING)|FUTURE(?<!_FUTURE)")


@dataclass(frozen=True)
class _Node:
    place: HostAddress
    #: As the controller had it.
    state: str = ""


class Site:
    """Works while the daemons are down, as far as slurm.conf tells, so that they can be restored.

    ``recall`` names the host that an earlier run found a daemon on.
    """

    def __init__(
        self, settings: Attached, fleet: Fleet, recall: Callable[[Daemon], str | None]
    ) -> None:
        self._settings = settings
        self._fleet = fleet
        self._recall = recall
        self._lock = RLock()
        self._hosts: dict[Daemon, Host] = {}
        if prefix := settings.prefix:
            self._put_on_path(prefix / "bin", prefix / "sbin")
        if settings.slurm_conf and fleet.login.stat(settings.slurm_conf):
            fleet.export({"SLURM_CONF": str(settings.slurm_conf)})
        self.login = login = Installation.examine(fleet.login)
        if login.off_path:
            self._put_on_path(login.bin_dir, login.sbin_dir)
        if login.chosen_conf:
            fleet.export({"SLURM_CONF": str(login.chosen_conf)})
        #: The login host's own copy of slurm.conf.
        self.login_conf = login.readable_conf()
        self._silence = ""
        self._live = parse_show_config(self._ask("config"))
        self.config_host, self.conf = self._locate_config()
        self.build = self._describe_build()
        # Only the controller knows dynamic nodes, and a test may be about to stop it.
        self._nodes = self._list_nodes() if self._live else {}

    def host_of(self, daemon: Daemon) -> Host:
        """Where the daemon runs, or ran."""
        with self._lock:
            if daemon not in self._hosts:
                self._hosts[daemon] = self._find_host(daemon)
            return self._hosts[daemon]

    def nodes(self, *, down: bool = False) -> list[str]:
        """The nodes that respond, as far as we know, with or without those that are ``down``."""
        nodes, silent = self._nodes or self._configured_nodes(), self.silent_nodes()
        usable = (name for name, node in nodes.items() if down or not node.state.startswith("DOWN"))
        return [name for name in usable if name not in silent]

    def silent_nodes(self) -> set[str]:
        """Those that were off, or did not answer the controller, when we attached."""
        return {name for name, node in self._nodes.items() if _SILENT.search(node.state)}

    def is_default_node(self, name: str) -> bool:
        """Whether a slurmd on this node's host that was given no name would be this node."""
        nodes = self._nodes or self._configured_nodes()
        hostname = nodes[name].place.hostname if name in nodes else name
        return hostname == name or [n.place.hostname for n in nodes.values()].count(hostname) == 1

    def backup_controllers(self) -> list[Host]:
        found = map(self._host_at, self._controllers()[1:])
        return [host for host in found if host]

    def has_slurmdbd(self) -> bool:
        return self.parameter("AccountingStorageType").endswith("slurmdbd")

    def parameter(self, key: str) -> str:
        """A setting as it was when we attached. Empty if it is unset."""
        value = self._live.get(key, "") if self._live else self._config.get(key, "")
        return "" if value == "(null)" else value

    def forget_nodes(self) -> None:
        """Look again, since a new config may have put nodes on other hosts."""
        with self._lock:
            self._hosts = {daemon: host for daemon, host in self._hosts.items() if not daemon.node}
            self._nodes = self._configured_nodes()

    def _put_on_path(self, *folders: Path) -> None:
        stated = self._settings.environment.get("PATH")
        self._fleet.export({"PATH": ":".join(map(str, [stated, *folders] if stated else folders))})

    def _ask(self, what: str) -> str:
        """What ``scontrol show`` prints, or nothing if the controller is silent."""
        can_do_without = self.login_conf or self._settings.hosts.controller
        timeout = _BRIEFLY if can_do_without and what == "config" else _PATIENTLY
        result = self._fleet.login.run(["scontrol", "-a", "show", what], cwd="/", timeout=timeout)
        self._silence = "" if result.ok else result.stderr.strip() or "it did not answer"
        return result.stdout if result.ok else ""

    def _locate_config(self) -> tuple[Host, Path]:
        stated = self._settings.slurm_conf
        path: Path | None
        if self.login_conf and self._settings.consent == Consent.READ_ONLY:
            # Few sites let their users log in to the controller.
            host, path = self._fleet.login, self.login_conf
        elif self._live or self.login_conf or self._settings.hosts.controller:
            host = self.host_of(SLURMCTLD)
            path = stated or (Path(self._live["SLURM_CONF"]) if self._live else None)
            path = path or Installation.examine(host).readable_conf()
        else:
            host, path = self._fleet.login, None
        if path is None:
            raise EnvironmentFailure(
                f"Cannot find the Slurm of cluster {self._settings.name}: {host.name} has no "
                f"slurm.conf, and `scontrol show config` failed: {self._silence}\n"
                "Start slurmctld, or give `slurm_conf` and `hosts: {controller: ...}` in atf.yaml."
            )
        if path.name != "slurm.conf":
            raise UsageError(
                f"The config of cluster {self._settings.name} is {path}, and must be named "
                "slurm.conf. Make a link of that name beside it, and give that as `slurm_conf`."
            )
        return host, path

    def _describe_build(self) -> FoundBuild:
        login = self.login
        text = self._live.get("SLURM_VERSION")
        text = text or login.host.run([str(login.bin_dir / "scontrol"), "-V"], cwd="/").stdout
        try:
            version = Version.parse(text)
        except FormatError:
            raise EnvironmentFailure(
                f"`scontrol -V` on {login.host.name} gave no version. {self._silence}"
            ) from None
        # A login host often has the clients alone.
        daemons = {"slurmctld", "slurmd", "slurmstepd", *["slurmdbd"] * self.has_slurmdbd()}
        origin = str(login.bin_dir.parent)
        programs = login.programs | daemons
        return FoundBuild(
            version, origin, login.bin_dir, login.sbin_dir, login.plugins, programs, login
        )

    @cached_property
    def _config(self) -> ConfigFile:
        return self._read_config()

    def _read_config(self) -> ConfigFile:
        if self.login_conf:
            return ConfigDraft(str(self.login_conf), self._fleet.login.read)
        return ConfigDraft(str(self.conf), self.config_host.read)

    def _controllers(self) -> list[HostAddress]:
        lines = [text for key, text in self._live.items() if key.startswith("SlurmctldHost[")]
        if not lines:
            lines = self._config.get_all("SlurmctldHost") or self._config.get_all("ControlMachine")
        matches = filter(None, map(_CONTROLLER.fullmatch, lines))
        return [HostAddress(match[1], match[2] or match[1]) for match in matches]

    def _list_nodes(self) -> dict[str, _Node]:
        nodes = {}
        for record in parse_records(self._ask("nodes")):
            place = _place(record["NodeName"], record.get("NodeHostName"), record.get("NodeAddr"))
            nodes[record["NodeName"]] = _Node(place, record.get("State", ""))
        return nodes

    def _configured_nodes(self) -> dict[str, _Node]:
        return {
            name: _Node(_place(name, fields.get("nodehostname"), fields.get("nodeaddr")))
            for name, fields in self._read_config().nodes().items()
        }

    def _place_of_node(self, name: str) -> HostAddress:
        if name not in self._nodes:
            self._nodes = self._configured_nodes() | self._nodes
        if name not in self._nodes and self._live:
            self._nodes |= self._list_nodes()
        return self._nodes[name].place if name in self._nodes else _place(name, None, None)

    def _find_host(self, daemon: Daemon) -> Host:
        overrides = self._settings.hosts
        if daemon.node:
            place = self._place_of_node(daemon.node)
            template = overrides.nodes.get(daemon.node) or overrides.nodes.get("*")
            stated, key = template and _fill(template, daemon.node, place), "nodes"
        elif daemon.program == "slurmdbd":
            stated, key = overrides.slurmdbd, "slurmdbd"
            place = _place(self.parameter("AccountingStorageHost") or "localhost", None, None)
        elif daemon == SLURMCTLD:
            if overrides.controller:
                return self._fleet.named(overrides.controller)
            stated, key, place = None, "controller", self._primary()
        else:
            return self._fleet.login
        if stated:
            return self._fleet.named(stated)
        if daemon != SLURMCTLD and _LOOPBACK.fullmatch(place.address):
            return self.host_of(SLURMCTLD)
        if host := self._host_at(place):
            return host
        if name := self._recall(daemon):
            return self._fleet.named(name)
        raise EnvironmentFailure(
            f"Cannot tell where {daemon} runs: no container goes by {place.hostname}. "
            f"Name it under `hosts: {{{key}: ...}}` of cluster {self._settings.name} in atf.yaml."
        )

    def _primary(self) -> HostAddress:
        if controllers := self._controllers():
            return controllers[0]
        raise EnvironmentFailure(f"The slurm.conf of {self._settings.name} has no SlurmctldHost.")

    def _host_at(self, place: HostAddress) -> Host | None:
        own, *addresses = self.login.names
        same_name = place.hostname.partition(".")[0] == own.partition(".")[0]
        if same_name or place.address in addresses or _LOOPBACK.fullmatch(place.address):
            return self._fleet.login
        return self._fleet.find(place)


def _place(name: str, hostname: str | None, address: str | None) -> HostAddress:
    return HostAddress(hostname or name, address or hostname or name)


def _fill(template: str, node: str, place: HostAddress) -> str:
    values: Mapping[str, str] = {"node": node, "hostname": place.hostname, "address": place.address}
    return template.format_map(values)
