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

PASSING = {"test_a.py": "def test_a(slurm): pass"}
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


def test_wrong_usage_loses_no_baseline(project):
    project.write({"test_a.py": "def test_a(): pass\ndef test_b(): assert 0"})
    assert main(["gate"]) == 1
    record = (project.artifacts / "run.json").read_bytes()
    assert main(["gate", "--baseline=atf-artifacts"]) == 2
    assert (project.artifacts / "run.json").read_bytes() == record

    assert main(["gate", "typo.py", "--baseline=atf-artifacts/gate-1"]) == 2
    assert verdict(project)["verdict"] == "inconclusive"
    _, failed = storage.read(project.artifacts / "gate-1").builds[0].tests
    assert (project.artifacts / "gate-1" / failed.attempts[0].evidence / "failure.txt").is_file()


@pytest.mark.parametrize(
    "words",
    [
        ["gate", "--policy=none.yaml"],
        ["gate", "--reruns=many"],
        ["gate", "--atf-slurm=newest"],
        ["gate", "--merge", "one", "-k", "two"],
        ["repro", "--good=22.05"],
    ],
    ids=str,
)
def test_a_refusal_leaves_no_earlier_pass(project, words):
    project.artifacts.mkdir()
    earlier = Run([Build("b")], verdict=Verdict("pass", "good"))
    Artifacts(project.artifacts, project.path / "j.xml").publish(earlier)
    assert main([words[0], "--help"]) == 0
    assert verdict(project)["verdict"] == "pass"

    assert main([*words, "--junitxml", "j.xml"]) == 2
    assert verdict(project)["verdict"] == project.record().verdict.result == "inconclusive"
    for file in (*project.artifacts.iterdir(), project.path / "j.xml"):
        assert "inconclusive" in file.read_text().lower(), file


def test_plain_pytest_leaves_no_verdict_beside_its_record(project):
    project.artifacts.mkdir()
    Artifacts(project.artifacts, None).publish(Run([Build("b")], verdict=Verdict("pass", "good")))
    (project.artifacts / "verdict.md").write_text("My own")
    subprocess.run([*ATF, "run", "--atf-artifacts=atf-artifacts"], timeout=240, check=False)
    assert [file.name for file in project.artifacts.glob("verdict.*")] == ["verdict.md"]


def test_a_gate_in_which_no_slurm_ran_proves_nothing(project):
    source = "import atf\ndef test_b(): assert atf.run_command_output('echo b') == 'b\\n'"
    project.write({"test_a.py": "def test_a(): pass", "test_b.py": source})
    assert main(["gate", "--atf-slurm=24.11"]) == 3
    assert verdict(project)["reasons"] == ["24.11: No test ran Slurm on cluster sandbox."]


def test_the_builds_that_tests_installed_are_named(project, capfd):
    source = """
        def test_a(slurm):
            with slurm.scope():
                slurm.daemons.install("24.11")
                slurm.daemons.upgrade(to="26.05")
        def test_b(slurm): pass
    """
    project.write({"test_a.py": source})
    assert main(["gate", "--atf-slurm=22.05"]) == 0
    (build,) = verdict(project)["builds"]
    series = [[version[:5] for version in test["slurm"]] for test in build["tests"]]
    assert series == [["22.05", "24.11", "26.05"], ["22.05"]]
    texts = [(project.artifacts / name).read_text() for name in ("verdict.md", "report.html")]
    for text in (capfd.readouterr().out, *texts):
        assert "replaced in tests by {} and {}".format(*build["other_versions"]) in text


def test_a_build_that_a_fixture_replaced_was_not_tested(project):
    source = """
        import pytest
        @pytest.fixture(scope="module")
        def newer(slurm): slurm.daemons.install("24.11")
        def test_a(newer): pass
    """
    project.write({"test_a.py": source})
    assert main(["gate", "--atf-slurm=22.05"]) == 3
    assert verdict(project)["reasons"][0].startswith("22.05: No test ran on Slurm 22.05")


def test_asserts_in_helpers_run_whatever_python_is_told(project, monkeypatch):
    source = "import helper\ndef test_a(slurm): helper.check()"
    project.write({"test_a.py": source, "helper.py": "def check(): assert False"})
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    assert main(["gate"]) == 1
    plain = subprocess.run([*ATF, "run"], capture_output=True, text=True, timeout=240, check=False)
    assert plain.returncode == pytest.ExitCode.USAGE_ERROR
    assert "unset PYTHONOPTIMIZE" in plain.stderr


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_clean_up_that_fails_as_the_session_ends(project, workers):
    conftest = """
        from atf import EnvironmentFailure

        def pytest_runtest_logfinish():
            from atf._plugin.run import Run

            def close(run):
                Run.close = lambda run: None
                raise EnvironmentFailure("a change stays in the journal")

            Run.close = close
    """
    project.write({**PASSING, "conftest.py": conftest})
    assert main(["gate", "-n", workers]) == 3
    assert "a change stays in the journal" in verdict(project)["reasons"][0]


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
        (["--policy=a.yaml", "--policy=b.yaml"], "--policy takes one value"),
        (["--junitxml=a.xml", "--junit-xml=b.xml"], "--junit-xml takes one value"),
        (["--atf-warp=2", "--atf-warp", "3"], "--atf-warp takes one value"),
        (["-k", "a", "-kb"], "-k takes one value"),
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
