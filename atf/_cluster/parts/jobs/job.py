"""``Job``: a live handle on one job."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from atf._backends.base import Consent
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.core.session import Session
from atf._cluster.parts.jobs.attempts import Attempt, read_attempts
from atf._cluster.parts.jobs.commands import OptionValue, arguments, as_text, program
from atf._cluster.parts.jobs.priority import read_factors
from atf._cluster.parts.jobs.steps import BackgroundStep, Step, read_steps
from atf._cluster.parts.jobs.tracker import JobTracker
from atf._cluster.parts.jobs.waits import Goal, explain, summarize
from atf._cluster.read.conditions import Reason
from atf._cluster.read.logs.reader import LogReader
from atf._cluster.read.mistakes import name_mistake
from atf._cluster.read.queries import Queries
from atf._errors import SlurmError, Unavailable, UsageError
from atf._formats.job_state import ENDED, PURGED
from atf._hosts.base import Command, Result
from atf._wait import DEFAULT_TIMEOUT, hold, polls, wait_until

#: Seconds for srun or salloc to exit once its job has ended.
_LAST_OUTPUT = 5


class Job:
    """A job, a whole array or heterogeneous job, or one task or component of it.

    Every property asks the controller. What Slurm no longer shows, because the job has ended or
    been purged, is answered as it was last seen.
    """

    def __init__(
        self,
        session: Session,
        queries: Queries,
        logs: LogReader,
        registry: JobRegistry,
        tracker: JobTracker,
        *,
        user: str | None,
        ours: bool,
        submission: Result | None = None,
    ) -> None:
        self._session = session
        self._queries = queries
        self._logs = logs
        self._registry = registry
        self._tracker = tracker
        self._user = user
        self._ours = ours
        self._submission = submission

    @property
    def id(self) -> int:
        """The job's number. An array task gets one of its own when it leaves the queue."""
        return self._tracker.id if self._tracker.task is None else self._tracker.current().id

    @property
    def state(self) -> str:
        """Such as ``RUNNING``, or ``PURGED`` if the controller forgot it before we saw it end."""
        return self._tracker.current().state

    @property
    def reason(self) -> str | None:
        """Why it is pending or has failed, such as ``Resources``."""
        return self._tracker.current().reason

    @property
    def nodes(self) -> list[str]:
        """The nodes that it has or last had, and none while it is pending."""
        return list(
            dict.fromkeys(node for record in self._tracker.refresh() for node in record.nodes)
        )

    @property
    def batch_host(self) -> str | None:
        """The node that runs or ran its script."""
        return self._tracker.current().batch_host

    @property
    def exit_code(self) -> int | None:
        """Its exit status, once it has ended."""
        return self._exit()[0]

    @property
    def signal(self) -> int | None:
        """The number of the signal that ended it, if one did."""
        return self._exit()[1] or None

    @property
    def record(self) -> dict[str, str]:
        """The fields of ``scontrol --details show job``."""
        return dict(self._tracker.current().fields)

    @property
    def submission(self) -> Result:
        """What sbatch printed as it took the job, such as a submit filter's messages."""
        if self._submission is None:
            raise UsageError(
                f"Job {self} did not come from jobs.submit(), so it has no submission."
            )
        return self._submission

    @property
    def priority_factors(self) -> dict[str, int]:
        """While it is pending, the weighted parts of its priority as sprio has them.

        The keys are ``age``, ``association``, ``fairshare``, ``job_size``, ``partition``, ``qos``,
        ``site``, ``nice``, ``tres`` and their result, ``priority``.
        """
        return read_factors(self._queries, self._tracker.current())

    @property
    def output(self) -> str:
        """Its output so far: the batch script's file, or the stdout of its srun or salloc."""
        return self._tracker.output()

    @property
    def attempts(self) -> list[Attempt]:
        """Each time that Slurm started it, oldest first. A requeue alone adds none.

        With accounting, this waits until sacct has caught up with the controller.
        """
        whole = self._tracker.task is None and not self._tracker.component
        for key, parts in (("ArrayJobId", "tasks"), ("HetJobId", "components")):
            if whole and self._tracker.records[0].value(key) == str(self._tracker.id):
                raise UsageError(
                    f"Job {self} has {parts}. Ask one of job.{parts} for its attempts."
                )
        return read_attempts(self._session.clock, self._queries, self._tracker)

    @property
    def cancelled_after_requeue(self) -> bool:
        """Whether it ended as ``CANCELLED`` between a requeue and its next start."""
        return self.state == "CANCELLED" and any(last.requeued for last in self.attempts[-1:])

    def gres_indices(self, name: str = "gpu") -> dict[str, list[int]]:
        """Its devices on each node, as in ``{"node1": [0], "node2": [1]}``.

        Slurm shows them only while the job runs, so it must have been seen running.
        """
        if not self._queries.sees_details:
            raise Unavailable("Needs sudo to see a job's devices, as PrivateData hides the nodes.")
        found: dict[str, set[int]] = {}
        for record in self._tracker.refresh():
            for node, share in record.shares.items():
                found.setdefault(node, set()).update(share.gres_indices(name))
        return {node: sorted(indices) for node, indices in found.items()}

    @property
    def tasks(self) -> list[Job]:
        """An array's tasks, by index."""
        indices = sorted(index for record in self._tracker.refresh() for index in record.task_ids)
        return [self._part(self._tracker.id, task=index) for index in indices]

    def task(self, index: int) -> Job:
        """The array task with this index."""
        if not any(index in record.task_ids for record in self._tracker.refresh()):
            raise UsageError(f"Job {self} has no array task {index!r}.")
        return self._part(self._tracker.id, task=index)

    @property
    def components(self) -> list[Job]:
        """A heterogeneous job's components, in order."""
        records = (record for record in self._tracker.refresh() if record.value("HetJobId"))
        return [self._part(record.id) for record in records]

    @property
    def steps(self) -> list[Step]:
        """Its steps that have not ended, ``batch`` and ``extern`` included."""
        if self._tracker.current().state in ENDED:
            return []
        name = str(
            self._tracker.id if self._tracker.component else self
        )  # scontrol takes 12_3, but not 12+1.
        return read_steps(self._queries, name)

    def wait_for(
        self, *states: str, reason: Reason = None, timeout: float = DEFAULT_TIMEOUT
    ) -> Job:
        """Wait until it is in one of the states, with every task or component, and return it.

        Raises ``WaitError`` when time is up, or as soon as that can no longer happen.
        """
        goal = Goal(states, reason)
        return self._await(goal, f"job {self} to be {goal}", timeout)

    def wait(self, *, timeout: float = DEFAULT_TIMEOUT) -> Job:
        """Wait until it has ended, however that went, and is no longer completing."""
        return self._await(Goal(ENDED), f"job {self} to end", timeout)

    def assert_stays(self, *states: str, reason: Reason = None, seconds: float) -> None:
        """Raise ``WaitError`` unless it is in one of the states from now until time is up."""
        goal = Goal(states, reason)
        hold(
            self._session.clock,
            self._tracker.refresh,
            goal.reached,
            wanted=f"job {self} to stay {goal}",
            seconds=seconds,
            describe=summarize,
            context=self._explain,
        )

    def wait_for_output(
        self, pattern: str | re.Pattern[str], *, timeout: float = DEFAULT_TIMEOUT
    ) -> re.Match[str]:
        """Wait until a regular expression is found in its output, and return the match."""
        try:
            regex = re.compile(pattern, re.MULTILINE) if isinstance(pattern, str) else pattern
        except re.error as error:
            raise UsageError(f"{pattern!r} is not a regular expression: {error}.") from None
        _, output = wait_until(
            self._session.clock,
            lambda: (self._is_over(), self.output),  # In this order, or the last words are lost.
            lambda seen: regex.search(seen[1]),
            wanted=f"job {self} to print {regex.pattern!r}",
            timeout=timeout,
            describe=lambda seen: f"{summarize(self._tracker.records)}, output {seen[1][-200:]!r}",
            hopeless=lambda seen: "it has ended" if seen[0] else None,
            context=self._explain,
        )
        return next(regex.finditer(output))

    def wait_for_step(self, step: int | str, *, timeout: float = DEFAULT_TIMEOUT) -> Step:
        """Wait until a step such as ``0`` or ``"batch"`` is running, and return it."""

        def running(steps: list[Step]) -> list[Step]:
            named = (each for each in steps if each.id.partition(".")[2].split("+")[0] == str(step))
            return [each for each in named if each.state == "RUNNING"]

        steps = wait_until(
            self._session.clock,
            lambda: self.steps,
            running,
            wanted=f"step {self}.{step} to run",
            timeout=timeout,
            describe=lambda steps: ", ".join(f"{s.id} {s.state}" for s in steps) or "no steps",
            hopeless=lambda _: (
                "the job has ended" if Goal(ENDED).reached(self._tracker.records) else None
            ),
            context=self._explain,
        )
        return running(steps)[0]

    def run(
        self,
        command: Command,
        *,
        options: str | Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        timeout: float = 60,
        check: bool = True,
        **srun_options: OptionValue,
    ) -> Result:
        """Run a step in its allocation, once it has one. The arguments are as for ``Jobs.run``."""
        srun = self._srun([*arguments(options, srun_options), *program(command)])
        cwd = self._session.backend.scratch_dir
        result = self._session.run(srun, user=self._user, cwd=cwd, env=env, timeout=timeout)
        name_mistake(result, srun_options)
        return result.check() if check else result

    def start(
        self,
        command: Command,
        *,
        options: str | Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        **srun_options: OptionValue,
    ) -> BackgroundStep:
        """Like ``run``, but return as soon as the step is launched."""
        srun = self._srun(["--verbose", *arguments(options, srun_options), *program(command)])
        client = self._registry.spawn(self._registry.label(self._user), srun, self._user, env)
        return BackgroundStep(self._session.clock, client)

    def cancel(self, *, user: str | None = None) -> None:
        """Cancel it, without waiting for its end. Does nothing if it has ended."""
        if not Goal(ENDED).reached(self._tracker.refresh()):
            self._act(["scancel", str(self)], user)

    def hold(self, *, user: str | None = None) -> None:
        """Keep it from starting."""
        self._control("hold", str(self), user=user)

    def release(self, *, user: str | None = None) -> None:
        """Let it start after a hold."""
        self._control("release", str(self), user=user)

    def requeue(self, *, user: str | None = None) -> None:
        """Put a batch job back in the queue. Slurm then delays it by about two minutes."""
        self._control("requeue", str(self), user=user)

    def suspend(self) -> None:
        """Stop its processes and free its CPUs, as an administrator, until the scope ends."""
        self._require_right()
        self._session.permit(Consent.MODIFY, "Suspending a job")
        self._registry.note_suspension(self._tracker.id)
        self._control("suspend", str(self), user=self._session.backend.login.admin)

    def resume(self) -> None:
        """Let it go on after ``suspend``."""
        self._session.permit(Consent.MODIFY, "Resuming a job")
        self._control("resume", str(self), user=self._session.backend.login.admin)

    def update(self, *, user: str | None = None, **fields: OptionValue) -> None:
        """Change fields with ``scontrol update``: ``num_nodes=1`` and ``NumNodes=1`` are alike."""
        if not fields:
            raise UsageError("Name a field to update, as in update(time_limit=5).")
        changes = [
            f"{name.replace('_', '')}={'' if value is None else as_text(value)}"
            for name, value in fields.items()
        ]
        self._control("update", f"JobId={self}", *changes, user=user, keywords=fields)

    def __str__(self) -> str:
        """The id as Slurm's commands take it: ``12``, ``12_3`` or ``12+1``."""
        return str(self._tracker)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return f"<Job {self}, last seen {summarize(self._tracker.records)}>"

    def _part(self, job_id: int, task: int | None = None) -> Job:
        services = self._session, self._queries, self._logs, self._registry
        return Job(
            *services,
            self._tracker.part(job_id, task),
            user=self._user,
            ours=self._ours,
            submission=self._submission,
        )

    def _exit(self) -> tuple[int | None, int | None]:
        record = self._tracker.current()
        if record.state not in ENDED or record.state == PURGED:
            return None, None
        status, _, signal = record.fields["ExitCode"].partition(":")
        return int(status), int(signal)

    def _is_over(self) -> bool:
        ended = Goal(ENDED).reached(self._tracker.refresh())
        return ended and not (self._tracker.client and self._tracker.client.poll() is None)

    def _await(self, goal: Goal, wanted: str, timeout: float) -> Job:
        clock = self._session.clock
        records = wait_until(
            clock,
            self._tracker.refresh,
            goal.reached,
            wanted=wanted,
            timeout=timeout,
            describe=summarize,
            hopeless=goal.obstacle,
            context=self._explain,
        )
        if (client := self._tracker.client) and Goal(ENDED).reached(records):
            # srun may still be passing on output. salloc's command may outlive the job.
            any(client.poll() is not None for _ in polls(clock, _LAST_OUTPUT))
        return self

    def _explain(self) -> str:
        return explain(self._queries, self._logs, self._tracker.records, self._tracker.client)

    def _srun(self, words: Sequence[str]) -> list[str]:
        self.wait_for("RUNNING")
        self._require_right()
        return ["srun", f"--jobid={self.id}", *words]

    def _control(self, *words: str, user: str | None, keywords: Iterable[str] = ()) -> None:
        if all(record.purged for record in self._tracker.refresh()):
            raise SlurmError(f"Cannot {words[0]} job {self}: the controller no longer knows it.")
        self._act(["scontrol", *words], user, keywords)
        self._tracker.refresh()

    def _act(self, command: Sequence[str], user: str | None, keywords: Iterable[str] = ()) -> None:
        self._require_right()
        # After a resize, scontrol writes two scripts into its working directory.
        cwd = self._session.backend.scratch_dir
        result = self._queries.ask_as(user or self._user, *command, cwd=cwd)
        name_mistake(result, keywords).check()

    def _require_right(self) -> None:
        if not self._ours:
            self._registry.require_own("This change", [self._tracker.id])
