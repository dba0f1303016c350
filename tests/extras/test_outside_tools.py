"""expect, Lmod and InfluxDB: the real programs, on scripts and modules of our own."""

import os
from pathlib import Path

import pytest

import atf

pytestmark = pytest.mark.thorough

Skipped, Failed = pytest.skip.Exception, pytest.fail.Exception

GLOBALS = r"""
source $env(SLURM_LOCAL_GLOBALS_FILE)
proc say {level text} {
    puts "\033\[1;31m\[12:00:00.000\] [format %-7s $level] $text (say<-main)\033\[0m"
}
"""
EXPECT_TESTS = {
    "1.1": 'spawn whoami; expect slurm {} eof {exit 1}; say Info "for $testsuite_user"',
    "1.2": 'say Error "a symptom"; say Fatal "the cause (really)"; say Fatal later; exit 1',
    "1.3": 'say Warning "in passing"; say Warning "needs two clusters"; exit 255',
    "1.4": "exit 2",
    "1.5": 'say Fatal "the ranks were silent:\\nNo MPI communications occurred"; exit 1',
    "1.6": 'puts "No MPI communications occurred"; say Fatal "another cause"; exit 1',
}
LMOD = "/usr/share/lmod/lmod/libexec/lmod"


@pytest.fixture(scope="module")
def expect_suite():
    folder = atf.module_tmp_path / "checkout" / "expect"
    folder.mkdir(parents=True)
    (folder / "globals").write_text(GLOBALS)
    for number, script in EXPECT_TESTS.items():
        (folder / f"test{number}").write_text(f"source ./globals\n{script}\n")
    folder.parent.chmod(0o700)
    atf.properties["testsuite_base_dir"] = str(folder.parent)
    atf.require_expect()


@pytest.mark.usefixtures("expect_suite")
class TestExpect:
    def test_success_runs_as_slurm_user_and_shows_its_output(self, capsys):
        assert atf.run_expect_test("1.1") == (None, 0)
        assert "for atf" in capsys.readouterr().out

    def test_a_failure_gives_the_first_fatal_message(self):
        assert atf.run_expect_test("1.2", fail=False) == ("the cause (really)", 1)
        with pytest.raises(Failed, match=r"^the cause \(really\)$"):
            atf.run_expect_test("1.2")

    def test_a_known_fault_is_expected_only_if_it_is_the_cause(self):
        assert atf.run_expect_test("1.6", fail=False) == ("another cause", 1)
        is_fixed = atf.get_version() >= (25, 11, 2)
        with pytest.raises(Failed) as raised:
            atf.run_expect_test("1.5")
        assert raised.type is (Failed if is_fixed else pytest.xfail.Exception)

    def test_a_silent_failure_gives_the_status(self):
        assert atf.run_expect_test("1.4", fail=False) == ("test1.4 exited 2.", 2)

    def test_a_skip_gives_the_last_warning(self):
        with pytest.raises(Skipped, match=r"^needs two clusters$"):
            atf.run_expect_test("1.3", fail=False)

    @pytest.mark.parametrize(("number", "error"), [("9.9", "no test9.9"), (None, "Give test_num")])
    def test_an_unknown_test_fails(self, number, error):
        with pytest.raises(Failed, match=error):
            atf.run_expect_test(number)


def test_modules_reach_every_user_and_can_be_unloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("LMOD_CMD", os.environ.get("LMOD_CMD", LMOD))
    monkeypatch.setenv("MODULEPATH", str(tmp_path))
    atf.require_lmod()
    Path("tool.lua").write_text("""setenv("TOOL", "it's $1 = 2"); prepend_path("PATH", "/tool")""")

    atf.module_load("tool")
    assert os.environ["PATH"].startswith("/tool:")
    assert atf.run_command_output("printenv TOOL", user="slurm") == "it's $1 = 2\n"
    with pytest.raises(Failed, match=r"(?s)module load absent.*unknown"):
        atf.module_load("absent")

    for remove in (lambda: atf.module_unload("tool"), atf.module_purge):
        atf.module_load("tool")
        remove()
        assert "/tool" not in os.get_exec_path() and "TOOL" not in os.environ
        assert atf.run_command_output("echo $TOOL", user="slurm") == "\n"


def test_what_is_absent_is_named(monkeypatch):
    monkeypatch.setenv("LMOD_CMD", "/nowhere/lmod")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    with pytest.raises(Skipped, match="Needs lmod"):
        atf.require_lmod()
    with pytest.raises(Skipped, match="Needs no-influx"):
        atf.require_influxdb("no-influx")


def test_a_job_profile_reaches_influxdb():
    atf.require_influxdb(jobacct_gather="jobacct_gather/linux")
    atf.require_slurm_running()
    job = atf.submit_job_srun("--acctg-freq=1 --profile=task sleep 1.5", fatal=True)
    atf.repeat_until(
        lambda: atf.request_influxdb("SHOW SERIES"), lambda text: f"job={job}" in text, fatal=True
    )
    with pytest.raises(Failed, match="error parsing query"):
        atf.request_influxdb("NONSENSE")
