"""When a run is recorded and where, and how it may end."""

import re
import signal
import subprocess

import pytest
from rigs.runs import PYTEST, eventually

from atf._report import storage
from report.conftest import Recorded

FAILS = "def test_it(): assert False"


def write(project, **modules):
    for name, source in modules.items():
        (project.directory / f"{name}.py").write_text(source)


def test_without_the_option_a_failure_leaves_evidence_outside_the_project(
    project, tmp_path_factory
):
    write(project, test_a="import atf\ndef test_it(): atf.run_command('false', fatal=True)")
    temporary = tmp_path_factory.mktemp("base")
    output = project.pytest("--atf-slurm=24.11", f"--basetemp={temporary}")
    folder = temporary / "atf-artifacts/test_a.py_test_it"
    assert f"slurm-atf: evidence: {folder}\n" in output
    assert "$ false" in (folder / "commands.txt").read_text()
    left = {path.name for path in project.directory.iterdir()} - {"__pycache__"}
    assert left == {"pytest.ini", "test_a.py"}


def test_a_failure_in_a_suite_without_atf_leaves_nothing(project):
    write(project, test_a=FAILS)
    assert "slurm-atf: " not in project.pytest("--basetemp=base")
    assert not (project.directory / "base").exists()


def test_a_folder_that_cannot_be_made_hides_no_failure_and_loses_no_evidence(project):
    write(project, test_a=FAILS)
    output = project.pytest("--atf-artifacts=test_a.py/out", "--basetemp=base")
    assert "1 failed" in output
    assert "test_a.py/out cannot hold evidence: Not a directory." in output
    assert (project.directory / "base/atf-artifacts/report.html").exists()


def test_tests_that_never_ran_are_recorded_and_alike_names_get_their_own_folders(project):
    source = """
import pytest
@pytest.mark.parametrize("name", ["a/b", "a b", "../../x", "never"])
def test_it(name): assert False, name
"""
    write(
        project, test_a=source, test_b="import pytest; pytest.skip('no', allow_module_level=True)"
    )
    recorded = Recorded(project, "--maxfail=3")
    assert [case.outcome for case in recorded.build.tests] == [*["failed"] * 3, "not run"]
    assert recorded.attempt("test_b.py").reason == "no"
    assert not recorded.run.interrupted
    assert len({recorded.attempt(f"[{name}]").evidence for name in ("a/b", "a b")}) == 2
    assert "AssertionError: ../../x" in recorded.text("[../../x]", "failure.txt")
    assert "pytest 'test_a.py::test_it[a b]' -p no:cacheprovider" in recorded.text(
        "[a b]", "rerun.sh"
    )
    assert "1 of 4 tests did not finish" in recorded.output


def test_a_secret_is_in_no_kind_of_traceback_and_no_recorded_reason(project, monkeypatch):
    monkeypatch.setenv("SITE_TOKEN", secret := "swordfish" + "-99")
    head = "import atf, os, pytest\nTOKEN = os.environ['SITE_TOKEN']\n"
    write(
        project,
        test_a=f"{head}def test_1(): raise KeyError(TOKEN)\ndef test_2(): pytest.skip(TOKEN)",
        test_b=f"{head}raise ImportError(TOKEN)",
    )
    options = "--atf-slurm=24.11", "--tb=native", "-rfE", "--continue-on-collection-errors"
    recorded = Recorded(project, *options)
    assert "KeyError: '[redacted]'" in recorded.output
    assert "ImportError: [redacted]" in recorded.output
    assert secret not in recorded.output
    assert recorded.attempt("test_2").reason == "[redacted]"


def test_a_run_that_cannot_start_says_why(project):
    write(project, test_a="def test_it(slurm): pass")
    build = Recorded(project, "--atf-slurm=/no/such/prefix").build
    assert (build.version, build.exit_status) == (None, 4)
    assert "/no/such/prefix" in build.problems[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_is_recorded(project, number):
    source = """
import atf, pathlib, time
def test_fails(): atf.run_command("false", fatal=True)
def test_hangs(): pathlib.Path(__file__).with_name("began").touch(); time.sleep(600)
def test_never(): pass
"""
    write(project, test_a=source)
    command = [*PYTEST, "--atf-slurm=24.11", "--atf-artifacts=out"]
    with subprocess.Popen(command, cwd=project.directory, stdin=subprocess.DEVNULL) as pytest_run:
        try:
            eventually((project.directory / "began").exists, timeout=120)
            pytest_run.send_signal(number)
            assert pytest_run.wait(120) == (2 if number == signal.SIGINT else -number)
        finally:
            pytest_run.kill()
    run = storage.read(project.directory / "out")
    assert run.interrupted
    assert [case.outcome for case in run.builds[0].tests] == ["failed", "interrupted", "not run"]
    assert "<h1>Interrupted" in (project.directory / "out/report.html").read_text()


def test_a_long_run_shows_progress(project):
    write(
        project,
        conftest="import atf._plugin.summary as summary; summary.PROGRESS_EVERY = 0",
        test_a="import atf\ndef test_1(): pass\ndef test_2(): pass",
    )
    output = project.pytest("--atf-slurm=24.11", "-q")
    assert re.findall(r"^slurm-atf: (\d of 2) tests after ", output, re.MULTILINE) == ["1 of 2"]
