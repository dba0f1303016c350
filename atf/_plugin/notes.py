"""The notes that travel on test reports, and what a run keeps of them.

A report is all that comes back from a sandbox or from an xdist worker on another machine.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import time
from typing import Any, TypedDict

import pytest

Report = pytest.TestReport | pytest.CollectReport

#: The key in pytest's cache under which each module's last duration is kept, for scheduling.
DURATIONS = "atf/durations"
#: The key under which an xdist worker says why it did not leave its cluster as it found it.
PROBLEMS = "atf_problems"


class Notes(TypedDict, total=False):
    #: Lines for the closing summary. Each is printed once.
    lines: list[str]
    #: The fields of the record's ``Build``, ``Ticket`` and ``Failure``.
    build: dict[str, Any]
    tickets: list[dict[str, Any]]
    failure: dict[str, Any]
    #: Whether the mark that expected the failure had named it.
    is_named: bool
    #: The versions of Slurm that the test's body ran on.
    slurm: list[str]
    #: The module's file, where the test ran.
    path: str
    #: The redacted text of the files for its evidence folder, by name.
    evidence: dict[str, str]
    #: The test has left its sandbox beyond repair, so the next needs a new one.
    sandbox_is_spent: bool


def notes_of(report: Report) -> Notes:
    notes: Notes = vars(report).setdefault("atf", {})
    return notes


@dataclass
class Course:
    """How a run has gone so far."""

    began: float = field(default_factory=time)
    session: pytest.Session | None = None
    selected: Sequence[str] = ()
    #: Every test's, and those of collectors that did not pass.
    reports: list[Report] = field(default_factory=list)
    running: dict[str, float] = field(default_factory=dict)
    lines: dict[str, None] = field(default_factory=dict)
    #: What went wrong in xdist's workers after their last report.
    problems: list[str] = field(default_factory=list)
    #: What ended it early.
    ending: BaseException | None = None


def module_of(nodeid: str) -> str:
    return nodeid.partition("::")[0]
