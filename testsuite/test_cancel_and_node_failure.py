"""Cancel is not retry: a cancelled job stays so, wherever the cancel falls in a node's failure.

Slurm sets a dead node DOWN after SlurmdTimeout. These tests do that for it, to choose the moment.
"""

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

pytestmark = pytest.mark.slurm(nodes=2, cpus=4, accounting=True)


@pytest.fixture(scope="module", autouse=True)
def settings(slurm):
    configure(slurm, SlurmdTimeout=300)


@pytest.fixture
def nodes(slurm):
    """One to fail, and a spare."""
    return slurm.require(nodes=2, cpus=4)[:2]


def test_a_cancel_before_during_and_after_the_failure(slurm, nodes):
    node, spare = nodes
    with slow_epilog(slurm, node):
        witness, before, during, after = under_way(*(submit(slurm, node) for _ in range(4)))
        before.cancel()
        crash = slurm.faults.crash_node(node)
    assert not slurm.daemons.is_running("slurmd", node)
    assert (before.state, during.state) == ("COMPLETING", "RUNNING")  # Slurm has yet to notice.
    during.cancel()
    slurm.nodes.down(node, "dead")
    after.wait_for("PENDING").cancel()
    crash.heal()
    slurm.nodes.resume(node)

    hurry(witness, req_node_list=spare)
    check_retried(witness, after="NODE_FAIL")
    for job in (before, during):
        attempt = check_ran_once(job)
        assert (attempt.state, attempt.requeued) == ("CANCELLED", False)
    assert check_ran_once(after).state == "NODE_FAIL"
    assert after.cancelled_after_requeue
    # Slurm counts the requeue, and has a record of the start that never came. That is no attempt.
    assert after.record["Restarts"] == "1"
    assert slurm.accounting.wait_for(after, "CANCELLED")["NodeList"] == "None assigned"


def test_a_cancel_at_the_moment_the_node_is_set_down(slurm, nodes):
    node, spare = nodes
    witness, job = start_pair(slurm, node)

    with slurm.faults.crash_node(node):
        assert not slurm.daemons.is_running("slurmd", node)
        at_once(slurm, f"scancel {job}", f"scontrol update NodeName={node} State=DOWN Reason=dead")
    slurm.nodes.resume(node)

    hurry(witness, req_node_list=spare)
    check_retried(witness, after="NODE_FAIL")
    attempt = check_ran_once(job)
    assert attempt.state == ("NODE_FAIL" if attempt.requeued else "CANCELLED")
