"""Reading Slurm under hidden data, submit filters, banners, stray variables and large sizes."""

import os
import random
import shutil

import pytest
from rigs import awkward

import atf
from atf._formats import hostlist

pytestmark = pytest.mark.slurm(nodes=2, accounting=True)


@pytest.fixture(scope="module", autouse=True)
def site(slurm):
    awkward.make_awkward(slurm)


@pytest.fixture
def no_sudo(slurm, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(slurm._engine.backend.login, "admin", None)
        yield


def active(slurm):
    command = ["squeue", "--all", "--noheader", "--format=%F"]
    return set(map(int, slurm.run(command, user="root").stdout.split()))


def test_hidden_data_is_read(slurm):
    job = slurm.jobs.submit("sleep infinity", exclusive=True).wait_for("RUNNING")
    assert len(job.record["CPU_IDs"]) >= 127
    assert slurm.nodes[job.nodes[0]].state in ("MIXED", "ALLOCATED")
    assert atf.get_job_parameter(job.id, "JobState") == "RUNNING"
    assert job.id in atf.get_jobs()
    assert list(atf.get_nodes()) == slurm.nodes.names == ["node1", "node2"]
    assert atf.default_partition() == "primary"
    assert atf.get_partitions(user=slurm.user) == {}


@pytest.mark.usefixtures("no_sudo")
def test_without_sudo_own_jobs_are_read_and_hidden_nodes_skip(slurm, monkeypatch):
    monkeypatch.setenv("SCANCEL_PARTITION", "elsewhere")
    with slurm.scope():
        job = slurm.jobs.submit("sleep infinity").wait_for("RUNNING")
        assert job.wait_for_step("batch").nodes == job.nodes
        assert atf.get_job_parameter(job.id, "JobState") == "RUNNING"
        assert slurm.jobs.run("true").job.wait().state == "COMPLETED"
    assert job.state == "CANCELLED"
    assert slurm.nodes.names == ["node1", "node2"]
    with pytest.raises(atf.Unavailable, match=r"PrivateData hides from atf. Allow sudo"):
        slurm.nodes["node1"]
    with pytest.raises(atf.Unavailable, match="Needs to see the jobs"):
        slurm._engine.queries.require_all_jobs()


def test_jobs_are_found_and_ended_without_their_labels(slurm):
    slurm._engine.backend.login.run("salloc --no-shell", cwd="/").check()
    [personal] = active(slurm)
    with slurm.scope():
        result = slurm.jobs.run("echo $SLURM_JOB_ID", chdir="/")
        assert result.job.wait().id == int(result.stdout)
        assert result.command.startswith("srun ")
        jobs = [
            slurm.jobs.allocate(),
            slurm.jobs.allocate(hold=True, chdir="/", user="root"),
            slurm.jobs.start("sleep infinity"),
            slurm.jobs.submit("true", hold=True),
        ]
        assert active(slurm) == {personal, *(job.id for job in jobs)}
        assert [job.id for job in slurm._engine.registry.others()] == [personal]
    assert active(slurm) == {personal}
    slurm.jobs.get(personal).cancel()


def test_a_job_that_was_never_looked_up_is_ended(slurm):
    with slurm.scope(), pytest.raises(atf.CommandError):
        slurm.jobs.run("true", hold=True, timeout=2)
    assert active(slurm) == set()


def test_a_banners_number_is_no_job(slurm):
    with pytest.raises(atf.CommandError, match=r"[Ii]nvalid partition"):
        slurm.jobs.submit("true", partition="missing")
    ids = {
        atf.submit_job_sbatch("--hold --wrap true"),
        atf.submit_job_srun("--hold true", background=True),
        atf.submit_job_salloc("--no-shell"),
    }
    assert ids == active(slurm)


def test_what_a_sites_wrappers_print_is_passed_over(slurm, tmp_path, monkeypatch):
    for client in ("scontrol", "squeue", "sacct", "sacctmgr"):
        script = f'#!/bin/sh\necho "Quota=7 of\n12"; exec {shutil.which(client)} "$@"\n'
        (tmp_path / client).write_text(script)
        (tmp_path / client).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setitem(slurm._engine.queries._found, "PATH", os.environ["PATH"])
    assert slurm._engine.queries.ask("squeue").stdout.startswith("Quota")
    job = slurm.jobs.run("true").job
    assert slurm.accounting.wait_for(job)["JobID"] == str(job.id)
    assert slurm.accounting.qos() == list(atf.get_qos()) == ["normal"]
    assert list(atf.get_nodes()) == slurm.nodes.names == ["node1", "node2"]
    assert atf.get_job_parameter(job.wait().id, "JobState") == "COMPLETED"


def test_a_tests_variables_steer_its_own_commands_only(slurm, monkeypatch):
    with monkeypatch.context() as patch:
        with slurm.scope():
            job = slurm.jobs.submit("sleep infinity").wait_for("RUNNING")
            others = {"SLURM_CONF": "/dev/null", "SLURM_CLUSTERS": "far", "SLURM_JWT": "stale"}
            for name, value in (awkward.VARIABLES | others | {"SCANCEL_NAME": "x"}).items():
                patch.setenv(name, value)
            assert not slurm.run("squeue", check=False).ok
            assert [attempt.state for attempt in job.attempts] == ["RUNNING"]
            assert atf.get_job_parameter(job.id, "SubmitTime") == job.record["SubmitTime"]
            assert atf.wait_for_job_accounted(job.id, "Start", r"^\d{4}-")
            assert slurm.nodes["node1"].reason is None
        assert job.state == "CANCELLED"


def test_a_client_hands_on_its_whole_environment(slurm):
    env = {"BASH_FUNC_greet%%": "() { echo hello; }", "not-a-name": "1"}
    assert slurm.jobs.run("greet; printenv not-a-name", env=env).stdout == "hello\n1\n"


@pytest.mark.parametrize(
    "pattern", ["%J.%s", "%3n-%t", "%6j_%N_%u", "%%j.%%J", "%A.%a", r"\%j", "%x"]
)
def test_output_is_found_under_any_name(slurm, tmp_path, pattern):
    job = slurm.jobs.submit("echo hello", output=pattern, chdir=tmp_path).wait_for("COMPLETED")
    assert job.output == "hello\n"
    [file] = tmp_path.iterdir()
    file.unlink()
    with pytest.raises(atf.EnvironmentFailure, match="lacks its output"):
        _ = job.output


def test_a_wait_in_sacct_covers_the_tasks_that_are_held_back(slurm):
    array = slurm.jobs.submit("sleep 1", array="0-2%1")
    slurm.accounting.wait_for(array, "COMPLETED", step="batch", timeout=120)
    assert {task.state for task in array.tasks} <= {"COMPLETING", "COMPLETED"}
    array = slurm.jobs.submit("sleep infinity", array="1-7:2%1")
    slurm.accounting.wait_for(array.task(1), "RUNNING")
    assert slurm.accounting.wait_for(array.task(5), "PENDING")["State"] == "PENDING"
    assert slurm.accounting.records(f"{array.id}_4") == []


def test_hostlists_expand_in_slurms_order(slurm):
    chance = random.Random(4)
    for _ in range(25):
        brackets = chance.choices(["[1-2]", "[08-10]", "[9-10,3]", "[7]"], k=chance.randint(1, 4))
        text = "".join(map("".join, zip("abcd", brackets, strict=False)))
        shown = slurm.run(["scontrol", "show", "hostnames", text]).stdout
        assert hostlist.expand(text) == shown.split(), text


def test_lists_that_exceed_an_argument(slurm):
    unknown = range(10_000_000, 10_020_000)
    assert slurm._engine.queries.queue(ids=unknown) == []
    names = [f"n{number}x" for number in unknown]
    with pytest.raises(atf.UsageError, match="no node 'n10000000x'"):
        slurm.nodes.wait_for(["node1", *names], "IDLE")
    array = slurm.jobs.submit("true", array=range(40_000), hold=True)
    assert array.record["ArrayTaskId"] == "0-39999"


def test_a_very_large_array(slurm):
    array = slurm.jobs.submit("true", array="3800000-4000000", hold=True)
    assert array.task(4_000_000).state == "PENDING"
    assert "200001 PENDING" in repr(array)
