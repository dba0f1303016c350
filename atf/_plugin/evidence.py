"""Taking evidence in the process that runs a test, and putting it on the test's report."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from atf._cluster.recovery.evidence.window import Window
from atf._errors import Unavailable
from atf._plugin import internals
from atf._plugin.notes import Report, notes_of

if TYPE_CHECKING:
    from atf._cluster.engine import Engine
    from atf._cluster.recovery.evidence.findings import Findings
    from atf._report.redaction import Redactor

_QUOTED_LINES = 15
_QUOTED_WIDTH = 400
#: Characters of captured output: in the evidence, and in each part that pytest shows.
_MOST_OUTPUT, _MOST_SHOWN = 1 << 20, 4 << 20
#: Failures of one test that get the cluster's files. Subtests may fail by the hundred.
_MOST_PER_TEST = 3
#: pytest-timeout's signal may arrive anywhere, and raises the second.
_FAILURES = (Exception, pytest.fail.Exception)
_NOT_FAILURES = (Unavailable, pytest.skip.Exception, pytest.xfail.Exception, pytest.exit.Exception)


class EvidenceCollector:
    """Watches one test after another. A test that passes costs it no command and no import."""

    def __init__(self) -> None:
        self._engine: Engine | None = None
        self._window: Window | None = None
        #: The last exception for which the cluster was examined, and what was found.
        self._taken: tuple[BaseException | None, Findings] | None = None
        self._is_tearing_down = self._is_taken_in_teardown = False
        self._left = _MOST_PER_TEST
        self._has_failed = False
        self._redactor: Redactor | None = None

    def begin(self, engine: Engine | None) -> None:
        """A test or an import begins, which uses this cluster."""
        if engine is not self._engine:
            self._taken = None
        self._engine, self._window = engine, Window(engine) if engine else None
        self._is_tearing_down = self._is_taken_in_teardown = False
        self._left, self._has_failed = _MOST_PER_TEST, False
        if engine:
            engine.undo.before_undoing_for = self.take

    def watch_teardown(self, item: pytest.Item) -> None:
        """pytest reports a fixture's error only when all fixtures have ended, ours included."""
        self._is_tearing_down = True
        if self._engine:
            for finalizers in internals.finalizers(item.session):
                finalizers[:] = [
                    each if isinstance(each, _Watched) else _Watched(each, self.take)
                    for each in finalizers
                ]

    def take(self, error: BaseException | None) -> None:
        """Examine the cluster now, for an exception that may come to fail the test."""
        is_failure = error is None or isinstance(error, _FAILURES)
        if not (self._engine and self._window and is_failure and self._left > 0):
            return
        if isinstance(error, _NOT_FAILURES) or self._findings_for(error):
            return
        from atf._cluster.recovery.evidence.findings import Findings
        from atf._cluster.recovery.evidence.gather import gather

        try:
            findings = gather(self._engine, self._window)
        except Exception as problem:
            now, events = self._engine.clock.time(), self._engine.session.events.all()
            gaps = [f"Missing the cluster's files: {problem!r}"]
            findings = Findings(self._window.began, now, events, gaps=gaps)
        self._taken, self._is_taken_in_teardown = (error, findings), self._is_tearing_down

    def attach(self, report: Report, error: BaseException | None, module: Path) -> None:
        """Note a failure, expected or not. Whatever goes wrong here, the report stands."""
        try:
            self._attach(report, error, module)
        except _FAILURES as problem:
            line = f"the evidence of {report.nodeid} is incomplete: {problem!a}"
            notes_of(report).setdefault("lines", []).append(line)

    def censor_output(self, report: Report) -> None:
        """Also after the failure, since JUnit XML takes a test's output from its last report."""
        self._has_failed = self._has_failed or report.failed
        if self._has_failed and self._engine and self._redactor:
            _censor_sections(report, self._redactor)

    def _attach(self, report: Report, error: BaseException | None, module: Path) -> None:
        from atf._plugin.failures import censor, describe, printable
        from atf._report import evidence
        from atf._report.redaction import Redactor

        notes = notes_of(report)
        notes["path"] = printable(str(module))
        redact = self._redactor = self._redactor or Redactor()
        output, findings = _output_of(report), None
        try:
            redact.learn_variables(os.environ)
            redact.learn([report.longreprtext[-_MOST_OUTPUT:], output])
            if report.failed:
                self.take(error)
                findings = self._findings_for(error) if self._left > 0 else None
                self._left -= 1
            if findings:
                evidence.learn_secrets(redact, findings.events, findings)
            elif self._engine:
                evidence.learn_secrets(redact, self._engine.session.events.all(), None)
        finally:
            if error is not None:
                notes["failure"] = asdict(describe(report, error, module, redact))
        if report.failed:
            files = evidence.files_of(findings, redact) if findings else {}
            files |= {"output.txt": redact(output)} if output else {}
            notes["evidence"] = {printable(name): printable(text) for name, text in files.items()}
            _quote_log(report, files.get("slurmctld.log", ""))
        if self._engine:
            censor(report, redact)

    def _findings_for(self, error: BaseException | None) -> Findings | None:
        """Also for the error of a module's fixture, which pytest raises again for every test."""
        from atf._plugin.failures import chain

        if self._taken is None:
            return None
        earlier, findings = self._taken
        if self._is_tearing_down:
            return findings if self._is_taken_in_teardown else None
        if error is None:
            is_current = self._window and findings.began == self._window.began
            return findings if earlier is None and is_current else None
        return findings if any(each is earlier for each in chain(error)) else None


class _Watched:
    """A finalizer whose failure is seen before the next one runs."""

    def __init__(self, finalizer: Callable[[], object], seen: Callable[[BaseException], None]):
        self._finalizer = finalizer
        self._seen = seen

    def __call__(self) -> None:
        try:
            self._finalizer()
        except _FAILURES as error:
            with suppress(*_FAILURES):
                self._seen(error)
            raise


def attach_remains(report: Report, folder: Path) -> None:
    """For a test whose process has died: what its sandbox left in a folder, which is removed."""
    from atf._report import evidence
    from atf._report.redaction import Redactor

    files = {"output.txt": output} if (output := _output_of(report)) else {}
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            files[path.name] = path.read_bytes().decode(errors="replace")
    shutil.rmtree(folder, ignore_errors=True)
    redact = Redactor()
    redact.learn_variables(os.environ)
    redact.learn(files.values())
    most = evidence.fair_share(map(len, files.values()), evidence.MOST_IN_FOLDER)
    files = {name: redact(evidence.last_lines(text, most)) for name, text in files.items()}
    notes_of(report)["evidence"] = files
    _censor_sections(report, redact)
    _quote_log(report, files.get("slurmctld.log", ""))


def _output_of(report: Report) -> str:
    from atf._report.evidence import last_lines

    output = "".join(f"--- {title} ---\n{text}\n" for title, text in report.sections)
    return last_lines(output, _MOST_OUTPUT)


def _censor_sections(report: Report, redact: Redactor) -> None:
    from atf._report.evidence import last_lines

    for position, (title, text) in enumerate(report.sections):
        end = last_lines(text, _MOST_SHOWN)
        cut = f"[{len(text) - len(end)} characters left out]\n" if end != text else ""
        report.sections[position] = title, cut + redact(end)


def _quote_log(report: Report, log: str) -> None:
    if lines := [line[:_QUOTED_WIDTH] for line in log.split("\n")[-_QUOTED_LINES - 1 : -1]]:
        report.sections.append(("End of slurmctld's log", "\n".join(lines)))
