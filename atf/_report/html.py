"""``report.html``: one file that needs no network, and in which all text stays text."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from atf._formats.text import span, visible
from atf._report import matrix, picture, storage
from atf._report.excerpts import Excerpts
from atf._report.record import Run


def write(run: Run, directory: Path) -> None:
    """Write ``run.json`` and ``report.html``. Raises ``OSError`` if the folder cannot take them."""
    storage.write_record(run, directory)
    storage.replace_file(directory / storage.REPORT, render(run, directory))


def render(run: Run, directory: Path) -> str:
    """The page for a record whose evidence is under ``directory``. Missing evidence is noted."""
    rows = matrix.rows_of(run)
    cells = [cell for row in rows for cell in row.cells if cell]
    entries = [entry for cell in cells for entry in cell.entries]
    return template("report.html").render(
        run=run,
        verdict=run.verdict or matrix.headline(run),
        rows=rows,
        notes=matrix.notes_of(run, rows),
        cells=cells,
        entries=entries,
        tally=matrix.tally,
        excerpts=Excerpts(directory, sum(bool(entry.attempt.evidence) for entry in entries)),
        picture=picture,
    )


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("atf._report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"span": span, "url": lambda path: quote(path, errors="replace")}
    return environment.get_template(name)


def _visible(value: object) -> object:
    return visible(value.replace("\r\n", "\n")) if type(value) is str else value
