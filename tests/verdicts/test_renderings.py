"""Users' text stays text in each format of a verdict."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from atf._report import gate, renderings
from atf._report.policy import Policy
from atf._report.record import Attempt, Build, Case, Failure, Run

AWKWARD = "<b>&]]> `` ![x](y) | \x1b[2J\0\udcff\n```\n# title\r<script>"


@pytest.fixture
def run():
    failure = Failure("call", exception="AssertionError", message=AWKWARD, traceback=AWKWARD)
    tests = [
        Case(f"t.py::test_bad[{AWKWARD}]", [Attempt("failed", [failure], evidence="e")]),
        Case("t.py::test_good", [Attempt("passed")]),
        Case("t.py::test_skip", [Attempt("skipped", reason=AWKWARD)]),
        Case("t.py::test_unrun"),
    ]
    return gate.judge(Run([Build(AWKWARD, tests=tests, exit_status=1)]), Policy())


def test_junit(run):
    verdict, suite = ElementTree.fromstring(renderings.junit(run).encode())
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("4111")
    assert "<b>&]]>" in suite.find("testcase/failure").text
    assert verdict.find("testcase/failure").get("message") == "fail"


def test_junit_of_an_empty_run_is_not_green():
    run = gate.judge(Run([Build("b", exit_status=5)]), Policy())
    assert "No test" in ElementTree.fromstring(renderings.junit(run).encode()).find(".//error").text


def test_markdown(run):
    html = MarkdownIt().render(renderings.markdown(run).encode().decode())
    assert "&lt;script&gt;" in html
    assert [html.count(tag) for tag in ("<h1", "<h2", "<b>", "<img", "<script")] == [1, 1, 0, 0, 0]


def test_json(run):
    document = json.loads(renderings.as_json(run))
    first = document["builds"][0]["tests"][0]
    assert (document["verdict"], first["label"], first["evidence"]) == ("fail", "failed", ["e"])
    assert first["reason"] == f"AssertionError: {AWKWARD}"


def test_text_is_short_and_holds_no_control_codes(run):
    run.builds[0].tests *= 500
    text = renderings.text(run, Path("out"))
    assert text.replace("\n", "").isprintable()
    assert "evidence: out/e\n" in text
    assert "and 985 more" in text
