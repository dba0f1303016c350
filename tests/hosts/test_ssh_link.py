"""What happens to commands when an SSH link fails. Hosts are examined on their consoles."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from atf._clock import Clock
from atf._errors import EnvironmentFailure
from atf._hosts import ssh
from atf._hosts.base import HostUnreachable
from atf._wait import hold, wait_until

pytestmark = pytest.mark.thorough

LINK_TIMEOUT = 2


@pytest.fixture(autouse=True)
def _mend(rig):
    yield
    for name in ("login", "inner"):
        rig.restore(name)
        rig.console(name, "rm -f /tmp/runs")


def impatient(host, user=None):
    """Log in, which may take long on a busy machine, and only then shorten the link's time-out."""
    host.run("true", user=user)
    for each in (host, *host._shells):
        each._link_timeout = LINK_TIMEOUT
    return host


def runs(rig, name):
    """The process ids that ``RECORD`` has written."""
    return rig.console(name, "cat /tmp/runs", check=False).stdout.split()


RECORD = "echo $$ >>/tmp/runs; "


def await_start(rig, name):
    return wait_until(Clock(), lambda: runs(rig, name), wanted="the command to start")[0]


def alive(rig, name, pid):
    return rig.console(name, f"grep -v ') Z ' /proc/{pid}/stat", check=False).returncode == 0


def await_death(rig, name, pid):
    wait_until(Clock(), lambda: not alive(rig, name, pid), wanted="the command to end", timeout=20)


@pytest.mark.parametrize(("name", "dropped"), [("login", "login"), ("inner", "jump")])
def test_dropped_link_fails_the_command_and_does_not_repeat_it(rig, connect, name, dropped):
    host = connect(name)
    process = host.spawn(RECORD + "echo partial; sleep 600", user="slurm")
    pid = await_start(rig, name)
    rig.drop(dropped)
    with pytest.raises(
        EnvironmentFailure, match=f"Cannot reach {name}: the link was lost .* not sent again"
    ):
        process.wait()
    await_death(rig, name, pid)
    assert host.run("cat /tmp/runs", user="slurm").stdout.split() == [pid]


def test_idle_link_is_replaced_after_a_drop(rig, connect):
    host = connect()
    host.run("true")
    rig.drop("login")
    host.run(RECORD).check()
    assert len(runs(rig, "login")) == 1


def test_far_side_keeps_the_deadline_in_a_black_hole(rig, connect):
    """The command fills every buffer, and the client still notices."""
    host = impatient(connect("inner"), "root")
    script = RECORD + "until [ -e /tmp/cut ]; do sleep 0.01; done; sudo rm /tmp/cut; yes"
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(host.run, script, user="root", timeout=4)
        pid = await_start(rig, "inner")
        rig.cut("inner")
        rig.console("inner", "touch /tmp/cut")
        await_death(rig, "inner", pid)
        with pytest.raises(EnvironmentFailure, match="no answer for 2 s"):
            outcome.result()
    rig.restore("inner")
    assert host.run("cat /tmp/runs").stdout.split() == [pid]


def test_black_hole_gets_no_command_and_is_waited_for_once(rig, connect, tmp_path, monkeypatch):
    monkeypatch.setattr(ssh, "_GLANCE", 0)
    attempts, config = tmp_path / "attempts", tmp_path / "config"
    relay = re.search("ProxyCommand (.*)", rig.ssh_config.read_text())[1]
    proxy = f"ProxyCommand sh -c 'echo >>{attempts}; exec {relay}'"
    config.write_text(f"ConnectTimeout 3\n{proxy}\nInclude {rig.ssh_config}\n")
    host = impatient(connect(ssh_config=config))
    rig.cut("login")
    for _ in range(20):
        with pytest.raises(HostUnreachable, match="timed out") as failure:
            host.run(RECORD)
    assert failure.value.host == "login"
    # The login that worked, the one that timed out, and one in the background.
    assert len(attempts.read_text()) <= 3
    rig.restore("login")

    def is_back():
        with suppress(HostUnreachable):
            return host.run("true").ok

    wait_until(Clock(), is_back, wanted="the host to be found again")
    assert runs(rig, "login") == []


def test_interrupted_upload_starts_nothing(rig, connect):
    host = impatient(connect())
    process = host.spawn(RECORD + "cat", input=bytes(100_000_000))
    rig.cut("login")
    with pytest.raises(EnvironmentFailure, match="link was lost"):
        process.wait()
    rig.drop("login")
    hold(Clock(), lambda: not runs(rig, "login"), wanted="no command to start", seconds=0.2)


def test_quiet_command_outlasts_the_link_time_out(connect):
    result = impatient(connect()).run("sleep 2.6; echo done >&2", timeout=float("inf"))
    assert (result.stdout, result.stderr, result.exit_code) == ("", "done\n", 0)


def test_deadline_reaches_what_the_command_ran_through_sudo(rig, connect):
    process = connect().spawn(f"sudo sh -c '{RECORD} exec sleep 600'; true")
    pid = await_start(rig, "login")
    assert process.wait(0).timed_out
    await_death(rig, "login", pid)


def test_daemon_outlives_the_connection_and_a_running_command_does_not(rig, connect):
    host = connect()
    loop = "while echo noise; do sleep 0.01; done"
    daemon = host.run(f"setsid sh -c '{loop}' & echo $! >&2").stderr.strip()
    process = host.spawn(RECORD + "sleep 600")
    pid = await_start(rig, "login")
    host.close()
    with pytest.raises(EnvironmentFailure, match="closed on this side"):
        process.wait()
    await_death(rig, "login", pid)
    hold(Clock(), lambda: alive(rig, "login", daemon), wanted="the daemon to live", seconds=0.2)
    rig.console("login", f"kill {daemon}")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_killed_client_leaves_nothing_behind(rig, number):
    script = """if True:
        import sys
        from atf._hosts.ssh import SshHost
        host = SshHost("inner", ssh_config=sys.argv[1], user="guest")
        host.run("true")
        print(host._login._socket.parent, flush=True)
        host.run(sys.argv[2])
    """
    command = [sys.executable, "-c", script, rig.ssh_config, RECORD + "sleep 600"]
    with subprocess.Popen(command, start_new_session=True, stdout=subprocess.PIPE) as client:
        folder = Path(client.stdout.readline().decode().strip())
        await_start(rig, "inner")
        os.killpg(client.pid, number)
    wait_until(
        Clock(),
        lambda: rig.console("inner", "ps -o args= -u guest", check=False).stdout,
        lambda processes: not processes,
        wanted="the login's processes to end",
    )
    wait_until(Clock(), lambda: not folder.exists(), wanted="the socket's folder to go")
