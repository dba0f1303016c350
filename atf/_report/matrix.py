"""A record as the report lays it out: a row for each test, and a column for each build."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count

from atf._report.record import NOT_RUN, Attempt, Build, Case, Run, Ticket, Tone, Verdict

#: Most urgent first. A skip is not a pass, but nor is it a problem unless a verdict says so.
_TONES = ("bad", "doubtful", "quiet", "good")
_TONE_OF = {
    **dict.fromkeys(("failed", "error"), "bad"),
    **dict.fromkeys(("interrupted", "xpassed", NOT_RUN), "doubtful"),
    **dict.fromkeys(("skipped", "xfailed"), "quiet"),
    "passed": "good",
}


@dataclass
class Entry:
    """An attempt that has more to show than its outcome."""

    anchor: str
    row: int
    build: Build
    case: Case
    attempt: Attempt
    #: Counting from 1.
    number: int

    @property
    def gist(self) -> str:
        failures = self.attempt.failures
        return (failures[0].text if failures else self.attempt.reason).partition("\n")[0][:240]


@dataclass
class Cell:
    case: Case
    label: str
    tone: str
    entries: list[Entry] = field(default_factory=list)

    @classmethod
    def of(cls, case: Case) -> Cell:
        if case.judgement is None:
            is_bad = case.attempts and case.attempts[-1].is_bad
            return cls(case, case.outcome, "bad" if is_bad else _TONE_OF[case.outcome])
        label, tone = case.judgement.label, case.judgement.tone
        return cls(case, label, "quiet" if tone == "good" and case.outcome != "passed" else tone)

    @property
    def reason(self) -> str:
        if self.case.judgement and self.case.judgement.reason:
            return self.case.judgement.reason
        if self.case.attempts and self.case.attempts[-1].reason:
            return self.case.attempts[-1].reason
        return self.entries[-1].gist if self.entries else ""


@dataclass
class Row:
    id: str
    #: ``None`` for a build on which the test was not selected.
    cells: list[Cell | None]

    @property
    def differs(self) -> bool:
        return len({cell and cell.label for cell in self.cells}) > 1

    @property
    def tickets(self) -> list[Ticket]:
        return list({t.id: t for cell in self.cells if cell for t in cell.case.tickets}.values())


def rows_of(run: Run) -> list[Row]:
    """What needs attention comes first, and otherwise the order is that of collection."""
    by_id: dict[str, Row] = {}
    for column, build in enumerate(run.builds):
        for case in build.cases:
            row = by_id.setdefault(case.id, Row(case.id, [None] * len(run.builds)))
            row.cells[column] = Cell.of(case)
    rows = sorted(by_id.values(), key=lambda r: min(_TONES.index(c.tone) for c in r.cells if c))
    serial = count(1)
    for position, row in enumerate(rows):
        for build, cell in zip(run.builds, row.cells, strict=True):
            if cell:
                cell.entries = [
                    Entry(f"failure-{next(serial)}", position, build, cell.case, attempt, number)
                    for number, attempt in enumerate(cell.case.attempts, 1)
                    if attempt.is_bad or attempt.evidence
                ]
    return rows


def tally(cells: Iterable[Cell | None]) -> list[tuple[str, str, int]]:
    """Each label with its most urgent tone, and how many cells have it."""
    ordered = sorted(filter(None, cells), key=lambda cell: _TONES.index(cell.tone))
    tones = {cell.label: cell.tone for cell in reversed(ordered)}
    counts = Counter(cell.label for cell in ordered)
    return [(label, tones[label], number) for label, number in counts.items()]


def headline(run: Run) -> Verdict:
    """What stands in for the verdict of a plain pytest run."""
    cells = [Cell.of(case) for build in run.builds for case in build.cases]
    counts = ", ".join(f"{number} {label}" for label, _, number in tally(cells))
    problems = [problem for build in run.builds for problem in build.problems]
    tone: Tone = "doubtful"
    if run.interrupted:
        result = "interrupted"
    elif any(cell.tone == "bad" for cell in cells):
        result, tone = "failed", "bad"
    elif problems or any(cell.label in (NOT_RUN, "interrupted") for cell in cells):
        result = "incomplete"
    elif any(cell.label == "passed" for cell in cells):
        result, tone = "passed", "good"
    else:
        result = "no test passed"
    return Verdict(result, tone, [counts or "No test was selected.", *problems])
