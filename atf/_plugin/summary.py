"""What the end of a run says and saves, from notes that travel on test reports.

A report is all that comes back from a sandbox or from an xdist worker on another machine.
"""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path
from typing import TypedDict

import pytest

from atf._plugin.options import Settings

#: The key in pytest's cache under which each module's last duration is kept, for scheduling.
DURATIONS = "atf/durations"
#: Characters of a test's id that go into the name of its evidence folder.
_LONGEST_NAME = 150


class Notes(TypedDict, total=False):
    #: Lines for the closing summary. Each is printed once.
    lines: list[str]
    #: The text of logs and config files, by file name.
    evidence: dict[str, str]
    #: The test has left its sandbox beyond repair, so the next needs a new one.
    sandbox_is_spent: bool


def notes_of(report: pytest.TestReport) -> Notes:
    notes: Notes = vars(report).setdefault("atf", {})
    return notes


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._lines: dict[str, None] = {}
        self._folders: dict[str, Path] = {}
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if "atf" not in vars(report) or hasattr(self._config, "workerinput"):
            return
        self._seconds[report.nodeid.partition("::")[0]] += report.duration
        notes = notes_of(report)
        self._lines.update(dict.fromkeys(notes.get("lines", ())))
        if evidence := notes.pop("evidence", None):
            self._save(report.nodeid, evidence)

    def pytest_sessionfinish(self) -> None:
        if self._seconds and (cache := getattr(self._config, "cache", None)):
            cache.set(DURATIONS, cache.get(DURATIONS, {}) | self._seconds)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in self._lines:
            terminalreporter.write_line(f"slurm-atf: {line}")

    def _save(self, test: str, evidence: dict[str, str]) -> None:
        root = Settings(self._config).artifacts
        assert root
        folder = root / re.sub(r"[^\w.-]+", "_", test).strip("._")[:_LONGEST_NAME]
        if test not in self._folders and folder in self._folders.values():
            folder = folder.with_name(f"{folder.name}-{len(self._folders)}")
        folder = self._folders.setdefault(test, folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in evidence.items():
                (folder / Path(name).name).write_text(text, encoding="utf-8")
        except OSError as error:
            self._lines[f"evidence was not saved: {error}. Choose another --atf-artifacts."] = None
        else:
            self._lines[f"evidence is in {root}"] = None
