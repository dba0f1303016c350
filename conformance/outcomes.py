"""The outcome of each test, from a reference file or from pytest's JUnit report."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from atf._errors import UsageError

#: From best to worst.
KINDS = ("passed", "xfailed", "skipped", "error", "failed")

_COLUMNS = ("module", "test", "outcome")
_MODULE = re.compile(r"test_\w+")
_MAX_REFERENCE_BYTES = 16 * 2**20
_JUNIT_KINDS = {"failure": "failed", "error": "error", "skipped": "skipped"}


class Case(NamedTuple):
    """A test, such as ``Case("test_115_1", "TestFirstHour::test_user_top[a-1]")``."""

    module: str
    #: Empty for a module that failed or skipped while it was imported.
    test: str

    def __str__(self) -> str:
        return "::".join(filter(None, self))


@dataclass(frozen=True)
class Outcome:
    #: One of ``KINDS``.
    kind: str
    #: The first line of the failure, or the reason for the skip.
    cause: str = ""

    @property
    def passed(self) -> bool:
        return self.kind == "passed"

    def __str__(self) -> str:
        return f"{self.kind}: {self.cause}" if self.cause else self.kind


Outcomes = dict[Case, Outcome]


def read_reference(path: Path) -> Outcomes:
    """Read a tab-separated file of at most 16 MiB with the columns module, test and outcome."""
    rows = _rows(path)
    header = [name.lower() for name in next(rows, (0, []))[1]]
    if not set(_COLUMNS) <= set(header):
        raise UsageError(f"{path} must start with the tab-separated names {', '.join(_COLUMNS)}.")
    outcomes: Outcomes = {}
    for number, cells in rows:
        try:
            case, outcome = _parse_row(dict(zip(header, cells, strict=False)))
            if outcomes.setdefault(case, outcome) != outcome:
                raise ValueError(f"{case} was listed before with another outcome")
        except ValueError as error:
            raise UsageError(f"{path}, line {number}: {error}.") from None
    if not outcomes:
        raise UsageError(f"{path} lists no test.")
    return outcomes


def format_reference(outcomes: Outcomes) -> str:
    """The text of a reference file, sorted by module and in running order within each."""
    cases = sorted(outcomes, key=lambda case: case.module)
    rows = [_COLUMNS, *((*case, outcomes[case].kind) for case in cases)]
    return "".join("\t".join(row) + "\n" for row in rows)


def read_junit(path: Path) -> Outcomes:
    """Read the file that pytest's ``--junitxml`` wrote.

    A test has passed only if its set-up and teardown did too.
    """
    outcomes: Outcomes = {}
    try:
        for _, element in ElementTree.iterparse(path):
            if element.tag == "testcase":
                # A test that fails, and fails again in teardown, has two elements.
                case = _case(element)
                seen = [outcomes.get(case, Outcome("passed")), *_problems(element)]
                outcomes[case] = max(seen, key=lambda outcome: KINDS.index(outcome.kind))
                element.clear()  # Captured logs are large.
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UsageError(f"{path} is not a whole JUnit report: {error}.") from None
    return outcomes


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and cells of each line that is not blank or a comment.

    There is no quoting, since the parameters in a test's name may hold quotes.
    """
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_REFERENCE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _MAX_REFERENCE_BYTES:
        raise UsageError(f"{path} is no reference file, which has at most 16 MiB.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace")
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if line.strip() and not line.startswith("#"):
            yield number, [cell.strip() for cell in line.split("\t")]


def _parse_row(row: dict[str, str]) -> tuple[Case, Outcome]:
    if not row.keys() >= set(_COLUMNS):
        raise ValueError("expected a module, a test and an outcome, separated by tabs")
    module, kind = row["module"].removesuffix(".py"), row["outcome"].lower()
    if not _MODULE.fullmatch(module):
        raise ValueError(f"{module[:80]!r} is not the name of a module, such as test_101_1")
    if kind not in KINDS:
        raise ValueError(f"the outcome {kind[:80]!r} is none of {', '.join(KINDS)}")
    return Case(module, row["test"]), Outcome(kind)


def _case(element: ElementTree.Element) -> Case:
    """pytest joins folders, module and classes with dots, and starts at its rootdir."""
    owner, name = element.get("classname", ""), element.get("name", "")
    if not owner:
        return Case(name.rpartition(".")[2], "")
    parts = owner.split(".")
    at = max((i for i, part in enumerate(parts) if _MODULE.fullmatch(part)), default=len(parts) - 1)
    return Case(parts[at], "::".join([*parts[at + 1 :], name]))


def _problems(element: ElementTree.Element) -> Iterator[Outcome]:
    for child in element:
        if kind := _JUNIT_KINDS.get(child.tag):
            yield Outcome("xfailed" if child.get("type") == "pytest.xfail" else kind, _cause(child))


def _cause(problem: ElementTree.Element) -> str:
    message, details = problem.get("message", ""), problem.text or ""
    if message == "collection failure":
        raised = re.findall(r"^E +(\S.*)", details, re.MULTILINE)
        message = raised[-1] if raised else details
    elif message == "collection skipped":
        message = details.partition("Skipped: ")[2].rstrip("'\")") or details
    return message.strip().partition("\n")[0]
