"""Flat control of daemons, and changes to the configuration of a running cluster."""

from pathlib import Path

import pytest

import atf
from atf._compat import state

Failed = pytest.fail.Exception


@pytest.fixture(scope="module", autouse=True)
def setup():
    atf.require_nodes(2)
    atf.require_config_parameter("MaxNodeCount", 9)
    atf.require_config_parameter_includes("SchedulerParameters", ("batch_sched_delay", 0))
    atf.require_slurm_running()


def assert_both_nodes_work():
    assert atf.run_job_nodes("-w node[1-2] true", fatal=True) == ["node1", "node2"]


def test_a_slurmd_can_be_found_and_rerun_by_its_command_line():
    [pid] = atf.slurmd_pids("node1")
    words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
    assert words == [f"{atf.properties['slurm-sbin-dir']}/slurmd", "-N", "node1"]
    assert Path(atf.get_run_dir_path(), "slurmd.node1.pid").read_text().strip() == str(pid)
    assert atf.slurmd_pids("node") == atf.slurmd_pids(None) == []

    assert atf.stop_slurmd("node1", "KILL")
    assert atf.stop_slurmd("node1")
    assert atf.slurmd_pids("node2")
    atf.run_command(" ".join(words), user="root", fatal=True)
    assert atf.repeat_until(lambda: atf.slurmd_pids("node1"), bool)
    assert atf.start_slurmd("node1", wait="idle")["exit_code"] == 0
    assert len(atf.slurmd_pids("node1")) == 1
    assert_both_nodes_work()


def test_a_frozen_slurmd_is_killed_only_on_request():
    assert atf.stop_slurmd("node2", "STOP", timeout=0)
    assert not atf.stop_slurmd("node2", timeout=0.1, kill_on_timeout=False)
    assert atf.stop_slurmd("node2", timeout=0.5)
    assert atf.start_slurmd("node2", "--no-such-option", xfail=True)["exit_code"] != 0
    atf.start_slurmd("node2")
    assert_both_nodes_work()


def test_a_slurmd_that_will_not_start_fails_with_the_cause():
    with pytest.raises(Failed, match="slurmd"):
        atf.start_slurmd("stranger")
    with pytest.raises(Failed, match="-F"):
        atf.start_slurmd()


@pytest.mark.parametrize(
    ("command", "crashes"),
    [("cd /; sudo -n A=1 {sbin}/slurmd -N stranger", 0), ("./launch {sbin}/slurmd -N stranger", 1)],
)
def test_a_daemon_that_the_test_launches_may_refuse_to_run(command, crashes):
    cluster = atf.Cluster(state.engine())
    earlier = len(cluster._engine.backend.exits())
    atf.make_bash_script("launch", 'sudo "$@"')
    atf.run_command(command.format(sbin=atf.properties["slurm-sbin-dir"]), fatal=True)
    atf.repeat_until(lambda: cluster._engine.backend.exits()[earlier:], bool, fatal=True)
    assert len(cluster._engine.crashes.new()) == crashes


def test_a_change_is_in_force_on_return():
    atf.set_config_parameter("KillWait", 7)
    atf.set_partition_parameter("primary", "MaxTime", 5)
    assert atf.get_config_parameter("killwait") == "7 sec"
    assert atf.get_partition_parameter("primary", "MaxTime") == "00:05:00"

    pids = atf.slurmd_pids("node1")
    atf.require_config_parameter("KillWait", 7)
    atf.require_slurm_running()
    assert atf.slurmd_pids("node1") == pids


def test_a_change_outlasts_its_test():
    assert atf.get_config()["KillWait"] == "7 sec"


def test_a_restart_keeps_jobs_unless_it_is_clean():
    job = atf.submit_job_sbatch("--wrap 'sleep 99'")
    assert atf.wait_for_step(job, "batch")
    atf.set_node_parameter("node2", "Features", "new")
    assert atf.get_node_parameter("node2", "features") == ["new"]
    atf.restart_slurmctld(full_recovery=True)
    assert atf.get_job_parameter(job, "JobState") == "RUNNING"
    assert atf.cancel_jobs([job])

    atf.restart_slurm(clean=True)
    assert atf.get_jobs() == {}
    assert atf.wait_for_job_state(job, "DONE")
    assert atf.get_log("slurmctld").count("Running as primary controller") > 2


def test_a_dynamic_node_is_deleted_after_its_epilog_but_not_under_a_job(tmp_path, caplog):
    atf.make_bash_script(tmp_path / "epilog", "sleep 1")
    atf.set_config_parameter("Epilog", tmp_path / "epilog")
    atf.start_dynamic_slurmd("brief", "Port=7003 Feature=brief")
    job = atf.submit_job_sbatch("-C brief --wrap 'sleep 60'", fatal=True)
    atf.wait_for_step(job, "batch", fatal=True)
    atf.delete_node("brief")
    assert "brief" in atf.get_nodes()
    assert "nodes are busy" in caplog.text

    atf.run_command(f"scancel {job}", fatal=True)
    atf.delete_node("brief")
    assert "brief" not in atf.get_nodes()
    atf.stop_slurmd("brief")
    atf.set_config_parameter("Epilog", None)


def test_stopping_finds_dynamic_nodes_and_reports_a_cluster_that_is_down():
    atf.start_dynamic_slurmd("extra", "Port=7001 Feature=dyn")
    assert atf.run_job_nodes("-C dyn true") == ["extra"]
    atf.delete_node("extra")
    assert "extra" not in atf.get_nodes()

    assert atf.stop_slurm() is True
    assert atf.run_command_output("pgrep -l -r R,S,D,T 'slurmd|slurmctld'") == ""
    assert not atf.is_slurmctld_running()
    assert atf.cancel_all_jobs()
    assert atf.stop_slurmctld() == ["slurmctld was not running."]
    assert atf.stop_slurm(fatal=False) is False
    atf.require_slurm_running()
    assert_both_nodes_work()


def test_a_future_node_is_assigned_to_a_slurmd():
    atf.stop_slurm()
    hardware = {key: value for key, value in atf.get_slurmd_C().items() if key != "RealMemory"}
    atf.create_node({**hardware, "NodeName": "later", "State": "FUTURE", "Port": 7002})
    atf.start_slurmctld(clean=True)
    assert atf.get_node_parameter("later", "state") == ["FUTURE"]
    atf.start_slurmd("later", "-F", wait="idle")
    assert atf.slurmd_pids("later") == atf.slurmd_pids(None) != []
