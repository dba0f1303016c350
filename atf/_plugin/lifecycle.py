"""What happens around each module, class and test, in the process that runs them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from atf._backends.base import Sharing
from atf._backends.choice import SANDBOX
from atf._backends.sandbox.backend import SandboxBackend
from atf._cluster.core.undo import Scope
from atf._cluster.engine import Engine
from atf._compat import lifecycle as flat
from atf._compat.context import Context
from atf._errors import DaemonError, Unavailable, UsageError
from atf._plugin import detection, internals, marks
from atf._plugin.evidence import EvidenceCollector
from atf._plugin.health import HealthHooks, ModuleHealth
from atf._plugin.notes import notes_of
from atf._plugin.versions import Versions

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._plugin.run import Run

#: Real seconds after which pytest-timeout ends a test for which no time-out is configured.
BACKSTOP = 1200

_SCOPES = ("session", "package", "module", "class", "function")
_OWN_FIXTURES = {"module": "_atf_module", "class": "_atf_class", "function": "_atf_function"}


class ModuleRun:
    """One test module on its cluster."""

    def __init__(
        self, node: pytest.Module, context: Context, run: Run, health_hooks: HealthHooks
    ) -> None:
        self._run = run
        self.node = node
        self.context = context
        self.engine = context.engine
        self.health = ModuleHealth(health_hooks, self.engine, node)
        self.versions = Versions(self.engine)
        #: The test that is being set up or run.
        self.item: pytest.Item | None = None
        self.sharing = Sharing()
        self._scopes: dict[str, Scope] = {}

    @cached_property
    def cluster(self) -> Cluster:
        from atf._cluster.cluster import Cluster  # Flat functions do without.

        return Cluster(self.engine)

    def bring_up(self) -> None:
        """Have the cluster run as the current test's marks ask."""
        self.engine.supplier.provide(marks.requirements_of(self.item or self.node))

    @contextmanager
    def around_module(self, directories: pytest.TempPathFactory) -> Iterator[None]:
        name = re.sub(r"\W", "_", self.node.path.name)[:30]
        backend = self.engine.backend
        with ExitStack() as stack:
            stack.enter_context(_process_state_restored())
            self.sharing = backend.sharing()
            if self.sharing.seen_here:
                self._run.basetemp = directories.getbasetemp()
                patch = stack.enter_context(pytest.MonkeyPatch.context())
                patch.setattr(directories, "_basetemp", self.sharing.directory)
            self.context.module_tmp_path = directory = directories.mktemp(name)
            self.look_at_daemons()
            if backend.name != SANDBOX:
                stack.callback(self.fail_on_crash)
            stack.enter_context(self.health.around_module())
            stack.callback(self.engine.finish, is_thrown_away=backend.name == SANDBOX)
            if backend.name == SANDBOX and not self.context.auto_config:
                self.bring_up()
            stack.enter_context(flat.around_module(self.context, self.node))
            stack.callback(self.fail_on_crash)  # In the teardown of the module's fixtures.
            stack.enter_context(_working_in(directory))
            if detection.imports_flat_interface(self.node.path):
                stack.enter_context(flat.nose_style(self.node))
            yield

    @contextmanager
    def around_class(self) -> Iterator[None]:
        with self._scope("class"):
            yield

    @contextmanager
    def around_test(self, item: pytest.Item, directory: Path) -> Iterator[None]:
        if marks.requirements_of(item):
            self.bring_up()
        with ExitStack() as stack:
            stack.callback(self.fail_on_crash)  # One that the clean-up caused, or came across.
            stack.enter_context(self.health.around_test(item))
            stack.enter_context(_working_in(directory))
            stack.enter_context(self._scope("function"))
            stack.enter_context(flat.around_test(self.context, item))
            yield
            self.fail_on_crash()

    @contextmanager
    def setting_up(self, scope: str) -> Iterator[None]:
        """Attribute changes to the scope of the fixture that makes them."""
        undo = self.engine.undo
        with undo.recording_in(self._scopes.get(scope, undo.outermost)):
            yield

    def look_at_daemons(self) -> None:
        """Where exits cannot be observed, it takes one look before a crash and one after."""
        if not isinstance(self.engine.backend, SandboxBackend):
            self.engine.crashes.look(self._run.out_of_reach)

    def fail_on_crash(self) -> None:
        if crashes := self.engine.crashes.new():
            if "function" in self._scopes:
                self.engine.supervisor.revive_later([crash.daemon for crash in crashes])
            raise DaemonError("\n".join(map(str, crashes)), is_crash=True)

    @contextmanager
    def _scope(self, name: str) -> Iterator[None]:
        with self.engine.scope():
            self._scopes[name] = self.engine.undo.current
            try:
                yield
            finally:
                del self._scopes[name]


class Lifecycle:
    """The hooks for tests that use a cluster."""

    def __init__(self, run: Run, health_hooks: HealthHooks) -> None:
        self._run = run
        self._health_hooks = health_hooks
        self.current: ModuleRun | None = None
        self.evidence = EvidenceCollector()
        self._expectations: marks.Expectations | None = None

    def module_run(self, node: pytest.Module) -> ModuleRun:
        if not self._run.runs_here(node.path):
            raise UsageError(
                f"{node.path.name} asks for a cluster too late to be given one. "
                "Name the fixture as an argument, or in pytest.mark.usefixtures."
            )
        if self.current is None or self.current.node is not node:
            self._turn_to(
                ModuleRun(node, self._run.new_context(node.path), self._run, self._health_hooks)
            )
        assert self.current
        return self.current

    def _turn_to(self, module: ModuleRun | None) -> None:
        self.current = module
        self._run.module_context = module.context if module else None
        self._health_hooks.module = module.health if module else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._expectations = marks.Expectations(item)
        node = item.getparent(pytest.Module)
        if not (node and isinstance(item, pytest.Function) and self._run.runs_here(item.path)):
            self._turn_to(None)
            self.evidence.begin(None)
            return
        _add_own_fixtures(item)
        module = self.module_run(node)
        module.item = item
        self.evidence.begin(module.engine)
        item.user_properties += _properties(module.engine, item)
        module.engine.supplier.check_build(marks.requirements_of(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        if self.current is None or fixturedef.argname in _OWN_FIXTURES.values():
            return (yield)
        with self.current.setting_up(fixturedef.scope):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        if self.current is None or self._expectations is None:
            return (yield)
        self.current.versions.begin()
        self._expectations.is_running = True
        try:
            return (yield)
        finally:  # A crash is the cause of whatever else went wrong.
            self._expectations.is_running = False
            self.current.look_at_daemons()
            self.current.fail_on_crash()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        self.evidence.watch_teardown(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """A module that calls flat functions while it is imported has a cluster by then."""
        is_ours = self._run.runs_here(collector.path)
        is_open = self._run.inside or self._run.access
        engine = self._run.context().engine if is_ours and is_open else None
        self.evidence.begin(engine)
        report = yield
        call = getattr(report, "call", None)
        if report.failed and call and (is_ours or self._run.settings.artifacts):
            if engine:
                notes_of(report)["build"] = _build_of(engine)
            self.evidence.attach(report, call.excinfo.value, collector.path)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.excinfo and call.excinfo.errisinstance(Unavailable) and call.when != "teardown":
            call.excinfo = _as_skip(call.excinfo.value)
        report = yield
        module = self.current if self.current and self.current.item is item else None
        if self._expectations:
            self._expectations.judge(call, report, module.engine.version if module else None)
        if module:
            lines = notes_of(report).setdefault("lines", [])
            lines.insert(0, self._run.describe(module.engine))
            if call.when == "call":
                versions = notes_of(report)["slurm"] = module.versions.used()
                if versions[1:]:
                    lines.append(f"{item.nodeid} ran on Slurm {', then '.join(versions)}")
            if problem := module.sharing.problem:
                lines.append(f"jobs and hooks cannot see tmp_path: {problem}.")
            notes_of(report)["build"] = _build_of(module.engine)
        if call.when == "setup" and (self.current or self._run.settings.artifacts):
            with suppress(UsageError):  # Without a cluster, the mark may be another plugin's.
                notes_of(report)["tickets"] = [ticket.fields for ticket in marks.tickets_of(item)]
        if report.failed or (call.excinfo and hasattr(report, "wasxfail")):
            if report.failed and self.current:
                _stop_timer(item)
            self.evidence.attach(report, call.excinfo and call.excinfo.value, item.path)
        self.evidence.censor_output(report)
        return report


def add_backstop(item: pytest.Item) -> None:
    """Give a test a time-out if nothing else has."""
    config = item.config
    if not config.pluginmanager.hasplugin("timeout") or item.get_closest_marker("timeout"):
        return
    configured = config.getini("timeout") or "PYTEST_TIMEOUT" in os.environ
    if config.getoption("timeout") is None and not configured:
        item.add_marker(pytest.mark.timeout(BACKSTOP))


def _stop_timer(item: pytest.Item) -> None:
    """pytest-timeout does so after a failure, but too late to spare the taking of evidence."""
    if cancel := getattr(item.config.hook, "pytest_timeout_cancel_timer", None):
        cancel(item=item)


def _build_of(engine: Engine) -> dict[str, Any]:
    backend = engine.backend
    own = backend.builds.own if isinstance(backend, SandboxBackend) else backend.build
    return {
        "version": str(own.version),
        "origin": own.origin,
        "cluster": backend.name,
        "backend": backend.kind,
        "warp": float(engine.clock.rate),
    }


def _properties(engine: Engine, item: pytest.Item) -> list[tuple[str, object]]:
    """For JUnit XML."""
    build = _build_of(engine)
    return [
        ("slurm_version", str(engine.version)),
        ("backend", build["backend"]),
        ("cluster", build["cluster"]),
        ("warp", f"{build['warp']:g}"),
        *(("ticket", str(ticket.id)) for ticket in marks.tickets_of(item)),
    ]


def _add_own_fixtures(item: pytest.Function) -> None:
    """Put each life-cycle fixture before all others of its scope, as if it were autouse."""
    definitions = internals.fixture_definitions(item)
    scopes: dict[str, str] = {name: found[-1].scope for name, found in definitions.items() if found}
    scopes |= {name: scope for scope, name in _OWN_FIXTURES.items()}
    names = dict.fromkeys([*_OWN_FIXTURES.values(), *item.fixturenames])
    item.fixturenames[:] = sorted(names, key=lambda n: _SCOPES.index(scopes.get(n, "function")))


def _as_skip(reason: BaseException) -> pytest.ExceptionInfo[BaseException]:
    __tracebackhide__ = False  # pytest wants one frame for a skip.
    try:
        raise pytest.skip.Exception(str(reason), _use_item_location=True)
    except pytest.skip.Exception as skip:
        return pytest.ExceptionInfo.from_exception(skip)


@contextmanager
def _working_in(directory: Path) -> Iterator[None]:
    """Change to a directory in which SlurmUser, root and jobs may all write."""
    directory.chmod(0o777)
    previous = os.getcwd()
    os.chdir(directory)
    try:
        yield
    finally:
        os.chdir(previous)


@contextmanager
def _process_state_restored() -> Iterator[None]:
    environment, import_path = dict(os.environ), list(sys.path)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        sys.path[:] = import_path
