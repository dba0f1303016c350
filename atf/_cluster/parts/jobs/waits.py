"""What a wait for a job looks for, and what it says when it fails."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Daemon
from atf._cluster.read.conditions import Reason, describe_reason, known_state, reason_matches
from atf._cluster.read.job_records import JobRecord
from atf._cluster.read.node import describe_nodes
from atf._errors import AtfError, UsageError
from atf._formats.job_state import ENDED, PURGED, STATES

if TYPE_CHECKING:
    from atf._cluster.read.logs.reader import LogReader
    from atf._cluster.read.queries import Queries
    from atf._hosts.base import Process

#: Lines from each log.
_SHOWN = 5


class Goal:
    """Any of some states, perhaps with a reason, for every record of a job."""

    def __init__(self, states: Iterable[str], reason: Reason = None) -> None:
        self._states = [known_state(state, STATES, "job") for state in states]
        self._reason = reason
        if not self._states:
            raise UsageError('Name at least one state, such as "RUNNING".')

    def reached(self, records: Iterable[JobRecord]) -> bool:
        return all(map(self._matches, records))

    def obstacle(self, records: Iterable[JobRecord]) -> str | None:
        """Why the goal can no longer be reached, if so."""
        for record in records:
            if self._matches(record):
                continue
            if record.state == PURGED:
                return "the controller no longer knows it"
            if record.state in ENDED and PURGED not in self._states:
                return f"it ended as {record.state} with ExitCode={record.fields['ExitCode']}"
            doomed = record.reason == "DependencyNeverSatisfied"
            if doomed and {"PENDING", "CANCELLED", PURGED}.isdisjoint(self._states):
                return f"its dependency {record.value('Dependency')} can never be satisfied"
        return None

    def _matches(self, record: JobRecord) -> bool:
        if record.state not in self._states:
            return record.purged and PURGED in self._states
        # scontrol prints "ReqNodeNotAvail, UnavailableNodes:n1" with an underscore for the space.
        full = record.reason or "None"
        spellings = (full, full.replace("_", " "), full.partition(",")[0])
        return any(reason_matches(self._reason, spelling) for spelling in spellings)

    def __str__(self) -> str:
        return " or ".join(self._states) + describe_reason(self._reason)


def summarize(records: Sequence[JobRecord]) -> str:
    """Such as ``PENDING (Resources)``, or for an array ``2 RUNNING, 6 PENDING (Resources)``."""
    counts: Counter[str] = Counter()
    for record in records:
        counts[str(record)] += len(record.task_ids) or 1
    if counts.total() == 1:
        return str(records[0])
    return ", ".join(f"{count} {state}" for state, count in counts.items())


def explain(
    queries: Queries, logs: LogReader, records: Sequence[JobRecord], client: Process | None
) -> str:
    """The state of the job's nodes, or of all if it has none, and what was logged about it."""
    lines = []
    try:
        names = {node for record in records for node in record.nodes}
        nodes = (node for node in queries.nodes() if node.name in names or not names)
        lines.append(f"nodes: {describe_nodes(nodes)}")
    except (AtfError, OSError) as problem:  # It must not hide the failure that is being explained.
        lines.append(f"nodes: unknown: {problem}")
    ids = "|".join(str(record.id) for record in records)
    mention = rf"(?i)(\b(job|step)(id)?[= ]|[\[(])({ids})\b"
    hosts = [record.batch_host for record in records if record.batch_host]
    for daemon in (SLURMCTLD, *(Daemon("slurmd", host) for host in hosts[:1])):
        lines += [f"{daemon}: {line}" for line in logs.recent(daemon, mention, _SHOWN)]
    if client:
        complaints = client.output()[1].decode(errors="replace").splitlines()
        lines += [f"stderr: {line}" for line in complaints[-_SHOWN:]]
    return "\n".join(lines)
