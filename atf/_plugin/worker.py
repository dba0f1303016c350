"""The fork of pytest that lives in a sandbox, where it imports modules and runs their tests."""

from __future__ import annotations

import logging
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import pytest
from _pytest.junitxml import xml_key

from atf._backends.sandbox.backend import SandboxBackend
from atf._backends.sandbox.machine import WORKSPACE, Machine
from atf._backends.sandbox.warp import python as warped_python
from atf._errors import EnvironmentFailure
from atf._plugin import internals, proxies
from atf._plugin.lifecycle import add_backstop
from atf._plugin.link import Gone, Link
from atf._plugin.proxies import Outline

if TYPE_CHECKING:
    from atf._plugin.run import Run

#: Hooks that tell of results. They are called on the host, where reports are written.
_REPORTING_HOOKS = (
    "pytest_runtest_logstart",
    "pytest_runtest_logreport",
    "pytest_runtest_logfinish",
    "pytest_warning_recorded",
)
#: Ctrl-C comes from the terminal and again from the host. Within these seconds it counts once.
_ECHO = 0.5


class Uncollectable(Exception):
    """A module, or a class in it, failed or skipped while it was collected."""


class SandboxWorker:
    """Serves the host's calls. Items are named by their index in ``session.items``."""

    def __init__(self, run: Run, anchor: pytest.Collector, connection: Connection) -> None:
        self._run = run
        self._anchor = anchor
        self._session = anchor.session
        self._link = Link(connection, self)
        self._real: list[pytest.Item] | None = None
        self._last_interrupt = -_ECHO

    def main(self, machine: Machine) -> int:
        """Serve until the host hangs up."""
        signal.signal(signal.SIGINT, self._interrupt)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._backend = SandboxBackend.inside(machine, self._call_outside)
        self._run.move_into(self._backend)
        config = self._run.config
        if machine.has_own_clock:
            warped_python.install(self._backend.clock, machine.project)
        if machine.workspace:
            internals.move_temporary_folders(config, WORKSPACE)
        for finalizers in internals.finalizers(self._session):
            finalizers.clear()  # What the host set up is the host's to tear down.
        for name in _REPORTING_HOOKS:
            for implementation in getattr(config.hook, name).get_hookimpls():
                wraps = implementation.wrapper or implementation.hookwrapper
                if not wraps and implementation.plugin_name != "logging-plugin":  # For log_cli.
                    implementation.function = lambda *_: None
        if junit := config.stash.get(xml_key, None):
            junit.add_global_property = self._record_for_suite  # type: ignore[method-assign]
        self._forwarding = False
        config.pluginmanager.register(self, "atf-worker")  # Replays the warnings so far.
        self._forwarding = True
        with suppress(Gone):
            self._link.serve()
        return 0

    def outline(self, path: Path) -> Outline | dict[str, Any]:
        """A module's outline, or the report of why it has none."""
        with warnings.catch_warnings(record=True) as caught:
            try:
                outline, items = self._collect(path)
            except Uncollectable as failure:
                return self._serialise(failure.args[0])
        for warning in caught:
            self.pytest_warning_recorded(warning, "collect", "", None)
        ranked = list(items)
        internals.group_by_parameters(self._session, ranked)
        for rank, item in enumerate(ranked):
            items[item].rank = rank
        return outline

    def run(self, index: int, following: int | None) -> None:
        """Run a test. With none following, tear everything down."""
        self._backend.start_munge()
        item = self._item(index)
        proxy = self._session.items[index]
        if isinstance(proxy, proxies.Function):
            proxies.pass_on_additions(proxy, item)
        add_backstop(item)
        successor = None if following is None else self._item(following)
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=successor)
        except (KeyboardInterrupt, pytest.exit.Exception):
            try:
                internals.tear_down(self._session)
            except (Exception, pytest.fail.Exception, pytest.skip.Exception):
                logging.exception("Clean-up after the interruption failed")
            raise
        finally:
            self._flush()

    def pytest_runtest_logstart(self) -> None:
        self._tell("started")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        report.user_properties = [(name, proxies.plain(v)) for name, v in report.user_properties]
        answer = self._tell("reported", self._serialise(report))
        self._session.shouldfail, self._session.shouldstop = answer

    def pytest_runtest_logfinish(self) -> None:
        self._tell("finished")

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, when: str, nodeid: str, location: object
    ) -> None:
        if self._forwarding:
            category = warning_message.category
            place = (warning_message.filename, warning_message.lineno)
            text = str(warning_message.message)
            self._tell("warned", category.__module__, category.__name__, text, place, when, nodeid)

    def _item(self, index: int) -> pytest.Item:
        item = self._session.items[index]
        if not isinstance(item, proxies.Function):
            return item
        if self._real is None:
            try:
                with warnings.catch_warnings(record=True):  # They were reported at collection.
                    self._real = list(self._collect(item.path)[1])
            except Uncollectable as failure:
                reason = failure.args[0].longreprtext
                raise EnvironmentFailure(
                    f"A second import of the module failed:\n{reason}"
                ) from None
        # A parameter's id may differ between imports, as when it is random.
        namesakes = (real for real in self._real if real.listnames() == item.listnames())
        position = item.outline.position
        if real := next(namesakes, None) or next(iter(self._real[position:]), None):
            return real
        raise EnvironmentFailure("A second import of the module gave fewer tests than the first.")

    def _collect(self, path: Path) -> tuple[Outline, dict[pytest.Item, Outline]]:
        items: dict[pytest.Item, Outline] = {}

        def visit(node: pytest.Item | pytest.Collector) -> Outline:
            if isinstance(node, pytest.Item):
                outline = Outline.of(node)
                outline.position = len(items)
                items[node] = outline
                return outline
            report = node.ihook.pytest_make_collect_report(collector=node)
            if not report.passed:
                raise Uncollectable(report)
            outline = Outline.of(node)
            outline.children = [visit(child) for child in report.result]
            return outline

        self._run.context().module = path
        hooks = self._session.gethookproxy(path)
        return visit(
            hooks.pytest_pycollect_makemodule(module_path=path, parent=self._anchor)
        ), items

    def _serialise(self, report: pytest.TestReport | pytest.CollectReport) -> dict[str, Any]:
        config = self._run.config
        data: dict[str, Any] = config.hook.pytest_report_to_serializable(
            config=config, report=report
        )
        data.pop("call", None)
        return data

    def _record_for_suite(self, name: str, value: object) -> None:
        self._tell("recorded_for_suite", name, str(value))

    def _call_outside(self, function: Callable[[], object]) -> Any:
        return self._tell("call", function)

    def _tell(self, method: str, *arguments: object) -> Any:
        self._flush()
        return self._link.call(method, *arguments)

    def _flush(self) -> None:
        for stream in (sys.__stdout__, sys.__stderr__):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()  # type: ignore[union-attr]

    def _interrupt(self, *_: object) -> None:
        if monotonic() - self._last_interrupt > _ECHO:
            self._last_interrupt = monotonic()
            raise KeyboardInterrupt
