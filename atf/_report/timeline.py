"""What happened during a test, from the event record and the logs, with a log line for each."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

from atf._errors import FormatError
from atf._formats import hostlist
from atf._formats.job_state import ENDED

if TYPE_CHECKING:
    from atf._cluster.core.events import Event
    from atf._cluster.recovery.evidence.findings import Findings, Log

#: Of more, the last are kept.
MOST_MOMENTS = 400
_MOST_ERRORS_PER_LOG = 20
_LONGEST_TEXT = 300
_CONTROLLER_LOG = "slurmctld.log"

_JOB = r"JobId=(?:\d+[_+]\d+\()?(?P<job>\d+)\S*"
_NODES = r"(?P<nodes>[\w.,\[\]-]+)"
#: What slurmctld logs at level info from 22.05 to 26.05, and the state that it means. Lower case
#: marks an event that is no state.
_SIGNS = [
    (re.compile(pattern), meaning)
    for pattern, meaning in (
        (rf"_slurm_rpc_submit_batch_job: {_JOB} .*InitPrio", "PENDING"),
        (rf"_slurm_rpc_allocate_resources {_JOB} NodeList=\(null\)", "PENDING"),
        (rf"(?:_slurm_rpc_allocate_resources|sched: Allocate) {_JOB} NodeList=", "RUNNING"),
        (rf"_start_job: Started {_JOB} in ", "RUNNING"),
        (rf"_job_complete: {_JOB} WEXITSTATUS 0$", "COMPLETED"),
        (rf"_job_complete: {_JOB} WEXITSTATUS ", "FAILED"),
        (rf"_job_complete: {_JOB} WTERMSIG ", "ended by a signal"),
        (rf"Time limit exhausted for {_JOB}", "TIMEOUT"),
        (rf"Killing {_JOB} on failed node", "NODE_FAIL"),
        (rf"(?:Requeuing|requeue job) {_JOB}", "REQUEUED"),
        (rf"REQUEST_KILL_JOB {_JOB}", "cancel requested"),
        (rf"node {_NODES} state set to DRAIN", "DRAIN"),
        (rf"node {_NODES} state set to IDLE", "IDLE"),
        (rf"node {_NODES} state set to DOWN", "DOWN"),
        (rf"Nodes {_NODES} not responding, setting DOWN", "DOWN"),
        (rf"Nodes {_NODES} not responding", "not responding"),
        (rf"Node {_NODES} now responding", "responding"),
        (rf"node {_NODES} returned to service", "IDLE"),
    )
]
_ANY_SIGN = re.compile(r"JobId=|[Nn]odes? ")
_ALLOCATION = re.compile(r"(?:NodeList=| in \S+ on )([\w.,\[\]-]+)")
#: Less what every controller says of the saved state that its first start lacks.
_COMPLAINT = re.compile(r"\b(?:error|fatal): (?!Could not open .*state|NOTE: Trying backup).*")
_OUT_OF_SERVICE = re.compile("DOWN|DRAIN|FAIL")
#: What a daemon is found to be at the failure, and the events that have already said so.
_DAEMON_STATES = {
    "running": ("started", "sent SIGCONT", "sent SIGSTOP"),
    "not running": ("stopped", "crashed", "would not start", "sent SIGKILL"),
}
#: The events of daemons and faults that change how they stand.
_STATES = frozenset(chain(_DAEMON_STATES, *_DAEMON_STATES.values(), ("began", "ended")))


@dataclass
class Moment:
    """One entry of a timeline."""

    #: Cluster seconds since the test began.
    time: float
    #: ``job``, ``node``, ``daemon``, ``config`` or ``fault``.
    kind: str
    subject: str
    text: str
    detail: str = ""
    #: Whether ``text`` holds until the subject's next state.
    is_state: bool = False
    #: The log that tells of it, and the line there, counting from 1.
    log: str | None = None
    line: int = 0


def timeline(findings: Findings) -> list[Moment]:
    """Oldest first. States that held when the test began are at time 0."""
    moments = [*_from_logs(findings), *_from_events(findings)]
    moments.sort(key=lambda moment: moment.time)
    moments = list(_without_repeats(moments))[-MOST_MOMENTS:]
    linker = _Linker(findings)
    for moment in moments:
        if not moment.log:
            moment.log, moment.line = linker.line_for(moment)
        moment.time = round(min(max(moment.time, 0), findings.ended - findings.began), 3)
    return list(_with_use_of_nodes(moments, findings))[-MOST_MOMENTS:]


def _from_events(findings: Findings) -> Iterator[Moment]:
    earlier: dict[tuple[str, str], Moment] = {}
    for event in findings.events:
        if event.kind != "command":
            moment = _as_moment(event, event.time - findings.began)
            if moment.time >= 0:
                yield moment
            elif moment.is_state:
                earlier[moment.kind, moment.subject] = moment
    # What an earlier test saw of a job or node may long have changed unseen.
    lasting = (moment for moment in earlier.values() if moment.kind in ("daemon", "fault"))
    yield from (moment for moment in lasting if moment.text != "ended")


def _as_moment(event: Event, time: float) -> Moment:
    if event.kind == "config":
        lines = (line for line in event.detail.split("\n") if line.startswith(("+", "-")))
        return Moment(
            time, "config", event.subject.rpartition("/")[2], event.text, "  ".join(lines)
        )
    if event.kind == "hook":
        return Moment(time, "job", event.subject, event.text)
    is_state = event.kind in ("job", "node") or event.text in _STATES
    return Moment(time, event.kind, event.subject, event.text, event.detail, is_state)


def _from_logs(findings: Findings) -> Iterator[Moment]:
    ours = {event.subject for event in findings.events if event.kind in ("job", "node")}
    for name, log in findings.logs.items():
        errors = []
        for number, time, line in _stamped(log, findings.began):
            if complaint := _COMPLAINT.search(line):
                text = complaint[0]
                errors.append(Moment(time, "daemon", str(log.daemon), text, log=name, line=number))
            if log.daemon.program == "slurmctld" and _ANY_SIGN.search(line):
                for kind, subject, text in _meanings(line):
                    if subject in ours or not findings.is_shared:
                        yield Moment(time, kind, subject, text, "", text.isupper(), name, number)
        yield from errors[-_MOST_ERRORS_PER_LOG:]


def _stamped(log: Log, began: float) -> Iterator[tuple[int, float, str]]:
    for number, (time, line) in enumerate(zip(log.times, log.lines, strict=True), 1):
        if time is not None:
            yield number, time - began, line


def _meanings(line: str) -> list[tuple[str, str, str]]:
    for pattern, meaning in _SIGNS:
        if match := pattern.search(line):
            if "job" in match.groupdict():
                return [("job", match["job"], meaning)]
            return [("node", node, meaning) for node in _expand(match["nodes"])]
    return []


def _without_repeats(moments: list[Moment]) -> Iterator[Moment]:
    """Most states are both logged and seen. A job is seen completing after its end is logged."""
    latest: dict[tuple[str, str], Moment] = {}
    for moment in moments:
        moment.text, moment.detail = moment.text[:_LONGEST_TEXT], moment.detail[:_LONGEST_TEXT]
        before = latest.get((moment.kind, moment.subject)) if moment.is_state else None
        if before and before.text in _DAEMON_STATES.get(moment.text, ()):
            continue
        if before and moment.kind in ("job", "node"):
            if before.text == moment.text and before.detail in ("", moment.detail):
                before.detail = moment.detail
                if not before.log:
                    before.log, before.line = moment.log, moment.line
                continue
            if before.text in ENDED and moment.text == "COMPLETING":
                continue
        if moment.is_state:
            latest[moment.kind, moment.subject] = moment
        yield moment


def _with_use_of_nodes(moments: Iterable[Moment], findings: Findings) -> Iterator[Moment]:
    """Slurm logs no node's change between idle and busy, but it follows from the jobs'."""
    shown = {event.subject for event in findings.events if event.kind == "node"}
    jobs_on: defaultdict[str, set[str]] = defaultdict(set)
    out_of_service: dict[str, bool] = {}
    for moment in moments:
        yield moment
        if moment.kind == "node" and moment.is_state:
            out_of_service[moment.subject] = bool(_OUT_OF_SERVICE.search(moment.text))
        elif moment.kind == "job" and moment.is_state:
            job = moment.subject
            if moment.text == "RUNNING":
                nodes = [node for node in _allocation(moment, findings) if node in shown]
            else:
                nodes = [node for node, jobs in jobs_on.items() if job in jobs]
            for node in nodes:
                (jobs_on[node].add if moment.text == "RUNNING" else jobs_on[node].remove)(job)
                if not out_of_service.get(node):
                    text = ", ".join(f"job {each}" for each in sorted(jobs_on[node], key=int))
                    text = f"busy with {text}" if text else "free"
                    yield replace(moment, kind="node", subject=node, text=text, detail="")


def _allocation(start: Moment, findings: Findings) -> list[str]:
    found = start.log and _ALLOCATION.search(findings.logs[start.log].lines[start.line - 1])
    return _expand(found[1]) if found else []


def _expand(nodes: str) -> list[str]:
    try:
        return hostlist.expand(nodes)
    except FormatError:
        return []


class _Linker:
    """Finds the line that is nearest in time, among those that name the subject if any does."""

    def __init__(self, findings: Findings) -> None:
        self._names = {str(log.daemon): name for name, log in findings.logs.items()}
        self._all: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
        self._naming: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
        for name, log in findings.logs.items():
            for number, time, line in _stamped(log, findings.began):
                self._all[name].append((time, number))
                if name == _CONTROLLER_LOG:
                    for word in {*re.findall(r"JobId=\d+|[\w.-]+", line)}:
                        self._naming[word].append((time, number))

    def line_for(self, moment: Moment) -> tuple[str | None, int]:
        name = self._names.get(moment.subject, _CONTROLLER_LOG)
        word = {"job": f"JobId={moment.subject}", "node": moment.subject}.get(moment.kind)
        lines = (word and self._naming.get(word)) or self._all.get(name)
        if not lines or moment.time < 0:
            return None, 0
        after = bisect_left(lines, (moment.time, 0))
        nearby = lines[max(after - 1, 0) : after + 1]
        return name, min(nearby, key=lambda line: abs(line[0] - moment.time))[1]
