"""Decides, many times a second, whether a sandbox's clock may run fast."""

from __future__ import annotations

import os
from time import monotonic

from atf._backends.sandbox.warp import activity
from atf._backends.sandbox.warp.page import Page

#: Seconds between two looks. They come most often just after some work, when the wait that
#: follows may be a short one, and their distance grows with this share of the quiet time.
_SHORTEST_PERIOD = 0.002
_PERIOD = 0.015
_SLOWING = 0.125
#: Seconds for which the clock runs fast unwatched while no core is to spare.
_PERIOD_IF_FULL = 0.03
#: The share of a CPU that looking at each process may take: with a core to spare, and without.
_MOST_EFFORT = 0.05
_MOST_EFFORT_IF_FULL = 0.015
#: Milliseconds for which a wait may be late, so that it wakes less often. The same two cases.
_SLACK = 1
_SLACK_IF_FULL = 15
#: Idle daemons stay well below this share of a CPU, even with their timers sped up.
_BUSY = 0.4
#: With more runnable tasks than this for each core, any of a daemon's threads may be kept waiting
#: for long. Otherwise their work shows as CPU time, and only main threads are looked at.
_CROWD = 4


class Governor:
    """Runs in init, whose own clock is the host's."""

    def __init__(self, worker: int | None) -> None:
        self._worker = worker
        self._page = Page(writable=True)
        self._cores = os.cpu_count() or 1
        self._load = activity.MachineLoad()
        self._due = self._quiet_since = self._examined = monotonic()
        self._examination_due = self._lease_due = self._due
        self._cpu_seconds: dict[int, float] = {}
        #: What the last examination found.
        self._was_idle = False
        #: The thread that was last seen runnable. While it still is, no other needs a look.
        self._suspect = 0
        self._youngest = 0

    def look(self) -> float:
        """Extend the lease if the sandbox is idle. Returns the seconds until the next look."""
        now = monotonic()
        if now < self._due:
            return self._due - now
        others = self._load.others()
        full = others >= self._cores
        self._page.allow_slack(_SLACK_IF_FULL if full else _SLACK)
        if others:
            self._quiet_since = now
            if now >= self._examination_due:
                self._examine(now, others, _MOST_EFFORT_IF_FULL if full else _MOST_EFFORT)
            if self._was_idle and now >= self._lease_due:
                self._renew(now, _PERIOD_IF_FULL if full else _PERIOD)
            due = self._lease_due if self._was_idle else self._examination_due
            period = due - now if full else _SHORTEST_PERIOD
        else:  # The whole machine is idle.
            period = min(max((now - self._quiet_since) * _SLOWING, _SHORTEST_PERIOD), _PERIOD)
            self._lease(period)
        self._due = now + period
        return period

    def _examine(self, now: float, others: int, most_effort: float) -> None:
        """Find out whether what is active on the machine is ours."""
        period, self._was_idle = _PERIOD, False
        if not (self._suspect and activity.is_runnable(self._suspect)):
            effort = activity.cpu_seconds(1)
            crowded = others > _CROWD * self._cores
            self._was_idle = self._is_idle(now - self._examined, crowded=crowded)
            period = max((activity.cpu_seconds(1) - effort) / most_effort, _PERIOD)
            self._examined = now
        self._examination_due = now + period

    def _renew(self, now: float, period: float) -> None:
        """Examinations can be seconds of cluster time apart. In between, watch for new work."""
        before, self._youngest = self._youngest, self._load.youngest_thread()
        watched = filter(None, (self._youngest, self._worker))
        if before == self._youngest and not any(map(activity.is_runnable, watched)):
            self._lease(period)
        self._lease_due = now + period

    def _lease(self, period: float) -> None:
        """It outlasts the period, so that a late look leaves no gap."""
        self._page.lease(round(1250 * period) + 1)

    def _is_idle(self, interval: float, *, crowded: bool) -> bool:
        before, self._cpu_seconds = self._cpu_seconds, activity.cpu_by_process()
        used = sum(seconds - before.get(pid, 0) for pid, seconds in self._cpu_seconds.items())
        threads = (activity.runnable_thread(pid, every=crowded) for pid in self._cpu_seconds)
        self._suspect = next(filter(None, threads), 0)
        return not self._suspect and used < _BUSY * interval
