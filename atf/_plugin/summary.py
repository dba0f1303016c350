"""What a run says about itself on the terminal, and when it is recorded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from time import time
from typing import TYPE_CHECKING, Any

import pytest

from atf._plugin.notes import DURATIONS, PROBLEMS, Course, Notes, Report
from atf._plugin.options import Settings

if TYPE_CHECKING:
    from atf._plugin.recorder import Recorder

#: Real seconds between two lines of progress, at least.
PROGRESS_EVERY = 30.0


class Summary:
    """Follows every run, in the process that has the terminal, and acts only on one that uses atf.

    A run is recorded from its start under ``--atf-artifacts``, and else once such a test fails.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._course = Course()
        self._recorder: Recorder | None = None
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._finished = 0
        self._failed: set[str] = set()
        self._last_progress = self._course.began

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Any:
        self._course.session = session
        if Settings(self._config).artifacts:
            self._record()
        return (yield)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._add(report)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._select([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        if not self._course.selected:
            self._select(ids)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._course.running[nodeid] = time()

    @pytest.hookimpl(tryfirst=True)  # Ahead of the JUnit writer, which takes the properties.
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if "build" in vars(report).get("atf", ()):
            self._seconds[report.nodeid.partition("::")[0]] += report.duration
        if report.when not in ("setup", "call"):
            self._course.running.pop(report.nodeid, None)
        self._add(report)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        self._finished += 1
        is_due = time() - self._last_progress >= PROGRESS_EVERY
        if is_due and self._seconds and self._finished < len(self._course.selected):
            from atf._plugin.terminal import show_progress

            self._last_progress = time()
            show_progress(self._config, self._course, self._finished, len(self._failed))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._course.ending = excinfo.value

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._course.ending = excinfo.value

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._course.problems += getattr(node, "workeroutput", {}).get(PROBLEMS, ())

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._course.problems:
            session.exitstatus = pytest.ExitCode.INTERNAL_ERROR
        if self._seconds and (cache := getattr(self._config, "cache", None)):
            cache.set(DURATIONS, cache.get(DURATIONS, {}) | self._seconds)

    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter, exitstatus: int
    ) -> None:
        lines = [*self._course.lines, *self._course.problems]
        is_wanted = exitstatus == pytest.ExitCode.OK and not self._config.getoption("no_summary")
        if self._recorder and self._recorder.path and is_wanted:
            lines.append(f"report: {self._recorder.path / 'report.html'}")
        for line in lines:
            terminalreporter.write_line(f"slurm-atf: {line}")

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        """The one hook that comes however the run ends, and after pytest's last line."""
        if self._recorder:
            self._recorder.close()

    def _select(self, ids: Sequence[str]) -> None:
        self._course.selected = ids
        if self._recorder:
            self._recorder.write_provisional()

    def _add(self, report: Report) -> None:
        notes: Notes = vars(report).get("atf", {})
        self._course.lines.update(dict.fromkeys(notes.get("lines", ())))
        if report.failed:
            self._failed.add(report.nodeid)
            if "build" in notes or report.nodeid.partition("::")[0] in self._seconds:
                self._record()
        self._course.reports.append(report)
        if self._recorder:
            self._recorder.catch_up()

    def _record(self) -> None:
        if self._recorder is None and not self._config.getoption("collectonly"):
            from atf._plugin.recorder import Recorder

            self._recorder = Recorder(self._config, self._course)
