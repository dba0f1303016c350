"""Hooks, as real daemons run them."""

import os
import subprocess

import pytest

import atf
from atf._backends.base import Consent
from atf._cluster.features.hooks import script as hooks_script

pytestmark = pytest.mark.slurm(nodes=2)

KINDS = ("Prolog", "Epilog", "PrologSlurmctld", "EpilogSlurmctld")


def run_job(slurm, *options):
    """Run a job to its end, and return its id."""
    return slurm.jobs.run("true", options=options).job.id


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def trace(slurm):
    """A file to which a hook may add a line, whoever runs it."""
    path = slurm._engine.backend.scratch_dir / "trace" / "trace"
    slurm._engine.backend.login.mkdir(path.parent)
    slurm._engine.backend.login.write(path, b"", mode=0o666)
    return path


def test_every_kind_is_recorded_per_job_and_node_and_then_undone(slurm):
    scratch = slurm._engine.backend.scratch_dir
    config, files = slurm.config.text(), set(os.listdir(scratch))
    with slurm.scope():
        with slurm.config.batch():
            recorders = {kind: slurm.hooks.record(kind.upper()) for kind in KINDS}
        first, second = run_job(slurm, "--nodes=2"), run_job(slurm, "--nodelist=node2")

        for kind in ("Prolog", "Epilog"):
            recorder = recorders[kind]
            run = recorder.wait_for(first, "node1")
            assert (run.job_id, run.node) == (first, "node1")
            assert run.env["SLURM_SCRIPT_CONTEXT"] == f"{kind.lower()}_slurmd"
            assert recorder.wait_for(second).node == "node2"
            assert [run.job_id for run in recorder.runs(node="node2")] == [first, second]
            assert sorted(run.node for run in recorder.runs(first)) == ["node1", "node2"]
            assert recorder.runs(second, "node1") == []
        for kind in ("PrologSlurmctld", "EpilogSlurmctld"):
            run = recorders[kind].wait_for(first)
            assert (run.node, run.env["SLURM_JOB_NODELIST"]) == (None, "node[1-2]")
            assert run.env.keys().isdisjoint({"PATH", "PWD", "SHLVL", "_"})

    assert slurm.config.text() == config
    assert {name for name in os.listdir(scratch) if not name.endswith(".sid")} == files
    with pytest.raises(atf.EnvironmentFailure, match="scope ended"):
        recorders["Epilog"].runs()


def test_a_site_hook_keeps_running_before_ours(slurm, trace):
    for kind, name in (("Prolog", "a"), ("Prolog", "b"), ("PrologSlurmctld", "ctld")):
        script = f"#!/bin/sh\necho site-{name} >> {trace}\n".encode()
        slurm._engine.backend.login.write(trace.with_name(f"{name}.{kind}"), script, mode=0o755)
    with slurm.config.batch():
        slurm.config.set("Prolog", f"{trace.parent}/*.Prolog")
        slurm.config.set("PrologSlurmctld", f"{trace.parent}/ctld.PrologSlurmctld")
        slurm.hooks.install("PrologSlurmctld", f"sleep 0.2; echo $(id -un) >> {trace}")
        slurm.hooks.install("Prolog", f"echo $(id -un) >> {trace}")
        recorder = slurm.hooks.record("Prolog", f"#!/bin/sh\necho recorder >> {trace}")

    job = run_job(slurm)

    order = ["site-ctld", slurm.slurm_user, "site-b", "site-a", "root", "recorder"]
    assert trace.read_text().split() == order
    assert len(recorder.runs(job)) == 1


def test_a_recorder_keeps_odd_values_and_knows_a_task_by_its_array(slurm):
    recorder = slurm.hooks.record("PrologSlurmctld")
    name = os.fsdecode(b"two\nlines=\xff 'a' $(b) \\")
    array = slurm.jobs.submit("true", array="1-2", job_name=name)

    last = recorder.wait_for(array.task(2))
    assert (last.env["SLURM_ARRAY_TASK_ID"], last.env["SLURM_JOB_NAME"]) == ("2", name)
    first = recorder.wait_for(array.task(1))
    assert set(recorder.runs(array)) == {first, last}
    assert recorder.runs(array.task(2)) == [last]


def test_only_the_nodes_that_our_script_drained_are_resumed(slurm, trace):
    site = trace.with_name("site")
    fail_on = '#!/bin/sh\n[ "$SLURMD_NODENAME" != {} ]\n'.format
    slurm._engine.backend.login.write(site, fail_on("node1").encode(), mode=0o755)
    with slurm.scope():
        with slurm.config.batch():
            slurm.config.set("Epilog", str(site))
            slurm.hooks.install("Epilog", fail_on("node2"))
        slurm.jobs.run("true", nodes=2)
        slurm.nodes.wait_for("node[1-2]", "DRAIN", reason="Epilog error")

    drained = [node.name for node in slurm.nodes if "DRAIN" in node.flags]
    slurm.run("scontrol update NodeName=node1 State=RESUME", user="root")
    assert drained == ["node1"]


def test_a_wait_explains_itself_and_refuses_what_cannot_come(slurm):
    with slurm.config.batch():
        prolog, controller = slurm.hooks.record("Prolog"), slurm.hooks.record("PrologSlurmctld")
    job = run_job(slurm, "--nodelist=node1")

    explained = rf"(?s)Prolog of job {job} on node2.*slurmctld: .*JobId={job}"
    with pytest.raises(atf.WaitError, match=explained):
        prolog.wait_for(job, "node2", timeout=0)
    with pytest.raises(atf.UsageError, match="no node 'node9'"):
        prolog.wait_for(job, "node9")
    with pytest.raises(atf.UsageError, match="runs on the controller"):
        controller.wait_for(job, "node1")
    with pytest.raises(atf.UsageError, match="Pass a job"):
        prolog.wait_for("12")


@pytest.mark.parametrize(
    ("kind", "script", "message"),
    [
        ("TaskPrologue", "true", "The nearest is 'TaskProlog'"),
        ("Epilog", b"true", "script is text"),
        ("Epilog", "t\0r\0u\0e\0", "NUL"),
    ],
)
def test_bad_input_is_refused(slurm_hooks, kind, script, message):
    with pytest.raises(atf.UsageError, match=message):
        slurm_hooks.install(kind, script)


def test_nothing_is_written_without_consent(slurm, monkeypatch):
    files = os.listdir(slurm._engine.backend.scratch_dir)
    with monkeypatch.context() as patch:
        patch.setattr(slurm._engine.backend, "consent", Consent.READ_ONLY)
        with pytest.raises(atf.Unavailable, match="consent: modify"):
            slurm.hooks.record("Epilog")
    assert os.listdir(slurm._engine.backend.scratch_dir) == files


@pytest.mark.parametrize(
    "script",
    [
        "#!/bin/sh\necho ok",
        "\ufeff#!/bin/sh\r\necho ok\r\n",
        "\n    #!/bin/sh\n    echo ok\n    ",
        "[[ $BASH ]] && echo ok",
    ],
)
def test_a_script_runs_however_it_was_saved(tmp_path, script):
    path = tmp_path / "script"
    path.write_bytes(hooks_script.executable(script))
    path.chmod(0o755)
    assert subprocess.run([path], capture_output=True, env={}, check=True).stdout == b"ok\n"


@pytest.mark.parametrize(("on_nodes", "output"), [(True, b"site\n"), (False, b"site\nours\n")])
def test_a_chain_fails_as_slurm_would(tmp_path, on_nodes, output):
    """slurmd stops at the first failure, while slurmctld runs every script."""
    launcher = tmp_path / "launch"
    site = write_script(tmp_path / "it's $(site)", "echo site; exit 3")
    write_script(tmp_path / hooks_script.SCRIPT, "echo ours; exit 4")
    text = hooks_script.launcher(
        tmp_path, drains=on_nodes, on_nodes=on_nodes, earlier=site, recording=False, scripted=True
    )
    launcher.write_text(text)
    result = subprocess.run(["bash", launcher], capture_output=True, env={}, check=False)
    assert (result.returncode, result.stdout) == (3, output)
