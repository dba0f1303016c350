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
#: With more runnable tasks than this for each core, any of a daemon's threads may be kept waiting
#: for long. Otherwise their work shows as CPU time, and only main threads are looked at.
_CROWD = 4


class Governor:
    """Runs in init, whose own clock is the host's."""

    def __init__(self) -> None:
        self._page = Page(writable=True)
        self._looked = monotonic()
        self._due = 0.0
        self._cpu_seconds: dict[int, float] = {}
        self._crowd = _CROWD * (os.cpu_count() or 1)
        #: The thread that was last seen runnable. While it still is, no other needs a look.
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
        crowded = _runnable_tasks() > self._crowd
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            try:
                if pid != 1:
                    self._cpu_seconds[pid] = seconds = clock_gettime(_cpu_clock(pid))
                    used += seconds - before.get(pid, 0)
                    self._suspect = self._suspect or _runnable_thread(pid, every=crowded)
            except OSError:  # It ended meanwhile.
                continue
        return not self._suspect and used < _BUSY * interval


def _cpu_clock(pid: int) -> int:
    """What clock_getcpuclockid(3) returns."""
    return ~pid << 3 | 2


def _runnable_tasks() -> int:
    """On the whole machine, at this moment."""
    return int(_head("/proc/loadavg").split()[3].partition(b"/")[0])


def _runnable_thread(pid: int, *, every: bool) -> int:
    threads = map(int, os.listdir(f"/proc/{pid}/task")) if every else [pid]
    return next(filter(_is_runnable, threads), 0)


def _is_runnable(thread: int) -> bool:
    """Whether a thread is on a CPU, or waiting for one or for a disk."""
    try:
        # /proc/ID/stat would add up the figures of all the process's threads.
        status = _head(f"/proc/{thread}/task/{thread}/stat")
    except OSError:  # It has ended.
        return False
    return status.rpartition(b") ")[2][:1] in (b"R", b"D")


def _head(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 64)
    finally:
        os.close(descriptor)
