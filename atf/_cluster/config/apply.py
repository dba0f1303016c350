"""Bringing running daemons up to date with their files, by the cheapest means that works."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, SLURMDBD, Consent, Daemon
from atf._cluster.config.files import DBD_CONF
from atf._cluster.daemons.control import REEXECUTES, called_for, dormant_nodes
from atf._errors import ConfigRejected, DaemonError, FormatError
from atf._formats.config_places import DEFAULT_STATE_DIR
from atf._formats.output import parse_records

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._formats.config import ConfigFile
    from atf._formats.version import Version

#: A process keeps these across a reconfigure, or the others could no longer reach it.
_ALWAYS_RESTART = frozenset(
    """
    AccountingStorageType AuthAltTypes AuthInfo AuthType ClusterName CommunicationParameters
    ControlAddr ControlMachine CredType CryptoType HashPlugin SlurmctldAddr SlurmctldHost
    SlurmctldPidFile SlurmctldPort SlurmdPidFile SlurmdPort SlurmdSpoolDir SlurmdUser SlurmUser
    StateSaveLocation TLSParameters TLSType
    """.lower().split()
)
#: Before 23.11 these are read once, as are all choices of a plugin and all other files.
_ONCE_BEFORE_REEXEC = frozenset(
    """
    AccountingStorageEnforce AccountingStorageHost AccountingStoragePort AccountingStorageTRES
    FirstJobId GresTypes MaxJobCount MaxNodeCount PluginDir PrologFlags RebootProgram
    SelectTypeParameters SlurmctldParameters SlurmdParameters
    EpilogSlurmctld PrologSlurmctld SlurmdLogFile
    """.lower().split()
)
_PLUGIN_CHOICES = ("type", "plugin", "plugins")
_ADDRESS_FIELDS = ("port", "nodeaddr", "nodehostname")


@dataclass(frozen=True)
class Settings:
    """What decides how a change is applied. Empty if slurm.conf cannot be read."""

    values: Mapping[str, list[str]] = field(default_factory=dict)
    nodes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    daemons: Sequence[Daemon] = ()
    #: slurm.conf and what it includes.
    paths: Collection[str] = ()
    #: gres.conf's lines that bind devices to cores.
    cores: Sequence[object] = ()

    @classmethod
    def read(cls, load: Callable[[str], ConfigFile]) -> Settings:
        try:
            config, values = load("slurm.conf"), dict[str, list[str]]()
            for key, value, _ in config.statements():
                values.setdefault(key.lower(), []).append(value)
            gres = load("gres.conf").statements()
            cores = [line for line in gres if {"cores", "cpus"} & set(map(str.lower, line.fields))]
            return cls(values, config.nodes(), called_for(config), config._paths(), cores)
        except FormatError:
            return cls()

    def last(self, key: str, default: str = "") -> str:
        return self.values.get(key.lower(), [default])[-1]


def needs_restart(old: Settings, new: Settings, paths: Collection[str], version: Version) -> bool:
    """Whether a reconfigure would miss part of a change to these files."""
    keys = {key for key in {*old.values, *new.values} if old.values.get(key) != new.values.get(key)}
    if keys & _ALWAYS_RESTART or old.cores != new.cores:
        return True
    if version >= REEXECUTES:
        return any(
            fields.get(key) != new.nodes.get(name, fields).get(key)
            for name, fields in old.nodes.items()
            for key in _ADDRESS_FIELDS
        )
    return (
        old.nodes != new.nodes
        or any(path not in new.paths for path in paths)
        or any(key in _ONCE_BEFORE_REEXEC or key.endswith(_PLUGIN_CHOICES) for key in keys)
    )


class Rollout:
    """One change of files, from before they are written until the daemons have it.

    ``doubts`` are other settings than those on disk that the daemons may be running with.
    """

    def __init__(self, cluster: Cluster, doubts: Sequence[Settings] = ()) -> None:
        self._cluster = cluster
        self._control = cluster.daemons._control
        self.old = Settings.read(cluster.config._saved)
        self._doubts = [settings for settings in doubts if settings.values]
        known = [SLURMCTLD, *self._control.arguments]
        known += [daemon for settings in self._doubts for daemon in settings.daemons]
        known += cluster.daemons._select(None, None) if self.old.values else []
        #: The daemons that run now, and so must run afterwards.
        self._running = self._control.responsive(known)

    def apply(self, paths: Collection[str], revoke: Callable[[], None]) -> None:
        """Apply what was written. If Slurm refuses it, ``revoke`` it and raise ConfigRejected."""
        __tracebackhide__ = True
        if not self._running:
            return
        mark = self._control.crashes.mark()
        new = Settings.read(self._cluster.config._saved)
        touched = False
        try:
            self._cluster._backend.provide_hosts(self._cluster.config._saved())
            self._try_on_a_client()
            touched = True
            self._switch(self.old, new, paths)
        except Exception as error:
            revoke()
            if touched:
                self._recover(new, paths, error)
            self._control.crashes.excuse(mark)
            if isinstance(error, DaemonError):
                raise ConfigRejected(_rejection(paths, error)) from None
            raise

    def apply_undo(self, paths: Collection[str]) -> None:
        """Apply restored files, for which there is no way back."""
        if not (self._running and paths):
            return
        new, invalid = Settings.read(self._cluster.config._saved), []
        if new.nodes != self.old.nodes or any(path not in new.paths for path in paths):
            invalid = self._invalid_nodes()
        self._switch_somehow(self.old, new, paths)
        # Slurm drains a node that does not match its configuration, and leaves it so.
        if invalid and (mended := set(invalid).intersection(new.nodes) - {*self._invalid_nodes()}):
            self._cluster._as_admin(
                "scontrol", "update", f"NodeName={','.join(mended)}", "State=RESUME", check=False
            )

    def _try_on_a_client(self) -> None:
        """Spare the daemons a file that does not even parse. Before 23.11 it would kill them."""
        result = self._cluster._as_admin("scontrol", "show", "hostnames", "any", check=False)
        if not result.ok:
            raise DaemonError(result.stderr.strip() or str(result))

    def _recover(self, rejected: Settings, paths: Collection[str], cause: Exception) -> None:
        try:
            self._switch_somehow(rejected, self.old, paths)
        except DaemonError as error:
            raise DaemonError(
                f"{cause}\nThe previous files are back, but Slurm does not run with them.\n{error}"
            ) from cause

    def _switch_somehow(self, old: Settings, new: Settings, paths: Collection[str]) -> None:
        if self._control.running(self._running) == self._running:
            with suppress(DaemonError):
                return self._switch(old, new, paths)
        return self._switch(old, new, paths, restart=True)

    def _switch(
        self, old: Settings, new: Settings, paths: Collection[str], *, restart: bool = False
    ) -> None:
        control, daemons = self._control, self._cluster.daemons
        dbd_paths = self._dbd_paths(paths)
        paths = [path for path in paths if path not in dbd_paths]
        gone = sorted({daemon for each in (old, *self._doubts) for daemon in _retired(each, new)})
        kept = [daemon for daemon in self._running if daemon not in gone]
        slurmds = [daemon for daemon in kept if daemon.node]
        cycled = [SLURMDBD] if dbd_paths and SLURMDBD in kept else []
        if paths:
            control.outdated.update(daemon for daemon in control.frozen if daemon.node)
        if not paths or SLURMCTLD not in kept:
            control.outdated.update(slurmds if paths else ())
            daemons._note_interruption(cycled)
            control.halt([*gone, *cycled])
            control.launch(cycled)
            return
        version, olds = self._cluster.version, (old, *self._doubts)
        restart = restart or any(needs_restart(each, new, paths, version) for each in olds)
        cycled += [SLURMCTLD, *slurmds] if restart else []
        added = {d for each in olds if each.values for d in new.daemons if d not in each.daemons}
        added -= control.stopped
        daemons._note_interruption(cycled)
        control.halt([*gone, *cycled])
        if restart:
            self._forget_cluster_name(old, new)
        else:
            control.launch(cycled)
            control.reload([d for d in slurmds if d not in added], dormant_nodes(new.nodes))
        control.launch([*cycled, *added])

    def _dbd_paths(self, paths: Collection[str]) -> list[str]:
        """Those of the paths that are slurmdbd's."""
        own = [str(self._cluster._backend.config_dir / DBD_CONF)]
        if SLURMDBD in self._running:
            with suppress(FormatError):
                own = self._cluster.config._saved(DBD_CONF)._paths()
        return [path for path in paths if path in own]

    def _forget_cluster_name(self, old: Settings, new: Settings) -> None:
        """slurmctld refuses state that it saved under another name."""
        backend = self._cluster._backend
        renamed = old.last("ClusterName").lower() != new.last("ClusterName").lower()
        if renamed and new.values and backend.consent >= Consent.DISPOSABLE:
            state = new.last("StateSaveLocation", DEFAULT_STATE_DIR)
            backend.host_of(SLURMCTLD).remove(f"{state}/clustername")

    def _invalid_nodes(self) -> list[str]:
        if SLURMCTLD not in self._running:
            return []
        listing = self._control.readiness.ask("scontrol", "show", "nodes").stdout
        return [n["NodeName"] for n in parse_records(listing) if "INVALID_REG" in n["State"]]


def _retired(old: Settings, new: Settings) -> list[Daemon]:
    """The daemons that the new settings have no use for."""
    if not new.values:
        return []
    removed = {Daemon("slurmd", node) for node in old.nodes if node not in new.nodes}
    return sorted(removed.union(old.daemons).difference(new.daemons))


def _rejection(paths: Collection[str], error: Exception) -> str:
    names = ", ".join(sorted(path.rpartition("/")[2] for path in paths))
    return f"Slurm rejected the change to {names}, which has been rolled back.\n{error}"
