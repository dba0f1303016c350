"""A failure on a cluster that was running before, and whose logs are cut by their time stamps."""

import pytest
from report.conftest import Recorded

from backends.projects import over_ssh

MODULE = """
def test_earlier(slurm):
    slurm.nodes.drain("node2", "by an earlier test")

def test_fails(slurm):
    slurm.nodes.drain("node2", "by this test")
    slurm.jobs.submit("echo from the job; sleep 600").wait_for_output("from")
    assert False
"""


@pytest.mark.thorough
def test_evidence_comes_from_every_host_and_leaves_out_other_peoples_jobs(project, site):
    submit = "sbatch --parsable --hold -J theirs -D /tmp --wrap true"
    foreign = site.console("login", submit, user="guest").stdout.strip()
    try:
        (project.directory / "test_it.py").write_text(MODULE)
        project.define(over_ssh(site, consent="modify"))
        recorded = Recorded(project, "--atf-cluster=lab")
    finally:
        site.console("login", f"scancel {foreign}")

    job = int(foreign) + 1
    assert (recorded.build.cluster, recorded.build.backend) == ("lab", "ssh")
    log, jobs = (recorded.text("test_fails", name) for name in ("slurmctld.log", "jobs.txt"))
    assert "by this test" in log
    assert "by an earlier test" not in log
    assert f"batch job {job}" in recorded.text("test_fails", "slurmd.node1.log")
    assert "JobState=RUNNING" in jobs
    assert "theirs" not in jobs
    assert recorded.text("test_fails", f"job-{job}.out") == "from the job\n"
    assert "by this test" in recorded.text("test_fails", "nodes.txt")
