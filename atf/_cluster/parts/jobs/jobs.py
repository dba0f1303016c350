"""``Jobs``: submit jobs that are cancelled when their scope ends."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.core.session import Session
from atf._cluster.parts.jobs import commands as job_commands
from atf._cluster.parts.jobs.commands import OptionValue, arguments, labelled, program
from atf._cluster.parts.jobs.job import Job
from atf._cluster.parts.jobs.output import direct_output
from atf._cluster.parts.jobs.tracker import JobTracker
from atf._cluster.read.job_records import JobRecord
from atf._cluster.read.logs.reader import LogReader
from atf._cluster.read.mistakes import name_mistake
from atf._cluster.read.queries import Queries
from atf._errors import EnvironmentFailure, SlurmError, Unavailable, UsageError
from atf._hosts.base import Command, CommandError, Process, Result, command_line
from atf._wait import wait_until

#: Up to so many nodes are searched for a job's directory that the login host lacks.
_FEW_NODES = 32
_SUBMITTED = re.compile(r"^([1-9][0-9]{0,8})(?:;\S+)?$", re.MULTILINE)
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

    def __init__(
        self,
        session: Session,
        queries: Queries,
        logs: LogReader,
        registry: JobRegistry,
        recent: deque[JobTracker],
        admit: Callable[[int], None],
    ) -> None:
        """``recent`` collects the jobs, and ``admit`` is told of each further user's id."""
        self._session = session
        self._queries = queries
        self._registry = registry
        self._recent = recent
        self._admit = admit
        self._job = partial(Job, session, queries, logs, registry)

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
        script = job_commands.batch_script(command)
        words = self._arguments(options, sbatch_options, components)
        # The label is the script's file name. Slurm keeps that as the job's Command, which no
        # option or update can change.
        label = self._label(user)
        path = self._scratch / label
        verbatim = job_commands.is_whole_script(command)
        script, output = direct_output(path, script, words, env or {}, verbatim=verbatim)
        store = ["sh", "-c", 'umask 077 && cat > "$0"', str(path)]
        self._session.run(store, user=user, cwd="/", input=script).check()
        sbatch = ["sbatch", "--parsable", *output, *words, str(path)]
        result = self._session.run(sbatch, user=user, cwd=self._scratch, env=env)
        # A site's banner may have numbers too, so the job has to show the label.
        printed = [int(number) for number in _SUBMITTED.findall(result.stdout)[-1:]]
        records = self._queries.job_records(printed[0]) if printed else []
        if any(label in record.fields.get("Command", "") for record in records):
            return self._handle(printed[0], user, records=records, submission=result)
        if job_id := self._registry.find(label, user):
            return self._handle(job_id, user, submission=result)
        # With --wait, the exit status is the job's own, and the job may have been purged.
        if printed and not records and {"-W", "--wait"}.intersection(words) and not result.stderr:
            return self._handle(printed[0], user, submission=result)
        raise CommandError(self._explained(result, sbatch_options))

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
        words, tail = self._arguments(options, srun_options, components), program(command)
        label = self._label(user)
        srun = self._registry.spawn(label, ["srun", *labelled(label, words), *tail], user, env)
        result = srun.wait(timeout)
        self._session.events.ran(result, user, env=env)
        self._explained(result, srun_options)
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
        words = self._arguments(options, srun_options, components)
        return self._background("srun", words, program(command), user, env, srun_options)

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
        words = self._arguments(options, salloc_options, components)
        if command is None:
            return self._background("salloc", ["--no-shell", *words], [], user, env, salloc_options)
        return self._background("salloc", words, program(command), user, env, salloc_options)

    def get(self, job_id: int | str) -> Job:
        """A handle on a job such as ``12``, ``"12_3"`` or ``"12+1"``. It is not cleaned up."""
        if not (parts := _JOB_ID.fullmatch(str(job_id).strip())):
            raise UsageError(f"{job_id!r} is not a job id such as 12, '12_3' or '12+1'.")
        number = int(parts[1])
        if not (records := self._queries.job_records(number)):
            raise SlurmError(f"The controller knows no job {number}.")
        job = self._found(number, records)
        if parts[3] and int(parts[3]) >= len(job.components):
            raise UsageError(f"Job {number} has no component {parts[3]}.")
        if parts[3]:
            return job.components[int(parts[3])]
        return job.task(int(parts[2])) if parts[2] else job

    def __iter__(self) -> Iterator[Job]:
        """Everyone's jobs that wait, run or complete, by id. An array counts as one."""
        for job_id in sorted({row.group for row in self._queries.queue(active=True)}):
            if records := self._queries.job_records(job_id):
                yield self._found(job_id, records)

    def _found(self, job_id: int, records: Sequence[JobRecord]) -> Job:
        backend = self._session.backend
        user = None if records[0].user == backend.test_user else backend.login.admin
        return self._job(JobTracker(self._queries, job_id, records), user=user, ours=False)

    @property
    def _scratch(self) -> Path:
        return self._session.backend.scratch_dir

    def _arguments(
        self,
        options: str | Sequence[str],
        keywords: Mapping[str, OptionValue],
        components: Iterable[Mapping[str, OptionValue]],
    ) -> list[str]:
        """Slurm would run a job in /tmp, with no error, in place of a directory that is missing."""
        directory = keywords.get("chdir")
        if directory and not self._may_exist(self._scratch / str(directory)):
            raise UsageError(f"There is no directory {directory} for the job to run in.")
        return arguments(options, keywords, components)

    def _may_exist(self, path: Path) -> bool:
        backend = self._session.backend
        with suppress(EnvironmentFailure, Unavailable):  # We may not be let in to look.
            if not backend.login.stat(path):
                nodes = self._queries.all_node_names()
                return len(nodes) > _FEW_NODES or any(
                    backend.node_host(n).stat(path) for n in nodes
                )
        return True

    def _explained(self, result: Result, keywords: Mapping[str, OptionValue]) -> Result:
        """Raise ``UsageError`` if the client failed over an unknown keyword or node."""
        if not result.ok and "Invalid node name" in result.stderr:
            for nodes in filter(None, map(keywords.get, ("nodelist", "exclude"))):
                self._queries.node_names(job_commands.as_text(nodes))
        return name_mistake(result, keywords)

    def _label(self, user: str | None) -> str:
        if user not in (None, self._session.backend.test_user) and self._session.is_shared:
            self._admit(self._registry.uid(user))
        return self._registry.label(user)

    def _handle(
        self,
        job_id: int,
        user: str | None,
        client: Process | None = None,
        records: Sequence[JobRecord] = (),
        submission: Result | None = None,
    ) -> Job:
        records = records or self._queries.job_records(job_id)
        tracker = JobTracker(self._queries, job_id, records, client=client)
        self._recent.append(tracker)
        return self._job(tracker, user=user, ours=True, submission=submission)

    def _find(self, label: str, user: str | None, client: Process | None = None) -> Job | None:
        job_id = self._registry.find(label, user)
        return None if job_id is None else self._handle(job_id, user, client)

    def _background(
        self,
        name: str,
        words: Sequence[str],
        command: Sequence[str],
        user: str | None,
        env: Mapping[str, str] | None,
        keywords: Mapping[str, OptionValue],
    ) -> Job:
        label = self._label(user)
        line = [name, *labelled(label, words), *command]
        client = self._registry.spawn(label, line, user, env)
        self._session.events.started(command_line(line), user)
        _, job = wait_until(
            self._session.clock,
            lambda: (client.poll() is not None, self._find(label, user, client)),
            any,
            wanted=f"{name} to queue its job",
            describe=lambda _: client.output()[1].decode(errors="replace").strip() or "no job",
        )
        if job is None:
            raise CommandError(self._explained(client.wait(), keywords))
        return job
