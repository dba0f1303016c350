"""Dynamic nodes, cloud nodes, and daemons that the test itself starts."""

import pytest

import atf

pytestmark = pytest.mark.slurm(nodes=1)


def where(slurm, **options):
    return slurm.jobs.run("printenv SLURMD_NODENAME", **options).stdout.strip()


def test_a_dynamic_node_joins_and_leaves(slurm):
    slurm.config.set("MaxNodeCount", 4)
    with slurm.scope():
        slurm.daemons.start("slurmd", "extra", arguments=["-Z", "--conf", "Port=7001 Feature=new"])
        slurm.nodes.wait_for("extra", "IDLE")
        assert where(slurm, constraint="new") == "extra"
        slurm.nodes.wait_for("extra", "IDLE", none_of="COMPLETING")
    assert not slurm.daemons.pids("slurmd", "extra")
    slurm.run("scontrol delete NodeName=extra", user="root")
    assert "extra" not in slurm.nodes


def test_a_dynamic_node_leaves_before_the_config_that_made_room_for_it(slurm):
    with slurm.scope():
        slurm.config.set("MaxNodeCount", 4)
        slurm.daemons.start("slurmd", "extra", arguments=["-Z", "--conf", "Port=7001"])
    assert not slurm.daemons.pids("slurmd", "extra")
    assert slurm.nodes.names == ["node1"]


def test_a_cloud_node_is_powered_up_for_a_job_and_down_again(slurm, tmp_path):
    resume, suspend = tmp_path / "resume", tmp_path / "suspend"
    atf.make_bash_script(resume, 'sleep 1; sudo slurmd -b -N "$1"\n')
    atf.make_bash_script(suspend, 'sudo pkill -F "/run/slurm/slurmd.$1.pid"\n')
    with slurm.config.batch():
        slurm.config.update(
            {"ResumeProgram": resume, "SuspendProgram": suspend, "SuspendTime": 600}
        )
        slurm.config.set("SuspendExcNodes", "node1")
        slurm.config.add("SlurmctldParameters", "power_save_interval=1")
        slurm.config.add_node("cloud1", State="CLOUD", CPUs=2, RealMemory=1024)
    assert not slurm.daemons.pids("slurmd", "cloud1")

    # The job that wakes the node starts only at the controller's next 30 s tick.
    slurm.jobs.submit("true", nodelist="cloud1")
    slurm.nodes.wait_for("cloud1", none_of=["POWERING_UP", "POWERED_DOWN", "NOT_RESPONDING"])
    assert where(slurm, nodelist="cloud1") == "cloud1"
    assert slurm.daemons.pids("slurmd", "cloud1")

    slurm.run("scontrol update NodeName=cloud1 State=POWER_DOWN_FORCE Reason=test", user="root")
    slurm.nodes.wait_for("cloud1", "POWERING_DOWN")
    assert atf.repeat_until(lambda: slurm.daemons.pids("slurmd", "cloud1"), lambda pids: not pids)


def test_daemons_that_the_test_starts_are_found_and_stopped(slurm):
    atf.require_accounting()
    slurm.daemons.stop()
    slurm.run("sudo -u slurm slurmdbd")
    assert atf.repeat_command_until("sacctmgr show cluster", lambda result: not result["exit_code"])
    slurm.run("sudo -u slurm slurmctld && sudo slurmd -N node1")
    assert where(slurm) == "node1"

    assert atf.stop_slurm()
    assert not slurm.run("pgrep -x -r S,R 'slurm(d|ctld|dbd)'", check=False).stdout
