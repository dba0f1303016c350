"""``report.html``: one file that needs no network, and in which all text stays text."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from atf._formats.text import span
from atf._report import matrix, picture
from atf._report.exhibits import Exhibits
from atf._report.record import Run

#: Control characters, lone surrogates, and marks that would reverse the text around them.
_INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def render(run: Run, directory: Path) -> str:
    """The page for a record whose evidence is under ``directory``. Missing evidence is noted."""
    environment = Environment(
        loader=PackageLoader("atf._report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"span": span, "url": lambda path: quote(path, errors="replace")}
    rows = matrix.rows_of(run)
    cells = [cell for row in rows for cell in row.cells if cell]
    entries = [entry for cell in cells for entry in cell.entries]
    return environment.get_template("report.html").render(
        run=run,
        verdict=run.verdict or matrix.headline(run),
        rows=rows,
        cells=cells,
        entries=entries,
        tally=matrix.tally,
        exhibits=Exhibits(directory, sum(bool(entry.attempt.evidence) for entry in entries)),
        picture=picture,
    )


def _visible(value: object) -> object:
    if type(value) is not str:
        return value
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], value.replace("\r\n", "\n"))
