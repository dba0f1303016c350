"""What every kind of host does alike."""

import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from atf._clock import Clock
from atf._errors import EnvironmentFailure
from atf._hosts.base import CommandError
from atf._wait import wait_until

OTHER = "daemon"
AWKWARD = 'it\'s "$HOME" `id` \\n \\x41 %s * ; \n\r\t\x01\x7f é 日本 -n '
BINARY = bytes(range(256)) + random.Random(1).randbytes(300_000)


@pytest.fixture
def directory(host):
    path = host.run("d=$(mktemp -d) && chmod 777 $d && echo $d").check().stdout.strip()
    yield path
    host.remove(path, tree=True)


def until(probe):
    return wait_until(Clock(), probe, wanted="the host to get there", timeout=20)


def living(host, pids):
    states = host.run(["cat", *(f"/proc/{pid}/stat" for pid in pids)]).stdout.splitlines()
    return [line for line in states if ") Z " not in line]


def test_status_and_streams_are_kept_apart(host):
    result = host.run("printf out; printf err >&2; exit 7")
    assert (result.stdout, result.stderr, result.exit_code) == ("out", "err", 7)
    assert not result.timed_out
    with pytest.raises(CommandError, match="exited 7"):
        result.check()


def test_death_by_signal_is_no_time_out(host):
    result = host.run("kill -KILL $$")
    assert (result.exit_code, result.stderr, result.timed_out) == (137, "", False)


@pytest.mark.parametrize("user", [None, OTHER])
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT])
def test_a_signal_that_we_ignore_still_reaches_commands(host, number, user):
    """nohup and a shell's ``&`` leave these ignored, and so would a slurmd and all its jobs."""
    before = signal.signal(number, signal.SIG_IGN)
    try:
        result = host.run(f"trap 'echo got it' {number}; kill -{number} $$", user=user)
    finally:
        signal.signal(number, before)
    assert result.stdout == "got it\n"


def test_missing_program_and_directory_are_named(host):
    result = host.run(["no-such-program"])
    assert result.exit_code == 127
    assert "no-such-program" in result.stderr
    result = host.run("echo ran", cwd="/no/such/directory")
    assert (result.exit_code, result.stdout) == (125, "")
    assert "/no/such/directory" in result.stderr


@pytest.mark.parametrize("user", [None, OTHER])
def test_text_stays_text(host, directory, user):
    cwd = f"{directory}/{AWKWARD}"
    host.mkdir(cwd)
    script = 'printf "%s|" "$1" "$2" "$VALUE" "$PWD" "$SITE"'
    command = ["bash", "-c", script, "bash", AWKWARD, ""]
    result = host.run(command, user=user, cwd=cwd, env={"VALUE": AWKWARD})
    assert result.stdout == f"{AWKWARD}||{AWKWARD}|{cwd}|a 'b' $c|"


def test_any_variable_name_can_be_set(host):
    env = {"odd-name": "1", "UID": "2", "SITE": "3"}
    assert host.run(["printenv", *env], env=env).stdout.split() == ["1", "2", "3"]


def test_nul_in_a_command_is_refused(host):
    with pytest.raises(ValueError, match=r"(?i)nul"):
        host.run(["echo", "a\0b"])


def test_commands_share_no_state(host):
    look = "pwd; umask; echo $LEAK; ls /proc/self/fd"
    before = host.run(look).stdout
    host.run("cd /usr; umask 777; export LEAK=1; exec >&-", cwd="/tmp", env={"LEAK": "2"})
    assert host.run(look).stdout == before
    assert before.split()[-4:] == ["0", "1", "2", "3"]


def test_binary_data_passes_both_ways(host):
    result = host.run(["tee", "/dev/stderr"], input=BINARY, user=OTHER)
    assert result.stdout_bytes == result.stderr_bytes == BINARY


def test_input_may_be_absent_or_ignored(host):
    assert host.run("cat").check().stdout == ""
    assert host.run("echo fine", input=b"echo leaked\n" * 100_000).check().stdout == "fine\n"
    assert host.run("echo next").stdout == "next\n"


def test_100_mb_on_both_streams_at_once(host):
    result = host.run("seq 100000000 109999999 | tee /dev/stderr", timeout=120)
    assert len(result.stdout_bytes) == 100_000_000
    assert result.stdout_bytes == result.stderr_bytes


def test_another_user_has_their_own_identity(host):
    result = host.run("id -un; echo $USER $HOME", user=OTHER)
    assert result.stdout.split() == [OTHER, OTHER, "/usr/sbin"]
    assert host.run(["id", "-u"], user=host.admin).stdout == "0\n"


@pytest.mark.parametrize("user", [None, OTHER])
def test_deadline_kills_the_whole_tree(host, user):
    script = """
        trap '' TERM HUP; echo $$
        sleep 600 & echo $!
        setsid sleep 600 & echo $!
        (sleep 600 & echo $!)
        (timeout 600 sleep 600 & echo $!)
        echo all; wait
    """
    process = host.spawn(script, user=user)
    until(lambda: b"all" in process.output()[0])
    result = process.wait(0.1)
    assert result.timed_out
    assert not result.ok
    until(lambda: not living(host, result.stdout.split()[:-1]))


@pytest.mark.parametrize("script", ["sleep 600", "yes", "exec >&- 2>&-; sleep 99", "kill -STOP $$"])
def test_deadline_holds_whatever_the_command_does(host, script):
    assert host.run(script, timeout=0.1).timed_out


def test_daemon_neither_delays_nor_dies_nor_leaks_output(host, directory):
    daemon = "while echo noise && echo noise >&2 && echo >>beats; do sleep 0.01; done"
    result = host.run(f"setsid bash -c '{daemon}' & echo $! >pid", cwd=directory, timeout=20)
    assert result.ok
    try:
        beats = "cat beats | wc -l"
        seen = int(host.run(beats, cwd=directory).stdout)
        until(lambda: int(host.run(beats, cwd=directory).stdout) > seen + 5)
    finally:
        host.run("kill $(cat pid)", cwd=directory).check()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_running_command_can_be_watched_and_signalled(host, number):
    process = host.spawn(f"trap 'echo caught; exit 3' {number:d}; (echo up; exec sleep 600)")
    until(lambda: process.output()[0] == b"up\n")
    assert process.poll() is None
    process.signal(number)
    until(lambda: process.poll() is not None)
    process.signal(signal.SIGKILL)
    result = process.wait(0)
    assert (result.stdout, result.exit_code, result.timed_out) == ("up\ncaught\n", 3, False)


def test_many_commands_run_at_once(host, directory):
    def meet(number):
        script = f"touch {number}; until [ $(ls | wc -l) = 14 ]; do sleep 0.1; done; echo {number}"
        return host.run(script, cwd=directory).stdout

    with ThreadPoolExecutor(14) as pool:
        assert list(pool.map(meet, range(14))) == [f"{number}\n" for number in range(14)]


def test_files_keep_content_mode_and_owner(host, directory):
    path = f"{directory}/{AWKWARD}"
    host.write(path, b"first", mode=0o640, owner=f"{OTHER}:{OTHER}")
    host.write(path, BINARY)
    info = host.stat(path)
    assert (info.size, info.mode, info.owner) == (len(BINARY), 0o640, f"{OTHER}:{OTHER}")
    assert host.read(path) == BINARY
    assert host.read(path, 10, 3) == BINARY[10:13]
    assert host.listdir(directory) == [AWKWARD]
    host.remove(path)
    assert host.stat(path) is None


def test_an_owner_without_a_name_can_be_given_back(host, directory):
    host.write(f"{directory}/first", b"", owner="54321:54322")
    host.write(f"{directory}/second", b"", owner=host.stat(f"{directory}/first").owner)
    assert host.stat(f"{directory}/second").owner == "54321:54322"


def test_absent_file_differs_from_a_failure(host, directory):
    with pytest.raises(FileNotFoundError):
        host.read(f"{directory}/absent")
    with pytest.raises(EnvironmentFailure, match="Is a directory"):
        host.read(directory)
