"""Flat functions for jobs, steps, nodes and partitions, on a running cluster."""

import pytest

import atf
from atf._compat import state
from atf._compat.settings import Suite

Failed = pytest.fail.Exception


@pytest.fixture(scope="module", autouse=True)
def setup():
    atf.require_nodes(2, [("CPUs", 4), ("RealMemory", 100), ("Gres", "gpu:2")])
    atf.require_tty(0)
    atf.require_tty(1)
    atf.require_config_parameter("Name", {"gpu": {"File": "/dev/tty[0-1]"}}, source="gres")
    atf.require_config_parameter("GresTypes", "gpu")
    atf.require_config_parameter("DefMemPerCPU", 1)
    atf.require_config_parameter("Licenses", "lic:3")
    atf.require_config_parameter_includes("SchedulerParameters", ("batch_sched_delay", 0))
    atf.require_slurm_running()


def test_a_batch_job_from_submission_to_cancellation():
    job = atf.submit_job_sbatch(
        "-N2 --gres=gpu:1 -J 007 --comment='a B=c' --wrap 'srun sleep 99'", fatal=True
    )
    assert atf.properties["submitted-jobs"] == [job]
    assert atf.wait_for_job_state(job, "RUNNING", fatal=True)
    record = atf.get_job(job)
    assert (record["NumNodes"], record["JobName"], record["Comment"]) == (2, "007", "a B=c")
    assert record["Dependency"] is None
    assert atf.get_job_parameter(job, "Absent", "default") == "default"
    assert atf.get_jobs(use_json=True)[job]["job_state"] == ["RUNNING"]
    assert atf.get_stepmgr_host(job) == "node1"
    assert atf.get_job_gres_index_blocks(job) == [atf.get_job_gres_indexes(job)] == [{0}]

    assert atf.wait_for_step(job, 0)
    assert not atf.wait_for_step(job, 1, timeout=0)
    assert atf.get_steps(job).keys() == {f"{job}.0", f"{job}.batch"}
    assert atf.get_step_parameter(f"{job}.0", "StepId") == f"{job}.0"

    assert atf.cancel_jobs([0, job], fatal=True)
    assert atf.get_job_parameter(job, "JobState") == "CANCELLED"


def test_older_editions_of_the_suite_wait_for_a_step_in_any_state(tmp_path, monkeypatch):
    job = atf.submit_job_sbatch("-n1 --wrap 'srun sleep infinity & srun sleep infinity'")
    for _ in atf.timer(fatal=True):
        states = {step["State"]: name for name, step in atf.get_steps(job).items()}
        if "PENDING" in states:
            break
    pending = states["PENDING"].partition(".")[2]
    assert not atf.wait_for_step(job, pending, timeout=0)

    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/spank_fail_test.c").touch()
    monkeypatch.setattr(state.current(), "suite", Suite(tmp_path, tmp_path / "absent", {}))
    assert atf.wait_for_step(job, pending)
    assert not atf.wait_for_step(job, pending, "RUNNING", timeout=0)


def test_a_wait_ends_at_once_for_a_job_that_has_ended_otherwise():
    job = atf.submit_job_srun("false")
    assert atf.wait_for_job_state(job, "DONE")
    assert not atf.wait_for_job_state(job, "RUNNING", timeout=900, xfail=True, fatal=True)
    with pytest.raises(Failed, match=r"it has ended(.|\n)*FAILED(.|\n)*slurmctld: "):
        atf.wait_for_job_state(job, "RUNNING", timeout=900, fatal=True)


@pytest.mark.parametrize("job", [0, 99999])
def test_an_unknown_job_always_fails(job):
    atf.submit_job_sbatch("--hold --wrap true")
    with pytest.raises(Failed, match=f"no job {job}"):
        atf.wait_for_job_state(job, "DONE", xfail=True)
    with pytest.raises(Failed, match=f"no job {job}"):
        atf.get_job_parameter(job, "JobState", default="NOT_FOUND")


def test_a_refused_submission_gives_zero():
    for command in ("sbatch", "srun", "salloc"):
        assert atf.submit_job(command, "-p absent", "true", xfail=True, fatal=True) == 0
    assert atf.submit_job_srun("-p absent true", background=True, xfail=True, fatal=True) == 0
    assert atf.properties["submitted-jobs"] == []


def test_background_clients_give_the_ids_of_pending_jobs():
    for submit in (atf.submit_job_srun, atf.submit_job_salloc):
        job = submit("--hold sleep 99", background=True, fatal=True)
        assert atf.wait_for_job_state(job, "PENDING", "JobHeldUser", timeout=0)


def test_a_background_client_waits_for_input_unless_it_is_given():
    command = "bash -c 'read -t 0.1; echo $? >status'"
    atf.submit_job_salloc(command, background=True, fatal=True)
    atf.assert_file_contents("status", "142")  # It timed out, and did not meet the end.
    atf.submit_job_srun("tee copy", background=True, input="text", fatal=True)
    atf.assert_file_contents("copy", "text")


def test_foreground_jobs():
    assert atf.run_job_output("-w node2 printenv SLURMD_NODENAME") == "node2\n"
    assert atf.run_job_exit("sh -c 'exit 3'") == 3
    assert atf.run_job_nodes("-N2 true") == ["node1", "node2"]
    assert atf.run_job_nodes("false") == []
    assert atf.get_node_cpu_topology("node1") == atf.get_node_cpu_topology()


def test_an_srun_that_runs_out_of_time_gives_up_its_job():
    job = atf.submit_job_srun("sleep 99", timeout=3)
    assert atf.wait_for_job_state(job, "DONE", fatal=True)


def test_array_tasks_are_found_once_they_have_a_record():
    atf.submit_job_sbatch("--hold --wrap true")
    job = atf.submit_job_sbatch("--array=1-3%1 --wrap 'sleep 99'")
    assert atf.wait_for_step(f"{job}_1", "batch")
    assert atf.get_job_parameter(atf.get_job_id_from_array_task(job, 1), "ArrayTaskId") == 1
    assert atf.get_job_id_from_array_task(job, 3) == 0
    assert atf.cancel_jobs([job])
    assert atf.run_command_output(f"squeue -h -j {job}") == ""


def test_all_jobs_are_cancelled_whoever_owns_them():
    atf.run_command("sbatch --hold --wrap true : -N1", user="slurm", fatal=True)
    assert atf.cancel_all_jobs(fatal=True)
    assert atf.run_command_output("squeue -ah") == ""


def test_script_fragments_wait_for_steps():
    script = atf.hog_allocation_snippet("is ready", "-n1")
    script += atf.wait_for_step_snippet(0) + atf.wait_for_step_count_snippet(1, "-eq")
    atf.make_bash_script("job.sh", script + atf.wait_for_step_snippet(7, timeout=0))
    assert atf.submit_job("sbatch", "-o out", "job.sh", wrap_job=False)
    atf.assert_file_contents("out", "STEP_7_NOT_REGISTERED", contains=True)


def test_node_records_answer_in_both_spellings():
    assert list(atf.nodes) == ["node1", "node2"]
    node = atf.get_nodes()["node1"]
    assert node["cpus"] == node["CPUTot"] == atf.get_node_parameter("node1", "CPUTot") == 4
    assert "State" in node
    assert node.get("Absent", "default") == "default"
    with pytest.raises(Failed, match=r"no node 'node'. There are: node\[1-2\]"):
        atf.get_node_parameter("node", "state")


def test_node_states_match_by_intersection_or_equality():
    both = ["node1", "node2"]
    assert atf.wait_for_node_state(both, "IDLE", atf.SetMatch.EQUAL)
    atf.run_command("scontrol update nodename=node2 state=drain reason=why", user="slurm")
    assert atf.wait_for_node_state(both, "IDLE", timeout=0)
    assert atf.wait_for_node_state_any("node2", ["DOWN", "DRAIN"])
    assert not atf.wait_for_node_state(both, "DRAIN", reverse=True, timeout=0)
    with pytest.raises(Failed, match=r"node2 is IDLE\+DRAIN \(why\); there is no node3"):
        atf.wait_for_node_state([*both, "node3"], "IDLE", "==", timeout=0, fatal=True)
    with pytest.raises(Failed, match="operator"):
        atf.wait_for_node_state("node1", "IDLE", "in")
    atf.run_command("scontrol update nodename=node2 state=resume", user="slurm")


def test_partitions_reservations_and_licences():
    assert atf.default_partition() == "primary"
    assert atf.get_partition_parameter("primary", "TotalNodes") == 2
    assert atf.get_licenses()["lic"]["Total"] == 3
    assert atf.get_reservations(fatal=True) == {}
    fields = "reservation=7 start=now+1day duration=1 nodes=ALL users=root"
    atf.run_command(f"scontrol create {fields}", user="slurm", fatal=True)
    assert atf.get_reservation_parameter("7", "NodeCnt") == 2
    with pytest.raises(Failed, match=r"no reservation 'r'\. There are: 7"):
        atf.get_reservation_parameter("r", "NodeCnt", default=0)
