"""A sandbox with its worker, as the host's pytest holds it."""

from __future__ import annotations

import faulthandler
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Pipe
from typing import TYPE_CHECKING, Any, Literal

import pytest
from _pytest.junitxml import xml_key

from atf._backends import notices
from atf._backends.sandbox.machine import REMAINS, WORKSPACE, Machine
from atf._backends.sandbox.namespaces import Sandbox
from atf._plugin.evidence import attach_remains
from atf._plugin.link import Link
from atf._plugin.notes import notes_of
from atf._plugin.worker import SandboxWorker

if TYPE_CHECKING:
    from atf._plugin.run import Run

#: Ctrl-C asks the worker to clean up. Pressed this often in one test, it no longer asks.
_IMPATIENCE = 3


class Kept(Exception):
    """A test failed and its sandbox was left up, so its teardown will not run."""


class WorkerHandle:
    def __init__(self, run: Run, module: pytest.Collector, machine: Machine) -> None:
        assert isinstance(module.parent, pytest.Collector)
        self.anchor = anchor = module.parent
        self.module = module.path
        self._run = run
        self._config = run.config
        self._workspace = machine.workspace
        self._notices = notices.about(machine)
        self.is_spent = False
        self._phases: list[str] = []
        own_end, workers_end = Pipe()

        def move_in() -> int:
            own_end.close()
            return SandboxWorker(run, anchor, workers_end).main(machine)

        self._flush()
        # A fork would wait for ever to cancel the watchdog thread of faulthandler_timeout.
        faulthandler.cancel_dump_traceback_later()
        with workers_end:
            self.sandbox = Sandbox(machine, move_in)
        self._link = Link(own_end, self)

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the worker, and serve its calls meanwhile."""
        self._flush()
        with self._relaying_signals():
            return self._link.call(method, *arguments)

    def end(self) -> None:
        self._link.close()
        self.sandbox.close()

    def begin(self, item: pytest.Item) -> None:
        self._item = item
        self._phases = []

    def conclude(self, failure: str | None) -> None:
        """Finish the reports of a test that the worker did not."""
        if "start" not in self._phases:
            self.started()
        if failure:
            phase: Literal["setup", "call", "teardown"] = "call"
            if "call" in self._phases or "setup" not in self._phases:
                phase = "teardown" if "call" in self._phases else "setup"
            self._report(phase, failure)
        if "teardown" not in self._phases:
            self._report("teardown", None)
        self.finished()

    def deserialise(self, data: dict[str, Any]) -> Any:
        return self._config.hook.pytest_report_from_serializable(config=self._config, data=data)

    # The worker's calls.

    def started(self) -> None:
        self._phases.append("start")
        item = self._item
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)

    def reported(self, data: dict[str, Any]) -> tuple[object, object]:
        report = self.deserialise(data | {"nodeid": self._item.nodeid})
        self.is_spent |= "atf" in data and notes_of(report).get("sandbox_is_spent", False)
        if self._notices:
            notes_of(report).setdefault("lines", []).extend(self._notices)
        keep = report.failed and self._run.settings.keep
        if report.failed:
            report.sections.append(("Sandbox", f"{WORKSPACE} is {self._workspace} on the host."))
        if keep:
            self.sandbox.release()
            pid = self.sandbox.pid
            notes_of(report).setdefault("lines", []).append(
                f"the sandbox of {report.nodeid} is still up. "
                f"Enter it with `atf shell --enter {pid}`, and end it with `kill {pid}`."
            )
        self._log(report)
        if keep:
            raise Kept
        session = self._item.session
        return session.shouldfail, session.shouldstop

    def finished(self) -> None:
        item = self._item
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def warned(
        self, module: str, name: str, text: str, place: tuple[str, int], when: str, nodeid: str
    ) -> None:
        category = getattr(sys.modules.get(module), name, None) or type(name, (Warning,), {})
        message = warnings.WarningMessage(text, category, *place)
        self._config.hook.pytest_warning_recorded.call_historic(
            kwargs={"warning_message": message, "when": when, "nodeid": nodeid, "location": None}
        )

    def recorded_for_suite(self, name: str, value: str) -> None:
        self._config.stash[xml_key].add_global_property(name, value)

    def call(self, function: Callable[[], object]) -> object:
        return function()

    def _report(self, phase: Literal["setup", "call", "teardown"], failure: str | None) -> None:
        item = self._item
        report = pytest.TestReport(
            item.nodeid,
            item.location,
            dict.fromkeys(item.keywords, 1),
            "failed" if failure else "passed",
            failure,
            phase,
        )
        if capture := self._config.pluginmanager.getplugin("capturemanager"):
            streams = zip(("stdout", "stderr"), capture.read_global_capture(), strict=True)
            report.sections += [
                (f"Captured {name} {phase}", text) for name, text in streams if text
            ]
        if failure and self._workspace:
            attach_remains(report, self._workspace / REMAINS)
        self._log(report)

    def _log(self, report: pytest.TestReport) -> None:
        self._phases.append(report.when)
        self._item.ihook.pytest_runtest_logreport(report=report)
        self._flush()

    def _flush(self) -> None:
        """Keep our output ahead of the worker's, and out of its copy of the buffer."""
        if terminal := self._config.pluginmanager.getplugin("terminalreporter"):
            terminal.flush()

    @contextmanager
    def _relaying_signals(self) -> Iterator[None]:
        interrupts = 0

        def interrupt(*_: object) -> None:
            nonlocal interrupts
            interrupts += 1
            if interrupts >= _IMPATIENCE and not self._config.getoption("usepdb", False):
                raise KeyboardInterrupt
            self.sandbox.signal_worker(signal.SIGINT)

        def terminate(*_: object) -> None:
            self.sandbox.close()
            signal.signal(signal.SIGTERM, previous[signal.SIGTERM])
            signal.raise_signal(signal.SIGTERM)

        handlers = {signal.SIGINT: interrupt, signal.SIGTERM: terminate}
        if threading.current_thread() is not threading.main_thread():
            handlers = {}
        previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
