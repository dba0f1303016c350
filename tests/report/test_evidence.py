"""What a real run that fails in every way leaves behind."""

import json
import re
import subprocess
from xml.etree import ElementTree

import pytest

from report.pages import Page
from report.suite.fixtures_style import MARKUP, PASSWORD


@pytest.mark.parametrize(
    ("name", "outcome", "phases", "cause"),
    [
        ("test_earlier", "passed", [], None),
        ("test_body", "failed", ["call", "teardown"], "test"),
        ("test_setup", "error", ["setup"], "test"),
        ("test_known", "xfailed", ["call"], "test"),
        ("test_fixed_by_surprise", "xpassed", [], None),
        ("test_skipped", "skipped", [], None),
        ("test_too_slow", "failed", ["call"], "timeout"),
        ("test_dies", "failed", ["call"], "environment"),
        ("test_flat", "failed", ["call"], "test"),
        ("test_environment", "failed", ["call"], "environment"),
        ("test_unimportable.py", "error", ["collect"], "test"),
    ],
)
def test_outcomes_and_causes_are_told_apart(failures, name, outcome, phases, cause):
    attempt = failures.attempt(name)
    assert (attempt.outcome, [failure.phase for failure in attempt.failures]) == (outcome, phases)
    assert next((failure.cause for failure in attempt.failures), None) == cause
    assert bool(attempt.evidence) == attempt.is_bad


def test_the_record_has_the_build_the_assertion_and_the_reasons(failures):
    build, body = failures.build, failures.attempt("test_body").failures[0]
    assert re.fullmatch(r"24\.11\.\d+", build.version)
    assert (build.backend, build.warp, build.exit_status) == ("sandbox", 5, 1)
    assert body.exception == "AssertionError"
    assert body.assertion.startswith('assert job.state == "COMPLETED"')
    assert body.location.startswith("test_fixtures_style.py:")
    assert failures.attempt("test_flat").failures[0].assertion.startswith("atf.run_command(")
    assert "no/such" in failures.attempt("test_skipped").reason
    assert failures.attempt("test_fixed_by_surprise").strict
    assert failures.case("test_known").tickets[0].symptom == "the bug"


def test_logs_hold_only_the_tests_window(failures):
    log = failures.text("test_body", "slurmctld.log")
    assert "cannot log in" in log
    assert "earlier test" not in log
    assert "batch job 1" in failures.text("test_body", "slurmd.node1.log")
    assert "cannot log in" not in failures.text("test_setup", "slurmctld.log")


def test_the_state_is_that_before_a_scope_was_undone(failures):
    assert "JobState=RUNNING" in failures.text("test_body", "jobs.txt")
    assert "KillWait=7" in failures.text("test_body", "slurm.conf")
    assert "+KillWait=7" in failures.text("test_body", "config-changes.diff")
    assert "from the job \ufffd" in failures.text("test_body", "job-1.out")
    (hook,) = (failures.out / failures.attempt("test_body").evidence).glob("hook-prolog-*")
    assert "SLURM_JOB_ID=1\n" in hook.read_text()


def test_a_fixtures_error_is_seen_before_our_clean_up(failures):
    assert "drained in set-up" in failures.text("test_setup", "nodes.txt")
    assert "drained in teardown" in failures.text("test_body", "2-teardown/nodes.txt")
    assert "drained in teardown" not in failures.text("test_body", "nodes.txt")


def test_a_fault_is_still_in_force_and_what_it_hides_is_named(failures):
    timeline = json.loads(failures.text("test_under_a_fault", "timeline.json"))
    assert [m["text"] for m in timeline["moments"] if m["kind"] == "fault"] == ["began"]
    assert "Missing the state of jobs: slurmctld could not answer." in timeline["gaps"]
    assert "SlurmctldHost" in failures.text("test_under_a_fault", "slurm.conf")


def test_flat_modules_have_evidence_even_while_they_are_imported(failures):
    assert re.search(r"\d s +exit 5 .*\$ exit 5", failures.text("test_flat", "commands.txt"))
    assert "from a flat job" in failures.text("test_flat", "job-1.out")
    changes = failures.text("test_environment", "config-changes.diff")
    assert re.search(r"before the test\n.*\n\+KillWait=9", changes)
    assert "| while importing" in failures.text("test_unimportable.py", "commands.txt")


def test_a_failure_to_collect_hides_nothing(failures):
    assert failures.attempt("test_broken_collector").failures[0].message == "its own failure"
    assert "not callable" in failures.text("test_broken_collector", "timeline.json")


def test_logs_and_output_outlive_the_tests_process(failures):
    assert "last words of [redacted]" in failures.text("test_dies", "slurmctld.log")
    assert "dying with [redacted]" in failures.text("test_dies", "output.txt")


def test_no_file_has_a_secret(failures):
    assert "printed [redacted]" in failures.text("test_body", "output.txt")
    junit = (failures.project.directory / "junit.xml").read_text()
    assert "printed [redacted]" in junit
    assert PASSWORD not in junit + failures.output
    for path in filter(lambda path: path.is_file(), failures.out.rglob("*")):
        assert PASSWORD not in path.read_text(), path
        assert "tok-3141592" not in path.read_text(), path


def test_redaction_keeps_the_lines_of_several_errors_apart(failures):
    assert re.search(r"^ +\| KeyError: 'key'$", failures.output, re.MULTILINE)


def test_junit_has_the_build_and_the_ticket(failures):
    def properties(name):
        junit = ElementTree.parse(failures.project.directory / "junit.xml")
        found = junit.findall(f".//testcase[@name='{name}']//property")
        return {each.get("name"): each.get("value") for each in found}

    build = {"slurm_version": failures.build.version, "backend": "sandbox", "warp": "5"}
    assert properties("test_body").items() >= (build | {"ticket": "SUP-7"}).items()
    assert properties("test_dies").items() >= build.items()
    assert properties("test_setup")["evidence"].endswith(failures.attempt("test_setup").evidence)


def test_the_report_links_the_timeline_to_log_lines(failures):
    page = Page((failures.out / "report.html").read_text())
    assert page.is_inert()
    assert MARKUP in page.text
    targets = [page.text_of(link) for link in page.links_in_pictures]
    assert any("JobId=1" in line for line in targets)


def test_the_output_ends_with_a_command_that_reruns_the_first_failure(failures):
    *_, report, evidence, advice = failures.output.splitlines()
    assert report == "slurm-atf: report: out/report.html"
    assert evidence.startswith("slurm-atf: evidence: out/test_unimportable.py (and ")
    assert re.match(r"slurm-atf: next: rerun .*pytest test_unimportable.py .*--atf-warp=5", advice)
    script = failures.out / failures.attempt("test_setup").evidence / "rerun.sh"
    again = subprocess.run([script, "--co", "-q"], cwd="/", capture_output=True, check=True)
    assert again.stdout.startswith(b"test_fixtures_style.py::test_setup\n\n1 test collected")
