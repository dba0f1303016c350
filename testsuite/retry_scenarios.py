"""What the tests of "cancel is not retry" share.

That a cancelled job did not run again means little unless Slurm had cause to run it. So the tests
have a witness: a job that meets the same fault, is not cancelled, and is retried.
"""

import re
from contextlib import contextmanager

from scratch import scratch_directory

#: The first attempt lasts until a signal ends it, and any other succeeds at once.
SCRIPT = """
echo "attempt ${SLURM_RESTART_COUNT:-0} on $SLURMD_NODENAME"
while [ -z "$SLURM_RESTART_COUNT" ]; do sleep infinity & wait; done
"""


def configure(slurm, **settings):
    """Make these settings, and have Slurm start jobs promptly."""
    with slurm.config.batch():
        slurm.config.update(settings)
        slurm.config.add("SchedulerParameters", "batch_sched_delay=0,sched_interval=1")


def submit(slurm, node=None, *, traps="", requeue=True, **options):
    options |= {"requeue": requeue, "no_requeue": not requeue}
    return slurm.jobs.submit(traps + SCRIPT, nodelist=node, mem=10, **options)


def under_way(*jobs):
    """Return the jobs once the first attempt of each has set its traps."""
    for job in jobs:
        job.wait_for_output("^attempt 0 ")
    return jobs


def start_pair(slurm, node, **options):
    """Two like jobs that are under way: a witness, and one to cancel."""
    return under_way(submit(slurm, node, **options), submit(slurm, node, **options))


def hurry(job, **changes):
    """Wait for the job's requeue, and spare it the two minutes for which Slurm then holds it.

    After a crash, send it to another node: requests to end its first attempt are still being
    retried, and on the rebooted node they would hit the second.
    """
    # slurmd would refuse a job in the very second in which it ended it.
    job.wait_for("PENDING").update(start_time="now+2", **changes)


def check_retried(job, *, after="REQUEUED"):
    """The job's first attempt ended in that state, and its second succeeded."""
    first, second = job.wait_for("COMPLETED").attempts
    assert first.state == (after if first.record else "REQUEUED")  # Only sacct knows why.
    assert second.state == "COMPLETED"
    assert _greetings(first) == [f"attempt 0 on {first.nodes[0]}"]
    assert _greetings(second) == [f"attempt 1 on {second.nodes[0]}"]


def check_ran_once(job, state="CANCELLED"):
    """The job has ended in that state, and is neither back in the queue nor was it run again."""
    assert job.wait_for(state, "PENDING").state == state, f"Job {job} is queued to run again."
    (attempt,) = job.attempts
    assert _greetings(attempt) == [f"attempt 0 on {attempt.nodes[0]}"]
    return attempt


def _greetings(attempt):
    """The lines that the script printed, without those that slurmstepd adds."""
    return re.findall(r"^attempt .*", attempt.output, re.MULTILINE)


@contextmanager
def slow_epilog(slurm, node):
    """Jobs that end on the node stay COMPLETING until the block ends."""
    with scratch_directory(slurm, node, slurm.user) as gate:
        slurm.hooks.install("Epilog", f"while [ -d {gate} ]; do sleep 1; done")
        yield


def at_once(slurm, one, other):
    """Run two commands side by side, as root, and leave their order to chance."""
    slurm.run(f"{one} & {other} && wait $!", user="root")
