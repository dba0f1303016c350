"""What the controller says about a job, and what it said before it forgot."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from atf._formats import hostlist
from atf._formats.allocations import NodeAllocation, parse_job_allocations
from atf._formats.array_tasks import TaskIds
from atf._formats.job_state import ENDED, PURGED, QUEUED
from atf._formats.output import parse_record


@dataclass(frozen=True)
class JobRecord:
    """One job, one component, one array task, or all the tasks that are still queued together."""

    fields: Mapping[str, str]
    shares: Mapping[str, NodeAllocation] = field(default_factory=dict)
    purged: bool = False
    #: The first and the last that was seen of each run of the job, by its restart count. Of one
    #: that began, the first is from when it had nodes. ``past`` lacks the present run.
    first_sight: Mapping[int, JobRecord] = field(default_factory=dict, repr=False)
    past: Mapping[int, JobRecord] = field(default_factory=dict, repr=False)

    @property
    def id(self) -> int:
        return int(self.fields["JobId"])

    @property
    def state(self) -> str:
        state = self.fields.get("JobState", PURGED)
        return PURGED if self.purged and state not in ENDED else state

    @property
    def reason(self) -> str | None:
        return self.value("Reason")

    @property
    def nodes(self) -> list[str]:
        # While a job completes, NodeList holds only the nodes that have not finished.
        return list(self.shares) or hostlist.expand(self.value("NodeList") or "")

    @property
    def batch_host(self) -> str | None:
        return self.value("BatchHost") if self.nodes else None

    @cached_property
    def task_ids(self) -> TaskIds:
        return TaskIds(self.fields.get("ArrayTaskId", ""))

    @property
    def restarts(self) -> int:
        return int(self.fields.get("Restarts", 0))

    @property
    def run(self) -> int:
        """The restart count of the submission that the other fields describe.

        A requeue raises Restarts at once, but the rest, with SubmitTime, only when the job has
        completed. That never comes if it is cancelled in between.
        """
        for number, seen in self.first_sight.items():
            if seen.value("SubmitTime") == self.value("SubmitTime"):
                return number
        being_requeued = self.state == "COMPLETING" and self.value("EndTime") == "Unknown"
        return max(self.restarts - being_requeued, 0)

    @property
    def sightings(self) -> Mapping[int, JobRecord]:
        """The last that was seen of each run, the present one included."""
        return {**self.past, self.run: self}

    @property
    def user(self) -> str:
        return self.fields["UserId"].rpartition("(")[0]

    def value(self, key: str) -> str | None:
        """A field, or ``None`` for any of Slurm's ways to say that there is none."""
        text = self.fields.get(key, "")
        return None if text in ("", "(null)", "None") else text

    def __str__(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


def read_record(text: str) -> JobRecord:
    """From one job's part of ``scontrol --details show job``."""
    return JobRecord(parse_record(text), parse_job_allocations(text))


def merge(earlier: Iterable[JobRecord], current: Iterable[JobRecord]) -> list[JobRecord]:
    """The current records, filled in with what Slurm has dropped since the earlier ones."""
    known = {record.id: record for record in earlier}
    merged = {job_id: replace(record, purged=True) for job_id, record in known.items()}
    for record in current:
        before = known.get(record.id)
        if before is None:
            merged[record.id] = record if record.first_sight else _remember(record, record)
        elif is_same_job(before, record):
            merged[record.id] = _remember(before, replace(record, shares=_shares(before, record)))
    return sorted(merged.values(), key=lambda record: (next(iter(record.task_ids), -1), record.id))


def _remember(before: JobRecord, now: JobRecord) -> JobRecord:
    """``now``, with what was seen of the runs that a requeue has wiped from it."""
    bare = JobRecord(now.fields, now.shares)
    # ``now`` has a past of its own if it comes from the ``JobMemory``.
    begun = {run: seen for run, seen in before.first_sight.items() if seen.nodes}
    first_sight = {**before.first_sight, **now.first_sight, **begun}
    past = {**before.past, **now.past}
    run = replace(now, first_sight=first_sight).run
    if run not in first_sight or (now.nodes and not first_sight[run].nodes):
        first_sight = {**first_sight, run: bare}
    if run != before.run:
        past = {**before.past, before.run: JobRecord(before.fields, before.shares), **now.past}
    return replace(now, first_sight=first_sight, past=past)


def is_same_job(before: JobRecord, now: JobRecord) -> bool:
    """Ids start again when the controller loses its saved state."""
    keys = ["UserId", "AllocNode:Sid", "Command"]
    if now.value("Restarts") == "0":  # A requeue counts as a new submission.
        keys.append("SubmitTime")
    return all(before.value(key) == now.value(key) for key in keys)


def _shares(before: JobRecord, now: JobRecord) -> Mapping[str, NodeAllocation]:
    if now.state in QUEUED:
        return {}
    if now.state not in ENDED | {"COMPLETING", "STAGE_OUT"}:
        return now.shares
    # Slurm stops showing a job's GRES as soon as it ends.
    same_run = now.state == "COMPLETING" or now.value("Restarts") == before.value("Restarts")
    remembered = before.shares if same_run else {}
    return {node: remembered.get(node, share) for node, share in now.shares.items()} or remembered
