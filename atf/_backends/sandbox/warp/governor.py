"""Decides, many times a second, whether a sandbox's clock may run fast."""

from __future__ import annotations

import os
from time import clock_gettime, monotonic

from atf._backends.sandbox.warp.page import Page

#: Seconds between two looks. A lease lasts twice as long, so that a late look leaves no gap.
_PERIOD = 0.015
#: Among very many processes, looking takes at most this share of a CPU.
_MOST_EFFORT = 0.05
#: Idle daemons stay well below this share of a CPU, even with their timers sped up.
_BUSY = 0.4


class Governor:
    """Runs in init, whose own clock is the host's."""

    def __init__(self) -> None:
        self._page = Page(writable=True)
        self._looked = monotonic()
        self._due = 0.0
        self._cpu_seconds: dict[int, float] = {}
        #: The process that was last seen runnable. While it still is, no other needs a look.
        self._suspect = 0

    def look(self) -> float:
        """Extend the lease if the sandbox is idle. Returns the seconds until the next look."""
        now = monotonic()
        if now >= self._due and self._suspect and _is_runnable(self._suspect):
            self._due = now + _PERIOD
        elif now >= self._due:
            effort = clock_gettime(_cpu_clock(1))
            idle = self._is_idle(now - self._looked)
            period = max((clock_gettime(_cpu_clock(1)) - effort) / _MOST_EFFORT, _PERIOD)
            if idle:
                self._page.lease(round(2000 * period))
            self._looked, self._due = now, now + period
        return self._due - now

    def _is_idle(self, interval: float) -> bool:
        before, self._cpu_seconds = self._cpu_seconds, {}
        used, self._suspect = 0.0, 0
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            try:
                if pid != 1:
                    self._cpu_seconds[pid] = seconds = clock_gettime(_cpu_clock(pid))
                    used += seconds - before.get(pid, 0)
                    if not self._suspect and _is_runnable(pid):
                        self._suspect = pid
            except OSError:  # It ended meanwhile.
                continue
        return not self._suspect and used < _BUSY * interval


def _cpu_clock(pid: int) -> int:
    """What clock_getcpuclockid(3) returns."""
    return ~pid << 3 | 2


def _is_runnable(pid: int) -> bool:
    """Whether a process's main thread is on a CPU, or waiting for one or for a disk."""
    try:
        # The process's own stat would add up the figures of all its threads.
        descriptor = os.open(f"/proc/{pid}/task/{pid}/stat", os.O_RDONLY)
        try:
            return os.read(descriptor, 64).rpartition(b") ")[2][:1] in (b"R", b"D")
        finally:
            os.close(descriptor)
    except OSError:  # It has ended.
        return False
