"""How far sacct has a job, or one step of it, counting every task and component."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from atf._cluster.read import accounting_clients as clients
from atf._formats.array_tasks import TaskIds

if TYPE_CHECKING:
    from atf._cluster.read.job_records import JobRecord

_MISSING = "no record"


class Progress:
    """``rows`` are sacct's. ``parts`` are the controller's records, of which it may lack some."""

    def __init__(
        self, job_id: str, step: str, rows: Sequence[clients.Record], parts: Iterable[JobRecord]
    ) -> None:
        self.records = [row for row in rows if row["JobID"].partition(".")[2] == step]
        names = {row["JobID"].partition(".")[0] for row in self.records}
        parts = [p for p in parts if job_id in (p.value("ArrayJobId"), p.value("HetJobId"))]
        tasks = _tasks(row["JobID"] for row in rows if "." not in row["JobID"])
        tasks.update(index for part in parts for index in part.task_ids)
        # A step need not span the components, as it must the tasks.
        offsets = [] if step else filter(None, (part.value("HetJobOffset") for part in parts))
        is_whole = tasks <= _tasks(names) and names.issuperset(f"{job_id}+{n}" for n in offsets)
        #: The states of the records, and one of our own if a record is missing.
        self.states = sorted(set(map(clients.state, self.records)))
        self.states += [] if self.records and is_whole else [_MISSING]


def _tasks(names: Iterable[str]) -> set[int]:
    """The indices in names such as ``12_3`` and ``12_[4-9%2]``."""
    return {index for name in names for index in TaskIds(name.partition("_")[2])}
