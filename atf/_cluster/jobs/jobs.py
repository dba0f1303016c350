"""``Jobs``: submit jobs that are cancelled when their scope ends."""

from __future__ import annotations

import re
import signal
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from atf._cluster.jobs import commands as job_commands
from atf._cluster.jobs.cleanup import OurJob, read_queue
from atf._cluster.jobs.commands import OptionValue, arguments, labelled, new_label, program
from atf._cluster.jobs.job import Job
from atf._cluster.jobs.output import direct_output
from atf._cluster.jobs.records import read_records
from atf._errors import CommandError, SlurmError, UsageError
from atf._hosts.base import Command, Result, command_line
from atf._wait import wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._hosts.base import Process

#: Real seconds for srun or salloc to exit when it is told to, before it is killed.
_CLIENT_GRACE = 10
_SUBMITTED = re.compile(r"^(\d+)(?:;\S+)?$", re.MULTILINE)
_JOB_ID = re.compile(r"([1-9][0-9]{0,9})(?:_([0-9]{1,10})|\+([0-9]{1,10}))?")


@dataclass(frozen=True, repr=False)
class JobResult(Result):
    """What a finished srun did, and its job."""

    _job: Job | None = field(default=None, compare=False)

    @property
    def job(self) -> Job:
        """Raises ``SlurmError`` if srun was refused before it had one."""
        if self._job is None:
            raise SlurmError(f"srun got no job. {self}")
        return self._job


class Jobs:
    """Submits jobs. When the current scope ends, they are cancelled and their end is awaited.

    Any other keyword becomes a long option: ``cpus_per_task=2`` is ``--cpus-per-task=2``, and
    ``hold=True`` is ``--hold``. ``options`` are passed on as they are. Each of ``components``
    holds the keywords for one component of a heterogeneous job.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._clients: dict[str, Process] = {}
        #: The latest, from which evidence takes the output of jobs that Slurm has forgotten.
        self._handles: deque[Job] = deque(maxlen=100)
        self._uids: dict[str | None, int] = {}

    def submit(
        self,
        command: Command,
        *,
        user: str | None = None,
        options: str | Sequence[str] = (),
        components: Iterable[Mapping[str, OptionValue]] = (),
        env: Mapping[str, str] | None = None,
        **sbatch_options: OptionValue,
    ) -> Job:
        """Queue bash text, a script with ``#!``, or a program and its arguments, with sbatch.

        A refusal raises ``CommandError`` with Slurm's words.
        """
        __tracebackhide__ = True
        script = job_commands.batch_script(command)
        words = arguments(options, sbatch_options, components)
        # The label is the script's file name. Slurm keeps that as the job's Command, which no
        # option or update can change.
        label = new_label()
        path = self._scratch / label
        verbatim = job_commands.is_whole_script(command)
        script, output = direct_output(path, script, words, env or {}, verbatim=verbatim)
        self._announce(label, user)
        store = ["sh", "-c", 'umask 077 && cat > "$0"', str(path)]
        self._cluster.run(store, user=user, cwd="/", input=script)
        sbatch = ["sbatch", "--parsable", *output, *words, str(path)]
        result = self._cluster.run(sbatch, user=user, cwd=self._scratch, env=env, check=False)
        # With --wait, the exit status is the job's own.
        if submitted := _SUBMITTED.search(result.stdout):
            return self._handle(int(submitted[1]), user)
        if job := self._find(label, user):
            return job
        raise CommandError(result)

    def run(
        self,
        command: Command,
        *,
        user: str | None = None,
        options: str | Sequence[str] = (),
        components: Iterable[Mapping[str, OptionValue]] = (),
        env: Mapping[str, str] | None = None,
        timeout: float = 60,
        check: bool = True,
        **srun_options: OptionValue,
    ) -> JobResult:
        """Run a job to its end with srun. A failure raises ``CommandError`` if ``check`` is on."""
        __tracebackhide__ = True
        label = new_label()
        words = labelled(label, arguments(options, srun_options, components))
        srun = self._spawn(label, ["srun", *words, *program(command)], user, env)
        result = srun.wait(timeout)
        self._cluster._events.ran(result, user, env=env)
        if check:
            result.check()
        return JobResult(**vars(result), _job=self._find(label, user, srun))

    def start(
        self,
        command: Command,
        *,
        user: str | None = None,
        options: str | Sequence[str] = (),
        components: Iterable[Mapping[str, OptionValue]] = (),
        env: Mapping[str, str] | None = None,
        **srun_options: OptionValue,
    ) -> Job:
        """Start srun in the background, and return its job as soon as that is queued."""
        __tracebackhide__ = True
        words = arguments(options, srun_options, components)
        return self._background("srun", words, program(command), user, env)

    def allocate(
        self,
        command: Command | None = None,
        *,
        user: str | None = None,
        options: str | Sequence[str] = (),
        components: Iterable[Mapping[str, OptionValue]] = (),
        env: Mapping[str, str] | None = None,
        **salloc_options: OptionValue,
    ) -> Job:
        """Ask salloc for an allocation, and return it as soon as it is queued.

        It lasts while ``command`` runs on the login host, or without one until it is cancelled.
        """
        __tracebackhide__ = True
        words = arguments(options, salloc_options, components)
        if command is None:
            return self._background("salloc", ["--no-shell", *words], [], user, env)
        return self._background("salloc", words, program(command), user, env)

    def get(self, job_id: int | str) -> Job:
        """A handle on a job such as ``12``, ``"12_3"`` or ``"12+1"``. It is not cleaned up."""
        __tracebackhide__ = True
        if not (parts := _JOB_ID.fullmatch(str(job_id).strip())):
            raise UsageError(f"{job_id!r} is not a job id such as 12, '12_3' or '12+1'.")
        number, admin = int(parts[1]), self._cluster._backend.login.admin
        if not (records := read_records(self._cluster, number, admin)):
            raise SlurmError(f"The controller knows no job {number}.")
        ours = records[0].user == self._cluster.user
        job = Job(self._cluster, number, records, user=None if ours else admin, ours=ours)
        if parts[3] and int(parts[3]) >= len(job.components):
            raise UsageError(f"Job {number} has no component {parts[3]}.")
        if parts[3]:
            return job.components[int(parts[3])]
        return job.task(int(parts[2])) if parts[2] else job

    @property
    def _scratch(self) -> Path:
        return self._cluster._backend.scratch_dir

    def _track(self, job_id: int) -> None:
        """Clean up a job that the test has just submitted in some other way."""
        admin = self._cluster._backend.login.admin
        for row in read_queue(self._cluster, admin, job_id=job_id)[:1]:
            self._cluster._undo.record(row.as_ours(job_id))

    def _announce(self, label: str, user: str | None) -> None:
        """Record a submission before it is made, so that no crash can lose the job."""
        __tracebackhide__ = True
        self._cluster._undo.record(OurJob(self._uid(user), label))

    def _uid(self, user: str | None) -> int:
        __tracebackhide__ = True
        if user not in self._uids:
            result = self._cluster.run(["id", "-u"], user=user, cwd="/", check=False)
            if not result.ok:
                raise UsageError(f"Cannot submit jobs as user {user!r}. {result}")
            self._uids[user] = int(result.stdout)
        return self._uids[user]

    def _handle(self, job_id: int, user: str | None, client: Process | None = None) -> Job:
        records = read_records(self._cluster, job_id, user)
        job = Job(self._cluster, job_id, records, user=user, ours=True, client=client)
        self._handles.append(job)
        return job

    def _find(self, label: str, user: str | None, client: Process | None = None) -> Job | None:
        for row in read_queue(self._cluster, user, uids=[self._uid(user)]):
            if label in row.labels:
                # A test may yet overwrite the field that holds the label.
                self._cluster._undo.record(row.as_ours(row.group))
                return self._handle(row.group, user, client)
        return None

    def _background(
        self,
        name: str,
        words: Sequence[str],
        command: Sequence[str],
        user: str | None,
        env: Mapping[str, str] | None,
    ) -> Job:
        __tracebackhide__ = True
        label = new_label()
        line = [name, *labelled(label, words), *command]
        client = self._spawn(label, line, user, env)
        self._cluster._events.started(command_line(line), user)
        _, job = wait_until(
            self._cluster._clock,
            lambda: (client.poll() is not None, self._find(label, user, client)),
            any,
            wanted=f"{name} to queue its job",
            describe=lambda _: client.output()[1].decode(errors="replace").strip() or "no job",
        )
        if job is None:
            raise CommandError(client.wait())
        return job

    def _spawn(
        self, label: str, command: Command, user: str | None, env: Mapping[str, str] | None
    ) -> Process:
        self._announce(label, user)
        login = self._cluster._backend.login
        self._clients[label] = login.spawn(command, user=user, cwd=self._scratch, env=env)
        return self._clients[label]

    def _end_clients(self, labels: Iterable[str]) -> None:
        clients = [self._clients.pop(label) for label in labels if label in self._clients]
        for client in clients:
            client.signal(signal.SIGTERM)
        for client in clients:
            client.wait(_CLIENT_GRACE)
