"""Jobs, steps and their clean-up, against real daemons."""

import json
import re
import signal
from dataclasses import asdict

import pytest

import atf
from atf._backends.base import Consent
from atf._cluster.control.job_registry import OurJob
from atf._cluster.engine import Engine

pytestmark = pytest.mark.slurm(nodes=2, gres="gpu:2", cpus=4)

AWKWARD = 'it\'s "$(id)" JobState=FAILED | größe; #'
FOREVER = "echo started; exec sleep infinity"


@pytest.fixture(scope="module", autouse=True)
def prompt_scheduling(slurm):
    # Only backfill starts a heterogeneous job, and on 22.05 only a restart wakes it.
    slurm.config.set("SchedulerParameters", "batch_sched_delay=0,sched_interval=1,bf_interval=1")
    slurm.daemons.restart("slurmctld")


def queue(slurm):
    """The ids of the jobs that have not ended."""
    return {int(word) for word in slurm.run("squeue -h -o %A").stdout.split()}


@pytest.fixture
def stranger(slurm):
    """Submits held jobs of the test user that are none of ours."""
    ids = []

    def submit():
        ids.append(int(slurm.run("sbatch --parsable --hold -o /dev/null --wrap true").stdout))
        return ids[-1]

    yield submit
    slurm.run(["scancel", *map(str, ids)])


def test_keywords_become_options_and_text_stays_text(slurm_jobs):
    job = slurm_jobs.submit(
        ["printf", "%s|", AWKWARD, ":", ""],
        options="--time 7",
        job_name=AWKWARD,
        comment=AWKWARD,
        nodelist=["node1", "node2"],
        nodes=2,
        no_requeue=True,
        hold=False,
        account=None,
    )
    assert job.wait_for("COMPLETED") is job
    assert job.output == f"{AWKWARD}|:||"
    assert (job.nodes, job.exit_code, job.signal, job.reason) == (["node1", "node2"], 0, None, None)
    fields = [job.record[key] for key in ("JobName", "Comment", "TimeLimit", "Requeue")]
    assert fields == [AWKWARD, AWKWARD, "00:07:00", "0"]


def test_scripts_keep_their_interpreter_and_directives(slurm_jobs):
    script = "#!/bin/sh\n#SBATCH -J named -o own-%x-%N-%j.txt\necho $0 $GREETING\nexit 3\n"
    saved_on_windows = "\ufeff" + script.replace("\n", "\r\n")
    indented = "\n" + re.sub("(?m)^", "    ", script)
    texts = (script, saved_on_windows, indented)
    for job in [slurm_jobs.submit(text, env={"GREETING": "hi"}) for text in texts]:
        assert (job.wait().state, job.exit_code, job.record["JobName"]) == ("FAILED", 3, "named")
        assert "own-named-" in job.record["StdOut"]
        assert job.output.endswith("slurm_script hi\n")


@pytest.mark.parametrize("method", ["submit", "run", "start", "allocate"])
def test_a_refusal_quotes_slurm(slurm_jobs, method):
    with pytest.raises(atf.CommandError, match=r"(?i)invalid partition"):
        getattr(slurm_jobs, method)("true", partition="nowhere")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda jobs: jobs.submit(" \n"), "is empty"),
        (lambda jobs: jobs.submit(["sleep", None]), "text or a list of strings"),
        (lambda jobs: jobs.submit("a\0b"), "NUL"),
        (lambda jobs: jobs.submit("true", options="-J 'x"), "No closing quotation"),
        (lambda jobs: jobs.submit("true", user="nobody-here"), "no user 'nobody-here'"),
        (lambda jobs: jobs.get("1; true"), "not a job id"),
        (lambda jobs: jobs.submit("true", hold=True).wait_for("RUNING"), "nearest is 'RUNNING'"),
        (lambda jobs: jobs.submit("true", hold=True).wait_for(), "at least one state"),
        (lambda jobs: jobs.submit("true", hold=True).task(1), "no array task 1"),
    ],
)
def test_mistakes_are_refused_at_once(slurm_jobs, call, message):
    with pytest.raises(atf.UsageError, match=message):
        call(slurm_jobs)


def test_an_allocation_is_known_while_completing_and_after_the_end(slurm):
    slurm.jobs.allocate(nodelist="node2", gres="gpu:1").wait_for("RUNNING")
    job = slurm.jobs.submit(
        "trap '' TERM; echo started; until [ -e done-$SLURM_JOB_ID ]; do sleep 0.05; done",
        nodes=2,
        gres="gpu:1",
    )
    job.wait_for_output("^started$")
    expected = (["node1", "node2"], "node1", {"node1": [0], "node2": [1]})
    job.cancel()
    slurm.nodes.wait_for("node2", none_of="COMPLETING")
    assert (job.state, job.record["NodeList"], job.exit_code) == ("COMPLETING", "node1", None)
    assert (job.nodes, job.batch_host, job.gres_indices()) == expected
    assert slurm.jobs.get(job.id).nodes == job.nodes
    slurm.run(["touch", f"{job.record['WorkDir']}/done-{job.id}"])
    job.wait_for("CANCELLED").cancel()
    assert (job.nodes, job.batch_host, job.gres_indices()) == expected


def test_hold_release_shrink_and_requeue_are_followed(slurm):
    job = slurm.jobs.submit(FOREVER, nodes=2, begin="now+1hour", exclusive=True)
    job.hold()
    job.assert_stays("PENDING", reason="JobHeldUser", seconds=0.1)
    assert (job.nodes, job.batch_host, job.output) == ([], None, "")
    job.update(start_time="now", Comment=AWKWARD)
    job.release()
    job.wait_for_output("started")
    assert (job.nodes, job.record["Comment"]) == (["node1", "node2"], AWKWARD)
    assert job.wait_for_step("batch").nodes == [job.batch_host]
    job.update(num_nodes=1)
    assert job.nodes == ["node1"]
    job.requeue()
    job.wait_for("PENDING")
    assert (job.nodes, job.batch_host, job.record["Restarts"]) == ([], None, "1")
    with pytest.raises(atf.CommandError, match="Access/permission denied"):
        job.update(nice=-100)
    job.update(nice=-100, user="root")
    assert job.record["Nice"] == "-100"
    job.update(start_time="now+1")  # slurmd refuses a job in the second in which it ended it.
    assert job.wait_for("RUNNING").batch_host in job.nodes


def test_a_wait_ends_early_and_says_why(slurm_jobs):
    failed = slurm_jobs.submit("echo last words; kill -KILL $$")
    dependent = slurm_jobs.submit("true", dependency=f"afterok:{failed}")
    with pytest.raises(atf.WaitError, match="it ended as FAILED with ExitCode=0:9") as error:
        failed.wait_for("COMPLETED", timeout=600)
    assert re.search(rf"slurmctld: .*JobId={failed.id} WTERMSIG 9", str(error.value))
    assert failed.signal == signal.SIGKILL
    with pytest.raises(atf.WaitError, match=r"(?s)it has ended.*last words"):
        failed.wait_for_output("never", timeout=600)
    with pytest.raises(atf.WaitError, match=r"afterok:\d+\(failed\) can never be satisfied"):
        dependent.wait_for("RUNNING", timeout=600)


def test_a_time_out_gives_the_reason_and_the_nodes(slurm):
    slurm.nodes.drain("node2", "bad fan")
    job = slurm.jobs.allocate(nodelist="node2").wait_for("PENDING", reason="ReqNodeNotAvail")
    with pytest.raises(atf.WaitError) as error:
        job.wait_for("RUNNING", timeout=0.1)
    assert f"job {job} to be RUNNING after 0.1 s" in str(error.value)
    assert "PENDING (ReqNodeNotAvail" in str(error.value)
    assert "node2 IDLE+DRAIN, reason 'bad fan'" in str(error.value)
    with pytest.raises(atf.WaitError, match="to stay RUNNING"):
        job.assert_stays("RUNNING", seconds=600)


def test_array(slurm_jobs):
    array = slurm_jobs.submit(
        "echo task $SLURM_ARRAY_TASK_ID; [ $SLURM_ARRAY_TASK_ID != 4 ]", array="0-8:2%4", hold=True
    )
    assert [str(task) for task in array.tasks] == [f"{array}_{index}" for index in (0, 2, 4, 6, 8)]
    second, dropped = array.task(2), array.task(6)
    dropped.cancel()
    array.release()
    assert second.wait_for("COMPLETED").output == "task 2\n"
    assert second.id != array.id
    assert slurm_jobs.get(second.id).record["ArrayTaskId"] == "2"
    assert (array.wait().state, array.exit_code) == ("FAILED", 1)
    assert array.output == "task 0\ntask 2\ntask 4\ntask 8\n"
    assert slurm_jobs.get(f"{array}_8").state == "COMPLETED"
    assert dropped.state == "PURGED"


def test_heterogeneous_job(slurm):
    with slurm.scope():
        parts = [{"nodelist": "node1"}, {"nodelist": "node2", "gres": "gpu:2"}]
        job = slurm.jobs.submit(FOREVER, components=parts).wait_for("RUNNING")
        first, second = job.components
        assert (str(second), second.id, second.nodes) == (f"{job}+1", job.id + 1, ["node2"])
        assert slurm.jobs.get(f"{job}+0").nodes == first.nodes == ["node1"]
        assert job.gres_indices() == {"node1": [], "node2": [0, 1]}
        assert job.wait_for_output("started").string == "started\n"
        queued = slurm.jobs.start("true", components=parts)
        assert [part.state for part in queued.components] == ["PENDING", "PENDING"]
    assert queue(slurm) == set()


def test_srun_in_the_foreground(slurm_jobs):
    result = slurm_jobs.run(["echo", ":", AWKWARD], nodes=2, job_name="a", comment="b")
    assert (result.stdout, result.stderr) == (f": {AWKWARD}\n" * 2, "")
    assert result.job.wait_for("COMPLETED").nodes == ["node1", "node2"]
    assert result.job.output == result.stdout
    with pytest.raises(atf.CommandError, match="exited 7"):
        slurm_jobs.run("exit 7")
    assert slurm_jobs.run("exit 7", check=False, options=["-Jx"]).job.wait().exit_code == 7
    with pytest.raises(atf.SlurmError, match="srun got no job"):
        _ = slurm_jobs.run("true", partition="nowhere", check=False).job


def test_srun_and_salloc_in_the_background(slurm_jobs):
    srun = slurm_jobs.start("seq 20000", user="root")
    assert srun.wait_for("COMPLETED").output.endswith("\n20000\n")
    assert srun.record["UserId"] == "root(0)"
    salloc = slurm_jobs.allocate("echo $SLURM_JOB_ID; exit 2")
    assert (salloc.wait().output, salloc.exit_code) == (f"{salloc.id}\n", 2)


def test_steps(slurm):
    job = slurm.jobs.allocate(nodes=2)
    assert job.run("echo $SLURM_JOB_ID.$SLURM_STEP_ID", nodes=1).stdout == f"{job}.0\n"
    assert job.start("echo short; exit 5", nodes=1).wait().exit_code == 5
    with pytest.raises(atf.CommandError, match=r"(?i)more processors|only allocated"):
        job.start("true", nodes=3)
    with slurm.scope():
        started = job.start(FOREVER, job_name="long one", nodes=2)
        step = job.wait_for_step(started.id.partition(".")[2])
        assert (step.id, step.name, step.nodes) == (started.id, "long one", ["node1", "node2"])
        assert [each.id for each in job.steps] == [step.id]
    assert not started.wait(timeout=0).ok
    assert job.state == "RUNNING"
    job.cancel()
    with pytest.raises(atf.WaitError, match="the job has ended"):
        job.wait_for_step(9, timeout=600)


def test_one_job_is_asked_for_by_id(slurm, monkeypatch):
    job, commands, run = slurm.jobs.submit("true", hold=True), [], slurm._engine.queries.ask
    with monkeypatch.context() as patch:
        patch.setattr(
            slurm._engine.queries,
            "ask",
            lambda *words, **how: commands.append(words) or run(*words, **how),
        )
        job.wait_for("PENDING")
    assert [words[-3:] for words in commands] == [("show", "job", str(job.id))]


def test_a_scope_ends_its_own_jobs_and_no_others(slurm, stranger):
    theirs, tracked = stranger(), stranger()
    outer = slurm.jobs.submit("true", hold=True)
    with slurm.scope():
        slurm.jobs.get(theirs)
        slurm._engine.undo.record(slurm._engine.registry.identify(tracked))
        slurm.jobs.submit(FOREVER, job_name="two\nlines", comment="c", output="/dev/null")
        slurm.jobs.submit(FOREVER, array="1-500%1", user="root").task(1).wait_for("RUNNING")
        slurm.jobs.allocate().update(job_name="renamed")
        slurm.jobs.allocate(FOREVER).wait_for_output("started")
        slurm.jobs.start(FOREVER).wait_for_output("started")
        slurm.jobs.start(FOREVER, begin="now+1hour")
        clients = list(slurm._engine.registry._clients.values())
    assert queue(slurm) == {theirs, outer.id}
    assert [client.poll() is not None for client in clients] == [True] * 4


def test_what_is_recorded_before_sbatch_is_enough_to_find_the_job(slurm, stranger, monkeypatch):
    def die(*_, **__):
        raise KeyboardInterrupt

    theirs = stranger()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(slurm.jobs, "_handle", die)
        slurm.jobs.submit("true", hold=True, job_name="a", comment="b", chdir="/", output="x")
    assert len(queue(slurm)) == 2
    journal = json.dumps([asdict(change) for change in slurm._engine.undo.current.changes])
    Engine(slurm._engine.backend).registry.undo([OurJob(**entry) for entry in json.loads(journal)])
    assert queue(slurm) == {theirs}


def test_a_job_that_the_run_did_not_submit_needs_consent(slurm, monkeypatch):
    job = slurm.jobs.get(
        slurm._engine.backend.login.run("sbatch --parsable -H -D / --wrap true").stdout
    )
    with monkeypatch.context() as patch:
        patch.setattr(slurm._engine.backend, "consent", Consent.MODIFY)
        with pytest.raises(atf.Unavailable, match="consent: disposable"):
            slurm.jobs.get(job.id).cancel()
    slurm.jobs.get(job.id).cancel()
    assert job.state == "CANCELLED"


def test_an_unreachable_controller_is_not_an_empty_queue(slurm):
    with slurm.scope():
        job = slurm.jobs.submit("true", hold=True)
        slurm.daemons.stop("slurmctld")
        with slurm.scope():  # No call that is meant to succeed gets so little time.
            slurm.config.set("MessageTimeout", 1)
            with pytest.raises(atf.CommandError, match="Unable to contact"):
                slurm._engine.registry.undo([OurJob(uid=0, label="atf-0123456789abcdef")])
            with pytest.raises(atf.CommandError, match="Unable to contact"):
                _ = job.state
    assert job.state == "CANCELLED"


def test_an_id_that_is_handed_out_again_is_not_our_job(slurm, stranger):
    def lose_all_state():
        slurm.daemons.stop("slurmctld")
        slurm.run("rm job_state*", cwd=slurm.config.get("StateSaveLocation"), user="root")
        slurm.daemons.start("slurmctld", clean=True)

    slurm.config.set("FirstJobId", 5000)
    with slurm.scope():
        lost = slurm.jobs.allocate(nodelist="node2").wait_for("RUNNING")
        ended = slurm.jobs.submit("exit 4").wait()
        lose_all_state()
        theirs = {stranger(), stranger()}
        assert theirs == {lost.id, ended.id}
        assert (lost.state, lost.nodes, lost.exit_code) == ("PURGED", ["node2"], None)
        assert (ended.wait_for("PURGED").state, ended.exit_code) == ("FAILED", 4)
        lost.cancel()
        with pytest.raises(atf.SlurmError, match="no longer knows it"):
            lost.hold()
        with pytest.raises(atf.WaitError, match="no longer knows it"):
            lost.wait_for("COMPLETED", timeout=600)
    assert queue(slurm) == theirs
