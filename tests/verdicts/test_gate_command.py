"""`atf gate` as a user runs it."""

import json
import os
import subprocess

import pytest
from rigs.runs import ATF, WatchedRun, eventually

from atf._cli import main
from atf._cli.artifacts import Artifacts
from atf._cli.builds import Chooser
from atf._report import storage
from atf._report.record import Attempt, Build, Case, Run, Verdict

PASSING = {"test_a.py": "def test_a(): pass"}
SLEEPING = """
    import os, pathlib, time
    def test_fails(): assert False
    def test_sleeps(slurm):
        pathlib.Path(os.environ["BEACON"]).write_text(os.readlink("/proc/self/ns/pid"))
        time.sleep(200)
"""


def verdict(project):
    return json.loads((project.artifacts / "verdict.json").read_text())


def labels(build):
    return {test["id"].rpartition("::")[2]: test["label"] for test in build["tests"]}


def test_a_matrix_with_a_known_failure_and_a_rerun_on_a_fresh_cluster(project, capfd):
    source = f"""
        import pathlib
        def test_flaky(slurm):
            assert slurm.jobs.submit("true").id == 1
            with pathlib.Path({str(project.path)!r}, "runs").open("a") as runs:
                runs.write("x")
                assert runs.tell() > 1
        def test_new(slurm):
            assert slurm.version >= (24, 11)
    """
    policy = """
        version: 1
        known_failures: [{test: test_new, ticket: 7, versions: <24.11}]
        reruns: 2
    """
    project.write({"test_a.py": source, "gate.yaml": policy})
    builds = "--atf-slurm", "22.05", "--atf-slurm=24.11"
    assert main(["gate", *builds, "--policy=gate.yaml", "--format=json", "--junitxml=j.xml"]) == 0

    old, new = json.loads(capfd.readouterr().out)["builds"]
    assert labels(old) == {"test_flaky": "flaky", "test_new": "known to fail"}
    assert labels(new) == {"test_flaky": "passed", "test_new": "passed"}
    assert [test["attempts"] for test in old["tests"]] == [["failed", "passed"], ["failed"]]
    assert (project.artifacts / old["tests"][0]["evidence"][0] / "slurmctld.log").is_file()
    assert (project.path / "j.xml").read_text() == (project.artifacts / "verdict.xml").read_text()


def test_required_tests_that_workers_left_out_of_a_checkout(project):
    files = {
        "conftest.py": "raise RuntimeError('the harness was loaded')",
        "lib/atf.py": "raise RuntimeError('the library was loaded')",
        "tests/gpu/test_2.py": "def test_d(): pass",
        "tests/lua/switch.lua": "",
        "tests/test_1.py": "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass",
    }
    project.write({f"testsuite/python/{name}": text for name, text in files.items()})
    project.write({"gate.yaml": "{version: 1, required: [test_1.py, tests]}"})
    targets = [f"testsuite/python/tests/test_1.py::test_{letter}" for letter in "ab"]
    assert main(["gate", *targets, "-n", "1", "-k", "not test_b", "--policy", "gate.yaml"]) == 3
    expected = {"test_a": "passed", "test_b": "missing", "test_c": "missing"}
    folder = {"testsuite/python/tests/gpu": "missing"}
    assert labels(verdict(project)["builds"][0]) == expected | folder


def test_ignoring_does_not_waive_what_is_required(project):
    names = ("test_1.py", "test_2.py", "gpu/test_3.py", "notes.py")
    project.write({f"suite/{name}": "def test_a(): pass" for name in names})
    project.write({"gate.yaml": "{version: 1, required: [suite]}", "pytest.ini": ""})
    ignored = ["--ignore=suite/gpu", "--ignore-glob=*_2.py", "--ignore=suite/notes.py"]
    assert main(["gate", "suite", *ignored, "--policy", "gate.yaml"]) == 3
    expected = {"test_a": "passed", "suite/gpu": "missing", "suite/test_2.py": "missing"}
    assert labels(verdict(project)["builds"][0]) == expected


def test_a_namesake_that_passes_is_no_rerun(project):
    project.write({"test_a.py": "def test_it(): assert 0", "test_b.py": "def test_it(): pass"})
    (project.path / "elsewhere").mkdir()
    assert main(["gate", "--rootdir=elsewhere", "test_a.py", "test_b.py"]) == 1


def test_a_pytest_that_vanishes_replaces_an_earlier_pass(project):
    earlier = Run([Build("b")], verdict=Verdict("pass", "good"))
    project.artifacts.mkdir()
    Artifacts(project.artifacts, None).publish(earlier)
    project.write({**PASSING, "test_b.py": "import os\ndef test_b(): os._exit(0)"})
    assert main(["gate"]) == 3
    assert verdict(project)["verdict"] == project.record().verdict.result == "inconclusive"


def test_wrong_usage_owns_up_to_an_earlier_verdict_and_loses_no_baseline(project, capfd):
    project.write({"test_a.py": "def test_a(): pass\ndef test_b(): assert 0"})
    assert main(["gate"]) == 1
    assert main(["gate", "--policy=none.yaml"]) == 2
    assert "The verdict in atf-artifacts is an earlier run's." in capfd.readouterr().err
    assert verdict(project)["verdict"] == "fail"

    assert main(["gate", "typo.py", "--baseline=atf-artifacts/gate-1"]) == 2
    assert "earlier run's" not in capfd.readouterr().err
    assert verdict(project)["verdict"] == "inconclusive"
    _, failed = storage.read(project.artifacts / "gate-1").builds[0].tests
    assert (project.artifacts / "gate-1" / failed.attempts[0].evidence / "failure.txt").is_file()


def test_a_reader_that_has_left_does_not_change_the_status(project):
    project.write(PASSING)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        assert subprocess.call([*ATF, "gate"], stdout=pipe, timeout=240) == 0


def test_an_interruption_of_pytest_alone_cancels_the_gate_too(project):
    project.write({"test_a.py": "def test_a(): assert 0\ndef test_b(): raise KeyboardInterrupt"})
    assert main(["gate", "--reruns=1"]) == 3
    assert verdict(project)["cancelled"]
    assert [len(case.attempts) for case in project.record().builds[0].tests] == [1, 1]


def test_a_cancelled_gate_retries_nothing_and_leaves_only_its_report(project):
    project.write({"test_a.py": SLEEPING})
    command = [*ATF, "gate", "--reruns=2", "--atf-slurm=24.11", "--atf-slurm=22.05"]
    with WatchedRun(command, project.path) as run:
        run.wait_until_up()
        assert verdict(project)["cancelled"]  # What a SIGKILL would leave.
        run.process.terminate()
        assert run.process.wait(100) == 3
        eventually(lambda: not run.survivors())
    assert (verdict(project)["verdict"], verdict(project)["cancelled"]) == ("inconclusive", True)
    assert labels(verdict(project)["builds"][0])["test_sleeps"] == "not run"
    assert "test_sleeps" in (project.artifacts / "report.html").read_text()
    assert len(list(project.artifacts.glob("gate-1/*/attempt-*"))) == 1


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--policy=none.yaml"], "Cannot read none.yaml"),
        (["--baseline=none.json"], "Cannot read none.json"),
        (["--baseline=old", "--atf-artifacts=old"], "would overwrite its baseline"),
        (["--baseline=old/run.json", "--atf-artifacts=./old/"], "would overwrite its baseline"),
        (["--baseline=old"], "has no test that passed"),
        (["--atf-slurm=24.11", "--atf-slurm=newest"], "is not a Slurm to test"),
        (["--atf-cluster=sandbx"], "Did you mean 'sandbox'"),
        (["--reruns=-1"], "a whole number"),
        (["--atf-artifacts=mine"], "report.html is not from an earlier run"),
        (["--junitxml", "test_a.py"], "test_a.py is not from an earlier run"),
        (["--atf-artifacts=test_a.py"], "Cannot write"),
        (["test_b.py"], "not found: test_b.py"),
        (["--lf"], "Leave out --last-failed"),
    ],
    ids=str,
)
def test_wrong_usage(project, capfd, arguments, complaint):
    files = {**PASSING, "mine/report.html": "<p>My own"}
    project.write(files)
    skipped = Case("test_a.py::test_a", [Attempt("skipped")])
    storage.write_record(Run([Build("b", tests=[skipped])]), project.path / "old")
    assert main(["gate", *arguments]) == 2
    assert complaint in capfd.readouterr().err
    assert {name: (project.path / name).read_text() for name in files} == files


def test_a_cluster_with_its_own_slurm_is_tested_once(project):
    project.write({"atf.yaml": "{version: 1, clusters: {box: {backend: container}}}"})
    matrix = Chooser([]).matrix(["22.05", "24.11", "22.05"], ["box", "local"])
    assert [choice.name for choice in matrix] == ["22.05 on box", "24.11 on box", "local"]
