"""Cancel is not retry: a cancelled job stays so, whether a requeue comes before it or after."""

import pytest
from retry_scenarios import (
    at_once,
    check_ran_once,
    check_retried,
    configure,
    hurry,
    slow_epilog,
    start_pair,
    submit,
    under_way,
)

pytestmark = pytest.mark.slurm(nodes=1, cpus=4)

TRY_AGAIN = 75


@pytest.fixture(scope="module", autouse=True)
def settings(slurm):
    configure(slurm, RequeueExit=TRY_AGAIN)


@pytest.fixture
def node(slurm):
    return slurm.require(nodes=1, cpus=4)[0]


def test_a_cancel_between_a_requeue_and_the_next_start(slurm, node):
    witness, completing, queued = under_way(*(submit(slurm, node) for _ in range(3)))
    queued.requeue()
    queued.wait_for("PENDING")
    with slow_epilog(slurm, node):
        witness.requeue()
        completing.requeue()
        assert (completing.state, completing.record["Restarts"]) == ("COMPLETING", "1")

        completing.cancel()
        queued.cancel()

    hurry(witness)
    check_retried(witness)
    for job in (completing, queued):
        check_ran_once(job)
        assert job.cancelled_after_requeue


def test_a_cancel_at_the_moment_of_a_requeue(slurm, node):
    witness, job = start_pair(slurm, node)

    at_once(slurm, f"scancel {job}", f"scontrol requeue Incomplete {job},{witness}")

    hurry(witness)
    check_retried(witness)
    check_ran_once(job)


@pytest.mark.parametrize(
    "ask",
    [
        pytest.param(f"exit {TRY_AGAIN}", id="RequeueExit"),
        pytest.param("scontrol requeue Incomplete $SLURM_JOB_ID", id="requeue-Incomplete"),
        # scontrol's manual allows this: a plain requeue also takes a job that has finished.
        pytest.param(
            "scontrol requeue $SLURM_JOB_ID",
            id="requeue",
            marks=pytest.mark.ticket(
                "requeue-revives-cancelled-job",
                symptom=r"^AssertionError: Job \d+ is queued to run again\.",
            ),
        ),
    ],
)
def test_a_cancelled_job_asks_to_be_retried_as_it_dies(slurm, node, ask):
    """A job that saves its work on SIGTERM and asks for a retry cannot tell who sent that."""
    traps = f"trap 'trap \"\" TERM; echo asking; {ask}; exit' TERM"
    witness, job = start_pair(slurm, node, traps=traps)

    job.cancel()
    slurm.run(["scancel", "--batch", "--signal=TERM", str(witness)])

    hurry(witness)
    check_retried(witness)
    assert "asking" in job.wait_for("CANCELLED", "PENDING").attempts[0].output
    check_ran_once(job)
