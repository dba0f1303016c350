"""A judged record as text, JSON, JUnit XML and Markdown, and the files that hold those."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from atf._formats.text import visible
from atf._report import storage
from atf._report.record import Build, Case, Judgement, Run, Verdict
from atf._report.validity import GRAVITY, listing, tally

FORMAT = 1
#: Stands near the top of each file, which tells it from one of the user's.
SIGNATURE = "slurm-atf verdict"

#: Of each build, the tests that are listed and the lines of each one's reason.
_TEXT_TESTS, _TEXT_LINES = 15, 8
_MARKDOWN_TESTS, _MARKDOWN_LINES = 100, 30
_LONGEST_LINE = 300
#: Accepted results that the text only counts.
_ROUTINE = ("skipped", "expected to fail")
#: The heading of a build says as much.
_VERSION_NOTE = re.compile(r"Slurm \S+ \(.* on cluster ")
_PASSES = ("passed", "now passing", "flaky")


def text(run: Run, directory: Path) -> str:
    """For a terminal, where the end is seen first. Evidence is under ``directory``."""
    lines = []
    for build in run.builds:
        lines.append(f"{_title(build)}: {listing(tally(build.cases)) or 'no tests'}")
        findings = [
            (case, judgement)
            for case, judgement in _findings(build)
            if judgement.tone != "good" or judgement.label not in _ROUTINE
        ]
        for case, judgement in findings[:_TEXT_TESTS]:
            details = [
                *_excerpt(judgement.reason, _TEXT_LINES),
                *(f"evidence: {directory / folder}" for folder in _evidence(case)[:1]),
            ]
            lines += [f"  {judgement.label}: {case.id}", *(f"      {line}" for line in details)]
        if findings[_TEXT_TESTS:]:
            lines.append(f"  and {len(findings) - _TEXT_TESTS} more")
        notes = [note for note in build.notes if not _VERSION_NOTE.match(note)]
        lines += [f"  {line}" for line in _excerpt("\n".join(notes), _TEXT_TESTS)]
    if rows := _sightings(run):
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
    verdict = _verdict(run)
    lines += ["", f"Verdict: {verdict.result.upper()}"]
    lines += ["  " + "\n      ".join(_excerpt(reason, _TEXT_LINES)) for reason in verdict.reasons]
    return visible("\n".join(lines)) + "\n"


def as_json(run: Run) -> str:
    verdict = _verdict(run)
    document = {
        "kind": SIGNATURE,
        "format": FORMAT,
        "verdict": verdict.result,
        "reasons": verdict.reasons,
        "cancelled": run.interrupted,
        "builds": [
            {
                "name": build.name,
                "version": build.version,
                "other_versions": build.other_versions,
                "cluster": build.cluster,
                "bug": build.judgement and build.judgement.label,
                "baseline": build.baseline,
                "counts": tally(build.cases),
                "tests": [
                    {
                        "id": case.id,
                        **vars(judgement),
                        "required": case.required,
                        "baseline": case.baseline,
                        "attempts": [attempt.outcome for attempt in case.attempts],
                        "slurm": _versions(case),
                        "evidence": _evidence(case),
                    }
                    for case, judgement in _judged(build)
                ],
            }
            for build in run.builds
        ],
    }
    return json.dumps(document, indent=1) + "\n"


def junit(run: Run) -> str:
    """A suite for each build, after one for the verdict, so that no empty run looks green."""
    verdict = _verdict(run)
    root = ElementTree.Element("testsuites", name=SIGNATURE)
    summary = "\n".join([verdict.result, *verdict.reasons])
    overall = Case("atf::verdict", judgement=Judgement("passed", verdict.tone, summary))
    _add_suite(root, Build("verdict", tests=[overall]), {"verdict": verdict.result})
    for build in run.builds:
        properties = {
            "slurm_version": build.version or "",
            "other_versions": ", ".join(build.other_versions),
            "cluster": build.cluster,
            "backend": build.backend,
            "warp": f"{build.warp:g}",
        }
        _add_suite(root, build, properties)
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{visible(body)}\n'


def markdown(run: Run) -> str:
    """All text of tests and users is in code blocks and spans, where nothing is markup."""
    verdict = _verdict(run)
    blocks = [f"<!-- {SIGNATURE} -->", f"# Verdict: {verdict.result}"]
    if verdict.reasons:
        blocks.append(_fenced("\n".join(verdict.reasons)))
    if rows := _sightings(run):
        cells = ([_code(cell).replace("|", "\\|") if cell else "" for cell in r] for r in rows[1:])
        table = [rows[0], ["---"] * len(rows[0]), *cells]
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in table))
    for build in run.builds:
        blocks += [f"## {_code(_title(build))}", f"{listing(tally(build.cases)) or 'No tests'}."]
        findings = _findings(build)
        for case, judgement in findings[:_MARKDOWN_TESTS]:
            blocks.append(f"**{judgement.label}**: {_code(case.id)}")
            if judgement.reason:
                blocks.append(_fenced(judgement.reason))
        if findings[_MARKDOWN_TESTS:]:
            blocks.append(f"And {len(findings) - _MARKDOWN_TESTS} more, in report.html.")
    return visible("\n\n".join(blocks)) + "\n"


#: By the name of each format but text: its file, and what makes it.
FILES: dict[str, tuple[str, Callable[[Run], str]]] = {
    "json": ("verdict.json", as_json),
    "junit": ("verdict.xml", junit),
    "markdown": ("verdict.md", markdown),
}


def files_in(directory: Path) -> list[Path]:
    """The files of an earlier verdict, and none of the user's that has such a name."""
    paths = (directory / name for name, _ in FILES.values())
    return [path for path in paths if is_ours(path)]


def is_ours(file: Path) -> bool:
    return file.is_file() and not storage.stranger_in(file.parent, {file.name: SIGNATURE})


def _sightings(run: Run) -> list[tuple[str, ...]]:
    """Where a ticket's bug shows: a heading, and a row for each build. Empty for a gate."""
    rows: list[tuple[str, ...]] = []
    for build in run.builds:
        if found := build.judgement:
            tests = [case.id for case, judgement in _judged(build) if judgement.tone == "bad"]
            first = "".join(tests[:1]) + (f" and {len(tests) - 1} more" if tests[1:] else "")
            bug = f"{found.label} {found.reason}".strip()
            rows.append((build.name, build.version or "-", bug, first))
    return [("BUILD", "SLURM", "BUG", "SHOWN BY"), *rows] if rows else []


def _add_suite(root: ElementTree.Element, build: Build, properties: dict[str, str]) -> None:
    suite = ElementTree.SubElement(root, "testsuite", name=build.name)
    _add_properties(suite, properties)
    for case, judgement in _judged(build):
        module, _, name = case.id.partition("::")
        element = ElementTree.SubElement(
            suite,
            "testcase",
            classname=f"{build.name}.{module.removesuffix('.py').replace('/', '.')}",
            name=name or module,
            time=f"{sum(attempt.duration for attempt in case.attempts):.3f}",
        )
        tickets = ", ".join(str(ticket.id) for ticket in case.tickets)
        own = {"ticket": tickets, "evidence": " ".join(_evidence(case))}
        _add_properties(element, own | {"judgement": judgement.label if case.attempts else ""})
        kind = {"bad": "failure", "doubtful": "error", "good": "skipped"}[judgement.tone]
        if kind != "skipped" or judgement.label not in _PASSES:
            message = judgement.reason.partition("\n")[0][:_LONGEST_LINE]
            tracebacks = [f.traceback for attempt in case.attempts for f in attempt.failures]
            outcome = ElementTree.SubElement(element, kind, message=message)
            outcome.text = "\n\n".join([judgement.reason, *tracebacks])
    for key, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(key, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("tests", str(len(suite.findall("testcase"))))


def _add_properties(parent: ElementTree.Element, properties: dict[str, str]) -> None:
    if given := {name: value for name, value in properties.items() if value}:
        holder = ElementTree.SubElement(parent, "properties")
        for name, value in given.items():
            ElementTree.SubElement(holder, "property", name=name, value=value)


def _verdict(run: Run) -> Verdict:
    assert run.verdict
    return run.verdict


def _title(build: Build) -> str:
    slurm = f"Slurm {build.version}" if build.version else "no Slurm ran"
    if others := build.other_versions:
        slurm += f", replaced in tests by {' and '.join(others)}"
    warp = f", warp {build.warp:g}" if build.warp != 1 else ""
    return f"{build.name} ({slurm}{warp})"


def _judged(build: Build) -> Iterator[tuple[Case, Judgement]]:
    return ((case, case.judgement) for case in build.cases if case.judgement)


def _findings(build: Build) -> list[tuple[Case, Judgement]]:
    """All but plain passes, the gravest first."""
    notable = [pair for pair in _judged(build) if pair[1].label != "passed" or pair[1].reason]
    return sorted(notable, key=lambda pair: (GRAVITY[pair[1].tone], pair[1].label in _ROUTINE))


def _versions(case: Case) -> list[str]:
    return list(dict.fromkeys(v for attempt in case.attempts for v in attempt.slurm or ()))


def _evidence(case: Case) -> list[str]:
    return [attempt.evidence for attempt in case.attempts if attempt.evidence]


def _excerpt(reason: str, most: int) -> list[str]:
    lines = reason.splitlines()
    shown = [
        line[:_LONGEST_LINE] + ("..." if line[_LONGEST_LINE:] else "") for line in lines[:most]
    ]
    return shown + (["..."] if lines[most:] else [])


def _fenced(content: str) -> str:
    fence = _backticks(content, 3)
    return "\n".join([f"{fence}text", *_excerpt(content, _MARKDOWN_LINES), fence])


def _code(content: str) -> str:
    ticks = _backticks(content, 1)
    padding = " " if "`" in content else ""
    return f"{ticks}{padding}{' '.join(content.split())}{padding}{ticks}"


def _backticks(content: str, least: int) -> str:
    """More in a row than the content has."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])
