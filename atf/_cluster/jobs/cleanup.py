"""Finding our own jobs in the queue, and ending them.

A job is ours if it shows the label that was recorded before it was submitted, or if its id, owner,
origin and age are all as recorded. An id alone proves nothing: ids wrap, and state gets lost.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from atf._cluster.jobs.commands import LABEL
from atf._cluster.jobs.records import ENDED, UNKNOWN_JOB
from atf._cluster.undo import Change, Stage
from atf._wait import wait_until

if TYPE_CHECKING:
    from atf._backends.owner import Owner
    from atf._cluster.cluster import Cluster

#: Outlasts the default KillWait of 30 s and UnkillableStepTimeout of 60 s.
_END_TIMEOUT = 100

_COLUMNS = {
    "JobID": r"\d+",
    "ArrayJobID": r"\d+|N/A",
    "HetJobID": r"\d+|N/A",
    "UserID": r"\d+",
    "State": r"\w+",
    "AllocNodes": r"[^|\n]*",
    "AllocSID": r"\d+",
    "SubmitTime": r"\d+",
    "RestartCnt": r"\d+",
}
#: Users' text, which may hold anything, even line breaks. A label is in one of these.
_TEXT_COLUMNS = ("Command", "Name", "Comment", "WCKey")
_ROW = re.compile(
    "^" + "".join(rf"(?P<{name}>{form})\|" for name, form in _COLUMNS.items()), re.MULTILINE
)


@dataclass(frozen=True)
class OurJob(Change):
    """A job that is about to be submitted under ``label``, or one that is known by its id."""

    stage = Stage.JOBS

    uid: int
    label: str = ""
    id: int = 0
    origin: str = ""
    submitted: int = 0

    def describe(self) -> str:
        return f"job {self.id or self.label}"

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[OurJob]) -> None:
        # Clients go first, since one that is still starting could submit behind our back.
        cluster.jobs._end_clients(change.label for change in changes)
        admin, uids = cluster._backend.login.admin, {change.uid for change in changes}

        def unfinished() -> dict[int, str]:
            return find_unfinished(changes, read_queue(cluster, admin, uids=uids))

        if targets := unfinished():
            # A job that has just ended makes scancel fail, so the queue is the judge.
            scancel = cluster._as_admin("scancel", *map(str, targets), check=False)
            wait_until(
                cluster._clock,
                unfinished,
                lambda left: not left,
                wanted="the cancelled jobs to end",
                timeout=_END_TIMEOUT,
                describe=lambda left: ", ".join(f"job {n} is {state}" for n, state in left.items()),
                context=lambda: str(scancel),
            )


class QueueRow(NamedTuple):
    """One job as squeue lists it."""

    id: int
    #: The id of its array or heterogeneous job, or else its own.
    group: int
    uid: int
    state: str
    #: The host and session that submitted it.
    origin: str
    #: Seconds since the epoch. A requeue resets it.
    submitted: int
    requeued: bool
    labels: list[str]

    def as_ours(self, job_id: int) -> OurJob:
        return OurJob(self.uid, id=job_id, origin=self.origin, submitted=self.submitted)

    def is_from(self, change: OurJob) -> bool:
        same_age = self.requeued or self.submitted == change.submitted
        return (self.uid, self.origin) == (change.uid, change.origin) and same_age


def find_unfinished(changes: Sequence[OurJob], queue: Sequence[QueueRow]) -> dict[int, str]:
    """The state of each job that the changes stand for and that has not ended, by id."""
    labels = {(change.uid, change.label) for change in changes}
    # Only the first component of a heterogeneous srun has the label.
    labelled = {row.group for row in queue for label in row.labels if (row.uid, label) in labels}
    by_id = {change.id: change for change in reversed(changes)}
    return {
        job_id: row.state
        for row in queue
        for job_id in (row.id, row.group)
        if row.state not in ENDED
        and (job_id in labelled or (job_id in by_id and row.is_from(by_id[job_id])))
    }


def find_left_by(cluster: Cluster, owner: Owner, known: Sequence[OurJob]) -> list[OurJob]:
    """The test user's jobs that work in a run's directories, less those that are ``known``."""
    command = ["squeue", "--all", "--noheader", "--format=%F %Z", f"--user={cluster.user}"]
    listing = cluster.run(command, cwd="/").stdout
    ids = set(map(int, re.findall(rf"^(\d+) .*/atf-{owner.token}\.", listing, re.MULTILINE)))
    queue = read_queue(cluster, None, uids=[cluster.jobs._uid(None)]) if ids else []
    ids -= find_unfinished(known, queue).keys()
    return list({row.group: row.as_ours(row.group) for row in queue if row.group in ids}.values())


def read_queue(
    cluster: Cluster, user: str | None, *, uids: Iterable[int] = (), job_id: int | None = None
) -> list[QueueRow]:
    """One job or those of some owners, ended ones included, as ``user`` sees them."""
    __tracebackhide__ = True
    command = [
        *("squeue", "--all", "--noheader", "--states=all"),
        f"--jobs={job_id}" if job_id else f"--user={','.join(map(str, uids))}",
        "--Format=" + ",".join(f"{column}:|" for column in (*_COLUMNS, *_TEXT_COLUMNS)),
    ]
    result = cluster.run(command, user=user, cwd="/", env={"SLURM_TIME_FORMAT": "%s"}, check=False)
    text = "" if UNKNOWN_JOB in result.stderr else result.check().stdout
    starts = list(_ROW.finditer(text))
    ends = [*(start.start() for start in starts[1:]), len(text)]
    return [_row(start, end) for start, end in zip(starts, ends, strict=False)]


def _row(fields: re.Match[str], end: int) -> QueueRow:
    ids = fields.group("HetJobID", "ArrayJobID", "JobID")
    return QueueRow(
        id=int(fields["JobID"]),
        group=int(next(number for number in ids if number not in ("0", "N/A"))),
        uid=int(fields["UserID"]),
        state=fields["State"],
        origin=":".join(fields.group("AllocNodes", "AllocSID")),
        submitted=int(fields["SubmitTime"]),
        requeued=fields["RestartCnt"] != "0",
        labels=LABEL.findall(fields.string, fields.end(), end),
    )
