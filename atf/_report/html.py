"""``report.html``."""

from __future__ import annotations

from pathlib import Path

from jinja2 import Template

from atf._report.record import Run

_PAGE = """<!doctype html><meta charset="utf-8"><h1>{{ run.verdict.result if run.verdict }}</h1>
{% for build in run.builds %}<h2>{{ build.name }}</h2>
{% for case in build.tests %}<p>{{ case.id }}: {{ case.outcome }}{% endfor %}{% endfor %}"""


def render(run: Run, directory: Path) -> str:
    """The page for a record whose evidence is under ``directory``."""
    return str(Template(_PAGE, autoescape=True).render(run=run))
