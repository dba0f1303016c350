"""The ends of daemons that are not our children, as one survey after another shows them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from threading import Lock

from atf._backends.attached.processes import Running
from atf._backends.base import UNKNOWN_STATUS, Daemon, Vanished

#: Clock ticks within which a new process is a fork by which the daemon detaches.
_DETACHING = 50


class ExitWatch:
    """Notes each daemon whose process is gone, or has been replaced, without our asking."""

    def __init__(self) -> None:
        #: Oldest first. An entry never moves.
        self.exits: list[Vanished] = []
        self._last: dict[Daemon, Running] = {}
        #: The position in ``exits`` of each daemon that has not been seen since.
        self._missing: dict[Daemon, int] = {}
        self._dismissed: set[tuple[Daemon, int, int]] = set()
        self._lock = Lock()

    def saw(self, found: Mapping[Daemon, Sequence[Running]]) -> None:
        """Take in a survey. A daemon whose host did not answer must be left out."""
        with self._lock:
            for daemon, processes in found.items():
                if before := self._last.get(daemon):
                    self._compare(daemon, before, processes)
                if processes:
                    self._last[daemon] = max(processes, key=lambda process: process.began)
                    self._missing.pop(daemon, None)

    def dismiss(self, daemons: Iterable[Daemon]) -> None:
        """The processes that were last seen of these daemons are about to be ended by us."""
        with self._lock:
            for daemon in self._last.keys() & set(daemons):
                self._dismissed.add((daemon, self._last[daemon].pid, self._last[daemon].began))

    def _compare(self, daemon: Daemon, before: Running, now: Sequence[Running]) -> None:
        position = self._missing.get(daemon)
        if any(_carries_on(before, process) for process in now):
            if position is not None:  # One survey can miss a daemon that is handing over.
                self.exits[position] = replace(self.exits[position], status=0)
            return
        if position is None and (daemon, before.pid, before.began) not in self._dismissed:
            self._missing[daemon] = len(self.exits)
            self.exits.append(Vanished(daemon, before.pid, UNKNOWN_STATUS))
        for each, end in enumerate(self.exits if now else ()):
            if end.daemon == daemon:
                self.exits[each] = replace(
                    end,
                    later_starts=end.later_starts + 1,
                    may_be_reconfigured=now[0].is_successor is None,
                )


def _carries_on(before: Running, now: Running) -> bool:
    is_heir = bool(now.is_successor) or abs(now.began - before.began) <= _DETACHING
    return is_heir and now.invocation == before.invocation
