"""A rolling upgrade from Slurm 24.11 to 26.05, under a running job.

It names both releases itself, so it is the same test whichever Slurm the run was given.
"""

import pytest

OLD, NEW = "24.11", "26.05"

pytestmark = pytest.mark.slurm(nodes=2)


@pytest.fixture(scope="module")
def old_slurm(slurm):
    slurm.daemons.install(OLD)
    return slurm


def slurmd_releases(slurm):
    """What the nodes told the controller when they registered."""
    versions = [node.record["Version"] for node in slurm.nodes]
    return {version.rpartition(".")[0] for version in versions}


def test_jobs_and_accounts_outlive_the_upgrade(old_slurm, tmp_path):
    slurm, release = old_slurm, tmp_path / "release"
    account = slurm.accounting.add_account("physics")
    slurm.accounting.add_user(slurm.user, account)
    running = slurm.jobs.submit(
        f"until [ -e {release} ]; do sleep 0.1; done; echo finished", nodes=2, account=account
    )
    held = slurm.jobs.submit("srun true", hold=True, account=account)
    nodes = running.wait_for("RUNNING").nodes
    assert (slurm.version.series, slurmd_releases(slurm)) == (OLD, {OLD})

    for part in ("slurmdbd", "slurmctld", "slurmd", "clients"):
        slurm.daemons.upgrade(part, to=NEW)

        assert (running.state, running.nodes, held.state) == ("RUNNING", nodes, "PENDING"), part
        assert slurm.accounting.wait_for(running, "RUNNING")["Account"] == account, part

    assert (slurm.version.series, slurmd_releases(slurm)) == (NEW, {NEW})
    # The job's slurmstepd is still the old one, and must report to the new daemons.
    release.touch()
    held.release()
    for job in (running, held):
        assert slurm.accounting.wait_for(job, "COMPLETED")["ExitCode"] == "0:0"
    assert running.output == "finished\n"
