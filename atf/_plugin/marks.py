"""The ``slurm`` and ``ticket`` marks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytest

from atf._cluster.requirements import requirements
from atf._errors import EnvironmentFailure, UsageError
from atf._formats.version import Version

if TYPE_CHECKING:
    from _pytest.nodes import Node

_TICKET_SIGNATURE = 'ticket(id, fixed_in="26.05.6" or ["25.11.4", "26.05.6"], symptom=REGEX)'
_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}


def validate(item: pytest.Item) -> None:
    """Stop the run over a malformed mark, before any cluster is started for it."""
    try:
        requirements.validate(requirements_of(item))
        tickets_of(item)
    except UsageError as error:
        raise pytest.UsageError(f"{item.nodeid}: {error}") from None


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
            re.compile(self.symptom)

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

    def explains(self, failure: pytest.ExceptionInfo[BaseException]) -> bool:
        """Whether a failure is this fault. With no symptom, any failed assertion is."""
        if self.symptom is None:
            return failure.errisinstance(AssertionError)
        text = f"{failure.typename}: {failure.value}"
        broken = failure.errisinstance(EnvironmentFailure) or "from pytest-timeout" in text
        return not broken and bool(re.search(self.symptom, text))


def tickets_of(node: Node) -> list[Ticket]:
    try:
        return [Ticket(*mark.args, **mark.kwargs) for mark in node.iter_markers("ticket")]
    except (TypeError, re.error, UsageError) as error:
        cause = str(error).removeprefix("Ticket.__init__() ").rstrip(".")
        raise UsageError(f"Bad ticket mark: {cause}. Write {_TICKET_SIGNATURE}.") from None


def judge_tickets(
    item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport, version: Version
) -> None:
    """Make the body of a test a strict expected failure, for its unfixed tickets' symptoms."""
    unfixed = [ticket for ticket in tickets_of(item) if not version.has_fix(ticket.fixed_in)]
    if not unfixed or call.when != "call" or item.config.getoption("runxfail", False):
        return
    if report.passed:
        report.outcome = "failed"
        report.longrepr = (
            f"[XPASS(strict)] Slurm {version} should show {unfixed[0]}, but the test passed. "
            "Correct fixed_in, or make the test provoke the fault."
        )
    elif report.failed and call.excinfo:
        shown = [str(ticket) for ticket in unfixed if ticket.explains(call.excinfo)]
        if shown:
            report.outcome = "skipped"
            report.wasxfail = ", ".join(shown)
