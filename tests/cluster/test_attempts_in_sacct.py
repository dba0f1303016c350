"""Reading attempts from rows that sacct printed, in states too brief or rare to stage."""

import pytest

from atf._cluster.parts.jobs.attempts import accounted_runs, is_up_to_date
from atf._cluster.read.job_records import JobRecord, merge

DAY = "2026-03-02T16:"
FAILED = "1|NODE_FAIL|node1|11:34|11:35|11:36"
RUNNING = "1|RUNNING|node2|11:36|11:46|Unknown"
COMPLETED = "1|COMPLETED|node2|11:36|11:46|11:58"


def rows(*lines):
    names = ("JobID", "State", "NodeList", "Submit", "Start", "End")
    values = ([DAY + v if ":" in v else v for v in line.split("|")] for line in lines)
    return [dict(zip(names, row, strict=True)) for row in values]


def seen(*sightings):
    """The record of a handle that saw these in turn. ``None`` is a look after a purge."""
    records = []
    for sighting in sightings:
        now = []
        if sighting:
            state, restarts, submitted, nodes = sighting.split("|")
            fields = {"JobState": state, "Restarts": restarts, "SubmitTime": DAY + submitted}
            now = [JobRecord({"JobId": "1", "NodeList": nodes, **fields})]
        records = merge(records, now)
    return records[0]


def states(record, *lines):
    return [run.state for run in accounted_runs(record, rows(*lines)) if run.began]


@pytest.mark.parametrize(
    ("controller", "behind", "level"),
    [
        ("PENDING|1|11:36|", ["1|RUNNING|node1|11:34|11:35|Unknown"], [FAILED]),
        ("PENDING|1|11:36|", [], [FAILED]),
        ("RUNNING|1|11:36|node2", [FAILED], [FAILED, RUNNING]),
        (
            "RUNNING|1|11:36|node2",
            [FAILED, RUNNING.replace("RUNNING", "PENDING")],
            [FAILED, RUNNING],
        ),
        ("COMPLETED|1|11:36|node2", [FAILED, RUNNING], [FAILED, COMPLETED]),
        (
            "RUNNING|0|11:34|node1",
            ["1|RESIZING|node[1-2]|11:34|11:34|11:40"],
            ["1|RESIZING|node1|11:34|11:34|11:34"],
        ),
    ],
)
def test_accounting_that_lags_is_waited_for(controller, behind, level):
    record = seen(controller)
    assert not is_up_to_date(record, accounted_runs(record, rows(*behind)))
    assert is_up_to_date(record, accounted_runs(record, rows(*level)))


def test_other_jobs_with_the_same_id_are_left_out():
    older, newer = "1|TIMEOUT|node1|01:00|01:00|02:00", "1|FAILED|node1|30:00|30:00|30:01"
    history = (older, FAILED, COMPLETED, newer)
    for record in (
        seen("COMPLETED|1|11:36|node2"),
        seen("RUNNING|0|11:34|node1", "COMPLETED|1|11:36|node2", None),
        seen("RUNNING|0|11:34|node1", None),
    ):
        assert states(record, *history) == ["NODE_FAIL", "COMPLETED"]


def test_a_job_that_was_cancelled_in_the_queue_and_requeued_never_began():
    never = ["1|REQUEUED|None assigned|11:34|None|11:36", "1|PENDING|None assigned|11:36|None|None"]
    assert states(seen("PENDING|1|11:36|"), *never) == []
