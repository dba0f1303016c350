"""Moving a sandbox's clock forward while it is at rest. jumps.h is the other side."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from atf._backends.sandbox.warp import activity
from atf._backends.sandbox.warp.rest import Rest

PATH = Path("/run/atf/jumps")
LIBRARY = Path("/run/atf/warp.so")
# As in jumps.h: the nanoseconds jumped, the bell, the highest thread id, the number of programs
# started, and then by thread id what each waits for, and until when.
_THREAD_IDS = 1 << 22
_WAITING = 24
_DEADLINES = _WAITING + _THREAD_IDS
SIZE = _DEADLINES + 8 * _THREAD_IDS
_USER_WAIT, _SLURM_SLEEP, _SLURM_ANSWER = _KINDS = range(1, 4)

#: Cluster seconds for which a thread of Slurm's has kept waiting. Until the first it gets a stop
#: each second, since it may count its sleeps, as for KillWait. From the second it is an idle loop.
_COUNTING, _ROUTINE = 64, 300
#: Real seconds that an answer may spend in the kernel. TCP delays an acknowledgement by 0.04.
_IN_FLIGHT = 0.06
#: Real seconds after which a thread that sleeps past its deadline is taken to be frozen.
_OVERSLEPT = 0.5
#: A longer jump halts just before a program wakes, so that Slurm's timers catch up first.
_LONG_JUMP = 60


class _Wait(NamedTuple):
    thread: int
    kind: int
    deadline: float

    @property
    def loop(self) -> tuple[int, int]:
        """What stays the same when a thread waits again and again."""
        return self.thread, self.kind


class Jumps:
    """``now`` reads the sandbox's monotonic clock."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        with PATH.open("r+b") as file:
            self._board = mmap.mmap(file.fileno(), 0)
        memory = memoryview(self._board)
        self._jumped, self._started = memory[:8].cast("q"), memory[16:24].cast("Q")
        self._highest = memory[12:16].cast("I")
        self._deadlines = memory[_DEADLINES:].cast("q")
        self._library = ctypes.CDLL(str(LIBRARY))
        self._rest = Rest()
        self._waits: list[_Wait] = []
        #: Since when each loop of Slurm's has been found waiting, at every look.
        self._since: dict[tuple[int, int], float] = {}
        self._frozen: set[_Wait] = set()

    def total_ns(self) -> int:
        return self._jumped[0]

    def settle(self) -> None:
        """Return once all that is due by now has been done."""
        rested: float | None = None
        while True:
            self._rest.wait()
            rested, now = rested or monotonic(), self._now()
            self._waits = waits = [wait for wait in self._read() if wait not in self._frozen]
            overdue = [wait for wait in waits if wait.deadline < now and self._can_wake(wait)]
            asking = any(w.kind == _SLURM_ANSWER and w.loop not in self._since for w in waits)
            patience = _OVERSLEPT if overdue else _IN_FLIGHT if asking else 0
            if monotonic() - rested >= patience:
                break
        self._frozen.update(overdue)
        slurms = (wait.loop for wait in waits if wait.kind != _USER_WAIT)
        self._since = {loop: self._since.get(loop, now) for loop in slurms}

    def step(self, most: float) -> bool:
        """From a settled state, go forward by up to ``most`` seconds and settle again.

        It stops short where a program's wait ends. True if more than idle loops was at work.
        """
        now = self._now()
        stops = {wait: self._latest_stop(wait, now) for wait in self._waits if wait.deadline > now}
        end = min([now + most, *stops.values()])
        reached = [wait for wait, stop in stops.items() if stop <= end]
        wakes = any(wait.kind == _USER_WAIT for wait in reached)
        if wakes and end - now > _LONG_JUMP:
            end, wakes = end - 1, False
        retries = any(1 < now - self._since.get(w.loop, now) < _COUNTING for w in reached)
        before = self._population()
        self._library.atf_jump(ctypes.c_int64(max(int((end - self._now()) * 1e9), 0) + 1000))
        self.settle()
        return wakes or retries or before != self._population()

    def _population(self) -> object:
        """It differs once a program has started or ended, unless as part of endless work."""
        return self._rest.processes, 0 if self._rest.endless else self._started[0]

    def _latest_stop(self, wait: _Wait, now: float) -> float:
        if wait.kind == _USER_WAIT:
            return wait.deadline
        age = now - self._since[wait.loop]
        if age > _ROUTINE:
            return float("inf")
        leeway = age if age > _COUNTING else min(age, 1)
        # An answer may come long before its time-out, from a thread that is itself asleep.
        return max(wait.deadline, now + leeway) if wait.kind == _SLURM_SLEEP else now + leeway + 0.1

    def _can_wake(self, wait: _Wait) -> bool:
        return activity.state_of(wait.thread) not in (b"T", b"t", b"Z")

    def _read(self) -> list[_Wait]:
        waits, end = [], _WAITING + self._highest[0] + 1
        for kind in _KINDS:
            place = _WAITING - 1
            while (place := self._board.find(bytes([kind]), place + 1, end)) >= 0:
                thread = place - _WAITING
                if activity.exists(thread):
                    waits.append(_Wait(thread, kind, self._deadlines[thread] / 1e9))
                else:  # It was killed as it waited.
                    self._board[place] = 0
        return waits
