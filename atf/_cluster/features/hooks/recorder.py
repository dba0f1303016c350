"""``HookRecorder``: the environment of each run of a hook."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from atf._backends.base import SLURMCTLD, Backend, Daemon
from atf._clock import Clock
from atf._cluster.core.scripts import run_script
from atf._cluster.features.hooks.files import HookFilesAdded
from atf._cluster.features.hooks.script import RUNS
from atf._cluster.parts.jobs.job import Job
from atf._cluster.read.logs.reader import LogReader
from atf._cluster.read.node import Node
from atf._cluster.read.queries import Queries
from atf._errors import UsageError
from atf._hosts.base import Host
from atf._wait import DEFAULT_TIMEOUT, wait_until

# Prints the name and content of each run that stdin does not name, each followed by $2.
_FETCH = """
cd -- "$1" 2>/dev/null || { echo "$1 is gone. Has the hook's scope ended?" >&2; exit 1; }
{ sed p; ls; } | LC_ALL=C sort | uniq -u | while read -r name; do
    printf '%s\\0' "$name" && cat -- "./$name" && printf %s "$2" || exit
done
"""
#: A task also belongs to its array, and a component to its heterogeneous job.
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_HET_JOB_ID")
_QUOTED_RUNS = 5


@dataclass(frozen=True)
class HookRun:
    """One run of a hook."""

    job_id: int
    #: ``None`` for PrologSlurmctld and EpilogSlurmctld.
    node: str | None
    #: Exactly what Slurm passed. Bytes that are not UTF-8 appear as in ``os.environ``.
    env: Mapping[str, str] = field(hash=False)


class HookRuns:
    """The records that a hook leaves on its hosts."""

    def __init__(self, backend: Backend, hook: HookFilesAdded) -> None:
        self._backend = backend
        self.hook = hook
        #: By the name of their file, which begins with their time in nanoseconds.
        self.fetched: dict[str, HookRun] = {}

    def fetch(self, node: str | None = None) -> None:
        """Bring the new ones from a node, or from all."""
        daemons = self.hook.daemons() if node is None else [Daemon("slurmd", node)]
        for host in dict.fromkeys(map(self._backend.host_of, daemons)):
            self._fetch(host)

    def _fetch(self, host: Host) -> None:
        separator = secrets.token_hex(16)
        known = "".join(f"{name}\n" for name in self.fetched).encode()
        action = f"read the runs of the {self.hook.kind} on {host.name}"
        output = run_script(
            host, action, _FETCH, f"{self.hook.directory}/{RUNS}", separator, input=known
        )
        for record in output.decode(errors="surrogateescape").split(separator)[:-1]:
            name, *variables, _ = record.split("\0")
            env = dict(variable.partition("=")[::2] for variable in variables)
            node = env.get("SLURMD_NODENAME") if self.hook.nodes else None
            self.fetched[name] = HookRun(int(env.get("SLURM_JOB_ID", 0)), node, env)


class HookRecorder:
    """The runs of one hook. A run is recorded as it begins, before the hook's script."""

    def __init__(self, clock: Clock, queries: Queries, logs: LogReader, runs: HookRuns) -> None:
        self._clock = clock
        self._queries = queries
        self._logs = logs
        self._runs = runs
        self._kind = runs.hook.kind

    def __repr__(self) -> str:
        return f"<HookRecorder of the {self._kind}>"

    def runs(self, job: Job | int | None = None, node: str | Node | None = None) -> list[HookRun]:
        """The runs so far, oldest first: all of them, or those for a job, a node or both."""
        node = self._name(node)
        self._runs.fetch(node)
        # Only now, as a queued task has the id with which its array's last task will run.
        job_id = None if job is None else str(_id_of(job))
        # One task or component, such as 12_3, may have the same number as the whole.
        variables = _JOB_VARIABLES if str(job) == job_id else _JOB_VARIABLES[:1]
        return [
            run
            for _, run in sorted(self._runs.fetched.items())
            if node in (None, run.node)
            and (job_id is None or job_id in map(run.env.get, variables))
        ]

    def wait_for(
        self, job: Job | int, node: str | Node | None = None, *, timeout: float = DEFAULT_TIMEOUT
    ) -> HookRun:
        """Return the job's first run, on that node or any, or raise ``WaitError``."""
        job_id, node = _id_of(job), self._name(node)
        runs = wait_until(
            self._clock,
            lambda: self.runs(job, node),
            wanted=f"the {self._kind} of job {job_id}" + (f" on {node}" if node else ""),
            timeout=timeout,
            describe=lambda _: self._latest(),
            context=lambda: self._log_lines(job_id, node),
        )
        return runs[0]

    def _name(self, node: str | Node | None) -> str | None:
        if node is not None and not self._runs.hook.nodes:
            raise UsageError(f"The {self._kind} runs on the controller. Leave out the node.")
        return None if node is None else self._queries.node_name(node)

    def _latest(self) -> str:
        runs = [run for _, run in sorted(self._runs.fetched.items())[-_QUOTED_RUNS:]]
        seen = [f"job {run.job_id}" + (f" on {run.node}" if run.node else "") for run in runs]
        return f"it ran for {', '.join(seen)}" if seen else "no run"

    def _log_lines(self, job_id: int, node: str | None) -> str:
        pattern = rf"(?i)\bjob(id)?[= ]{job_id}\b|error:.*(prolog|epilog)"
        daemons = [SLURMCTLD, Daemon("slurmd", node)] if node else [SLURMCTLD]
        recent = self._logs.recent
        return "\n".join(f"{each}: {line}" for each in daemons for line in recent(each, pattern, 5))


def _id_of(job: Job | int) -> int:
    job_id = getattr(job, "id", job)
    if not isinstance(job_id, int):
        raise UsageError(f"Pass a job or its numeric id, not {job!r}.")
    return job_id
