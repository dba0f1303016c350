"""An upgrade rehearsal: a site's twin goes from Slurm 24.11 to a newer one, step by step.

The newer one is the build under test, or 26.05 if that is not newer. To rehearse your own upgrade,
copy this module, and change the site, the users and ``OLD``.
"""

import pytest

OLD = "24.11"

pytestmark = pytest.mark.slurm(site="sites/observatory")


def release_of(slurm, node):
    return slurm.nodes[node].record["Version"].rpartition(".")[0]


def limits(slurm):
    associations = slurm.accounting.show("association", "Account", "User", "QOS", "MaxJobs")
    return associations, slurm.accounting.show("qos", "Name", "Priority", "MaxWall", "MaxTRESPU")


def usage(slurm, account):
    words = ["sshare", "--noheader", "--parsable2", f"--accounts={account}", "--format=RawUsage"]
    return int(slurm.run(words, user="root").stdout.split()[0])


def test_jobs_reservations_limits_and_usage_outlive_each_step(slurm, tmp_path):
    if not slurm.site.changes:
        pytest.skip("Needs a sandbox, to be the twin of sites/observatory.")
    new = None if slurm.version >= (25, 5) else "26.05"
    slurm.daemons.install(OLD)
    finished = slurm.jobs.submit("sleep 2", user="pipeline", cpus_per_task=16).wait_for("COMPLETED")
    wait = f"until [ -e {tmp_path}/dawn ]; do sleep 0.5; done"
    running = slurm.jobs.submit(f"{wait}; srun true", user="pipeline", nodes=2)
    # The guest may run one job at a time, so the array's second task waits on that limit.
    array = slurm.jobs.submit(wait, user="guest", array="1-2")
    held = slurm.jobs.submit("true", user="pipeline", gres="gpu:1", hold=True)
    first, second = running.wait_for("RUNNING").nodes
    array.task(1).wait_for("RUNNING")
    reservation = slurm.reservations.create(nodes="ccd[50-60]", users="pipeline")
    limits_before, usage_before = limits(slurm), usage(slurm, "survey")
    assert usage_before > 0

    steps = [("slurmdbd", None), ("slurmctld", None), ("slurmd", first), ("slurmd", None)]
    for part, nodes in [*steps, ("clients", None)]:
        slurm.daemons.upgrade(part, nodes, to=new)

        assert (running.state, running.nodes) == ("RUNNING", [first, second]), part
        states = [job.state for job in (array.task(1), array.task(2), held)]
        assert states == ["RUNNING", "PENDING", "PENDING"], part
        assert slurm.reservations[reservation]["Nodes"] == "ccd[50-60]", part
        assert limits(slurm) == limits_before, part
        assert usage(slurm, "survey") >= usage_before, part
        assert slurm.accounting.wait_for(finished, "COMPLETED")["Account"] == "survey", part
        if nodes:
            assert release_of(slurm, first) == slurm.version.series != OLD
            assert release_of(slurm, second) == OLD
            slurm.jobs.run("true", user="pipeline", nodelist=[first, second], nodes=2)

    (tmp_path / "dawn").touch()
    held.release()
    for job in (running, array, held):
        assert slurm.accounting.wait_for(job, "COMPLETED")["ExitCode"] == "0:0"
    assert {release_of(slurm, node) for node in (second, "ccd60")} == {slurm.version.series}
