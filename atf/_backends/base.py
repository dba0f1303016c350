"""What a ``Cluster`` needs to know about the place where it runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path, PurePath
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from atf._errors import EnvironmentFailure, Unavailable

if TYPE_CHECKING:
    from atf._backends.owner import Owner
    from atf._clock import Clock, Jumping
    from atf._formats.config import ConfigFile
    from atf._formats.version import Version
    from atf._hosts.base import Host, HostUnreachable, Result
    from atf._site.twin import Twin


class Consent(IntEnum):
    """How far a cluster's owner lets tests change it."""

    #: Submit and cancel our own jobs, and nothing else.
    READ_ONLY = 0
    #: Also what can be undone.
    MODIFY = 1
    #: Also what cannot: clean starts, database resets, cancelling other people's jobs.
    DISPOSABLE = 2

    @property
    def key(self) -> str:
        """As atf.yaml spells it."""
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True, order=True)
class Daemon:
    """One of Slurm's daemons. ``node`` tells the slurmds apart."""

    program: str
    node: str = ""

    def __str__(self) -> str:
        return f"{self.program} on {self.node}" if self.node else self.program


SLURMCTLD = Daemon("slurmctld")
SLURMDBD = Daemon("slurmdbd")


@dataclass(frozen=True)
class Exit:
    """The end of a daemon's process."""

    daemon: Daemon
    pid: int
    #: The exit status, or minus the number of the signal that ended it.
    status: int


#: The status of a process that only its parent could have asked for. No real one is that high.
UNKNOWN_STATUS = 256


@dataclass(frozen=True)
class Vanished(Exit):
    """An end that only the daemon's log can explain, with what is needed to find it there."""

    #: How many new processes of the daemon have been seen since.
    later_starts: int = 0
    #: Whether those may have come from a reconfigure, as their environment was hidden.
    may_be_reconfigured: bool = False


class Sharing(NamedTuple):
    """Whether tests can exchange files with jobs and hooks."""

    #: A directory of this run that the login host and the nodes have in common.
    directory: Path | None = None
    #: Whether this process sees it too, at the same path.
    seen_here: bool = False
    #: What is missing and how to supply it, if anything is.
    problem: str = ""


class StateDirectory(NamedTuple):
    """Where runs keep their locks and journals."""

    host: Host
    user: str | None
    #: Tells this cluster from others on that host.
    cluster: str
    #: The directory to use if /var/tmp, on which all runs agree, cannot be written.
    spare: str = "/tmp"


@dataclass(frozen=True)
class ClientRoute:
    """How a child of this process runs one of the cluster's clients."""

    #: Bash text that becomes the program which follows it.
    launch: str = "exec"
    #: This process's variables that tell of another cluster or job.
    stale: Collection[str] = ()
    #: Those that the clients need. ``PATH`` goes in front of this process's own.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: For temporary files, if the cluster cannot see this process's usual place.
    temp_dir: Path | None = None


#: Whether a run's leftovers may go, given its owner and whether it had pinned them.
IsOver = Callable[["Owner", bool], bool]


class Build(Protocol):
    """The Slurm that a cluster runs. Paths are those that its commands see."""

    @property
    def version(self) -> Version: ...
    @property
    def origin(self) -> str: ...
    @property
    def bin_dir(self) -> Path: ...
    @property
    def sbin_dir(self) -> Path: ...
    @property
    def plugins(self) -> frozenset[str]: ...
    @property
    def programs(self) -> frozenset[str]: ...
    def build_config(self, name: str) -> str | None: ...


class Backend(ABC):
    """Supplies hosts and acts on daemon processes. Waiting and undoing are the cluster's job."""

    #: As given to ``--atf-cluster``.
    name: str
    #: ``sandbox``, or the ``backend`` of its entry in atf.yaml.
    kind: str = "sandbox"
    consent: Consent
    #: Whether we made the cluster and will throw it away, so that its last changes need no undo.
    throwaway: bool
    #: Whether a node comes to exist by adding its line to slurm.conf.
    elastic: bool = False
    #: Whether such a node gets a host of its own, and so needs no address or port.
    nodes_apart: bool = False
    #: Whether ``start_database`` brings up a server of our own, so accounting can be turned on.
    supplies_database: bool = False
    #: The file of a key for auth/jwt, if we have made one.
    token_key: str | None = None
    #: Whether its files and clock are this machine's, so that a look at them costs next to nothing.
    at_hand: bool = False
    #: Where this process finds the logs of all daemons and services, if we keep them in one place.
    log_dir: Path | None = None
    #: The ids of the users that we made. Each has a group of the same id, and may use sudo.
    own_users: Mapping[str, int] = MappingProxyType({})
    #: The slurmds whose hosts did not answer the last ``pids``, which finds no process for them.
    unreachable: Mapping[Daemon, HostUnreachable] = MappingProxyType({})
    #: The site that it runs, if it is a twin.
    twin: Twin | None = None
    clock: Clock
    build: Build
    #: Where clients run. Its default user is ``test_user``.
    login: Host
    test_user: str
    config_dir: Path
    #: A directory for our hooks and job output, at the same path on every host but perhaps not
    #: shared between them. Every user may create files in it. It goes when the backend closes.
    scratch_dir: Path

    @abstractmethod
    def host_of(self, daemon: Daemon) -> Host:
        """Where the daemon runs, and writes its log."""

    @abstractmethod
    def config_hosts(self) -> Sequence[Host]:
        """One host for each copy of ``config_dir``, the controller's first."""

    @abstractmethod
    def start(
        self, daemons: Sequence[Daemon], config: ConfigFile, arguments: Sequence[str] = ()
    ) -> Mapping[Daemon, Result]:
        """Launch the daemons side by side, and return how each launching command went."""

    @abstractmethod
    def pids(self, daemons: Sequence[Daemon]) -> Mapping[Daemon, list[int]]:
        """The live main processes of each daemon, whoever started them."""

    @abstractmethod
    def close(self) -> None:
        """Release everything, and destroy the cluster if it is a throw-away one."""

    def stop(self, daemons: Sequence[Daemon]) -> None:
        """Ask the daemons to end, without waiting for it."""
        self.signal(daemons, "TERM")

    def kill(self, daemons: Sequence[Daemon], name: str) -> None:
        """Like ``stop``, by this signal. Unlike after ``signal``, no supervisor revives them."""
        self.signal(daemons, name)

    def signal(self, daemons: Sequence[Daemon], name: str) -> None:
        """Send a signal, such as ``HUP``, to those of the daemons that are running."""
        targets: dict[Host, list[str]] = {}
        for daemon, pids in self.pids(daemons).items():
            targets.setdefault(self.host_of(daemon), []).extend(map(str, pids))
        for host, numbers in targets.items():
            if numbers:  # The status is of no use: a process may have ended in the meantime.
                host.run(["sh", "-c", 'kill -s "$0" "$@"', name, *numbers], user=host.admin)

    def jumps(self) -> Jumping:
        """What moves the cluster's clock forward. Raises ``Unavailable`` where nothing can."""
        raise Unavailable("Needs a clock that can be advanced, which only a sandbox has.")

    def client_route(self) -> ClientRoute:
        """Raises ``Unavailable`` unless this process has the files that clients see."""
        raise Unavailable(
            f"Needs Slurm's clients on this machine, and those of cluster {self.name} are on "
            f"{self.login.name}. Run there with --atf-cluster local, or use a sandbox."
        )

    def provide_hosts(self, config: ConfigFile) -> None:  # noqa: B027
        """Make a place for new nodes, before a daemon looks for them."""

    def node_host(self, node: str) -> Host:
        """Where a command sees what the node's jobs see, such as its devices."""
        return self.host_of(Daemon("slurmd", node))

    def separate_devices(self, node: str) -> bool:
        """Give a node a /dev of its own if that can be done. True if its slurmd must restart."""
        return False

    def make_hosts(self, nodes: Sequence[str]) -> Mapping[str, str]:
        """Where nodes share a host but need not, make one for each and return its address.

        A slurmd runs there while its node's ``NodeAddr`` is that address.
        """
        return {}

    def make_backup_host(self) -> str | None:
        """Make a host for a backup controller if that can be done, and return its name."""
        return None

    def follow_controller(self, config: ConfigFile) -> None:  # noqa: B027 (a site runs its own)
        """The controller has taken up this configuration. Have what we run beside it do so too."""

    def start_on_demand(self, most_started: int) -> None:  # noqa: B027
        """If there are more nodes than this, and that can be, let them rest until they get work."""

    def resting_nodes(self, nodes: Collection[str]) -> Sequence[str]:
        """Those of the nodes that are in service though no slurmd has been started for them yet."""
        return ()

    def wake(self, nodes: Collection[str]) -> None:  # noqa: B027
        """Start the slurmds of those that rest, for a test that is about to act on them."""

    def forget_accounts(self) -> None:  # noqa: B027
        """Note that the database has been dropped. A twin's is then filled again."""

    def seen_from_here(self, path: str) -> Path:
        """Where this process finds a file of a cluster that is ``at_hand``."""
        return Path(path)

    def power_switch(self, nodes: Sequence[str], config: ConfigFile) -> str | None:
        """A program of ours that takes ``halt``, ``boot`` or ``reboot``, and reads a hostlist."""
        return None

    def caller_of(self, host: Host) -> str:
        """The address from which we are logged in to a host, if that takes the network."""
        return ""

    def require_arguments(self, daemons: Sequence[Daemon], arguments: Sequence[str]) -> None:  # noqa: B027
        """Raise ``Unavailable`` unless the daemons can be started with these arguments."""

    def absent_nodes(self) -> Collection[str]:
        """The nodes that are off, resting or out of reach. Work on all nodes passes these over."""
        return ()

    def can_spare(self, host: str) -> bool:
        """Whether a run can go on while the host of this name is out of reach."""
        return host not in (self.login.name, self.host_of(SLURMCTLD).name)

    def sharing(self) -> Sharing:
        """Probe for a shared directory, once. A cluster on one host has no need of one."""
        return Sharing()

    def host_with(self, path: PurePath, daemon: Daemon) -> Host:
        """The host on which to read a file that is written where the daemon runs."""
        return self.host_of(daemon)

    def state_directory(self, *, shared: bool) -> StateDirectory:
        """The place that all changing runs have in common, or one that needs no rights."""
        if not shared:
            return StateDirectory(self.login, None, str(self.config_dir))
        controller = self.host_of(SLURMCTLD)
        return StateDirectory(controller, controller.admin, str(self.config_dir))

    def label(self, host: Host) -> str:
        """A name for a host with a config file, by which a run on any machine can find it."""
        return host.name

    def host_labelled(self, label: str) -> Host:
        """The reverse of ``label``."""
        for host in (*self.config_hosts(), self.host_of(SLURMDBD)):
            if self.label(host) == label:
                return host
        raise EnvironmentFailure(f"{label} is no longer a host of cluster {self.name}.")

    def pin(self, pinned: bool, *, in_conflict: bool = False) -> None:  # noqa: B027
        """While they are pinned, this run's files outlast it: its changes may depend on them."""

    def has_conflict(self) -> bool:
        """Whether another run has pinned its files ``in_conflict``, for a person to settle."""
        return False

    def sweep(self, dry_run: bool = False, is_over: IsOver | None = None) -> list[str]:
        """Remove what dead runs of this user left behind, and describe each thing in a line.

        Pinned files go only if ``is_over`` says so, since a config may still name their scripts.
        """
        return []

    def require_consent(self, needed: Consent, action: str) -> None:
        """Raise ``Unavailable`` unless the cluster's owner allows ``action``."""
        if self.consent < needed:
            raise Unavailable(
                f"{action} needs `consent: {needed.key}` for cluster {self.name} in atf.yaml."
            )

    def prepare_cgroups(self, config: ConfigFile) -> bool:
        """Supply the cgroups that slurm.conf uses, or raise ``Unavailable``, ahead of slurmd.

        Returns whether the slurmds that are running must be restarted to get them.
        """
        return False

    def start_database(self) -> None:  # noqa: B027 (a real cluster's database is its owner's job)
        """Make sure that the server named in slurmdbd.conf answers."""

    def outside(self, function: Callable[[], Any]) -> Any:
        """Call a picklable function where the user's cache and network are, beyond any sandbox."""
        return function()

    def running_slurmds(self) -> Sequence[Daemon] | None:
        """Every live slurmd, where the backend can find them without being given names."""
        return None

    def exits(self) -> Sequence[Exit]:
        """Every daemon exit so far, oldest first, where the backend can observe them."""
        return ()

    def stand_in_devices(self, paths: Sequence[str]) -> None:
        """Make sure that character devices exist at these paths, on every node."""
        if missing := [path for path in paths if self.login.stat(path) is None]:
            raise Unavailable(f"Cluster {self.name} has no device {', '.join(missing)}.")
