"""Our marks, and what pytest's ``xfail`` may account for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytest
from _pytest.skipping import xfailed_key

from atf._cluster.features.requirements import requirements
from atf._errors import UsageError
from atf._formats.version import Version
from atf._plugin.notes import notes_of

if TYPE_CHECKING:
    from _pytest.nodes import Node

_TICKET_SIGNATURE = 'ticket(id, fixed_in="26.05.6" or ["25.11.4", "26.05.6"], symptom=REGEX)'
_TEARDOWN_KEYS = {"known_fail_msg", "reason", "condition"}
_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}


def validate(item: pytest.Item) -> None:
    """Stop the run over a malformed mark, before any cluster is started for it."""
    try:
        requirements.validate(requirements_of(item))
        tickets_of(item)
        _check_others(item)
    except UsageError as error:
        raise pytest.UsageError(f"{item.nodeid}: {error}") from None


def _check_others(item: pytest.Item) -> None:
    if any(mark.args or mark.kwargs for mark in item.iter_markers("realtime")):
        raise UsageError("The realtime mark takes no arguments.")
    for node, mark in item.iter_markers_with_node("xfail_teardown"):
        if mark.args or not {"known_fail_msg"} <= mark.kwargs.keys() <= _TEARDOWN_KEYS:
            raise UsageError("Write xfail_teardown(known_fail_msg=TEXT, reason=, condition=).")
        if not isinstance(node, pytest.File | pytest.Directory | pytest.Session):
            raise UsageError("xfail_teardown is about a module's end. Put it in pytestmark.")


def requirements_of(node: Node) -> Any:
    """The keywords of a test's ``slurm`` marks. For each, the mark nearest to the test wins."""
    merged: dict[str, Any] = {}
    for mark in node.iter_markers("slurm"):
        if mark.args:
            raise UsageError('The slurm mark takes only keywords: slurm(nodes=2, gres="gpu:2").')
        merged = {**mark.kwargs, **merged}
    return merged


@dataclass(frozen=True)
class Ticket:
    """A known fault, which a test shows on every build that lacks the fix."""

    id: int | str
    fixed_in: str | Sequence[str] | None = None
    symptom: str | re.Pattern[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.id, int | str):
            raise TypeError("the id must be a number or text")
        Version(0, 0, 0).has_fix(self.fixed_in)
        if self.symptom is not None:
            pattern = re.compile(self.symptom).pattern
            if not (isinstance(pattern, str) and pattern.strip()):
                raise TypeError("the symptom must be text, and an empty one would fit any failure")

    def __str__(self) -> str:
        if not self.fixed_in:
            return f"ticket {self.id} (open)"
        versions = [self.fixed_in] if isinstance(self.fixed_in, str) else self.fixed_in
        return f"ticket {self.id} (fixed in {', '.join(versions)})"

    @property
    def fields(self) -> dict[str, Any]:
        """As a run record has them."""
        versions = [self.fixed_in] if isinstance(self.fixed_in, str) else self.fixed_in or ()
        symptom = self.symptom
        if isinstance(symptom, re.Pattern):
            flags = "".join(letter for letter, flag in _FLAGS.items() if symptom.flags & flag)
            symptom = f"(?{flags}){symptom.pattern}" if flags else symptom.pattern
        return {"id": self.id, "fixed_in": list(map(str, versions)), "symptom": symptom}


def tickets_of(node: Node) -> list[Ticket]:
    try:
        return [Ticket(*mark.args, **mark.kwargs) for mark in node.iter_markers("ticket")]
    except (TypeError, re.error, UsageError) as error:
        cause = str(error).removeprefix("Ticket.__init__() ").rstrip(".")
        raise UsageError(f"Bad ticket mark: {cause}. Write {_TICKET_SIGNATURE}.") from None


class Expectations:
    """Applies the ``ticket`` and ``xfail`` marks of one test to its reports."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        #: While the body runs, a report is that of a subtest.
        self.is_running = False
        self._has_failed = False

    def judge(
        self, call: pytest.CallInfo[None], report: pytest.TestReport, version: Version | None
    ) -> None:
        """``version`` is ``None`` for a test that has no cluster, and so no ticket of ours."""
        if self._item.config.getoption("runxfail", False):
            return
        error = call.excinfo and call.excinfo.value
        if error and hasattr(report, "wasxfail") and not isinstance(error, pytest.xfail.Exception):
            self._limit_xfail(error, report)
        if version and call.when == "call":
            tickets = tickets_of(self._item)
            if unfixed := [ticket for ticket in tickets if not version.has_fix(ticket.fixed_in)]:
                self._expect(unfixed, error, report, version)

    def _limit_xfail(self, error: BaseException, report: pytest.TestReport) -> None:
        from atf._plugin.failures import identify, phase_of

        mark = self._item.stash.get(xfailed_key, None)
        if mark and mark.raises is not None:
            notes_of(report)["is_named"] = True
        elif identify(error, phase_of(report)).is_crash:
            report.outcome = "failed"
            del report.wasxfail

    def _expect(
        self,
        tickets: list[Ticket],
        error: BaseException | None,
        report: pytest.TestReport,
        version: Version,
    ) -> None:
        """Make the body a strict expected failure, for these tickets' symptoms and no other."""
        from atf._plugin.failures import identify
        from atf._report.blame import is_excused

        if error and (report.failed or hasattr(report, "wasxfail")):
            self._has_failed = True
            failure = identify(error, "call")
            if shown := [ticket for ticket in tickets if is_excused(failure, ticket.symptom)]:
                report.outcome, report.wasxfail = "skipped", ", ".join(map(str, shown))
                notes_of(report)["is_named"] = any(t.symptom is not None for t in shown)
        elif report.passed and not (self.is_running or self._has_failed):
            report.outcome = "failed"
            report.longrepr = (
                f"[XPASS(strict)] Slurm {version} should show {tickets[0]}, but the test passed. "
                "Correct fixed_in, or make the test provoke the fault."
            )
