"""``Job.attempts`` on real daemons, first without accounting and then with it."""

import pytest

import atf

pytestmark = [pytest.mark.thorough, pytest.mark.slurm(nodes=2, cpus=4)]

# The first attempt lasts, and leaves a line unfinished.
TWICE = """
printf 'größe %s' "${SLURM_RESTART_COUNT:-0}"
[ -n "$SLURM_RESTART_COUNT" ] || exec sleep infinity
"""
FOREVER = "echo started; exec sleep infinity"


@pytest.fixture(scope="module", autouse=True)
def prompt_scheduling(slurm):
    slurm.config.set("SchedulerParameters", "batch_sched_delay=0,sched_interval=1,bf_interval=1")
    slurm.daemons.restart("slurmctld")  # On 22.05 nothing else wakes backfill.


@pytest.fixture(scope="module", params=[False, True], ids=["controller", "sacct"])
def accounted(slurm, request):
    slurm.require(accounting=request.param)
    return request.param


def summary(job):
    return [(each.restarts, each.state, each.requeued) for each in job.attempts]


def restart(*jobs):
    for job in jobs:
        job.wait_for_output("größe 0")
        job.requeue()
    for job in jobs:  # slurmd refuses a job in the second in which it ended it.
        job.wait_for("PENDING").update(start_time="now+2")
    for job in jobs:
        job.wait_for("COMPLETED")


def test_each_attempt_has_its_own_facts(slurm, accounted):
    job = slurm.jobs.submit(TWICE, nodelist="node2", hold=True)
    assert job.attempts == []
    job.release()
    job.wait_for_output("größe")
    (running,) = job.attempts
    assert (running.state, running.requeued, running.end) == ("RUNNING", False, None)

    restart(job)

    first, second = job.attempts
    assert isinstance(first, atf.Attempt)
    assert summary(job) == [(0, "REQUEUED", True), (1, "COMPLETED", False)]
    assert first.nodes == second.nodes == ["node2"]
    assert running.start == first.start < second.start <= second.end
    assert first.output.startswith("größe 0")
    assert "größe 1" not in first.output
    assert second.output == job.output == slurm.jobs.get(job.id).output == "größe 1"
    assert not job.cancelled_after_requeue
    if accounted:
        assert first.start <= first.end < second.start
        assert (first.record["State"], second.record["State"]) == ("REQUEUED", "COMPLETED")
        assert [each.nodes for each in slurm.jobs.get(job.id).attempts] == 2 * [["node2"]]
    else:
        assert first.record is second.record is None
        unseen, _ = slurm.jobs.get(job.id).attempts
        assert (unseen.nodes, unseen.start, unseen.output) == ([], None, first.output)


def test_a_cancel_before_the_next_start_adds_no_attempt(slurm, accounted, tmp_path):
    # This script holds its requeue in COMPLETING until it is let go.
    stubborn = f"trap '' TERM; echo started; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    completing, queued = slurm.jobs.submit(stubborn), slurm.jobs.submit(FOREVER)
    running, never = slurm.jobs.submit(FOREVER), slurm.jobs.submit(FOREVER, hold=True)
    for job in (completing, queued, running):
        job.wait_for_output("started")
    completing.requeue()
    queued.requeue()
    assert (completing.state, summary(completing)) == ("COMPLETING", [(0, "REQUEUED", True)])
    queued.wait_for("PENDING")

    for job in (completing, queued, running, never):
        job.cancel()
    (tmp_path / "go").touch()

    for job in (completing, queued):
        assert job.wait_for("CANCELLED").cancelled_after_requeue
        assert summary(job) == [(0, "REQUEUED", True)]
        assert job.attempts[0].output.startswith("started\n")
    assert summary(running.wait()) == [(0, "CANCELLED", False)]
    assert summary(never.wait()) == []
    assert not running.cancelled_after_requeue
    assert not never.cancelled_after_requeue


def test_tasks_and_components_have_their_own(slurm, accounted):
    array = slurm.jobs.submit(f"echo task $SLURM_ARRAY_TASK_ID{TWICE}", array="1-5%3")
    het = slurm.jobs.submit(FOREVER, components=[{"nodelist": "node1"}, {"nodelist": "node2"}])
    one, two, three, four, five = array.tasks
    four.cancel()
    three.wait_for("RUNNING").cancel()

    restart(two, five)  # The last task inherits the array's id.

    assert [len(task.attempts) for task in (one, two, three, four, five)] == [1, 2, 1, 0, 2]
    assert five.attempts[0].output.startswith("task 5\ngröße 0")
    assert two.attempts[1].output == "task 2\ngröße 1"
    parts = het.wait_for("RUNNING").components
    assert [part.attempts[0].nodes for part in parts] == [["node1"], ["node2"]]
    for whole, hint in ((array, r"job\.tasks"), (het, r"job\.components")):
        with pytest.raises(atf.UsageError, match=hint):
            _ = whole.attempts


def test_a_shrink_and_an_srun_are_one_attempt(slurm, accounted):
    job = slurm.jobs.submit(FOREVER, nodes=2, begin="now+1hour")
    job.update(start_time="now+1")  # A shrink in the second of the submission would get no row.
    job.wait_for_output("started")
    job.update(num_nodes=1)
    (shrunk,) = job.attempts
    assert (shrunk.state, shrunk.nodes) == ("RUNNING", ["node1", "node2"])

    (only,) = slurm.jobs.run("echo hello").job.wait().attempts
    assert (only.state, only.output) == ("COMPLETED", "hello\n")


def test_a_job_that_chooses_its_file_or_open_mode_gets_slurms_behaviour(slurm, tmp_path):
    appended = slurm.jobs.submit(TWICE, open_mode="append")
    asked = slurm.jobs.submit(f"#!/bin/sh\n\n#SBATCH --requeue\n{TWICE}")
    lost = [
        slurm.jobs.submit(TWICE, output=tmp_path / "out"),
        slurm.jobs.submit(TWICE, open_mode="truncate"),
        slurm.jobs.submit(f"#!/bin/sh\n{TWICE}"),
    ]

    restart(appended, asked, *lost)

    for job in (appended, asked):
        assert [each.output[:7] for each in job.attempts] == ["größe 0", "größe 1"]
    assert appended.output == "".join(each.output for each in appended.attempts)
    for job in lost:
        first, second = job.attempts
        assert job.output == second.output == "größe 1"
        with pytest.raises(atf.UsageError, match="requeue=True"):
            _ = first.output


def test_keeping_output_changes_nothing_else_for_the_script(slurm):
    job = slurm.jobs.submit('#SBATCH --time=7\necho "$LINENO ${SLURM_OPEN_MODE-none}"').wait()
    assert (job.output, job.record["TimeLimit"]) == ("3 none\n", "00:07:00")
