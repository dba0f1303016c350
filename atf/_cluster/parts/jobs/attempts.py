"""The attempts of a job: the times that Slurm really started it.

A requeue keeps the job's id, wipes the controller's record and counts as a new submission, with a
row of its own in accounting. We call each submission a run, and number it by its restart count.
A run that never left the queue is no attempt.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from atf._clock import Clock
from atf._cluster.parts.jobs.output import keeps_every_run, read_output, read_run
from atf._cluster.parts.jobs.tracker import JobTracker
from atf._cluster.read import accounting_clients as clients
from atf._cluster.read.job_records import JobRecord
from atf._cluster.read.queries import Queries
from atf._errors import Unavailable, UsageError
from atf._formats import hostlist
from atf._formats.job_state import ENDED, PURGED
from atf._wait import wait_until

#: The states in which sacct leaves a run that Slurm cut short to requeue the job.
_CUT_SHORT = frozenset({"REQUEUED", "NODE_FAIL", "PREEMPTED"})


@dataclass(frozen=True)
class Attempt:
    """One start of a job, as it stood when ``Job.attempts`` was read."""

    #: How often the job had been requeued before. Its script saw this as SLURM_RESTART_COUNT.
    restarts: int
    #: Such as ``RUNNING``, ``NODE_FAIL``, ``REQUEUED`` or ``COMPLETED``.
    state: str
    #: Whether the job went back to the queue afterwards.
    requeued: bool
    #: The nodes that it began with.
    nodes: list[str]
    #: In local time, as Slurm prints it.
    start: datetime | None = field(repr=False)
    end: datetime | None = field(repr=False)
    #: Its own row of sacct, or ``None`` on a cluster without accounting.
    record: Mapping[str, str] | None = field(repr=False)
    _read_output: Callable[[], str] = field(repr=False, compare=False)

    @property
    def output(self) -> str:
        """What this attempt has written so far. Raises ``UsageError`` if that was not kept."""
        return self._read_output()


@dataclass(frozen=True)
class Run:
    """What is known of one submission, from accounting or from the controller."""

    state: str
    began: bool
    submitted: str = ""
    nodes: Sequence[str] = ()
    start: datetime | None = None
    end: datetime | None = None
    row: Mapping[str, str] | None = None


def read_attempts(clock: Clock, queries: Queries, job: JobTracker) -> list[Attempt]:
    """The attempts of one job, task or component, oldest first."""
    record = job.current()
    if not (record.restarts or record.nodes or record.state == PURGED):
        return []
    if queries.has_accounting:
        record, runs = _await_accounting(clock, queries, job)
    else:
        runs = seen_runs(record)

    def attempt(number: int, run: Run) -> Attempt:
        return Attempt(
            restarts=number,
            state=run.state,
            requeued=number < max(record.restarts, len(runs) - 1),
            nodes=list(run.nodes),
            start=run.start,
            end=run.end,
            record=run.row,
            _read_output=lambda: _output(queries, job, record, number, run),
        )

    return [attempt(number, run) for number, run in enumerate(runs) if run.began]


def seen_runs(record: JobRecord) -> list[Run]:
    """Every run by what the controller showed of it, which is nothing if nobody looked in time."""
    runs = []
    for number in range(record.run + 1):
        seen, requeued = record.sightings.get(number), number < record.restarts
        if seen and seen.nodes:
            first = record.first_sight.get(number, seen)
            ended_first = seen.state in ENDED and seen.restarts == number
            state = "REQUEUED" if requeued and not ended_first else seen.state
            start, end = _time(first.value("StartTime")), _time(seen.value("EndTime"))
            runs.append(Run(state, True, "", first.nodes, start, end if _is_over(seen) else None))
        else:  # Slurm requeues no job that waits, so it began unless it was cancelled instead.
            runs.append(Run("REQUEUED", began=requeued and not (seen and seen.state in ENDED)))
    return runs


def accounted_runs(record: JobRecord, rows: Sequence[Mapping[str, str]]) -> list[Run]:
    """The job's runs among the rows of ``sacct --duplicates``, up to the one in ``record``."""
    first = record.first_sight.get(0)
    since = first.fields.get("SubmitTime", "") if first else ""  # The id may have been used before.
    # A row such as 12_[3-4] is for the tasks that were still queued together.
    own = (row for row in rows if "[" not in row["JobID"] and row["Submit"] >= since)
    runs = _join_resizes(sorted(own, key=lambda row: row["Submit"]))
    if record.state == PURGED:  # It may have been requeued since, and its id used again.
        ends = (n for n in range(record.run, len(runs)) if runs[n].state not in _CUT_SHORT)
        return runs[: next(ends, len(runs)) + 1]
    runs = [run for run in runs if run.submitted <= record.fields["SubmitTime"]]
    return runs[-1 - record.restarts :]


def is_up_to_date(record: JobRecord, runs: Sequence[Run]) -> bool:
    """Whether accounting, which is told in its own time, has all that ``record`` shows."""
    if record.state == PURGED:
        return True
    earlier = [run for run in runs if run.submitted < record.fields["SubmitTime"]]
    present = runs[len(earlier) :]
    if not all(run.end for run in earlier):
        return False
    if not record.nodes:
        return len(earlier) >= record.run
    # 22.05 fills in the nodes and the start some seconds before the state.
    started = [run for run in present if run.began and run.state != "PENDING"]
    return any(run.end or not _is_over(record) for run in started)


def _await_accounting(
    clock: Clock, queries: Queries, job: JobTracker
) -> tuple[JobRecord, list[Run]]:
    def probe() -> tuple[JobRecord, list[Run]]:
        record = job.current()
        rows = clients.sacct(queries, str(job), clients.JOB_FIELDS, "--duplicates", "--allocations")
        return record, accounted_runs(record, rows)

    def describe(seen: tuple[JobRecord, list[Run]]) -> str:
        record, runs = seen
        states = ", ".join(run.state for run in runs) or "nothing"
        return f"the controller has {record} with Restarts={record.restarts}, and sacct {states}"

    return wait_until(
        clock,
        probe,
        lambda seen: is_up_to_date(*seen),
        wanted=f"sacct to show every attempt of job {job}",
        describe=describe,
    )


def _join_resizes(rows: Sequence[Mapping[str, str]]) -> list[Run]:
    """A resize also ends a row and begins another, but the script goes on."""
    runs, first = [], None
    for row in rows:
        first = first or row
        state, end = clients.state(row), _time(row["End"])
        if state == "RESIZING" and row["Submit"] == row["End"]:
            state, end = "RUNNING", None  # Rows go by their Submit, so this is the next one too.
        if state != "RESIZING":
            # A job that is cancelled in the queue has "None assigned", and may have a Start.
            began = first["NodeList"] != "None assigned" and _time(first["Start"]) is not None
            nodes = hostlist.expand(first["NodeList"]) if began else []
            runs.append(Run(state, began, first["Submit"], nodes, _time(first["Start"]), end, row))
            first = None
    return runs


def _is_over(record: JobRecord) -> bool:
    return record.state in ENDED or record.state == "COMPLETING"


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text and text[0].isdigit() else None


def _output(queries: Queries, job: JobTracker, record: JobRecord, number: int, run: Run) -> str:
    seen = record.sightings.get(number)
    if keeps_every_run(record):
        node = (seen and seen.batch_host) or next(iter(run.nodes), None) or _any_node(queries)
        return read_run(queries, record, node, number)
    record = job.current()  # It may have started again since.
    if number == record.run:
        return job.output()
    if seen and seen.nodes and number + 1 == record.run and not record.nodes:
        return read_output(queries, seen)  # No later attempt has touched the file.
    raise UsageError(
        f"The output of job {job}'s attempt with Restarts={number} was not kept apart. That takes "
        "a bash or sh script that is submitted with requeue=True, and with no output, error or "
        "open_mode='truncate' of its own."
    )


def _any_node(queries: Queries) -> str:
    """For an attempt whose node is unknown. That is no matter if all are on one host."""
    names = queries.all_node_names()
    if len({queries.host(name) for name in names}) > 1:
        raise Unavailable("Needs accounting, to find the node of an attempt that was never seen.")
    return names[0]
