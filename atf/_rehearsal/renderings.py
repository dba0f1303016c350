"""A comparison as text, as JSON, and as a page of the report."""

from __future__ import annotations

import json
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from atf._errors import UsageError
from atf._formats.text import visible
from atf._rehearsal.diff import Comparison, Difference
from atf._report import html, storage

JSON_FILE, PAGE = "site-diff.json", "site-diff.html"

_SIGNATURES = {JSON_FILE: r'^\{\s*"site_diff": ', PAGE: storage.SIGNATURES[storage.REPORT]}
_TONES = {"same": "good", "different": "bad", "inconclusive": "doubtful"}
#: What people notice first comes first.
_ORDER = (
    *("start", "jobs", "complaints", "partitions", "nodes", "limits", "licences", "topology"),
    *("files", "settings"),
)


def as_text(comparison: Comparison) -> str:
    lines = [f"{sign} {side}" for sign, side in zip("-+", comparison.sides, strict=True)]
    for section, differences in _sections(comparison):
        lines += ["", f"{section.capitalize()}:", *(f"  {each}" for each in differences)]
    if comparison.scripts:
        lines += [
            "",
            "Scripts compared:",
            *(f"  {n} {how}" for n, how in comparison.scripts.items()),
        ]
    return visible("\n".join([*lines, "", *comparison.doubts, _headline(comparison)]))


def as_json(comparison: Comparison) -> str:
    document = {
        "site_diff": 1,
        "result": comparison.result,
        "sides": [
            {"site": str(side.site.path), "slurm": str(side.runtime.version)}
            for side in comparison.sides
        ],
        "differences": [asdict(each) for _, group in _sections(comparison) for each in group],
        "scripts": comparison.scripts,
        "doubts": comparison.doubts,
    }
    return json.dumps(document, indent=2)


def clear(directory: Path) -> None:
    """Remove an earlier comparison, which must not stand for one that then fails."""
    if stranger := storage.stranger_in(directory, _SIGNATURES):
        raise UsageError(f"{stranger} is not ours to overwrite. Give another --atf-artifacts.")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name in _SIGNATURES:
            (directory / name).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write to {directory}: {error.strerror}.") from None


def write(comparison: Comparison, directory: Path) -> Path:
    """Returns the page."""
    page = html.template("site_diff.html").render(
        comparison=comparison,
        tone=_TONES[comparison.result],
        headline=_headline(comparison),
        sections=_sections(comparison),
    )
    storage.replace_file(directory / JSON_FILE, as_json(comparison) + "\n")
    storage.replace_file(directory / PAGE, page)
    return directory / PAGE


def _sections(comparison: Comparison) -> list[tuple[str, list[Difference]]]:
    ordered = sorted(comparison.differences, key=lambda d: (_ORDER.index(d.section), d.subject))
    return [(name, list(group)) for name, group in groupby(ordered, lambda each: each.section)]


def _headline(comparison: Comparison) -> str:
    if count := len(comparison.differences):
        return f"Different: {count} difference{'s' * (count > 1)}."
    return "Inconclusive." if comparison.doubts else "Same: the twins differ in nothing."
