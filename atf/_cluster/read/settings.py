"""What a config says, reduced to what decides how a change to it is applied and whom it harms."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from atf._backends.base import SLURMCTLD, SLURMDBD, Daemon
from atf._errors import FormatError
from atf._formats.config import ConfigDraft, ConfigFile
from atf._formats.config_resolve import dormant_nodes
from atf._formats.version import Version

#: From this version on, a reconfigure replaces each daemon by a new process.
REEXECUTES = (23, 11)

#: A process keeps these across a reconfigure, or the others could no longer reach it.
_ALWAYS_RESTART = frozenset(
    """
    AccountingStorageType AuthAltTypes AuthInfo AuthType ClusterName CommunicationParameters
    ControlAddr ControlMachine CredType CryptoType HashPlugin SlurmctldAddr SlurmctldHost
    SlurmctldPidFile SlurmctldPort SlurmdPidFile SlurmdPort SlurmdSpoolDir SlurmdUser SlurmUser
    StateSaveLocation TLSParameters TLSType
    """.lower().split()
)
#: Before 23.11 the daemons read many keys only once, and their manual does not say which. These
#: are known to be read again.
_READ_AGAIN = frozenset(
    """
    CompleteWait DebugFlags DefMemPerCPU DefMemPerNode EnforcePartLimits Epilog HealthCheckProgram
    JobRequeue KillWait Licenses MaxMemPerCPU MaxMemPerNode MinJobAge NodeName NodeSet OverTimeLimit
    PartitionName PrivateData Prolog ReturnToService SlurmctldDebug SlurmdDebug SlurmdTimeout
    """.lower().split()
)
ADDRESS_FIELDS = ("port", "nodeaddr", "nodehostname")

Records = Mapping[str, Mapping[str, str]]


def free_ports(nodes: Records, first: int) -> Iterator[int]:
    """The ports from ``first`` on that none of the nodes has."""
    taken = {fields.get("port") for fields in nodes.values()}
    return (port for port in itertools.count(first) if str(port) not in taken)


def has_accounting(config: ConfigFile) -> bool:
    return config.get("AccountingStorageType", "").lower().endswith("slurmdbd")


def called_for(config: ConfigFile) -> list[Daemon]:
    """The daemons that a configuration needs."""
    nodes = config.nodes()
    dormant = dormant_nodes(nodes)
    servers = [SLURMDBD, SLURMCTLD] if has_accounting(config) else [SLURMCTLD]
    return servers + [Daemon("slurmd", node) for node in nodes if node not in dormant]


@dataclass(frozen=True)
class Settings:
    """Empty if slurm.conf cannot be read."""

    config: ConfigFile | None = field(default=None, compare=False)
    #: The first value on each line, by its key in lower case.
    values: Mapping[str, list[str]] = field(default_factory=dict)
    nodes: Records = field(default_factory=dict)
    daemons: Sequence[Daemon] = ()
    #: slurm.conf and what it includes.
    paths: Collection[str] = ()
    #: gres.conf and what it includes.
    gres_paths: Collection[str] = ()
    #: gres.conf's lines that bind devices to cores.
    cores: Sequence[object] = ()

    @classmethod
    def read(cls, load: Callable[[str], ConfigDraft]) -> Settings:
        try:
            config, gres, values = load("slurm.conf"), load("gres.conf"), dict[str, list[str]]()
            for key, value, _ in config.statements():
                values.setdefault(key.lower(), []).append(value)
            lines = gres.statements()
            cores = [line for line in lines if {"cores", "cpus"} & set(map(str.lower, line.fields))]
            paths = config.paths(), gres.paths()
            return cls(config, values, config.nodes(), called_for(config), *paths, cores)
        except FormatError:
            return cls()

    def last(self, key: str, default: str = "") -> str:
        return self.values.get(key.lower(), [default])[-1]

    def changed_keys(self, new: Settings) -> set[str]:
        keys = {*self.values, *new.values}
        return {key for key in keys if self.values.get(key) != new.values.get(key)}


def changed_fields(old: Records, new: Records) -> dict[str, set[str]]:
    """The fields that differ, for each node or partition that is on both sides and has any."""
    pairs = ((name, old[name], new[name]) for name in old if new.get(name, old[name]) != old[name])
    return {name: {k for k in {*a, *b} if a.get(k) != b.get(k)} for name, a, b in pairs}


def is_read_once(key: str, version: Version) -> bool:
    """Whether a reconfigure would miss a change to this key."""
    key = key.lower()
    return key in _ALWAYS_RESTART or (version < REEXECUTES and key not in _READ_AGAIN)


def needs_restart(old: Settings, new: Settings, paths: Collection[str], version: Version) -> bool:
    """Whether a reconfigure would miss part of a change to these files."""
    if old.cores != new.cores or any(is_read_once(key, version) for key in old.changed_keys(new)):
        return True
    if version >= REEXECUTES:
        changes = changed_fields(old.nodes, new.nodes).values()
        return any(fields.intersection(ADDRESS_FIELDS) for fields in changes)
    return old.nodes != new.nodes or any(path not in new.paths for path in paths)
