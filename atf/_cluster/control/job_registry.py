"""``JobRegistry``: which jobs are the run's own, and ending them.

A job is ours if it shows the label that was recorded before it was submitted, if its id, owner,
origin and age are all as recorded, or if it works in one of the run's directories. Neither an id
nor an owner proves anything: ids wrap, and the test user may be a person with jobs of their own.
"""

from __future__ import annotations

import re
import secrets
import signal
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from atf._backends.base import Consent, Daemon
from atf._backends.owner import Owner
from atf._cluster.core.undo import Change, Stage
from atf._cluster.read.queries import Queries, id_batches
from atf._errors import EnvironmentFailure, UsageError, WaitError
from atf._hosts.base import CommandError, Process, Result, command_line
from atf._wait import polls

if TYPE_CHECKING:
    from atf._cluster.core.session import Session
    from atf._cluster.read.queue import QueueRow

#: Outlasts the default KillWait of 30 s and UnkillableStepTimeout of 60 s.
END_TIMEOUT = 100
#: Cluster seconds after which a job that has not ended may be on a host that is away.
_SLOW_TO_END = 5
#: Real seconds for srun or salloc to exit when it is told to, before it is killed.
_CLIENT_GRACE = 10
#: Seconds by which two clocks of a cluster may differ, or munge would refuse credentials.
_SKEW = 300
_LABEL = re.compile(r"atf-[0-9a-f]{16}")

# Slurm notes the session that submits a job, and no submit filter can change that. Each command
# of ours has a session to itself. Arguments: a file for that fact, and the client.
_NOTE_SESSION = """
read -r _ _ _ _ _ sid _ </proc/$$/stat; printf '%s %s %(%s)T\\n' "${HOSTNAME%%.*}" "$sid" -1 >"$0"
exec "$@"
"""


@dataclass(frozen=True)
class OurJob(Change):
    """A job that is about to be submitted under ``label``, or one that is known by its id."""

    stage = Stage.JOBS

    uid: int
    label: str = ""
    id: int = 0
    origin: str = ""
    submitted: int = 0

    @classmethod
    def of(cls, row: QueueRow) -> OurJob:
        return cls(row.uid, id=row.group, origin=row.origin, submitted=row.submitted)

    def is_like(self, row: QueueRow) -> bool:
        same_age = row.requeued or row.submitted == self.submitted
        return (row.uid, row.origin) == (self.uid, self.origin) and same_age

    def describe(self) -> str:
        return f"job {self.id or self.label}"


@dataclass(frozen=True)
class JobSuspended(Change):
    """A job is about to be suspended. It may belong to a wider scope."""

    stage = Stage.JOBS
    id: int
    submitted: int

    def describe(self) -> str:
        return f"the suspension of job {self.id}"


class _Client(Process):
    """srun or salloc, whose result leaves out how we started it."""

    def __init__(self, process: Process, words: Sequence[str], user: str | None) -> None:
        self._process = process
        self._text = command_line(words)
        self.user = user

    def output(self) -> tuple[bytes, bytes]:
        return self._process.output()

    def poll(self) -> int | None:
        return self._process.poll()

    def signal(self, number: int) -> None:
        self._process.signal(number)

    def wait(self, timeout: float | None = None) -> Result:
        return replace(self._process.wait(timeout), command=self._text)


class JobRegistry:
    """Labels jobs, tells the run's own from other people's, and cancels and awaits them."""

    def __init__(self, session: Session, queries: Queries) -> None:
        self._session = session
        self._queries = queries
        self._began = session.clock.time()
        self._uids: dict[str | None, int] = {}
        self._clients: dict[str, _Client] = {}
        #: The labels of clients whose jobs have yet to be seen.
        self._unseen: set[str] = set()
        #: How each of our labels begins.
        self.label_prefix = f"atf-{secrets.token_hex(4)}"
        #: A part of the path of each directory that the backend makes for this run.
        self.directory_mark = f"/atf-{Owner.current().token}."
        #: Further directories that are this run's alone, such as pytest's.
        self.directories: set[PurePosixPath] = set()

    def uid(self, user: str | None) -> int:
        """The id of a user, or of the test user."""
        if user not in self._uids:
            result = self._session.run(["id", "-u"], user=user, cwd="/")
            if not result.ok:
                raise UsageError(f"Cannot submit jobs as user {user!r}. {result}")
            self._uids[user] = int(result.stdout)
        return self._uids[user]

    @property
    def uids(self) -> set[int]:
        """The test user, and the others that the run has submitted jobs as."""
        return {self.uid(None), *self._uids.values()}

    def label(self, user: str | None) -> str:
        """Record a submission before it is made, so that no crash can lose the job."""
        label = self.label_prefix + secrets.token_hex(4)
        self._session.undo.record(OurJob(self.uid(user), label))
        return label

    def spawn(
        self, label: str, words: Sequence[str], user: str | None, env: Mapping[str, str] | None
    ) -> Process:
        """Start srun or salloc. It is ended with the scope of its label."""
        session, scratch = self._session, self._session.backend.scratch_dir
        session.announce(words)
        command = ["/bin/bash", "--norc", "-pc", _NOTE_SESSION, f"{scratch}/{label}.sid", *words]
        process = session.backend.login.spawn(command, user=user, cwd=scratch, env=env)
        self._clients[label] = _Client(process, words, user)
        self._unseen.add(label)
        return self._clients[label]

    def find(self, label: str, user: str | None) -> int | None:
        """The id of the job that was submitted under a label, once the controller has it."""
        queue = self._queries.queue(uids=[self.uid(user)])
        rows = [row for row in queue if label in row.text] or self._by_session(label, queue)
        if not rows:
            return None
        self._unseen.discard(label)
        first = min(rows, key=lambda row: row.group)
        self._session.undo.record(OurJob.of(first))  # A test may yet overwrite the label.
        return first.group

    def identify(self, job_id: int) -> OurJob | None:
        """What a job that we have just submitted without a label is known by from now on."""
        return next((OurJob.of(row) for row in self._queries.queue(ids=[job_id])), None)

    def note_suspension(self, job_id: int) -> None:
        running = (row for row in self._queries.queue(ids=[job_id]) if row.state == "RUNNING")
        self._session.undo.record(*(JobSuspended(row.id, row.submitted) for row in running))

    def undo_suspensions(self, changes: Sequence[JobSuspended]) -> None:
        for row in self._queries.queue(ids=[change.id for change in changes]):
            if row.state == "SUSPENDED" and JobSuspended(row.id, row.submitted) in changes:
                self._queries.ask("scontrol", "resume", str(row.id)).check()

    def held(self, queue: Sequence[QueueRow]) -> set[int]:
        """The groups among these jobs that scopes which are still open have recorded."""
        return recorded(self._session.undo.all_of(OurJob), queue)

    def own(self, queue: Sequence[QueueRow]) -> set[int]:
        """The groups among these jobs that the run has submitted, by whatever means."""
        announced = [row for row in queue if row.group in self._session.history.jobs]
        return (
            self.held(queue)
            | {row.group for row in queue if self._is_our_directory(row.directory)}
            | {row.group for row in announced if row.submitted >= self._began - _SKEW}
        )

    def others(self, ids: Iterable[object] = ()) -> list[QueueRow]:
        """The active jobs, of all or of these, that are not the run's own."""
        queue = self._queries.queue(ids=ids, active=True)
        own = self.own(queue)
        return [row for row in queue if row.group not in own]

    def spare_others(self, action: str, is_harmed: Callable[[QueueRow], object]) -> None:
        """Raise ``Unavailable`` if ``action`` would harm someone else's job without consent."""
        if self._session.is_shared:
            self._queries.require_all_jobs()
            self._spare(action, [row for row in self.others() if is_harmed(row)])

    def require_own(self, action: str, ids: Collection[object]) -> None:
        """Raise ``Unavailable`` if one of the jobs is someone else's, and consent is lacking."""
        if self._session.is_shared and ids:
            self._spare(action, self.others(ids))

    def undo(self, changes: Sequence[OurJob]) -> None:
        """Cancel the jobs that the changes stand for."""
        # Clients go first, since one that is still starting could submit behind our back.
        labels = [change.label for change in changes if change.label in self._clients]
        for label in labels:
            self._clients[label].signal(signal.SIGTERM)
        for label in labels:
            self._clients[label].wait(_CLIENT_GRACE)
        queue = self._queries.queue(uids={change.uid for change in changes})
        ours = recorded(changes, queue)
        for label in labels:
            ours.update(row.group for row in self._by_session(label, queue))
            del self._clients[label]
        self.end({row.group for row in queue if row.is_active} & ours)

    def end(self, ids: Collection[object]) -> None:
        """``cancel``, and raise ``WaitError`` if a job does not end."""
        if left := self.cancel(ids):
            raise WaitError(
                f"Gave up waiting for the cancelled jobs to end after {END_TIMEOUT} s: "
                f"{describe_jobs(left)}."
            )

    def cancel(
        self,
        ids: Collection[object],
        *,
        timeout: float = END_TIMEOUT,
        interval: float | None = None,
    ) -> Mapping[int, str]:
        """Cancel jobs, whoever's they are, and then do as ``await_end``."""
        for some in id_batches(ids):  # One that has just ended makes scancel fail.
            self._queries.ask("scancel", *some)
        return self.await_end(ids, timeout=timeout, interval=interval)

    def await_end(
        self, ids: Collection[object], *, timeout: float, interval: float | None = None
    ) -> Mapping[int, str]:
        """Wait until the jobs have ended and left their nodes. Returns the states of the rest.

        One that only waits for a host that is away counts as ended. Raises ``CommandError`` if
        the controller is silent when time is up.
        """
        left: list[QueueRow] = []
        away: Collection[str] | None = None
        for elapsed in polls(self._session.clock, timeout, interval) if ids else ():
            try:
                left = self._queries.queue(ids=ids, active=True)
            except CommandError:
                if elapsed >= timeout:
                    raise
                continue
            if away is None and elapsed > _SLOW_TO_END:
                away = self._nodes_away(left)
            if not (left := [row for row in left if not _waits_for(row, away or ())]):
                break
        return {row.id: row.state for row in left}

    def await_completing(
        self, where: Callable[[QueueRow], object] = bool, *, timeout: float = END_TIMEOUT
    ) -> None:
        """Give the jobs that are completing time to finish: on a shared cluster, our own."""
        rows = [row for row in self._queries.queue() if row.state == "COMPLETING" and where(row)]
        own = self.own(rows) if self._session.is_shared else {row.group for row in rows}
        for _ in polls(self._session.clock, timeout):
            # One that is being requeued never ends.
            if not (ids := [r.id for r in rows if r.group in own and r.state == "COMPLETING"]):
                return
            rows = self._queries.queue(ids=ids)

    def left_by(self, owner: Owner, known: Sequence[OurJob]) -> list[OurJob]:
        """The test user's jobs that work in a run's directories, less those that are ``known``."""
        queue = self._queries.queue(uids=[self.uid(None)], active=True)
        listed, mark = recorded(known, queue), f"/atf-{owner.token}."
        rows = (row for row in queue if mark in row.directory and row.group not in listed)
        return list({row.group: OurJob.of(row) for row in rows}.values())

    def _nodes_away(self, rows: Sequence[QueueRow]) -> set[str]:
        backend = self._session.backend
        if backend.consent >= Consent.MODIFY:
            with suppress(EnvironmentFailure):
                backend.pids(sorted({Daemon("slurmd", node) for row in rows for node in row.nodes}))
        return {daemon.node for daemon in backend.unreachable}

    def _spare(self, action: str, harmed: Sequence[QueueRow]) -> None:
        if harmed:
            more = f" and {len(harmed) - 1} more" if harmed[1:] else ""
            action = f"{action} would harm {harmed[0]}{more}, which this run did not submit. That"
            self._session.permit(Consent.DISPOSABLE, action)

    def _is_our_directory(self, path: str) -> bool:
        inside = PurePosixPath(path).is_relative_to
        return self.directory_mark in path or any(map(inside, self.directories))

    def _by_session(self, label: str, queue: Sequence[QueueRow]) -> list[QueueRow]:
        """The jobs of a client whose label a submit filter may have overwritten."""
        if label not in self._unseen or not queue:
            return []
        scratch, user = str(self._session.backend.scratch_dir), self._clients[label].user
        noted = self._session.run(["cat", f"{scratch}/{label}.sid"], user=user, cwd="/").stdout
        if not noted.endswith("\n"):  # The client is about to start.
            return []
        host, sid, began = noted.split()
        return [
            row
            for row in queue
            if row.origin.endswith(f":{sid}")
            and (row.uid, row.requeued) == (self.uid(user), False)
            and row.submitted >= int(began) - _SKEW
            # The controller names the host by its address: login-ib, or localhost for its own.
            and (row.origin.startswith((host, "localhost:")) or row.directory == scratch)
        ]


def recorded(changes: Sequence[OurJob], queue: Sequence[QueueRow]) -> set[int]:
    """The groups among these jobs that the changes stand for."""
    labels = {(change.uid, change.label) for change in changes}
    by_id = {change.id: change for change in reversed(changes)}
    return {
        row.group  # Only the first component of a heterogeneous srun has the label.
        for row in queue
        if any((row.uid, label) in labels for label in _LABEL.findall(row.text))
        or any(by_id[number].is_like(row) for number in (row.id, row.group) if number in by_id)
    }


def _waits_for(row: QueueRow, away: Collection[str]) -> bool:
    """While a job completes, its list has only the nodes that have not finished."""
    return bool(away) and row.state == "COMPLETING" and all(node in away for node in row.nodes)


def describe_jobs(states: Mapping[int, str]) -> str:
    """Such as ``job 12 is COMPLETING``, for the first few."""
    return ", ".join([f"job {job} is {state}" for job, state in states.items()][:10])
