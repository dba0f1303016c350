"""Waiting for the moment at which nothing in a sandbox has anything left to do."""

from __future__ import annotations

import os
from collections import Counter
from time import monotonic, sleep

from atf._backends.sandbox.warp import activity
from atf._errors import WaitError

#: Real seconds between two looks: at first, and at most.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0001, 0.005
#: CPU seconds after which a process group's work counts as endless. A machine's load adds none.
_PATIENCE = 5
#: Real seconds after which any work does, such as that of one short program after another.
_REAL_PATIENCE = 30
_SERVERS = ("slurmctld", "slurmd", "slurmdbd", "slurmscriptd", "slurmstepd", "munged", "mariadbd")
_LONGEST_WAIT = 300


class Rest:
    """A sandbox rests if no thread is runnable, and none has run while we made sure of that."""

    def __init__(self) -> None:
        self._load = activity.MachineLoad()
        #: The process that was last seen at work, and is therefore looked at first.
        self._suspect = 0
        #: The process groups that are not waited for.
        self.endless: set[int] = set()
        #: The other processes that existed at the last rest.
        self.processes: set[int] = set()

    def wait(self) -> None:
        """Return when the sandbox rests, apart from the caller and from endless work."""
        start, pause, at_first = monotonic(), _SHORTEST_PAUSE, self._cpu_seconds(self.endless)
        while not self._is_at_rest(pause, self.endless):
            waited = monotonic() - start
            if waited > _LONGEST_WAIT:
                raise WaitError(
                    f"Cannot advance the clock: Slurm has been busy for {_LONGEST_WAIT} real "
                    "seconds without a break. End whatever keeps asking it."
                )
            if waited > 1:
                self._give_up_on_work(at_first, _PATIENCE if waited < _REAL_PATIENCE else 0.5)
            pause = min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if self.endless and self._is_at_rest(_SHORTEST_PAUSE, set()):
            self.endless.clear()

    def _give_up_on_work(self, at_first: dict[int, float], patience: float) -> None:
        used: Counter[int] = Counter()
        for pid, seconds in self._cpu_seconds(self.endless).items():
            if activity.name_of(pid) not in _SERVERS:
                used[_group_of(pid)] += round(1000 * (seconds - at_first.get(pid, 0)))
        self.endless.update(group for group in used if used[group] > 1000 * patience)

    def _is_at_rest(self, pause: float, but: set[int]) -> bool:
        before = self._cpu_seconds(but)
        sleep(pause)
        if self._load.others():  # They may be strangers.
            if self._cpu_seconds(but) != before:
                return False
            for pid in sorted(before, key=lambda pid: pid != self._suspect):
                if activity.runnable_thread(pid, every=True):
                    self._suspect = pid
                    return False
        if self._cpu_seconds(but) != before:
            return False
        self.processes = set(before)
        return True

    def _cpu_seconds(self, but: set[int]) -> dict[int, float]:
        used = activity.cpu_by_process()
        del used[os.getpid()]
        return {pid: used[pid] for pid in used if _group_of(pid) not in but} if but else used


def _group_of(pid: int) -> int:
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return 0
