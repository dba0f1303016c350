"""Cancel is not retry: cancelling one task of an array neither disturbs nor revives another.

The task that starts last keeps the array's own id, which makes it the likeliest to be confused
with the whole.
"""

import pytest
from retry_scenarios import (
    check_ran_once,
    check_retried,
    configure,
    hurry,
    submit,
    under_way,
)

pytestmark = pytest.mark.slurm(nodes=2, cpus=4)

TRY_AGAIN = 75
TRAPS = f"trap 'exit 0' USR1; trap 'exit {TRY_AGAIN}' USR2"

# job_hold_requeue() takes the state of the task with the array's id for that of the whole array.
LOSES_ITS_RETRY = pytest.mark.ticket(
    "last-task-cancel-stops-requeue-exit",
    symptom=rf"^WaitError: .* to be PENDING: it ended as FAILED with ExitCode={TRY_AGAIN}:0\.",
)


@pytest.fixture(scope="module", autouse=True)
def settings(slurm):
    configure(slurm, SlurmdTimeout=300, RequeueExit=TRY_AGAIN)


@pytest.fixture
def nodes(slurm):
    """The array's node, and a spare."""
    return slurm.require(nodes=2, cpus=4)[:2]


@pytest.fixture
def tasks(slurm, nodes):
    """Three running tasks. Each succeeds on SIGUSR1, and asks for a retry on SIGUSR2."""
    array = submit(slurm, nodes[0], traps=TRAPS, array="1-3")
    tasks = list(under_way(*array.tasks))
    assert tasks[-1].id == array.id
    return tasks


def send(slurm, signal, task):
    slurm.run(["scancel", "--batch", f"--signal={signal}", str(task)])


def test_the_other_tasks_run_on(slurm, tasks):
    *others, last = tasks
    last.cancel()
    last.wait_for("CANCELLED")

    for task in others:
        send(slurm, "USR1", task)  # Only a script that is still alive can answer this.

    for task in others:
        check_ran_once(task, "COMPLETED")
    check_ran_once(last)


def test_a_node_failure_retries_only_the_task_that_was_not_cancelled(slurm, nodes, tasks):
    (node, spare), (first, witness, last) = nodes, tasks
    with slurm.faults.crash_node(node):
        assert [task.state for task in tasks] == 3 * ["RUNNING"]  # Slurm has yet to notice.
        first.cancel()
        last.cancel()
        slurm.nodes.down(node, "dead")
    slurm.nodes.resume(node)

    hurry(witness, req_node_list=spare)
    check_retried(witness, after="NODE_FAIL")
    for task in (first, last):
        check_ran_once(task)


def test_cancelling_a_requeued_task_neither_revives_one_nor_stops_a_retry(slurm, tasks):
    earlier, witness, last = tasks
    earlier.cancel()
    earlier.wait_for("CANCELLED")
    witness.requeue()
    last.requeue()

    last.wait_for("PENDING").cancel()

    hurry(witness)
    check_retried(witness)
    for task in (earlier, last):
        check_ran_once(task)
    assert (earlier.cancelled_after_requeue, last.cancelled_after_requeue) == (False, True)


@pytest.mark.parametrize(
    "position", [pytest.param(0, id="first"), pytest.param(2, id="last", marks=LOSES_ITS_RETRY)]
)
def test_another_task_is_still_retried_for_its_exit_code(slurm, tasks, position):
    cancelled, witness = tasks[position], tasks[1]
    cancelled.cancel()
    cancelled.wait_for("CANCELLED")

    send(slurm, "USR2", witness)

    hurry(witness)
    check_retried(witness)
    check_ran_once(cancelled)
