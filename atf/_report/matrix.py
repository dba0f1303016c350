"""A record as the report lays it out: a row for each test, and a column for each build."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count

from atf._report.blame import Blame, blame
from atf._report.record import NOT_RUN, Attempt, Build, Case, Failure, Run, Ticket, Tone, Verdict

#: Most urgent first. A skip is not a pass, but nor is it a problem unless a verdict says so.
_TONES = ("bad", "doubtful", "quiet", "good")
_TONE_OF = {
    **dict.fromkeys(("failed", "error"), "bad"),
    **dict.fromkeys(("interrupted", "xpassed", NOT_RUN), "doubtful"),
    **dict.fromkeys(("skipped", "xfailed"), "quiet"),
    "passed": "good",
}
_WHOSE = {
    Blame.SLURM: "Slurm",
    Blame.ENVIRONMENT: "environment",
    Blame.TEST: "the test",
    Blame.TIMEOUT: "time-out",
    Blame.UNCLEAR: "unclear",
}
#: How the health check names a test, or a module and the tests that began what it carried.
_HEALED = re.compile(r"(?P<kind>healed |not healed |)after (?P<rest>.*)", re.DOTALL)
_CARRIED = re.compile(r"(?P<module>.*?) carried state from test to test: ")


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
    #: What the health check found after it: ``healed``, ``carried`` or the like, and the note.
    traces: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def of(cls, case: Case) -> Cell:
        if case.judgement is None:
            is_bad = case.attempts and case.attempts[-1].is_bad
            return cls(case, case.outcome, "bad" if is_bad else _TONE_OF[case.outcome])
        label, tone = case.judgement.label, case.judgement.tone
        return cls(case, label, "quiet" if tone == "good" and case.outcome != "passed" else tone)

    @property
    def cause(self) -> tuple[str, Failure] | None:
        """Whose fault its first failure is, and that failure. One that a mark expects has none."""
        failure = next((f for entry in self.entries for f in entry.attempt.failures), None)
        return (_WHOSE[blame(failure)], failure) if failure else None

    @property
    def reason(self) -> str:
        """What there is to say beside the ``cause``."""
        if self.case.judgement and self.case.judgement.reason:
            reason = self.case.judgement.reason
            if self.cause and (told := self.cause[1].text) in reason:
                lead = reason.partition(told)[0]
                return lead.partition(f"{self.cause[1].location}: ")[0].strip()
            return reason
        if self.case.attempts and self.case.attempts[-1].reason:
            return self.case.attempts[-1].reason
        return ""


@dataclass
class Row:
    id: str
    #: ``None`` for a build on which the test was not selected.
    cells: list[Cell | None]

    @property
    def differs(self) -> bool:
        return len({cell and cell.label for cell in self.cells}) > 1

    @property
    def is_required(self) -> bool:
        return any(cell.case.required for cell in self.cells if cell)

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


@dataclass
class Note:
    text: str
    #: The position and the id of each test that it tells of.
    tests: list[tuple[int, str]]


def notes_of(run: Run, rows: list[Row]) -> list[list[Note]]:
    """Those of each build, less the one that its heading repeats. Marks the tests' cells too."""
    notes: list[list[Note]] = [[] for _ in run.builds]
    for column, build in enumerate(run.builds):
        cells = [(n, cell) for n, row in enumerate(rows) if (cell := row.cells[column])]
        for text in build.notes:
            if text.startswith(f"Slurm {build.version} ({build.origin}) on cluster "):
                continue
            kind, named = _subjects(text, cells)
            for _, cell in named:
                cell.traces.append((kind, text))
            notes[column].append(Note(text, [(n, cell.case.id) for n, cell in named]))
    return notes


def _subjects(note: str, cells: list[tuple[int, Cell]]) -> tuple[str, list[tuple[int, Cell]]]:
    if match := _CARRIED.match(note):
        inside = [pair for pair in cells if pair[1].case.id.startswith(f"{match['module']}::")]
        names = ((pair, pair[1].case.id.rpartition("::")[2]) for pair in inside)
        plain = note.replace(" or later)", ")")
        return "carried", [pair for pair, name in names if f"(since {name})" in plain]
    if match := _HEALED.match(note):
        rest, kind = match["rest"], match["kind"].strip() or "noted"
        own = [p for p in cells if rest.startswith((f"{p[1].case.id}: ", f"{p[1].case.id}, "))]
        # What is found as a module ends leads to that module.
        module = re.split("[:,] ", rest)[0]
        return kind, own or [p for p in cells if p[1].case.id.startswith(f"{module}::")][:1]
    return "", []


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
