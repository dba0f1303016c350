"""However a run ends, no process or mount of its sandbox is left."""

import os
import signal
from pathlib import Path

import pytest
from rigs.runs import ATF, PYTEST, WatchedRun, eventually

pytestmark = pytest.mark.thorough

MODULE = """
    import os, pathlib, time
    import pytest

    beacon = pathlib.Path(os.environ["BEACON"])

    def wait_for(name):
        while not beacon.with_name(name).exists():
            time.sleep(0.02)

    @pytest.fixture
    def busy(slurm):
        slurm.jobs.submit("sleep 600").wait_for("RUNNING")
        slurm.run("setsid sh -c 'trap \\"\\" TERM; sleep 600' >/dev/null 2>&1 &", user="root")
        beacon.write_text(os.readlink("/proc/self/ns/pid"))
        wait_for("seen")
        yield
        beacon.with_name("torn-down").touch()

    def test_it(busy):
        beacon.with_name("begun").touch()
        wait_for("verdict")
        assert beacon.with_name("verdict").is_dir()
"""
#: It leaves out the set-up, which takes as long as the machine is busy.
TIMEOUT = ["--timeout=1", "-otimeout_func_only=true"]


def say(verdict):
    return lambda run: getattr(run.beacon.with_name("verdict"), verdict)()


def send(number, kill=os.kill):
    def act(run):
        eventually(run.beacon.with_name("begun").exists)
        kill(run.process.pid, number)

    return act


def wait(run):
    pass


@pytest.mark.parametrize(
    ("options", "act", "status", "torn_down"),
    [
        pytest.param([], say("mkdir"), 0, True, id="pass"),
        pytest.param([], say("touch"), 1, True, id="failure"),
        pytest.param([], send(signal.SIGINT, os.killpg), 2, True, id="ctrl-c"),
        pytest.param([], send(signal.SIGINT), 2, True, id="sigint"),
        pytest.param([], send(signal.SIGTERM), -signal.SIGTERM, False, id="sigterm"),
        pytest.param([], send(signal.SIGKILL), -signal.SIGKILL, False, id="sigkill"),
        pytest.param([], send(signal.SIGKILL, os.killpg), -signal.SIGKILL, False, id="group-kill"),
        pytest.param([*TIMEOUT, "--timeout-method=signal"], wait, 1, True, id="alarm"),
        pytest.param([*TIMEOUT, "--timeout-method=thread"], wait, 1, False, id="thread"),
        pytest.param(["-n1"], send(signal.SIGKILL, os.killpg), -signal.SIGKILL, False, id="xdist"),
    ],
)
def test_pytest(pytester, options, act, status, torn_down):
    pytester.makepyfile(MODULE)
    with WatchedRun([*PYTEST, *options], pytester.path) as run:
        run.wait_until_up()
        assert len(run.survivors()) > 5
        run.beacon.with_name("seen").touch()
        act(run)
        assert run.process.wait(60) == status
        if status == -signal.SIGKILL:
            eventually(lambda: not run.survivors())
        assert run.survivors() == []
        assert run.beacon.with_name("torn-down").exists() == torn_down
        assert "/opt/slurm" not in Path("/proc/mounts").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_exec(tmp_path, number):
    script = 'readlink /proc/self/ns/pid > "$BEACON"; exec sleep 600'
    with WatchedRun([*ATF, "exec", "--", "sh", "-c", script], tmp_path) as run:
        run.wait_until_up()
        run.process.send_signal(number)
        assert run.process.wait(30) in (128 + number, -number)
        eventually(lambda: not run.survivors())
