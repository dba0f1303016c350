"""Our few lines among pytest's: progress, and what to do next."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from time import time
from typing import TYPE_CHECKING

import pytest

from atf._formats.text import span
from atf._plugin import internals

if TYPE_CHECKING:
    from atf._plugin.notes import Course
    from atf._report.record import Run


def show_progress(config: pytest.Config, course: Course, finished: int, failed: int) -> None:
    line = f"{finished} of {len(course.selected)} tests after {span(time() - course.began)}"
    if failed:
        line += f", {failed} failed"
    if test := next(iter(course.running), None):
        line += f"; longest running: {test} ({span(time() - course.running[test])})"
    _say(config, [line])


def show_ending(
    config: pytest.Config,
    run: Run,
    folder: Path | None,
    reruns: Mapping[str, str],
    complaints: Iterable[str],
) -> None:
    """``folder`` holds the report, and ``reruns`` has the command for each evidence folder."""
    if config.getoption("no_summary", False):  # As under `atf gate`, which has its own ending.
        _say(config, complaints)
        return
    (build,) = run.builds
    bad = [attempt for _, attempt in build.attempts() if attempt.is_bad]
    first = next((attempt.evidence for attempt in bad if attempt.evidence), "")
    lines = list(complaints)
    if left := sum(case.outcome in ("not run", "interrupted") for case in build.tests):
        lines.append(f"{left} of {len(build.tests)} tests did not finish.")
    if folder and build.exit_status != pytest.ExitCode.OK:  # A pass ends with pytest's line.
        lines.append(f"report: {folder / 'report.html'}")
        if first:
            others = f" (and {len(bad) - 1} more beside it)" if bad[1:] else ""
            lines.append(f"evidence: {folder / first}{others}")
    causes = {failure.cause for attempt in bad for failure in attempt.failures[:1]}
    is_fatal = build.problems and build.exit_status == pytest.ExitCode.INTERNAL_ERROR
    if causes == {"environment"} or is_fatal:
        cluster = "" if build.cluster == "sandbox" else f" --atf-cluster {build.cluster}"
        lines.append(f"the environment broke, not Slurm. Check it with `atf doctor{cluster}`.")
    if rerun := reruns.get(first):
        lines.append(f"next: rerun {'the first failure' if bad[1:] else 'it'} with: {rerun}")
    elif run.interrupted:
        lines.append("next: the run was interrupted, so start it again.")
    _say(config, lines)


def _say(config: pytest.Config, lines: Iterable[str]) -> None:
    reporter = config.pluginmanager.getplugin("terminalreporter")
    if reporter is None:
        return
    with suppress(OSError, ValueError, RuntimeError):  # Closed, or in use when a signal came.
        reporter.ensure_newline()
        if internals.is_in_mid_line(reporter):
            reporter.line("")
        for line in lines:
            reporter.line(f"slurm-atf: {line}")
        reporter.flush()
