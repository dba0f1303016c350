"""Faults on a site that outlives the run, which the journal must undo."""

import pytest
from safety.runs import Workstation
from safety.sites import running_site


@pytest.fixture
def site():
    with running_site() as site:
        yield site


@pytest.fixture
def here(site, tmp_path, monkeypatch):
    monkeypatch.delenv("ATF_CONFIG", raising=False)
    monkeypatch.chdir(tmp_path)
    return Workstation(tmp_path, site)


@pytest.mark.thorough
def test_restore_mends_the_faults_of_a_killed_run(here, site):
    def devices():
        return site.sh("stat -c '%n %F %t:%T %a %U' /dev/nvidia*", "node1")

    before, devices_before = site.picture(), devices()
    faults = """
        slurm.jobs.submit("sleep infinity", nodelist="node1").wait_for_step("batch")
        slurm.faults.crash_node("node1")
        slurm.faults.remove_device("node1", "/dev/nvidia1")
        slurm.faults.rename_device("node1", "/dev/nvidia0", "/dev/nvidia7")
        slurm.faults.cut_network("node1", "controller")
        slurm.faults.pause_daemon("slurmd", "node2")
        slurm.faults.stop_munge("node2")
    """
    here.killed_after("disposable", faults)
    assert site.sh("pgrep -lr R,S,T,D 'slurm|sleep'", "node1", check=False) == ""
    assert site.sh("ls /dev/nvidia*", "node1") == "/dev/nvidia7"
    assert "unreachable" in site.sh("ip route")

    ended = here.atf("restore", "--atf-cluster=disposable")
    assert ended.status == 0, ended
    assert site.differences(before) == set()
    assert devices() == devices_before
    assert site.sh("srun -N2 -D /tmp uname -n | sort", user="atf").split() == ["node1", "node2"]
