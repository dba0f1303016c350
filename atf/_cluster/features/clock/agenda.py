"""When the controller will next act by itself.

Its timers compare the time with its records, so the records tell what falls due, and the hours in
between may be skipped. Where they do not tell, the clock takes short strides.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, time, timedelta

from atf._cluster.features.clock.timers import Timers, moments, seconds
from atf._formats.budgets import Budget
from atf._formats.node_state import parse_node_state

Fields = Mapping[str, str]

#: Seconds: the longest stride, and those while an order or a limit may change at any time.
_LONGEST = 12 * 3600
_MIDDLING = 900
_SHORT = 60
#: Slurm decays new usage as if it had all come at the start of the stride. At this share of the
#: half-life, that takes 0.9% off.
_SHARE_OF_HALF_LIFE = 0.025
_IN_TRANSITION = {
    *("POWER_UP", "POWERING_UP", "POWERING_DOWN", "REBOOT_ISSUED", "COMPLETING"),
}
_WAITS_FOR_PROGRESS = re.compile(r"RunMin|^Cleaning|^BurstBuffer")
_WAITS_FOR_DECAY = re.compile(r"Grp\w*(Minutes|Wall)|UsageThreshold")
_SIGNAL = re.compile(r"(?:--signal|_SIGNAL)[= ]+\S*?(?:@(\d+)|(?!\S))")
_MAIL = re.compile(r"TIME_LIMIT_(\d\d)")


def signal_leads(text: str) -> set[int]:
    """How long before its end a job may want a signal, going by a script or a command line."""
    return {int(lead or 60) for lead in _SIGNAL.findall(text)}


class Agenda:
    """What one look at the controller, at ``now``, says of the time to come."""

    def __init__(self, timers: Timers, now: float) -> None:
        self._timers = timers
        self._now = now
        self._moments: set[float] = set()
        self.stride: float = timers.health_period or _LONGEST
        self._has_room = self._has_queue = False
        if timers.resets_usage:  # What was used before midnight must be booked by then.
            midnight = datetime.combine(datetime.fromtimestamp(now), time())
            for day in (midnight, midnight + timedelta(days=1), midnight + timedelta(days=2)):
                self._add([day.timestamp()], -timers.usage_period, 0, timers.usage_period)

    def next_after(self, now: float) -> float:
        """The next moment at which something falls due."""
        return min((moment for moment in self._moments if moment > now), default=float("inf"))

    def add_job(self, job: Fields, signal_leads: Iterable[int]) -> None:
        state, timers = job["JobState"], self._timers
        if state == "PENDING":
            self._add_pending(job)
            return
        end, limit = moments(job.get("EndTime")), seconds(job.get("TimeLimit"))
        mails = (
            limit * (100 - int(share)) / 100 for share in _MAIL.findall(job.get("MailType", ""))
        )
        self._add(end, *timers.overtimes, *(-lead for lead in (*signal_leads, *mails)))
        if moments(job.get("PreemptTime")) and not end:  # Only a time limit shows its grace's end.
            self._limit(_SHORT)
        self._add(moments(job.get("PreemptEligibleTime")))
        if timers.half_life:
            self._limit(max(timers.half_life * _SHARE_OF_HALF_LIFE, timers.usage_period))
        if state == "SUSPENDED" and timers.time_slice:
            self._limit(min(timers.time_slice, _SHORT))  # Nothing tells when a slice began.
        elif state not in ("RUNNING", "SUSPENDED", "STOPPED"):
            self._watch()

    def add_step(self, step: Fields) -> None:
        if limit := seconds(step.get("TimeLimit")):
            self._add(moments(step.get("StartTime")), limit)

    def add_node(self, node: Fields) -> None:
        base, flags = parse_node_state(node["State"])
        self._add(moments(node.get("ResumeAfterTime")))
        is_off = "POWERED_DOWN" in flags
        if not is_off:
            own = {seconds(node.get("SuspendTime"))} - {0}
            self._add(moments(node.get("LastBusyTime")), *own, *self._timers.suspend_times)
        is_fading = "NOT_RESPONDING" in flags and base not in ("DOWN", "FUTURE") and not is_off
        if _IN_TRANSITION.intersection(flags) or (is_fading and self._timers.ping_period):
            self._watch()
        self._has_room |= base in ("IDLE", "MIXED") and "DRAIN" not in flags
        self._mind_priorities()

    def add_reservation(self, reservation: Fields) -> None:
        flags, start = reservation.get("Flags", ""), moments(reservation.get("StartTime"))
        if "TIME_FLOAT" in flags:  # It never comes nearer.
            return
        self._add(start)
        self._add(moments(reservation.get("EndTime")), 0, self._timers.reservation_overrun)
        if "PURGE_COMP" in flags and reservation.get("State") == "ACTIVE":
            self._limit(_SHORT)  # Nothing tells since when it has been unused,
            self._moments.add(self._now + _MIDDLING)  # nor that it has gone.

    def add_budget(self, budget: Budget, usage_factor: float) -> None:
        """Stop before it can run out. The figures may be one period old."""
        if budget.in_use and usage_factor and budget.minutes_left > -budget.in_use:
            left = 60 * budget.minutes_left / (budget.in_use * usage_factor)
            self._moments.add(self._now + max(left - self._timers.usage_period, _SHORT))

    def _add_pending(self, job: Fields) -> None:
        reason = job.get("Reason", "")
        self._add(moments(job.get("EligibleTime")))
        needs = (seconds(job.get(key)) for key in ("TimeLimit", "TimeMin"))
        self._add(moments(job.get("Deadline")), *(-need for need in needs))
        decays = self._timers.half_life and _WAITS_FOR_DECAY.search(reason)
        if decays or _WAITS_FOR_PROGRESS.search(reason) or "+" in job.get("Dependency", ""):
            self._limit(_SHORT)
        self._has_queue |= reason == "Priority"
        self._mind_priorities()

    def _mind_priorities(self) -> None:
        """A job may come to overtake the one that blocks the queue, and fit in what is free."""
        if self._has_queue and self._has_room and self._timers.priorities_drift:
            self._limit(_MIDDLING)

    def _add(self, times: Iterable[float], *offsets: float) -> None:
        """Slurm counts whole seconds, and some of its timers want the moment to have passed."""
        self._moments.update(each + offset + 1 for each in times for offset in offsets or [0])

    def _limit(self, stride: float) -> None:
        self.stride = min(self.stride, stride)

    def _watch(self) -> None:
        """Something is under way, so look again soon."""
        self._moments.add(self._now + _SHORT / 2)
