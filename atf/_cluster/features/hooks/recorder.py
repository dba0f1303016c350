"""``HookRecorder``: the environment of each run of a hook."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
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

    job_id: int | None
    """``None`` for a program that runs for no job."""
    node: str | None
    """``None`` for a program that slurmctld runs."""
    env: Mapping[str, str] = field(hash=False)
    """Exactly what Slurm passed. Bytes that are not UTF-8 appear as in ``os.environ``."""
    arguments: list[str] = field(default_factory=list, hash=False)
    """What followed the program's name, such as ``["node[1-2]"]`` for a ResumeProgram."""


class HookRuns:
    """The records that a hook leaves on its hosts."""

    def __init__(self, backend: Backend, hook: HookFilesAdded, hosts: Sequence[Host]) -> None:
        self._hosts = hosts
        self._backend = backend
        self.hook = hook
        #: By the name of their file, which begins with their time in nanoseconds.
        self.fetched: dict[str, HookRun] = {}

    def fetch(self, node: str | None = None) -> None:
        """Bring the new ones from a node, or from all."""
        hosts = self._hosts if node is None else [self._backend.host_of(Daemon("slurmd", node))]
        for host in hosts:
            self._fetch(host)

    def _fetch(self, host: Host) -> None:
        separator = secrets.token_hex(16)
        known = "".join(f"{name}\n" for name in self.fetched).encode()
        action = f"read the runs of the {self.hook.kind} on {host.name}"
        output = run_script(
            host, action, _FETCH, f"{self.hook.directory}/{RUNS}", separator, input=known
        )
        for record in output.decode(errors="surrogateescape").split(separator)[:-1]:
            name, node, count, *rest, _ = record.split("\0")
            arguments, variables = rest[: int(count)], rest[int(count) :]
            env = dict(variable.partition("=")[::2] for variable in variables)
            job = env.get("SLURM_JOB_ID") or env.get("JOBID", "")
            job_id = int(job) if job.isdecimal() else None
            self.fetched[name] = HookRun(job_id, node or self._only_node(host), env, arguments)

    def _only_node(self, host: Host) -> str | None:
        """A slurmd that has its host to itself is not told its node's name."""
        nodes = [n for n in self.hook.nodes if self._backend.host_of(Daemon("slurmd", n)) is host]
        return nodes[0] if len(nodes) == 1 and self.hook.kind == "RebootProgram" else None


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
            and (job_id is None or job_id in (str(run.job_id), *map(run.env.get, variables)))
        ]

    def wait_for(
        self,
        job: Job | int | None = None,
        node: str | Node | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> HookRun:
        """Return the first run, for that job and node if they are given, or raise ``WaitError``."""
        job_id, node = None if job is None else _id_of(job), self._name(node)
        runs = wait_until(
            self._clock,
            lambda: self.runs(job, node),
            wanted=f"the {self._kind}{_for(job_id, node, ' of')}",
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
        seen = [_for(run.job_id, run.node, " for") or " with no job" for run in runs]
        return f"it ran{','.join(seen)}" if seen else "no run"

    def _log_lines(self, job_id: int | None, node: str | None) -> str:
        pattern = rf"(?i)\bjob(id)?[= ]{job_id}\b|error:.*(prolog|epilog|{self._kind})"
        daemons = [SLURMCTLD, Daemon("slurmd", node)] if node else [SLURMCTLD]
        recent = self._logs.recent
        return "\n".join(f"{each}: {line}" for each in daemons for line in recent(each, pattern, 5))


def _for(job_id: int | None, node: str | None, word: str) -> str:
    return (f"{word} job {job_id}" if job_id else "") + (f" on {node}" if node else "")


def _id_of(job: Job | int) -> int:
    job_id = getattr(job, "id", job)
    if not isinstance(job_id, int):
        raise UsageError(f"Pass a job or its numeric id, not {job!r}.")
    return job_id
