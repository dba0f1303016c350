"""A sandbox for a script or a command, and Slurm's clients for code that knows nothing of atf."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from rigs.runs import ATF

from atf import Cluster, UsageError
from atf._cli import parser_of_commands
from atf._cluster.features.requirements.requirements import Requirements


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=60, **options)


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """As from within a job of another cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("it's a project"))
        patch.setenv("SLURM_CONF", "/elsewhere/slurm.conf")
        patch.setenv("SLURM_JOB_ID", "77")
        needs = {"nodes": 2, "cpus": 3, "memory": 700, "features": ["fast"], "clock": True}
        with Cluster.open(warp=10, **needs) as cluster:
            yield cluster


def test_open_takes_the_requirements_of_the_mark(opened):
    assert opened.run("sinfo -h -o '%D %c %m %f'").stdout == "2 3 700 fast\n"


def test_open_follows_the_warp_and_advances_the_clock(opened):
    job = opened.jobs.submit("sleep infinity", time="2-0").wait_for("RUNNING")
    opened.clock.advance(days=2, minutes=2)
    job.wait_for("TIMEOUT")
    assert opened.clock.now().timestamp() > time.time() + 2 * 86400
    assert opened.clock.now().timestamp() - int(opened.run("date +%s").stdout) < 60
    assert opened._engine.clock.rate == 10


def test_a_subprocess_keeps_its_arguments_input_directory_variables_and_status(opened):
    Path("sub dir").mkdir()
    script = 'echo "$1 $MINE $SLURM_JOB_NAME"; cat; pwd; command -v srun; exit 3'
    with opened.on_path():
        done = subprocess.run(
            ["srun", "bash", "-c", script, "bash", "a 'b' $c"],
            input="typed\n",
            cwd="sub dir",
            env={**os.environ, "MINE": "mine", "SLURM_JOB_NAME": "named"},
            capture_output=True,
            text=True,
            check=False,
        )
    lines = ["a 'b' $c mine named", "typed", str(Path("sub dir").resolve()), "/usr/local/sbin/srun"]
    assert (done.returncode, done.stdout.splitlines()) == (3, lines)


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM", "SIGKILL"])
def test_a_signal_reaches_the_client(opened, name):
    script = "trap 'exit 7' USR1; echo $SLURM_JOB_ID; sleep 60"
    command = ["srun", "bash", "-c", script]
    with opened.on_path(), subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as srun:
        job = opened.jobs.get(int(srun.stdout.readline()))
        srun.send_signal(getattr(signal, name))
        assert (srun.wait(15) == 7) == (name == "SIGUSR1")
    assert job.wait().state in ("FAILED", "CANCELLED")


def test_a_job_sees_temporary_files_and_may_name_a_client_by_its_path(opened):
    before = dict(os.environ), tempfile.gettempdir()
    with opened.on_path(), tempfile.TemporaryDirectory() as folder:
        srun = output("sh", "-c", "command -v srun").strip()
        Path(folder, "job.sh").write_text(f"#!/bin/sh\n{srun} printenv SLURMD_NODENAME\n")
        output("sbatch", "--wait", "-N2", f"--output={folder}/out", f"{folder}/job.sh")
        assert sorted(Path(folder, "out").read_text().split()) == ["node1", "node2"]
    assert (dict(os.environ), tempfile.gettempdir()) == before


@pytest.mark.parametrize("keeps", [False, True])
def test_only_what_the_script_left_outlives_the_cluster(tmp_path, monkeypatch, keeps):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Cluster.open() as cluster, cluster.on_path():
        kept = [Path(tempfile.mkdtemp())] if keeps else []
    assert sorted(tmp_path.rglob("*")) == [path for own in kept for path in (own.parent, own)]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"node": 2}, "Try 'nodes'"),
        ({"warp": 0}, "from 1 to 100"),
        ({"warp": "10"}, "from 1 to 100"),
        ({"name": "local", "warp": 10}, "Only a sandbox's clock"),
    ],
)
def test_open_names_a_mistake(arguments, complaint):
    with pytest.raises(UsageError, match=complaint):
        Cluster.open(**arguments)


@pytest.mark.parametrize("command", ["exec", "shell"])
def test_the_commands_have_an_option_for_every_requirement(command):
    assert vars(parser_of_commands().parse_args([command])).keys() >= Requirements.__optional_keys__


def test_exec_meets_its_requirements_and_lets_time_pass(tmp_path):
    options = "--nodes 2 --cpus 3 --features a,b --accounting --separate-hosts --warp 10 --clock"
    script = """
        srun -N2 hostname | sort; sinfo -h -o '%c %f'
        sbatch -Q -t 1-0 --wrap 'sleep infinity'
        advance soon 2>&1 || advance days=1 minutes=5
        sacct -nPX -j2 -o state
    """
    printed = output(*ATF, "exec", *options.split(), "--", "bash", "-ec", script, cwd=tmp_path)
    hint = "advance: Say how far, as in: advance days=14 minutes=1"
    assert printed.splitlines() == ["node1", "node2", "3 a,b", hint, "TIMEOUT"]


def test_exec_runs_nothing_on_a_build_that_lacks_what_it_needs(tmp_path):
    command = [*ATF, "exec", "--plugins=switch/absent", "--", "touch", "ran"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, os.listdir(tmp_path)) == (125, [])
    assert "switch/absent" in done.stderr
