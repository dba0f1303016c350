"""Finding our own jobs in the queue, and ending them.

A job is ours if it shows the label that was recorded before it was submitted, or if its id, owner
and origin are all as recorded. An id alone proves nothing: a clean restart hands it out again.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from atf._cluster.job_commands import LABEL
from atf._cluster.job_records import ENDED
from atf._cluster.undo import Change, Stage
from atf._wait import wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

#: Outlasts the default KillWait of 30 s and UnkillableStepTimeout of 60 s.
_END_TIMEOUT = 100

_COLUMNS = (
    *("JobID", "ArrayJobID", "HetJobID", "UserID", "State", "AllocNodes", "AllocSID"),
    *("Command", "Name", "Comment", "WCKey"),
)
_ROW = re.compile(r"^(\d+)\|(\d+|N/A)\|(\d+|N/A)\|(\d+)\|(\w+)\|([^|\n]*)\|(\d+)\|", re.MULTILINE)


class Queued(NamedTuple):
    """One line of the queue."""

    id: int
    #: The id of its array or heterogeneous job, or else its own.
    group: int
    uid: int
    state: str
    origin: str
    labels: list[str]


@dataclass(frozen=True)
class OurJob(Change):
    """A job that is about to be submitted under ``label``, or one known by id and origin."""

    stage = Stage.JOBS

    uid: int
    label: str = ""
    id: int = 0
    origin: str = ""

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[OurJob]) -> None:
        # Clients go first, since one that is still starting could submit behind our back.
        cluster.jobs._end_clients(change.label for change in changes)
        admin = cluster._backend.login.admin
        uids = {change.uid for change in changes}
        queue = read_queue(cluster, uids, admin)
        ours = _identify(changes, queue)

        def unfinished(rows: Iterable[Queued]) -> dict[int, str]:
            return {
                job_id: row.state
                for row in rows
                for job_id in (row.id, row.group)
                if row.state not in ENDED and (job_id, row.uid, row.origin) in ours
            }

        if not (targets := unfinished(queue)):
            return
        # A job that has just ended makes scancel fail, so the queue is the judge.
        scancel = cluster._as_admin("scancel", *map(str, targets), check=False)
        wait_until(
            cluster._clock,
            lambda: unfinished(read_queue(cluster, uids, admin)),
            lambda left: not left,
            wanted="the cancelled jobs to end",
            timeout=_END_TIMEOUT,
            describe=lambda left: ", ".join(f"job {job} is {state}" for job, state in left.items()),
            context=lambda: str(scancel),
        )


def read_queue(cluster: Cluster, uids: Iterable[int], user: str | None) -> list[Queued]:
    """The jobs of these owners, ended ones included, as ``user`` sees them."""
    __tracebackhide__ = True
    command = [
        *("squeue", "--all", "--noheader", "--states=all"),
        "--user=" + ",".join(map(str, uids)),
        "--Format=" + ",".join(f"{column}:|" for column in _COLUMNS),
    ]
    text = cluster.run(command, user=user, cwd="/").stdout
    starts = list(_ROW.finditer(text))
    ends = [*(start.start() for start in starts[1:]), len(text)]
    rows = []
    for start, end in zip(starts, ends, strict=False):  # Names and comments may span lines.
        job, array, het, uid, state, host, session = start.groups()
        group = next(number for number in (het, array, job) if number not in ("0", "N/A"))
        labels = LABEL.findall(text, start.end(), end)
        rows.append(Queued(int(job), int(group), int(uid), state, f"{host}:{session}", labels))
    return rows


def _identify(changes: Sequence[OurJob], queue: Iterable[Queued]) -> set[tuple[int, int, str]]:
    """The id, owner and origin of each job that the changes stand for."""
    labels = {(change.uid, change.label) for change in changes}
    return {(change.id, change.uid, change.origin) for change in changes if change.id} | {
        (row.group, row.uid, row.origin)
        for row in queue
        if any((row.uid, label) in labels for label in row.labels)
    }
