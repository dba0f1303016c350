"""How daemons ended, and which of those ends nobody asked for."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from atf._backends.base import SLURMDBD, Daemon, Exit
from atf._errors import SlurmError
from atf._wait import polls

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

_LOG_LINES = 12
_REAPING = 0.5
#: Nothing but a sender's wish makes a daemon die of these.
_DELIBERATE = (-signal.SIGTERM, -signal.SIGKILL, -signal.SIGINT)
#: While it shuts down, slurmdbd 26.05 may die of the signal with which it wakes its own threads.
_SELF_INFLICTED = (SLURMDBD, -signal.SIGUSR1)


@dataclass(frozen=True)
class Failure:
    """What went wrong with one daemon, with its last log lines."""

    daemon: Daemon
    #: Completes a sentence that begins with the daemon.
    what: str
    #: As in ``Exit``, where it is known.
    status: int | None
    log: Sequence[str]
    #: What its core file shows.
    post_mortem: Sequence[str] = ()

    def __str__(self) -> str:
        how = "" if self.status is None else f": {_describe(self.status)}"
        lines = ["  Its last log lines:", *(f"    {line}" for line in self.log)] if self.log else []
        lines += [f"  {line}" for line in self.post_mortem]
        return "\n".join([f"{self.daemon} {self.what}{how}.", *lines])


def failure(cluster: Cluster, daemon: Daemon, what: str, status: int | None = None) -> Failure:
    return Failure(daemon, what, status, cluster.logs._recent(daemon, lines=_LOG_LINES))


class Crashes:
    """Tells crashes from the exits that a test caused, or has heard about in another way."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        #: Positions in the backend's list of exits.
        self._settled: set[int] = set()
        self._signalled: set[tuple[int, int]] = set()
        #: Programs that the test has launched by a command of its own since the last ``new``.
        #: It may be checking that they refuse to run, which they do only after detaching.
        self.self_launched: set[str] = set()

    def new(self) -> list[Failure]:
        """The crashes that no earlier call has returned."""
        exits = self._cluster._backend.exits()
        fresh = [end for position, end in enumerate(exits) if position not in self._settled]
        self._settled.update(range(len(exits)))
        may_refuse, self.self_launched = self.self_launched, set()
        return [
            self._report(end)
            for end in fresh
            if end.status not in _DELIBERATE and (end.pid, -end.status) not in self._signalled
            if (end.daemon, end.status) != _SELF_INFLICTED
            if end.status < 0 or end.daemon.program not in may_refuse
        ]

    def _report(self, end: Exit) -> Failure:
        from atf._cluster.daemons.cores import post_mortem

        self._cluster._events.add("daemon", end.daemon, "crashed", _describe(end.status))
        report = failure(self._cluster, end.daemon, "crashed", end.status)
        return replace(report, post_mortem=post_mortem(self._cluster, end))

    def note_signal(self, pids: Mapping[Daemon, list[int]], number: int) -> None:
        """If these processes die of this signal, that is no crash."""
        self._signalled.update((pid, number) for own in pids.values() for pid in own)

    def mark(self) -> int:
        """The present moment, for ``since`` and ``excuse``."""
        return len(self._cluster._backend.exits())

    def since(self, mark: int) -> Sequence[Exit]:
        return self._cluster._backend.exits()[mark:]

    def await_statuses(self, mark: int, count: int) -> None:
        """Allow ``count`` daemons that are gone a moment to be reaped, which gives their status."""
        for _ in polls(self._cluster._clock, _REAPING):
            if len(self.since(mark)) >= count:
                return

    def excuse(self, mark: int, daemons: Iterable[Daemon] | None = None) -> None:
        """No exit since ``mark``, of these daemons or of any, is a crash."""
        chosen = None if daemons is None else set(daemons)
        for position, end in enumerate(self.since(mark), mark):
            # A slurmd that ends very early may not have been seen with its node's name.
            nameless = end.daemon == Daemon("slurmd")
            if chosen is None or end.daemon in chosen or nameless:
                self._settled.add(position)

    @contextmanager
    def excused_by_errors(self) -> Iterator[int]:
        """Yield a mark. If the block raises, its error stands for the exits since then."""
        mark = self.mark()
        try:
            yield mark
        except SlurmError:
            self.excuse(mark)
            raise


def _describe(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    names = {each.value: each.name for each in signal.Signals}
    return f"killed by {names.get(-status, f'signal {-status}')}"
