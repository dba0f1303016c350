"""What the kernel tells of who is working: on the whole machine, and in a sandbox."""

from __future__ import annotations

import os
from contextlib import suppress
from time import clock_gettime

#: Enough for /proc/stat with a thousand cores.
_STATISTICS_BYTES = 120_000


class MachineLoad:
    def __init__(self) -> None:
        self._statistics = os.open("/proc/stat", os.O_RDONLY)
        self._averages = os.open("/proc/loadavg", os.O_RDONLY)

    def others(self) -> int:
        """The tasks beside the caller that are on a CPU, or waiting for one or for a disk."""
        text = os.pread(self._statistics, _STATISTICS_BYTES, 0)
        counts = text.rpartition(b"procs_running")[2].split()
        return int(counts[0]) + int(counts[2]) - 1

    def youngest_thread(self) -> int:
        """The id that was last given out in the caller's PID namespace."""
        return int(os.pread(self._averages, 128, 0).split()[4])


def cpu_seconds(pid: int) -> float:
    return clock_gettime(~pid << 3 | 2)  # What clock_getcpuclockid(3) returns.


def cpu_by_process() -> dict[int, float]:
    """The CPU seconds of each of the sandbox's processes, but for init."""
    used = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):  # It ended meanwhile.
            if pid != 1:
                used[pid] = cpu_seconds(pid)
    return used


def runnable_thread(pid: int, *, every: bool) -> int:
    """One of a process's threads that is runnable, or 0. Without ``every``, only its first."""
    try:
        threads = map(int, os.listdir(f"/proc/{pid}/task")) if every else [pid]
    except OSError:
        return 0
    return next(filter(is_runnable, threads), 0)


def is_runnable(thread: int) -> bool:
    """Whether a thread is on a CPU, or waiting for one or for a disk."""
    return state_of(thread) in (b"R", b"D")


def state_of(thread: int) -> bytes:
    """Its letter in ps, which is empty once it has ended."""
    # /proc/ID/stat would add up the figures of all the process's threads.
    return _head(f"/proc/{thread}/task/{thread}/stat").rpartition(b") ")[2][:1]


def exists(thread: int) -> bool:
    return os.access(f"/proc/{thread}", os.F_OK)


def name_of(pid: int) -> str:
    return _head(f"/proc/{pid}/comm").decode(errors="replace").strip()


def _head(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 64)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
