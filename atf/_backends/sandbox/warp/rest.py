"""Waiting for the moment at which nothing in a sandbox has anything left to do."""

from __future__ import annotations

import os
from time import monotonic, sleep

from atf._backends.sandbox.warp import activity
from atf._errors import WaitError

#: Real seconds between two looks: at first, and at most.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0001, 0.005
#: Real seconds for which other programs than these may work. After that they count as endless.
_PATIENCE = 5
_SERVERS = ("slurmctld", "slurmd", "slurmdbd", "slurmscriptd", "slurmstepd", "munged", "mariadbd")
_LONGEST_WAIT = 120


class Rest:
    """A sandbox rests if no thread is runnable, and none has run while we made sure of that."""

    def __init__(self) -> None:
        self._load = activity.MachineLoad()
        self._servers_only = False
        #: The process that was last seen at work, and is therefore looked at first.
        self._suspect = 0
        #: The processes that existed at the last rest.
        self.processes: set[int] = set()

    def wait(self) -> None:
        """Return when the sandbox rests, apart from the caller and from endless work."""
        if self._servers_only:
            self._servers_only = not self._is_at_rest(_LONGEST_PAUSE, servers_only=False)
        start = monotonic()
        pause = _SHORTEST_PAUSE
        while not self._is_at_rest(pause, servers_only=self._servers_only):
            waited = monotonic() - start
            if waited > _LONGEST_WAIT:
                raise WaitError(
                    f"Cannot advance the clock: Slurm has been busy for {_LONGEST_WAIT} real "
                    "seconds without a break. End whatever keeps asking it."
                )
            self._servers_only |= waited > _PATIENCE
            pause = min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def _is_at_rest(self, pause: float, *, servers_only: bool) -> bool:
        before = self._cpu_seconds(servers_only)
        sleep(pause)
        if self._load.others():  # They may be strangers.
            if self._cpu_seconds(servers_only) != before:
                return False
            for pid in sorted(before, key=lambda pid: pid != self._suspect):
                if activity.runnable_thread(pid, every=True):
                    self._suspect = pid
                    return False
        return self._cpu_seconds(servers_only) == before

    def _cpu_seconds(self, servers_only: bool) -> dict[int, float]:
        used = activity.cpu_by_process()
        del used[os.getpid()]
        self.processes = set(used)
        if servers_only:
            return {pid: used[pid] for pid in used if activity.name_of(pid) in _SERVERS}
        return used
