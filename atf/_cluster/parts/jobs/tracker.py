"""``JobTracker``: all that has been seen of one job."""

from __future__ import annotations

from collections.abc import Sequence

from atf._cluster.parts.jobs.output import read_output
from atf._cluster.read.job_records import JobRecord, merge
from atf._cluster.read.queries import Queries
from atf._formats.job_state import ENDED
from atf._hosts.base import Process


class JobTracker:
    """Follows a job, a whole array or heterogeneous job, or one task or component of it."""

    def __init__(
        self,
        queries: Queries,
        job_id: int,
        records: Sequence[JobRecord],
        *,
        client: Process | None = None,
        task: int | None = None,
        component: bool = False,
    ) -> None:
        self._queries = queries
        self.id = job_id
        #: The srun or salloc that holds the job.
        self.client = client
        self.task = task
        self.component = component
        #: As they were last seen.
        self.records = merge((), self._own(records) or [JobRecord({"JobId": str(job_id)})])

    def __str__(self) -> str:
        """The id as Slurm's commands take it: ``12``, ``12_3`` or ``12+1``."""
        if self.component:
            return "{HetJobId}+{HetJobOffset}".format_map(self.records[0].fields)
        return str(self.id) if self.task is None else f"{self.id}_{self.task}"

    def refresh(self) -> list[JobRecord]:
        current = self._own(self._queries.job_records(self.id))
        earlier = self.records
        if self.task is not None and current:  # It may have left the record that it shared.
            earlier = [record for record in earlier if record.id == current[0].id]
        self.records = merge(earlier, current)
        return self.records

    def current(self) -> JobRecord:
        """The record that speaks for all: one that is unfinished, else one that went wrong."""
        return min(self.refresh(), key=lambda r: (r.state in ENDED, r.state == "COMPLETED"))

    def output(self) -> str:
        if self.client:
            return self.client.output()[0].decode(errors="replace")
        records = self.refresh()
        scripts = records if records[0].task_ids else records[:1]
        return "".join(read_output(self._queries, record) for record in scripts)

    def part(self, job_id: int, task: int | None) -> JobTracker:
        """That of an array's task, or without ``task`` of a component."""
        job_id = int(self.records[0].value("ArrayJobId") or job_id)
        return JobTracker(self._queries, job_id, self.records, task=task, component=task is None)

    def _own(self, records: Sequence[JobRecord]) -> list[JobRecord]:
        if self.task is not None:
            return [record for record in records if self.task in record.task_ids]
        return [record for record in records if record.id == self.id or not self.component]
