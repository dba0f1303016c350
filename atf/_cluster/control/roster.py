"""``Roster``: which daemons a cluster has, which of them run, and what was done to each."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto

from atf._backends.base import SLURMCTLD, Daemon
from atf._cluster.core.session import Session
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.node import NodeSet, names_of
from atf._cluster.read.queries import Queries
from atf._cluster.read.settings import called_for
from atf._errors import UsageError
from atf._formats import hostlist
from atf._formats.config_resolve import dormant_nodes
from atf._hosts.base import Result
from atf._wait import DEFAULT_TIMEOUT, polls

#: In the order in which they start.
PROGRAMS = ("slurmdbd", "slurmctld", "slurmd")
#: A slurmd that has yet to learn its node's name.
UNNAMED = Daemon("slurmd")
#: Cluster seconds after which a wait is slow enough to look for the cause.
PATIENCE = 0.3


class Mark(Flag):
    NONE = 0
    #: It is down because a test wants it to be.
    STOPPED = auto()
    #: A test has sent it a signal which may end it, and has not waited.
    DOOMED = auto()
    #: It cannot answer, and so is not waited for.
    FROZEN = auto()
    #: It runs with an older configuration than is on disk.
    OUTDATED = auto()
    #: It has been found running. A test may ask after it even when its node is gone.
    SEEN = auto()


@dataclass
class Record:
    """What we remember of one daemon."""

    marks: Mark = Mark.NONE
    #: The options with which we last launched it, and will again. ``None`` if we never have.
    arguments: tuple[str, ...] | None = None
    #: What they were before, for as long as it has not been seen to accept the new ones.
    proven: tuple[str, ...] | None = None
    #: When its node crashed. Its next start is then a boot.
    crashed_at: float | None = None
    last_launch: Result | None = None


class Roster:
    def __init__(self, session: Session, store: ConfigStore, queries: Queries) -> None:
        self._session = session
        self._backend = session.backend
        self._store = store
        self._queries = queries
        self._records: defaultdict[Daemon, Record] = defaultdict(Record)
        #: The daemons that lack their network or munge, by the fault that is the cause.
        self.cut_off: dict[object, list[Daemon]] = {}
        #: Nodes that only the controller knows, kept for when it is down.
        self._dynamic: list[str] = []

    # What was done

    def __getitem__(self, daemon: Daemon) -> Record:
        return self._records[daemon]

    def marked(self, mark: Mark) -> set[Daemon]:
        """Those that have any of the marks."""
        return {daemon for daemon, record in list(self._records.items()) if record.marks & mark}

    def mark(self, daemons: Iterable[Daemon], mark: Mark) -> None:
        for daemon in daemons:
            self[daemon].marks |= mark

    def unmark(self, daemons: Iterable[Daemon], mark: Mark) -> None:
        for daemon in daemons:
            self[daemon].marks &= ~mark

    def arguments(self, daemon: Daemon) -> tuple[str, ...]:
        return self[daemon].arguments or ()

    def launched(self) -> list[Daemon]:
        """Those that we have launched."""
        return [d for d, record in list(self._records.items()) if record.arguments is not None]

    # Which there are

    def select(
        self, program: str | None = None, nodes: NodeSet | None = None, *, dormant: bool = True
    ) -> list[Daemon]:
        """The daemons that are meant, with or without those of unnamed FUTURE and CLOUD nodes."""
        if program is not None and program not in PROGRAMS:
            raise UsageError(f"There is no daemon {program!r}. Choose from: {', '.join(PROGRAMS)}.")
        if nodes is not None:
            if program not in (None, "slurmd"):
                raise UsageError(f"{program} has no nodes. Pass them only with 'slurmd'.")
            self._backend.wake(names := names_of(nodes))
            return slurmds_of(names)
        if program not in (None, "slurmd"):
            return [Daemon(str(program))]
        config = self._store.read()
        left_out = set() if dormant else dormant_nodes(config.nodes())
        left_out.update(self._backend.absent_nodes())
        slurmds = slurmds_of(node for node in self.nodes() if node not in left_out)
        return slurmds if program else [d for d in called_for(config) if not d.node] + slurmds

    def nodes(self) -> list[str]:
        """Every node, configured or dynamic."""
        config = self._store.read()
        configured = config.nodes()
        if configured and not config.get("MaxNodeCount"):
            return list(configured)
        if self.controller_answers() and (listing := self.ask("sinfo", "-aNh", "-o%N %T")).ok:
            rows = (line.split() for line in listing.stdout.splitlines())
            self._dynamic = [n for n, state in rows if n not in configured and "~" not in state]
        own = [daemon.node for daemon in self.launched() if daemon.node and self.arguments(daemon)]
        return list(dict.fromkeys([*configured, *self._dynamic, *own]))

    def slurmds(self) -> list[Daemon]:
        """Every slurmd that may be running, even one whose node is no longer known."""
        found = self._backend.running_slurmds()
        return self.select("slurmd") if found is None else sorted(set(found))

    # Which run

    def running(self, daemons: Iterable[Daemon]) -> list[Daemon]:
        chosen = list(dict.fromkeys(daemons))
        pids = self._backend.pids(chosen)
        found = [daemon for daemon in chosen if pids.get(daemon)]
        self.mark(found, Mark.SEEN)
        return found

    def responsive(self, daemons: Iterable[Daemon]) -> list[Daemon]:
        silent = self.marked(Mark.FROZEN).union(*self.cut_off.values())
        return self.running(daemon for daemon in daemons if daemon not in silent)

    def controller_answers(self) -> bool:
        return bool(self.responsive([SLURMCTLD]))

    def down(self, daemons: Sequence[Daemon]) -> list[Daemon]:
        """Those without a process, on hosts that are within reach."""
        return sorted(set(daemons).difference(self.running(daemons), self._backend.unreachable))

    def gone(self, daemons: Sequence[Daemon]) -> list[Daemon]:
        """``down``, twice: one look can miss a daemon that is handing over to its child."""
        return (unseen := self.down(daemons)) and self.down(unseen)

    def split(self, daemons: Sequence[Daemon], *, named: bool) -> tuple[list[Daemon], list[Daemon]]:
        """Those that run, and those that are down. If ``named``, all must be within reach."""
        running = self.running(daemons)
        self.require_reach(daemons if named else ())
        return running, sorted(set(daemons).difference(running, self._backend.unreachable))

    def require_reach(self, daemons: Iterable[Daemon]) -> None:
        """Raise ``HostUnreachable`` if one of their hosts did not answer when it was last asked."""
        for daemon in daemons:
            if error := self._backend.unreachable.get(daemon):
                raise error

    def ask(self, *command: str, server: Daemon = SLURMCTLD) -> Result:
        """As ``Queries.ask``. A client would retry for long, so this one ends with its server."""
        login = self._backend.login
        client = self._queries.spawn(command, {"SLURM_TIME_FORMAT": "%s"}, user=login.admin)
        try:
            for elapsed in polls(self._backend.clock, DEFAULT_TIMEOUT):
                if client.has_ended(PATIENCE) or (elapsed > PATIENCE and self.gone([server])):
                    break
        finally:
            result = replace(client.wait(0), command=shlex.join(command))
        self._session.events.ran(result, login.admin)
        return result


def slurmds_of(nodes: Iterable[str]) -> list[Daemon]:
    return [Daemon("slurmd", node) for node in nodes]


def nodes_of(daemons: Iterable[Daemon]) -> list[str]:
    return [daemon.node for daemon in daemons if daemon.node]


def describe_daemons(daemons: Sequence[Daemon]) -> str:
    """Such as ``slurmctld, slurmd on n[1-4]``."""
    names = [daemon.program for daemon in daemons if not daemon.node]
    nodes = hostlist.compress(nodes_of(daemons))
    return ", ".join([*names, f"slurmd on {nodes}"] if nodes else names) or "slurmd"
