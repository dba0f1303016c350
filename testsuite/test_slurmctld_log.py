"""slurmctld logs each event once and in order, across a restart, a reconfigure and rotation."""

import pytest

pytestmark = pytest.mark.slurm(nodes=1)

DISTURBANCES = {
    "restart": lambda slurm: slurm.daemons.restart("slurmctld"),
    "reconfigure": lambda slurm: slurm.daemons.reconfigure(),
    "rename": lambda slurm: slurm.logs.rotate(how="rename"),
    "copytruncate": lambda slurm: slurm.logs.rotate(how="copytruncate"),
}
# slurmctld logs this before it answers sbatch.
SUBMITTED = r"_slurm_rpc_submit_batch_job: JobId=(\d+)"


def submit(slurm):
    return slurm.jobs.submit("true", hold=True).id


def logged(mark, ours):
    """Those of our jobs that were logged since the mark. A shared cluster has others too."""
    return [job for job in map(int, mark.findall(SUBMITTED)) if job in ours]


@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_a_bookmark_has_what_was_logged_on_either_side(slurm, disturbance):
    too_early = submit(slurm)
    mark = slurm.logs.bookmark()

    before = submit(slurm)
    DISTURBANCES[disturbance](slurm)
    after = submit(slurm)

    assert logged(mark, [too_early, before, after]) == [before, after]


def test_a_bookmark_outlasts_them_all(slurm):
    mark, jobs = slurm.logs.bookmark(), []
    for disturb in 2 * list(DISTURBANCES.values()):
        jobs.append(submit(slurm))
        disturb(slurm)

    assert logged(mark, jobs) == jobs


def test_a_restart_is_logged_after_the_mark(slurm):
    mark = slurm.logs.bookmark()
    mark.assert_absent("slurmctld version", seconds=1)

    slurm.daemons.restart("slurmctld")

    assert mark.wait_for(r"slurmctld version (\S+) started")[1] == str(slurm.version)


@pytest.mark.parametrize("how", ["rename", "copytruncate"])
def test_slurmctld_writes_to_the_configured_file_after_rotation(slurm, how):
    before = submit(slurm)
    slurm.logs.rotate(how=how)
    after = submit(slurm)

    current = "\n".join(slurm.logs.tail(lines=1000))
    assert f"_slurm_rpc_submit_batch_job: JobId={after} " in current
    assert f"_slurm_rpc_submit_batch_job: JobId={before} " not in current
