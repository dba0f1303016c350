"""From pytest's reports, phase by phase, to the tests and attempts of a run record."""

from __future__ import annotations

import os
from pathlib import Path

from atf._plugin.failures import describe
from atf._plugin.summary import Notes, Report
from atf._report.record import Attempt, Case, Failure, Outcome, Ticket
from atf._report.redaction import redact

_XPASS = "[XPASS(strict)]"


def add_report(case: Case, report: Report) -> Attempt:
    """Return the attempt that it belongs to. Until its teardown, that counts as interrupted."""
    notes: Notes = vars(report).get("atf", {})
    if report.when in ("collect", "setup") or not case.attempts:
        case.attempts.append(Attempt("interrupted"))
    attempt = case.attempts[-1]
    attempt.duration = round(attempt.duration + getattr(report, "duration", 0), 3)
    attempt.warp = notes.get("build", {}).get("warp", attempt.warp)
    case.tickets = [Ticket(**fields) for fields in notes.get("tickets", ())] or case.tickets
    outcome = _outcome(report)
    if outcome in ("xpassed", "xfailed", "skipped"):
        attempt.reason = redact(_reason(report), os.environ)
        attempt.strict = attempt.strict or (outcome == "xpassed" and has_failed(report))
    if "failure" in notes:
        attempt.failures.append(Failure(**notes["failure"]))
    elif outcome in ("failed", "error"):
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
    if has_failed(report):
        if str(report.longrepr).startswith(_XPASS):
            return "xpassed"
        return "failed" if is_body else "error"
    if hasattr(report, "context"):  # A subtest's. That of the test itself follows.
        return None
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    if report.skipped:
        return "skipped"
    return "passed" if is_body else None


def _replaces(new: Outcome, old: Outcome) -> bool:
    if old in ("failed", "error"):
        return False
    return old == "interrupted" or new in ("failed", "error")


def _reason(report: Report) -> str:
    if isinstance(report.longrepr, tuple | list):
        return str(report.longrepr[2]).removeprefix("Skipped: ")
    if hasattr(report, "wasxfail"):
        return str(report.wasxfail).removeprefix("reason: ")
    return str(report.longrepr).removeprefix(_XPASS).strip()
