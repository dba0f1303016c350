"""Flat commands, waits and requirements, in a sandbox in which no daemon runs."""

import functools
import os
import subprocess
from pathlib import Path

import pytest

import atf

Failed, Skipped = pytest.fail.Exception, pytest.skip.Exception

AT_IMPORT = (atf.properties, atf.module_tmp_path, atf.get_version(), atf.get_nodes(live=False))


def test_the_library_works_while_a_module_is_imported():
    properties, directory, version, nodes = AT_IMPORT
    assert properties is atf.properties
    assert directory is None
    assert atf.module_tmp_path.is_dir()
    assert version == atf.get_version("bin/sinfo", slurm_prefix=properties["slurm-prefix"])
    assert nodes == {"node0": {"NodeName": "node0", "NodeHostname": "localhost", "Port": 6820}}


def test_every_name_resolves():
    assert [name for name in dir(atf) if not hasattr(atf, name)] == []


def test_properties_describe_the_installation():
    properties = atf.properties
    assert (properties["slurm-user"], properties["test-user"]) == ("slurm", atf.get_user_name())
    assert properties["test-user-uid"] == os.getuid()
    assert properties["test_name"] == "test_flat_commands_py"
    assert os.path.isfile(properties["slurm-sbin-dir"] + "/slurmd")
    assert atf.slurm_config_file == properties["slurm-config-dir"] + "/slurm.conf"
    assert not atf.is_super_user()


def test_a_result_has_the_text_and_the_status():
    result = atf.run_command(
        "printenv A; cat; printf 'e\\377' >&2; exit 3", env_vars="A=1", input="i"
    )
    assert result.keys() == {"command", "start_time", "duration", "exit_code", "stdout", "stderr"}
    assert result["command"].startswith("A=1 printenv")
    assert (result["exit_code"], result["stdout"], result["stderr"]) == (3, "1\ni", "e\ufffd")


def test_another_user_keeps_the_directory_but_not_the_environment(monkeypatch):
    monkeypatch.setenv("MINE", "yes")
    assert atf.run_command_output("echo $MINE") == "yes\n"
    output = atf.run_command_output("id -un; pwd; echo $MINE", user="slurm")
    assert output.split() == ["slurm", os.getcwd()]
    assert atf.run_command_output("pwd", chdir=Path("..")).strip() == str(Path.cwd().parent)


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("echo why; exit 2", {}, "exited 2(.|\n)*why"),
        ("true", {"xfail": True}, "Expected a failure"),
        ("sleep 9", {"xfail": True, "timeout": 0.05}, "killed at its deadline"),
        ("true", {"background": True}, "cannot be combined"),
    ],
)
def test_an_unexpected_outcome_is_fatal_on_request(command, options, message):
    with pytest.raises(Failed, match=message):
        atf.run_command(command, fatal=True, **options)


def test_exit_110_is_no_time_out():
    assert atf.run_command_exit("exit 110", xfail=True, fatal=True) == 110


def test_a_time_out_keeps_the_output_and_kills_the_whole_pipeline():
    result = atf.run_command("echo early; sleep 977 | cat", user="root", timeout=2.5)
    assert (result["exit_code"], result["stdout"], result["duration"]) == (110, "early\n", 2.5)
    assert atf.repeat_until(lambda: atf.pids_from_exe("/bin/sleep"), lambda pids: not pids)


def test_a_background_command_is_a_popen_even_for_another_user():
    echo = atf.run_command("cat", input="text", background=True)
    assert echo["exit_code"] is None
    assert isinstance(echo["process"], subprocess.Popen)
    assert echo["process"].communicate(timeout=30) == ("text", "")

    process = atf.run_command("echo up; exec sleep 99", user="root", background=True)["process"]
    assert process.stdout.readline() == "up\n"
    assert atf.repeat_until(lambda: atf.pids_from_exe("/bin/sleep"), lambda p: p == [process.pid])
    process.kill()
    assert process.wait(30) == -9


def test_a_script_replaces_any_file_and_runs_for_everyone():
    atf.run_command('touch "it\'s here"', user="root")
    atf.make_bash_script("it's here", "echo \"$0\" '$1'")
    assert Path("it's here").read_text() == "#!/bin/bash\necho \"$0\" '$1'"
    assert atf.run_command_output('"./it\'s here"', user="slurm") == "./it's here $1\n"


def test_a_terminal_shows_output_between_prompts():
    child = atf.run_command_pexpect("bash --norc")
    atf.setup_pexpect_prompt(child)
    child.sendline("echo $((6 * 7))")
    atf.wait_pexpect_prompt(child)
    assert "42" in child.before


def test_timer_runs_at_least_once_and_then_expires():
    assert list(atf.timer(0)) == [0]
    assert next(atf.timer(30)) == 30
    assert 2 <= len(list(atf.timer(0.4, poll_interval=0.2, fatal=True, xfail=True))) <= 3
    with pytest.raises(Failed, match=r"after 0\.05 s"):
        list(atf.timer(0.05, fatal=True))


def test_repeat_until_gives_a_verdict_and_reports_what_it_saw():
    assert atf.repeat_until(functools.partial(next, iter([0, 0, 5])), bool) is True
    assert atf.repeat_until(int, bool, timeout=0.02, xfail=True, fatal=True) is False
    with pytest.raises(Failed, match=r"test_flat_commands\.py:\d+(.|\n)*'seen'"):
        atf.repeat_until(lambda: "seen", lambda value: not value, timeout=0.02, fatal=True)
    with pytest.raises(Failed, match="Did not expect"):
        atf.repeat_until(int, lambda _: True, xfail=True, fatal=True)
    with pytest.raises(ZeroDivisionError):
        atf.repeat_until(lambda: 1 / 0, bool)
    assert atf.repeat_command_until("echo x >>n; wc -l <n", lambda run: run["stdout"] == "3\n")


def test_a_new_file_gets_time_to_be_filled(monkeypatch):
    monkeypatch.setattr("atf._compat.waiting._MOST_SETTLING", 30)  # The writer may be held up.
    atf.run_command("sleep 0.2; : >out; sleep 0.1; echo done >>out", background=True)
    assert atf.wait_for_file("out")
    assert Path("out").read_text() == "done\n"
    assert not atf.wait_for_file(Path.cwd(), timeout=0)


def test_file_contents_are_awaited():
    atf.run_command("echo one >out; sleep 0.1; echo two >>out", background=True)
    atf.assert_file_contents("out", "one\ntwo")
    atf.assert_file_contents("out", "tw", contains=True)
    with pytest.raises(AssertionError, match=r"should be 'one\\ntwo', but is 'one\\ntwo\\n'"):
        atf.assert_file_contents("out", "one\ntwo", strip=False, timeout=0)
    with pytest.raises(Failed, match="absent"):
        atf.assert_file_contents("absent", "", timeout=0)


@pytest.mark.parametrize(
    ("requirement", "reason"),
    [
        (lambda: atf.require_version((99, 5)), r"slurmctld 99\.05 or later"),
        (lambda: atf.require_version((1, 1), max_version=atf.get_version()), "before"),
        (lambda: atf.require_version((99,), reason="Mine"), "^Mine$"),
        (lambda: atf.require_build_config("HAVE_NOTHING"), "HAVE_NOTHING"),
        (lambda: atf.require_build_config("HAVE_LUA", "2"), "HAVE_LUA=2"),
        (lambda: atf.require_tool("no such tool"), "no such tool"),
        (lambda: atf.require_mpi("carrier-pigeon", "sh"), "mpi/carrier-pigeon"),
        (atf.require_tls, "TLSType"),
        (lambda: atf.require_nodes(1, [("CPUs", 9999)], require_hardware=True), "CPUs=9999"),
    ],
)
def test_an_unmet_requirement_skips_and_says_why(requirement, reason):
    with pytest.raises(Skipped, match=reason):
        requirement()


def test_met_requirements_do_nothing_but_make_devices():
    atf.require_version(atf.get_version()[:2], "bin/sbatch", max_version=(99,))
    atf.require_build_config("HAVE_LUA", "1")
    atf.require_auto_config()
    atf.require_sudo_rights()
    atf.require_tool("sbatch")
    atf.require_tty(5)
    assert Path("/dev/tty5").is_char_device()


def test_a_missing_program_has_no_version():
    with pytest.raises(Failed, match="bin/nothing"):
        atf.get_version("bin/nothing")


def test_the_hosts_hardware():
    hardware = atf.get_slurmd_C()
    assert hardware["CPUs"] == len(atf.get_node_cpu_topology()) > 0
    [node] = atf.require_nodes(1, [("CPUs", 1), ("RealMemory", 9)], require_hardware=True)
    assert atf.get_node_parameter(node, "CPUs", live=False) == hardware["CPUs"]
    assert atf.get_node_parameter(node, "RealMemory", live=False) == 9
