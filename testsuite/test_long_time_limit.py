"""Limits and begin times that lie weeks ahead are kept to the minute."""

from datetime import timedelta

import pytest

pytestmark = pytest.mark.slurm(nodes=1, clock=True)

DAY = 86400


def test_a_job_runs_until_its_limit_and_no_longer(slurm):
    job = slurm.jobs.submit("sleep infinity", time="14-0").wait_for("RUNNING")

    slurm.clock.advance(timedelta(days=14, minutes=-5))
    assert job.state == "RUNNING"

    slurm.clock.advance(minutes=6)
    job.wait_for("TIMEOUT")


def test_a_job_is_warned_an_hour_before_its_limit(slurm):
    script = "date +%s; trap 'date +%s; exit 0' USR1; sleep infinity & wait"
    job = slurm.jobs.submit(script, time="7-0", signal="B:USR1@3600", error="/dev/null")
    job.wait_for_output(r"\d+")

    slurm.clock.advance(days=8)

    assert job.state == "COMPLETED"
    started, warned = map(int, job.output.split())
    assert warned - started == pytest.approx(7 * DAY - 3600, abs=120)


def test_a_job_begins_on_its_day(slurm):
    submitted = slurm.clock.now().timestamp()
    job = slurm.jobs.submit("date +%s", begin="now+10days")

    slurm.clock.advance(days=14)

    assert job.state == "COMPLETED"
    assert 0 <= int(job.output) - int(submitted) - 10 * DAY <= 120
