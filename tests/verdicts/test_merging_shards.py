"""`atf gate --merge`, on the records of real shards, and the report that signs a release off."""

import json
import os
import random
import re
import shutil
import subprocess
from copy import deepcopy

import pytest
from report.pages import Page
from rigs.runs import ATF, PYTEST

from atf._cli import main
from atf._report import shards, storage
from atf._report.policy import Policy
from atf._report.record import Run
from verdicts.conftest import Project

SUITE = {
    "test_a.py": """
        def test_drains(slurm):
            slurm.run("scontrol update NodeName=node1 State=DRAIN Reason=fan", user="root")
        def test_left_out(): pass
    """,
    "test_b.py": "def test_known(slurm): assert not slurm.version, 'the wrong GPU'",
    "test_c.py": "import pytest\npytest.skip('no plugin', allow_module_level=True)",
    "gate.yaml": """
        version: 1
        required: [test_drains, test_known]
        known_failures: [{test: test_known, ticket: 25958, symptom: wrong GPU}]
        allowed_skips: [test_c.py]
    """,
}
ALL = ["one", "two", "three"]


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """A gate with the whole policy, pytest under xdist, and a shard that got no module."""
    project = Project(tmp_path_factory.mktemp("sharded"))
    project.write(SUITE)
    commands = [*ATF, "gate", "--policy=gate.yaml"], [*PYTEST, "-n1"], PYTEST
    for index, (name, command) in enumerate(zip(ALL, commands, strict=True), 1):
        options = [f"--atf-shard={index}/3", f"--atf-artifacts={name}", "-k", "not left_out"]
        subprocess.run([*command, *options], cwd=project.path, timeout=120, check=False)
    return project.path


@pytest.fixture(autouse=True)
def downloaded(project, sharded):
    shutil.copytree(sharded, project.path, dirs_exist_ok=True)


def merge(project, *words):
    status = main(["gate", "--policy=gate.yaml", "--merge", *words])
    return status, "\n".join(project.record().verdict.reasons)


def alter(folder, change):
    run = storage.read(folder)
    change(run.builds[0])
    storage.write_record(run, folder)


def test_the_shards_give_one_verdict_with_their_evidence(project):
    assert merge(project, *ALL)[0] == 0
    (build,) = project.record().builds
    assert [case.judgement.label for case in build.cases] == ["skipped", "passed", "known to fail"]
    assert build.deselected == ["test_a.py::test_left_out"]
    assert (project.artifacts / build.tests[1].attempts[0].evidence / "slurmctld.log").is_file()
    assert main(["gate", "--merge", *ALL]) == 1


def test_the_policy_and_the_baseline_speak_of_the_whole_suite(project):
    assert merge(project, *ALL)[0] == 0
    baseline = project.artifacts / "gate-1"
    alter(baseline, lambda build: setattr(build.tests[0], "id", "test_a.py::test_gone"))
    assert merge(project, *ALL, f"--baseline={baseline}")[0] == 3
    project.write({"gate.yaml": SUITE["gate.yaml"].replace("test_drains", "test_a.py")})
    assert merge(project, *ALL)[0] == 3
    assert "required, but was deselected" in (project.artifacts / "verdict.md").read_text()


@pytest.mark.parametrize(
    ("folders", "reason"),
    [
        (["one", "two"], "shard 3/3 is missing"),
        ([*ALL, "two"], "shard 2/3 in two is repeated"),
        (["one", "two", "lost"], "Cannot read lost"),
        (["lost"], "Cannot read lost"),
        ([*ALL, "gate.yaml"], "is not a run record"),
    ],
)
def test_a_missing_or_repeated_shard_is_inconclusive(project, folders, reason):
    status, reasons = merge(project, *folders)
    assert status == 3
    assert reason in reasons


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda build: setattr(build, "version", "24.11.99"), "2/3 is missing"),
        (lambda build: setattr(build, "origin", "/opt/rc"), "2/3 is missing"),
        (lambda build: setattr(build, "warp", 10), "foreign: the warp"),
        (lambda build: setattr(build.shard, "count", 2), "foreign: the suite is split"),
        (lambda build: setattr(build, "shard", None), "records no shard"),
        (lambda build: setattr(build.shard, "count", 10**12), "records no shard"),
        (lambda build: build.tests.clear(), "the shards hold 1 tests, and the suite has 2"),
    ],
)
def test_a_foreign_shard_is_inconclusive(project, change, reason):
    alter(project.path / "two", change)
    status, reasons = merge(project, *ALL)
    assert status == 3
    assert reason in reasons


def test_a_shard_of_another_commit_is_foreign(project):
    project.write({"test_b.py": "def test_known(slurm): pass"})
    options = ["--atf-shard=3/3", "--atf-artifacts=three", "-k", "not left_out"]
    subprocess.run([*PYTEST, *options], timeout=120, check=False)
    status, reasons = merge(project, *ALL)
    assert status == 3
    assert "shard 3/3 in three is foreign: the tests" in reasons


def test_only_each_shard_of_each_build_once_passes(project):
    records = [(name, storage.read(project.path / name)) for name in ALL]
    for _, run in records:
        build = run.builds[0]
        build.version, build.origin = "24.11.5", "here"
        for _, attempt in build.attempts():
            attempt.outcome, attempt.failures, attempt.slurm = "passed", [], None
        build.exit_status = 0 if build.tests else 5
    other = deepcopy(records)
    for _, run in other:
        run.builds[0].origin = "there"
    rng, passes = random.Random(14), 0
    for _ in range(300):
        counts = rng.choices([0, 1, 2], [2, 6, 1], k=6)
        given = [r for r, count in zip(records + other, counts, strict=True) for _ in range(count)]
        rng.shuffle(given)
        builds, flaws = shards.merge(given)
        verdict = shards.judge(Run(builds), flaws, Policy(), None).verdict
        is_whole = any(counts) and {tuple(counts[:3]), tuple(counts[3:])} <= {(1,) * 3, (0,) * 3}
        assert verdict.result == ("pass" if is_whole else "inconclusive"), counts
        passes += is_whole
    assert passes


def test_no_shard_is_overwritten(project, capfd):
    before = (project.path / "one/run.json").read_bytes()
    assert main(["gate", "--merge", *ALL, "--atf-artifacts=one"]) == 2
    assert "would overwrite the shard in one" in capfd.readouterr().err
    assert (project.path / "one/run.json").read_bytes() == before


def test_evidence_that_is_a_link_stays_behind(project):
    (case,) = storage.read(project.path / "two").builds[0].tests
    evidence = project.path / "two" / case.attempts[0].evidence
    os.symlink(evidence.rename(project.path / "private"), evidence)
    assert merge(project, *ALL)[0] == 0
    assert not list(project.artifacts.rglob("slurmctld.log"))


def test_the_report_shows_the_policy_the_baseline_the_cause_and_what_was_healed(project):
    assert merge(project, *ALL)[0] == 0
    assert merge(project, *ALL, "--baseline=atf-artifacts/gate-1")[0] == 0
    source = (project.artifacts / "report.html").read_text()
    page = Page(source)
    assert page.is_inert()
    policy = Page(source[source.index('id="policy"') : source.index('id="tests"')]).text
    assert all(word in policy for word in ("gate.yaml", "gate-1", "25958", "wrong GPU"))

    table = source[source.index('id="matrix"') : source.index('id="failures"')]
    rows = {re.split("[ <]", row)[0]: Page(row).text for row in table.split('scope="row">')[1:]}
    assert "required" not in rows["test_c.py"]
    for words in ("required", "baseline: failed", "Slurm: AssertionError: the wrong GPU"):
        assert words in rows["test_b.py::test_known"]
    assert "healed" in rows["test_a.py::test_drains"]
    (link,) = (a["href"] for _, a in page.elements if a.get("href", "").startswith("#test-"))
    assert page.text_of(link).strip() == "test_a.py::test_drains"
    tests = json.loads((project.artifacts / "verdict.json").read_text())["builds"][0]["tests"]
    assert (tests[1]["required"], tests[1]["baseline"]) == (True, "passed")
