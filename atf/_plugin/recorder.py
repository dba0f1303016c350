"""Saving evidence as it arrives, and the run's record and report at its end."""

from __future__ import annotations

import os
import shlex
import signal
import threading
from collections import Counter
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any

import pytest

from atf._errors import UsageError
from atf._plugin import attempts, internals, marks, terminal
from atf._plugin.notes import Course, Notes, Report
from atf._plugin.options import Settings
from atf._plugin.rerun import rerun_command
from atf._report import storage
from atf._report.folders import RERUN, SUMMARY, RunFolder, summary_of
from atf._report.record import Attempt, Build, Case, Run, Ticket
from atf._report.redaction import redact

if TYPE_CHECKING:
    from atf._plugin.run import Run as PluginRun
    from atf._plugin.selection import Selector

#: In pytest's temporary directory, of which it keeps the last three.
_DEFAULT_FOLDER = "atf-artifacts"
_STOPPED_BY_US = "slurm-atf: "


class Recorder:
    """Nothing that goes wrong here changes a test's outcome or pytest's exit status."""

    def __init__(self, config: pytest.Config, course: Course) -> None:
        self._config = config
        self._course = course
        self._settings = Settings(config)
        self._build = Build("", cluster=self._settings.cluster)
        self._cases: dict[str, Case] = {}
        self._seen = 0
        #: The folders that hold a cluster's files already.
        self._filled: set[str] = set()
        self._properties: dict[str, list[tuple[str, object]]] = {}
        #: The command for each evidence folder.
        self._reruns: dict[str, str] = {}
        self._complaints: dict[str, None] = {}
        self._folder = self._open_folder()
        self._pid = os.getpid()
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._terminated)

    @property
    def path(self) -> Path | None:
        """The run's folder, as it is shown to the user."""
        if self._folder is None:
            return None
        path, here = self._folder.path, self._config.invocation_params.dir
        return path.relative_to(here) if path.is_relative_to(here) else path

    def catch_up(self) -> None:
        """Take in the reports that have come since the last call."""
        for report in self._course.reports[self._seen :]:
            self._seen += 1
            self._add(report)

    def write_provisional(self) -> None:
        """What a run leaves if it is killed outright."""
        if self._folder:
            with suppress(OSError):
                storage.write_record(self._record(interrupted=True), self._folder.path)

    def close(self, *, interrupted: bool = False) -> None:
        from atf._report import html  # Jinja is slow to import.

        if signal.getsignal(signal.SIGTERM) == self._terminated:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.catch_up()
        record = self._record(interrupted=True) if interrupted else self._final_record()
        folder = self.path
        if self._folder:
            try:
                html.write(record, self._folder.path)
            except Exception as error:
                self._complaints[f"the report was not written: {error}"] = None
                folder = None
        terminal.show_ending(self._config, record, folder, self._reruns, self._complaints)

    def _terminated(self, *_: object) -> None:
        try:
            if os.getpid() == self._pid:  # A fork inherits this handler.
                self.close(interrupted=True)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    def _open_folder(self) -> RunFolder | None:
        if chosen := self._settings.artifacts:
            try:
                return RunFolder(chosen)
            except OSError as error:
                self._complaints[f"{chosen} cannot hold evidence: {error.strerror}."] = None
        try:
            run = self._plugin_run()
            factory = internals.temporary_folders(self._config)
            return RunFolder(((run and run.basetemp) or factory.getbasetemp()) / _DEFAULT_FOLDER)
        except (OSError, AttributeError) as error:
            self._complaints[f"evidence was not saved: {error}. Give --atf-artifacts DIR."] = None
            return None

    def _plugin_run(self) -> PluginRun | None:
        run: PluginRun | None = self._config.pluginmanager.getplugin("atf-run")
        return run

    def _add(self, report: Report) -> None:
        notes: Notes = vars(report).get("atf", {})
        if "build" in notes and not self._build.backend:
            vars(self._build).update(notes["build"])
        if isinstance(report, pytest.CollectReport):
            self._build.uncollected.append(case := Case(report.nodeid))
        else:
            case = self._cases.setdefault(report.nodeid, Case(report.nodeid))
        attempt = attempts.add_report(case, report)
        if attempts.has_failed(report) and self._folder:
            try:
                self._save(self._folder, case, attempt, report, notes)
            except OSError as error:
                self._complaints[f"some evidence was not saved: {error.strerror}."] = None
        notes.pop("evidence", None)
        if isinstance(report, pytest.TestReport):
            self._add_properties(report, attempt)

    def _save(
        self, root: RunFolder, case: Case, attempt: Attempt, report: Report, notes: Notes
    ) -> None:
        folder = attempt.evidence = attempt.evidence or root.new_folder(case.id)
        is_fetched = self._build.origin.startswith("debian:") and self._build.backend == "sandbox"
        version = (is_fetched and self._build.version) or ""
        command = rerun_command(self._config, case.id, notes.get("path"), version)
        self._reruns[folder] = command
        here = shlex.quote(str(self._config.invocation_params.dir))
        script = f'#!/bin/sh\ncd {here} || exit\nexec {command} "$@"\n'
        root.save(folder, {SUMMARY: summary_of(self._build, case, attempt, command), RERUN: script})
        if files := notes.get("evidence"):
            if folder in self._filled:
                folder += f"/{len(attempt.failures)}-{attempt.failures[-1].phase}"
            self._filled.add(folder)
            root.save(folder, files)
        if root.is_full:
            self._complaints["evidence has passed 1 GiB, so later failures have no logs."] = None

    def _add_properties(self, report: pytest.TestReport, attempt: Attempt) -> None:
        """JUnit takes those of the teardown. They are missing if the test's process has died."""
        if report.when == "setup":
            self._properties[report.nodeid] = report.user_properties
        elif report.when != "call":
            properties = self._properties.pop(report.nodeid, [])
            report.user_properties = list(report.user_properties or properties)
            if attempt.evidence and self._folder and "slurm_version" in dict(properties):
                path = self._folder.path / attempt.evidence
                report.user_properties.append(("evidence", str(path)))

    def _record(self, *, interrupted: bool) -> Run:
        build, course = self._build, self._course
        for test in course.running:
            self._cases.setdefault(test, Case(test, [Attempt("interrupted")]))
        ids = dict.fromkeys([*course.selected, *self._cases])
        build.tests = [self._cases.get(test) or Case(test) for test in ids]
        self._put_worst_namesake_last()
        self._add_unreported_tickets()
        self._describe_build()
        build.notes = [redact(line) for line in course.lines]
        command = shlex.join(["pytest", *map(str, self._config.invocation_params.args)])
        started = datetime.fromtimestamp(course.began, timezone.utc).isoformat(timespec="seconds")
        return Run([build], redact(command), started, round(time() - course.began, 3), interrupted)

    def _final_record(self) -> Run:
        session, ending, run = self._course.session, self._course.ending, self._plugin_run()
        stop = str((session and session.shouldstop) or "")
        # Its subclasses are for pytest's and xdist's own reasons to stop, such as -x.
        interrupted = type(ending) is KeyboardInterrupt or "keyboard-interrupt" in stop
        record = self._record(interrupted=interrupted)
        problems = [stop.partition(_STOPPED_BY_US)[2], *(run.notes if run else ())]
        problems += self._course.problems
        if isinstance(ending, pytest.exit.Exception):
            problems.append(ending.msg.removeprefix(_STOPPED_BY_US))
        elif isinstance(ending, Exception):
            problems.append(f"pytest failed: {type(ending).__name__}: {ending}")
        status = self._build.exit_status = int(session.exitstatus) if session else None
        problems = [redact(problem) for problem in dict.fromkeys(problems) if problem]
        if status == pytest.ExitCode.USAGE_ERROR and not problems:
            problems.append("pytest refused an option or a path. Its output says which.")
        is_whole = status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if is_whole and not (ending or self._course.problems):
            self._build.notes += problems
        else:
            self._build.problems = problems
        return record

    def _put_worst_namesake_last(self) -> None:
        """Tests outside the rootdir may share an id. One's pass is no rerun of another."""
        counts = Counter(self._course.selected)
        for case in self._build.tests:
            if counts[case.id] > 1:
                unrun = counts[case.id] - len(case.attempts)
                case.attempts += [Attempt("interrupted") for _ in range(unrun)]
                case.attempts.sort(key=lambda each: (each.is_bad, each.outcome != "passed"))

    def _add_unreported_tickets(self) -> None:
        """Of tests that never ran. xdist's controller has no items to ask."""
        items = {item.nodeid: item for item in getattr(self._course.session, "items", ())}
        for case in self._build.tests:
            if not case.tickets and case.id in items:
                with suppress(UsageError):
                    case.tickets = [Ticket(**t.fields) for t in marks.tickets_of(items[case.id])]

    def _describe_build(self) -> None:
        build, run = self._build, self._plugin_run()
        runtime: Any = run and vars(run).get("runtime")
        if runtime and not build.version:
            build.version, build.origin = str(runtime.version), runtime.origin
            build.backend = "sandbox"
        selector: Selector | None = self._config.pluginmanager.getplugin("atf-selection")
        if selector and selector.shard:
            build.shard, build.deselected = selector.shard, selector.deselected
        with suppress(pytest.UsageError):
            build.warp = self._settings.warp
        name = build.version or self._settings.slurm or "Slurm"
        build.name = name if build.cluster == "sandbox" else f"{name} on {build.cluster}"
