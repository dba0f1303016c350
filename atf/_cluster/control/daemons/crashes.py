"""How daemons ended, and which of those ends nobody asked for."""

from __future__ import annotations

import re
import signal
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from atf._backends.base import SLURMDBD, UNKNOWN_STATUS, Daemon, Exit, Vanished
from atf._cluster.control.daemons.cores import post_mortem
from atf._cluster.core.session import Session
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.logs.reader import LogReader
from atf._cluster.read.settings import called_for
from atf._errors import AtfError, SlurmError
from atf._hosts.side_by_side import where_reachable
from atf._wait import polls

_LOG_LINES = 12
_REAPING = 0.5
#: Nothing but a sender's wish makes a daemon die of these.
_DELIBERATE = (-signal.SIGTERM, -signal.SIGKILL, -signal.SIGINT)
#: While it shuts down, slurmdbd 26.05 may die of the signal with which it wakes its own threads.
_SELF_INFLICTED = (SLURMDBD, -signal.SIGUSR1)
#: However wrong its config or its arguments, a daemon that dies of these has a bug.
_FAULTS = (-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGILL, -signal.SIGFPE)
_HARMLESS = (signal.SIGHUP, signal.SIGUSR2, signal.SIGCONT, signal.SIGPIPE, signal.SIGSTOP)

#: On a cluster with more nodes, only the controller and slurmdbd are looked at for each test.
MOST_WATCHED = 32
#: Seconds for a daemon that is handing over, or being restarted, to show up and log its start.
_SETTLING = 1.0
_LIFE_LINES = 100
_STARTED = r"version \S+ started"
#: A daemon that a reconfigure has made says so after its start.
_RECONFIGURED = "child started successfully"
_ENDED = "shutdown completing|Terminate signal|RPC: REQUEST_SHUTDOWN"
#: A test's own command that ends a daemon, unless it does so by a signal that fakes a crash.
_ENDING = re.compile(r"\b(p?kill|killall|stop|restart)\b(?!\s+(-s\s*|-)(0|HUP|USR2|CONT|STOP)\b)")
_FAKING = re.compile(r"(SEGV|ABRT|BUS|ILL|FPE)\b(?<!KILL)|(-s\s*|-|=)(4|6|7|8|11)\b")


class Failure(NamedTuple):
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


class Crashes:
    """Tells crashes from the exits that a test caused, or has heard about in another way."""

    def __init__(self, session: Session, store: ConfigStore, logs: LogReader) -> None:
        self._backend = session.backend
        self._clock = session.clock
        self._events = session.events
        self._store = store
        self._logs = logs
        #: Positions in the backend's list of exits.
        self._settled = set(range(self.mark()))
        self._signalled: set[tuple[int, int]] = set()
        #: The daemons whose hosts have let us in.
        self._reached: set[Daemon] = set()
        #: When the last two looks were taken. An end that is seen now came after the first.
        self._looks = deque([self._clock.time()], maxlen=2)
        #: Programs that the test has launched by a command of its own since the last ``new``.
        #: It may be checking that they refuse to run, which they do only after detaching.
        self.self_launched: set[str] = set()

    def look(self, out_of_reach: set[Daemon]) -> None:
        """Have a backend that sees no exit by itself survey the daemons. Never raises."""
        backend = self._backend
        self._looks.append(self._clock.time())
        with suppress(AtfError):
            daemons = called_for(self._store.read())
            if sum(bool(daemon.node) for daemon in daemons) > MOST_WATCHED:
                daemons = [daemon for daemon in daemons if not daemon.node]
            absent = backend.absent_nodes()
            chosen = {daemon for daemon in daemons if daemon.node not in absent} - out_of_reach
            seen = where_reachable(lambda daemon: backend.pids([daemon]), chosen)
            self._reached |= seen.keys()
            out_of_reach |= chosen - self._reached

    def new(self) -> list[Failure]:
        """The crashes that no earlier call has returned."""
        exits = self._backend.exits()
        fresh = [position for position in range(len(exits)) if position not in self._settled]
        self._settled.update(fresh)
        may_refuse, self.self_launched = self.self_launched, set()
        suspects = [position for position in fresh if self._is_suspect(exits[position], may_refuse)]
        if unknown := [exits[p].daemon for p in suspects if isinstance(exits[p], Vanished)]:
            self._clock.sleep(_SETTLING)
            where_reachable(lambda daemon: self._backend.pids([daemon]), unknown)
            exits = self._backend.exits()
        ends = (exits[position] for position in suspects)
        return [self._report(end) for end in ends if not self._is_explained(end)]

    def _is_explained(self, end: Exit) -> bool:
        if not isinstance(end, Vanished):
            return False
        return end.status == 0 or self._is_ended_by_command(end) or self._is_orderly(end)

    def _is_suspect(self, end: Exit, may_refuse: set[str]) -> bool:
        if end.status == UNKNOWN_STATUS:
            if any(pid == end.pid and number not in _HARMLESS for pid, number in self._signalled):
                return False
        elif end.status in (0, *_DELIBERATE) or (end.pid, -end.status) in self._signalled:
            return False
        is_refusal = end.status > 0 and end.daemon.program in may_refuse
        return not is_refusal and (end.daemon, end.status) != _SELF_INFLICTED

    def _is_ended_by_command(self, end: Exit) -> bool:
        """Stands in for the status, which would show a plain ``kill``."""
        target = re.compile(rf"\b({end.daemon.program}|{end.pid})\b")
        return any(
            _ENDING.search(text) and target.search(text) and not _FAKING.search(text)
            for text in self._events.commands_since(self._looks[0])
        )

    def _is_orderly(self, end: Vanished) -> bool:
        """Whether its log tells of a shutdown or a reconfigure, as by an administrator."""
        pattern = f"{_STARTED}|{_RECONFIGURED}|{_ENDED}"
        lines = ["", *self._logs.recent(end.daemon, pattern, _LIFE_LINES), ""]
        starts = [
            number
            for number, line in enumerate(lines)
            if re.search(_STARTED, line)
            if end.may_be_reconfigured or _RECONFIGURED not in lines[number + 1]
        ]
        if end.later_starts > len(starts):
            return False
        following = starts[-end.later_starts] if end.later_starts else len(lines) - 1
        is_handover = end.later_starts > 0 and _RECONFIGURED in lines[following + 1]
        return is_handover or bool(re.search(_ENDED, lines[following - 1]))

    def _report(self, end: Exit) -> Failure:
        self._events.add("daemon", end.daemon, "crashed", _describe(end.status))
        report = self.failure(end.daemon, "crashed", end.status)
        return report._replace(post_mortem=post_mortem(self._backend, self._store, self._logs, end))

    def failure(self, daemon: Daemon, what: str, status: int | None) -> Failure:
        return Failure(daemon, what, status, self._logs.recent(daemon, lines=_LOG_LINES))

    def note_signal(self, pids: Mapping[Daemon, list[int]], number: int) -> None:
        """If these processes die of this signal, that is no crash."""
        self._signalled.update((pid, number) for own in pids.values() for pid in own)

    def mark(self) -> int:
        """The present moment, for ``since`` and ``excuse``."""
        return len(self._backend.exits())

    def since(self, mark: int) -> Sequence[Exit]:
        return self._backend.exits()[mark:]

    def await_statuses(self, mark: int, count: int) -> None:
        """Allow ``count`` daemons that are gone a moment to be reaped, which gives their status."""
        for _ in polls(self._clock, _REAPING):
            if len(self.since(mark)) >= count:
                return

    def excuse(self, mark: int, daemons: Iterable[Daemon] | None = None) -> None:
        """No exit of these daemons since ``mark`` is a crash. With none named, no refusal is."""
        chosen = None if daemons is None else set(daemons)
        for position, end in enumerate(self.since(mark), mark):
            # A slurmd that ends very early may not have been seen with its node's name.
            nameless = end.daemon == Daemon("slurmd")
            if end.status not in _FAULTS if chosen is None else end.daemon in chosen or nameless:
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
    if status == UNKNOWN_STATUS:
        return "its process is gone"
    if status >= 0:
        return f"exit status {status}"
    names = {each.value: each.name for each in signal.Signals}
    return f"killed by {names.get(-status, f'signal {-status}')}"
