"""The progress of a fetch, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn


class Display:
    """One live line on a terminal, and a plain line for each step anywhere else."""

    def __init__(self, title: str, live: Progress | None) -> None:
        self._title = title
        self._live = live
        if live:
            self._task = live.add_task(title)

    def step(self, text: str) -> None:
        """Say what is being done now."""
        if self._live:
            self._live.update(self._task, description=f"{self._title}: {text}")
        else:
            self.note(text)

    def note(self, text: str) -> None:
        """Print a line that stays."""
        print(f"atf: {self._title}: {text}", file=sys.stderr, flush=True)


@contextmanager
def display(title: str) -> Iterator[Display]:
    """Show progress under ``title`` while the block runs."""
    if not sys.stderr.isatty():
        yield Display(title, None)
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as live:
        yield Display(title, live)
