"""report.html, for records and evidence that no test should have to produce."""

import pytest

from atf._report import evidence, excerpts
from atf._report.folders import RunFolder
from atf._report.html import render
from atf._report.record import Attempt, Build, Case, Failure, Judgement, Run, Ticket, Verdict
from atf._report.redaction import Redactor
from report.pages import Page
from report.test_gathering import captured

MARKUP = "\"'></pre></title></svg></script><img src=x onerror=alert(1)>{{ 7*7 }}"
UNSEEN, MADE_VISIBLE = "\x1b[31m\0\udcff\u202e", r"\x1b[31m\x00\udcff\u202e"


def failed(directory, name, files):
    root = RunFolder(directory)
    root.save(folder := root.new_folder(name), files)
    return Attempt("failed", [Failure("call", message=name)], evidence=folder)


def test_text_stays_text_everywhere(tmp_path):
    text, findings = MARKUP + UNSEEN, captured("24.11")
    findings.logs["slurmctld.log"].lines[-1] = f"error: {text}"
    findings.files, findings.gaps = {f"{MARKUP}.txt": text}, [text]
    attempt = failed(tmp_path, text, evidence.files_of(findings, Redactor()))
    (tmp_path / attempt.evidence / "raw.log").write_bytes(b"not UTF-8: \xff\n")
    attempt.reason, attempt.failures = text, [Failure("call", "test", *[text] * 5)]
    case = Case(text, [attempt], [Ticket(text, [text], text)], Judgement(text, "bad", text))
    build = Build(*[text] * 5, tests=[case], problems=[text], notes=[text])
    source = render(Run([build], text, text, verdict=Verdict(text, "bad", [text])), tmp_path)
    page = Page(source)
    assert page.is_inert()
    assert page.text_of(page.links_in_pictures[-1]).endswith(f"error: {MARKUP}{MADE_VISIBLE}\n")
    assert "not UTF-8: \ufffd" in page.text
    assert b"\x1b" not in source.encode()


def test_the_verdict_comes_first_and_then_what_needs_attention(tmp_path):
    passes, fails = [Attempt("passed")], [Attempt("failed", [Failure("call")])]
    old = Build("old", tests=[Case("fine", passes), Case("regressed", passes)])
    flaky = Case("new test", fails + passes, judgement=Judgement("flaky", "doubtful"))
    new = Build("new", tests=[Case("fine", passes), flaky, Case("regressed", fails)])
    page = Page(render(Run([old, new], verdict=Verdict("fail", "bad", ["the reason"])), tmp_path))
    body = page.text[page.text.index("the reason") :]
    assert page.text_of("#verdict") == "Fail"
    assert body.index("regressed") < body.index("new test") < body.index("fine")
    assert "attempt 1 of 2" in body
    assert sum("data-differs" in attributes for _, attributes in page.elements) == 2


@pytest.mark.parametrize("since", ["test_kill", "test_kill or later"])
def test_a_healed_or_carried_change_links_to_its_test(tmp_path, since):
    ids = ["a.py::test_x", "a.py::test_x[1, 2]", "b.py::Test::test_kill", "c.py::test_kill"]
    notes = [
        "healed after a.py::test_x[1, 2]: node2 is IDLE+DRAIN",
        f"b.py carried state from test to test: slurmd on node1 is down (since {since})",
        "not healed after c.py, as it is an administrator's: node1 is DOWN",
        "the sandbox has no shared directory",
    ]
    build = Build("b", tests=[Case(test, [Attempt("passed")]) for test in ids], notes=notes)
    page = Page(render(Run([build]), tmp_path))
    links = [attributes["href"] for tag, attributes in page.elements if tag == "a"]
    assert [page.text_of(link) for link in links] == ids[1:]


@pytest.mark.parametrize(
    ("outcomes", "headline"),
    [
        (["passed", "skipped"], "Passed"),
        (["skipped"], "No test passed"),
        ([], "No test passed"),
        (["passed", None], "Incomplete"),
        (["passed", "error"], "Failed"),
    ],
)
def test_a_run_without_a_verdict_is_a_pass_only_if_it_is_one(tmp_path, outcomes, headline):
    tests = [Case(str(outcome), [Attempt(outcome)] if outcome else []) for outcome in outcomes]
    assert Page(render(Run([Build("b", tests=tests)]), tmp_path)).text_of("#verdict") == headline


def test_a_long_log_is_cut_but_keeps_the_lines_that_are_linked(tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "_ROOM", 0)
    files = evidence.files_of(captured("24.11"), Redactor())
    files["slurmctld.log"] += "chatter\n" * 100_000
    source = render(Run([Build("b", tests=[Case("t", [failed(tmp_path, "t", files)])])]), tmp_path)
    page = Page(source)
    assert len(source) < 100_000
    assert "lines left out" in page.text
    assert any("JobId=5" in page.text_of(link) for link in page.links_in_pictures)


def test_of_two_thousand_failures_few_are_built_at_once_and_all_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "MOST_EXCERPTS", 30)
    attempt = failed(tmp_path, "t", evidence.files_of(captured("24.11"), Redactor()))
    cases = [Case(f"test_{number}", [attempt]) for number in range(2000)]
    source = render(Run([Build("b", tests=cases)]), tmp_path)
    counts = map(source.count, ('class="failure"', "<template>", "<svg", "no room left"))
    assert list(counts) == [2000, 1975, 30, 1970]


def test_evidence_that_is_gone_damaged_or_a_link_is_left_out(tmp_path):
    damaged = failed(tmp_path, "damaged", {"timeline.json": "{"})
    linked = failed(tmp_path, "linked", {})
    (tmp_path / "private").write_text("not for the ticket")
    (tmp_path / "linked/slurmctld.log").symlink_to(tmp_path / "private")
    attempts = [damaged, linked, Attempt("failed", evidence="gone")]
    text = Page(render(Run([Build("b", tests=[Case("t", attempts)])]), tmp_path)).text
    assert text.count("Its evidence cannot be read") == 2
    assert "not for the ticket" not in text
