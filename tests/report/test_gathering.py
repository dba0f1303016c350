"""Timelines and limits, on what slurmctld logged in each version.

In the captured logs job 1 succeeds, job 2 fails on two nodes, job 3 is an srun, job 4 is
cancelled, and job 5 is requeued when node1 crashes. Then node1 returns and node2 is drained.
"""

import json
from pathlib import Path
from threading import Event as Signal

import pytest

from atf._backends.base import SLURMCTLD
from atf._clock import Clock
from atf._cluster.core.events import INPUT, MOST_EVENTS, Event, Events
from atf._cluster.recovery.evidence.findings import Findings, Log, ParallelSteps
from atf._formats.log_time import stamp_of
from atf._hosts.base import Result
from atf._report import evidence
from atf._report.redaction import Redactor
from atf._report.timeline import timeline


def captured(version):
    lines = (Path(__file__).with_name("captured") / f"slurmctld-{version}.log").read_text()
    log = Log(SLURMCTLD, lines.splitlines(), [stamp_of(n).earliest for n in lines.splitlines()])
    return Findings(log.times[0], log.times[-1], [], logs={"slurmctld.log": log})


def states(moments, subject):
    return [moment.text for moment in moments if moment.subject == subject and moment.is_state]


@pytest.mark.parametrize("version", ["22.05", "24.11", "26.05"])
def test_the_log_alone_gives_a_timeline(version):
    findings = captured(version)
    moments = timeline(findings)
    assert states(moments, "1") == ["PENDING", "RUNNING", "COMPLETED"]
    assert states(moments, "2") == ["PENDING", "RUNNING", "FAILED"]
    assert states(moments, "3") == ["RUNNING", "COMPLETED"]
    assert states(moments, "5") == ["PENDING", "RUNNING", "REQUEUED"]
    assert states(moments, "node1") == ["DOWN", "IDLE"]
    assert states(moments, "node2")[-1] == "DRAIN"
    assert not any("Could not open" in moment.text for moment in moments)
    lines = findings.logs["slurmctld.log"].lines
    assert all(f"JobId={m.subject}" in lines[m.line - 1] for m in moments if m.kind == "job")


def test_on_a_shared_cluster_only_our_jobs_are_drawn_and_nodes_follow_them():
    findings = captured("26.05")
    findings.is_shared = True
    findings.events = [
        Event(findings.ended, "job", "2", "FAILED", "NonZeroExitCode"),
        Event(findings.ended, "node", "node2", "IDLE+DRAIN"),
    ]
    moments = timeline(findings)
    assert [(m.subject, m.detail) for m in moments if m.text == "FAILED"] == [
        ("2", "NonZeroExitCode")
    ]
    assert states(moments, "1") == []
    assert states(moments, "node2") == ["busy with job 2", "free", "DRAIN", "IDLE+DRAIN"]


@pytest.mark.parametrize(
    ("line", "seconds", "precision"),
    [
        ("[1970-01-01T02:00:01.250] iso8601_ms", 1.25, 0.001),
        ("[1970-01-01T02:00:01] iso8601", 1, 1),
        ("[1970-01-01T05:30:01.250+05:30] rfc5424_ms", 1.25, 0.001),
        ("[1969-12-31T16:00:01-08:00] rfc3339", 1, 1),
    ],
)
def test_time_stamps_are_read_in_the_hosts_zone(line, seconds, precision):
    assert stamp_of(line, 7200) == pytest.approx((seconds, seconds + precision))


def test_a_folder_is_cut_to_size_and_its_links_still_fit(monkeypatch):
    monkeypatch.setattr(evidence, "MOST_IN_FOLDER", 3000)
    findings = captured("24.11")
    findings.files = {"small": "whole\n", "large": "line\n" * 10_000}
    files = evidence.files_of(findings, Redactor())
    index = json.loads(files.pop("timeline.json"))
    assert sum(map(len, files.values())) <= 3000
    assert files["small"] == "whole\n"
    assert [gap.split()[0] for gap in index["gaps"]] == ["large", "slurmctld.log"]
    (drain,) = (moment for moment in index["moments"] if moment["text"] == "DRAIN")
    assert "set to DRAIN" in files["slurmctld.log"].splitlines()[drain["line"] - 1]


def test_the_content_of_a_key_file_is_withheld():
    events = [
        Event(1, "command", "root", "base64 /etc/munge/munge.key", "c2VjcmV0", 0.1, "exit 0"),
        Event(1, "command", "root", f"tee slurm.key{INPUT}c2VjcmV0", "c2VjcmV0", 0.1, "exit 0"),
        Event(1, "config", "/etc/slurm/jwt_hs256.key", "created", "+c2VjcmV0"),
    ]
    files = evidence.files_of(Findings(0, 2, events), Redactor())
    assert "munge.key" in files["commands.txt"]
    assert not any("c2VjcmV0" in text for text in files.values())


def test_a_step_that_hangs_or_fails_costs_only_itself():
    findings, release = Findings(0, 0, []), Signal()
    steps = ParallelSteps(findings, 600)
    steps.run([("a", lambda: 1 / 0), ("b", lambda: findings.files.update(b=""))])
    ParallelSteps(findings, 0.05).run([("c", release.wait)])
    release.set()
    assert findings.files == {"b": ""}
    assert findings.gaps == ["Missing a: division by zero", "Missing c: time ran out."]


def test_polling_does_not_push_other_events_out():
    events, result = Events(Clock()), Result("squeue", 0, b"x" * 10_000, b"", 0)
    events.add("fault", "crash of node1", "began")
    for _ in range(MOST_EVENTS + 10):
        events.ran(result)
        events.saw("job", 1, "PENDING")
    kept = events.all()
    assert sorted(event.kind for event in kept if event.kind != "command") == ["fault", "job"]
    assert len(kept) == MOST_EVENTS + 2
    assert max(len(event.detail) for event in kept) < 5000
    assert not events.is_complete_since(0)
