"""Losing the primary controller, and the database."""

import socket

import pytest


@pytest.mark.slurm(backup_controller=True)
@pytest.mark.thorough
def test_jobs_outlive_a_failover_and_the_way_back(slurm, tmp_path):
    job = slurm.jobs.submit(f"until [ -e {tmp_path}/go ]; do sleep 0.1; done")
    job.wait_for("RUNNING")
    with slurm.faults.fail_over():
        assert not slurm.daemons.is_running("slurmctld")
        assert job.state == "RUNNING"
        (tmp_path / "go").touch()
        job.wait_for("COMPLETED")
        later = slurm.jobs.submit("sleep infinity")
        later.wait_for("RUNNING")
    assert slurm.daemons.is_running("slurmctld")
    assert later.state == "RUNNING"


@pytest.mark.slurm(separate_hosts=True, accounting=True)
def test_slurmdbd_runs_on_without_its_database(slurm):
    def clusters():
        listing = ["sacctmgr", "-nP", "show", "cluster", "format=cluster"]
        return slurm.run(listing, host="node1", check=False).stdout.split()

    with slurm.faults.stop_database():
        assert slurm.daemons.is_running("slurmdbd")
        with socket.socket() as client:
            assert client.connect_ex(("127.0.0.1", 3306))
    assert clusters() == ["atf"]
