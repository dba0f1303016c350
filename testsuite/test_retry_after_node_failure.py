"""Cancel is not retry: a job that fails with its node is retried, if it may be."""

import pytest
from retry_scenarios import (
    check_ran_once,
    check_retried,
    configure,
    submit,
    under_way,
)

pytestmark = pytest.mark.slurm(nodes=2, cpus=2, accounting=True)

SLURMD_TIMEOUT = 20


@pytest.fixture(scope="module", autouse=True)
def settings(slurm):
    with slurm.config.batch():
        configure(slurm, SlurmdTimeout=SLURMD_TIMEOUT)
        slurm.config.add("AuthInfo", "cred_expire=10")  # Also the wait of a requeued job.


def test_slurm_retries_a_requeueable_job_and_keeps_each_attempt_apart(slurm):
    """Nobody helps: Slurm finds the node dead, and starts the job on another."""
    job = submit(slurm).wait_for("RUNNING")
    lost = job.batch_host
    job, not_requeueable = under_way(job, submit(slurm, lost, requeue=False))

    with slurm.faults.crash_node(lost):
        slurm.nodes.wait_for(lost, "DOWN", reason="Not responding", timeout=SLURMD_TIMEOUT + 90)
        job.wait_for("COMPLETED")

    check_retried(job, after="NODE_FAIL")
    first, second = job.attempts
    assert first.nodes == [lost] != second.nodes
    assert first.start < first.end < second.start <= second.end
    assert (first.record["State"], first.record["NodeList"]) == ("NODE_FAIL", lost)
    assert (second.record["State"], second.record["ExitCode"]) == ("COMPLETED", "0:0")
    assert first.record["JobID"] == second.record["JobID"] == str(job)
    assert not check_ran_once(not_requeueable, "NODE_FAIL").requeued
