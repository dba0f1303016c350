"""From pytest's reports, phase by phase, to the tests and attempts of a run record."""

from __future__ import annotations

import os
from pathlib import Path

from atf._plugin.failures import describe, phase_of
from atf._plugin.notes import Notes, Report
from atf._report.record import Attempt, Case, Failure, Outcome, Ticket
from atf._report.redaction import redact

_XPASS = "[XPASS(strict)]"


def add_report(case: Case, report: Report) -> Attempt:
    """Return the attempt that it belongs to. Until its teardown, that counts as interrupted."""
    notes: Notes = vars(report).get("atf", {})
    if report.when in ("collect", "setup") or not case.attempts:
        case.attempts.append(Attempt("interrupted", slurm=[]))
    attempt = case.attempts[-1]
    attempt.duration = round(attempt.duration + getattr(report, "duration", 0), 3)
    attempt.warp = notes.get("build", {}).get("warp", attempt.warp)
    case.tickets = [Ticket(**fields) for fields in notes.get("tickets", ())] or case.tickets
    attempt.slurm = notes.get("slurm", attempt.slurm)
    attempt.strict = attempt.strict or _is_strict_pass(report)
    outcome = _outcome(report)
    if hasattr(report, "context"):
        _add_subtest(attempt, report)
    elif outcome == "skipped" and attempt.failure_in("call") and report.when == "call":
        attempt.subtest_skips.append(_reason(report))  # The failure of a subtest would hide it.
    elif outcome in ("passed", "xpassed"):
        outcome = _outcome_of_subtests(attempt) or outcome
    if outcome in ("xpassed", "xfailed", "skipped") and (reason := _reason(report)):
        attempt.reason = reason
    if "failure" in notes:
        attempt.failures.append(Failure(**notes["failure"]))
    elif outcome in ("failed", "error") and not attempt.failure_in(phase_of(report)):
        attempt.failures.append(describe(report, None, Path(), redact))
    if outcome and _replaces(outcome, attempt.outcome):
        attempt.outcome = outcome
    return attempt


def has_failed(report: Report) -> bool:
    """pytest-rerunfailures relabels a failure that it will try again."""
    return str(report.outcome) in ("failed", "rerun")


def _outcome(report: Report) -> Outcome | None:
    """``None`` for a report that settles nothing."""
    is_body = report.when not in ("collect", "setup", "teardown")
    if has_failed(report) and not _is_strict_pass(report):
        return "failed" if is_body else "error"
    if hasattr(report, "context"):  # A subtest's. That of the test itself follows.
        return None
    if _is_strict_pass(report):
        return "xpassed"
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    if report.skipped:
        return "skipped"
    return "passed" if is_body else None


def _is_strict_pass(report: Report) -> bool:
    return isinstance(report.longrepr, str) and report.longrepr.startswith(_XPASS)


def _add_subtest(attempt: Attempt, report: Report) -> None:
    if report.passed or _is_strict_pass(report):
        attempt.subtests_passed += 1
    elif report.skipped:
        attempt.reason = _reason(report)
        attempt.subtest_skips += [] if hasattr(report, "wasxfail") else [attempt.reason]


def _outcome_of_subtests(attempt: Attempt) -> Outcome | None:
    """pytest calls a test passed if it came to its end, however little its subtests proved."""
    if any(failure.expected for failure in attempt.failures):
        return "xfailed"
    if attempt.subtest_skips and not attempt.subtests_passed:
        return "skipped"
    attempt.reason = ""
    return None


def _replaces(new: Outcome, old: Outcome) -> bool:
    if old in ("failed", "error"):
        return False
    return old == "interrupted" or new in ("failed", "error")


def _reason(report: Report) -> str:
    if isinstance(report.longrepr, tuple | list):
        reason = str(report.longrepr[2]).removeprefix("Skipped: ")
    elif hasattr(report, "wasxfail"):
        reason = str(report.wasxfail).removeprefix("reason: ")
    else:
        reason = str(report.longrepr or "").removeprefix(_XPASS).strip()
    return redact(reason, os.environ)
