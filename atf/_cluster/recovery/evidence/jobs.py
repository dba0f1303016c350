"""Which jobs belong to a test's window, and what they printed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from atf._backends.base import Daemon
from atf._cluster.core.scripts import run_script
from atf._cluster.read.job_records import JobRecord
from atf._cluster.recovery.evidence.findings import Findings, Step
from atf._formats.job_state import ENDED
from atf._formats.log_time import stamp_of

if TYPE_CHECKING:
    from atf._cluster.engine import Engine

#: The newest jobs have their output saved, and of a longer one the end.
_MOST_OUTPUTS = 20
_MOST_OUTPUT_BYTES = 256 << 10
#: Output may go to a device or a pipe, or the script may not have started.
_TAIL = '[ ! -f "$1" ] || exec tail -c "$2" -- "$1"'
#: A controller that starts lists all the jobs that it remembers, however old.
_LOGGED_JOB = re.compile(r"(?<!Recovered )JobId=(?:\d+[_+]\d+\()?(\d+)")


def mentioned(findings: Findings) -> set[int]:
    """The jobs that the test looked at, or that the controller logged about meanwhile."""
    seen = (e for e in findings.events if e.kind == "job" and e.time >= findings.began)
    log = findings.logs.get("slurmctld.log")
    logged = _LOGGED_JOB.findall("\n".join(log.lines)) if log else []
    return {int(job) for job in (*logged, *(e.subject for e in seen)) if job.isdigit()}


def is_in_window(record: JobRecord, began: float, mentioned: set[int]) -> bool:
    end = stamp_of(record.fields.get("EndTime", ""))
    ended_since = bool(end and end.earliest >= began)
    return record.state not in ENDED or record.id in mentioned or ended_since


def output_steps(
    engine: Engine, findings: Findings, records: Iterable[JobRecord]
) -> Iterator[Step]:
    """Also for the jobs that the controller has forgotten, or cannot be asked about."""
    known: dict[int, JobRecord] = {}
    last_hosts: dict[int, str] = {}
    clients, recent = {}, mentioned(findings)
    for job in list(engine.extras.recent_jobs):
        known |= {r.id: r for r in job.records if is_in_window(r, findings.began, recent)}
        clients[job.id] = job.client
        # A requeue wipes the name of the node that has the output.
        runs = (run for record in job.records for run in record.sightings.values())
        last_hosts |= {run.id: run.batch_host for run in runs if run.batch_host}
    known |= {record.id: record for record in records}
    chosen = sorted(known, reverse=True)[:_MOST_OUTPUTS]
    if len(known) > len(chosen):
        findings.gaps.append(f"Only the last {len(chosen)} of {len(known)} jobs have their output.")
    for job_id in chosen:
        if client := clients.get(job_id):
            for suffix, data in zip(("out", "err"), client.output(), strict=True):
                _keep(findings, f"job-{job_id}.{suffix}", data)
        else:
            record = known[job_id]
            node = record.batch_host or last_hosts.get(job_id)
            yield f"the output of job {job_id}", partial(_read, engine, findings, record, node)


def _read(engine: Engine, findings: Findings, record: JobRecord, node: str | None) -> None:
    backend, out, err = engine.backend, record.value("StdOut"), record.value("StdErr")
    for suffix, name in (("out", out), ("err", err if err != out else None)):
        if name and (node or record.restarts):
            path = PurePosixPath(record.fields["WorkDir"], name.replace("%N", node or ""))
            host = backend.host_with(path, Daemon("slurmd", node)) if node else backend.login
            data = run_script(host, f"read {path}", _TAIL, str(path), str(_MOST_OUTPUT_BYTES + 1))
            _keep(findings, f"job-{record.id}.{suffix}", data)


def _keep(findings: Findings, name: str, data: bytes) -> None:
    if len(data) > _MOST_OUTPUT_BYTES:
        findings.gaps.append(f"{name} holds only its last {_MOST_OUTPUT_BYTES >> 10} KiB.")
        end = data[-_MOST_OUTPUT_BYTES:]
        data = end.partition(b"\n")[2] or end
    if data:
        findings.files[name] = data.decode(errors="replace")
