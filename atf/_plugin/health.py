"""Checking the cluster after each test, and ending the run once if it is beyond repair."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import pytest

from atf._cluster.core.history import may_change_cluster
from atf._cluster.engine import Engine
from atf._cluster.recovery.health.drift import Drift
from atf._cluster.recovery.health.health import Baseline, Health, Treatment
from atf._compat import state as flat_state
from atf._errors import AtfError, DaemonError, EnvironmentFailure
from atf._plugin import detection, internals
from atf._plugin.notes import PROBLEMS, notes_of

if TYPE_CHECKING:
    from atf._plugin.run import Run

_MOST_LISTED = 4
_OUTCOMES = (Exception, pytest.fail.Exception, pytest.skip.Exception)


class ModuleHealth:
    """The checks for one module."""

    def __init__(self, health_hooks: HealthHooks, engine: Engine, module: pytest.Module) -> None:
        self._health_hooks = health_hooks
        self._engine = engine
        self._module = module
        self._health = Health(engine)
        self._imports_flat = detection.imports_flat_interface(module.path)
        tests = [item for item in module.session.items if item.path == module.path]
        self._last_test = tests[-1].nodeid if tests else ""
        self._uses_fixtures = any(map(detection.uses_fixtures, tests))
        #: While a test runs, the state that its module set up.
        self._expected: Baseline | None = None
        #: What the tests of a flat-style module have left to the next, and which did so first.
        self._carried: dict[Drift, str] = {}
        self._reported: set[Drift] = set()
        #: Whether a phase of the present test has failed.
        self.has_failed = False
        #: The last state that was seen, and the tests since, with whether each is a suspect.
        self._last_seen: Baseline | None = None
        self._unseen: dict[str, bool] = {}
        self._suspects = 0

    @contextmanager
    def around_module(self) -> Iterator[None]:
        """Encloses the undoing of the module's changes. A sandbox just ends."""
        access = self._health_hooks.run.access
        before = self._baseline() if access else None
        try:
            yield
        finally:
            name = self._module.nodeid
            if carried := [f"{drift} (since {test})" for drift, test in self._carried.items()]:
                self._health_hooks.note(
                    f"{name} carried state from test to test: {_listing(carried)}"
                )
            if access and before and not self._health_hooks.has_given_up:
                with self._health_hooks.giving_up_on_error(name):
                    access.catch_up()
                self._conclude(name, self._health.heal(before))

    @contextmanager
    def around_test(self, item: pytest.Item) -> Iterator[None]:
        """Encloses the undoing of the test's changes."""
        self._expected, self._last_seen = self._last_seen or self._baseline(), None
        self.has_failed = False
        began = self._engine.clock.time()
        try:
            yield
        finally:
            expected, self._expected = self._expected, None
            assert expected
            if self._carries_state(item):
                self._remember(item, expected, began)
            else:
                self._conclude(item.nodeid, self._health.heal(expected))

    def note_wider_fixture(self) -> None:
        """What a fixture of a class or module does is part of the state that tests get."""
        self._health.forget()
        self._last_seen = None
        if self._expected:
            self._expected = self._baseline()

    def require_controller(self, culprit: str) -> None:
        """Give up if the cluster is too broken for any test to be set up."""
        self._health.forget()
        if silence := self._baseline().state.silence:
            self._health_hooks.give_up(culprit, [f"the controller does not answer ({silence})"])

    def _carries_state(self, item: pytest.Item) -> bool:
        """Tests in SchedMD's style build on each other. One that takes our fixtures never does."""
        state = flat_state.existing(self._engine)
        if self._uses_fixtures:
            return bool(state and state.cluster_required) and not detection.uses_fixtures(item)
        return self._imports_flat or state is not None

    def _baseline(self) -> Baseline:
        with self._health_hooks.giving_up_on_error(self._module.nodeid):
            return self._health.baseline()

    def _remember(self, item: pytest.Item, expected: Baseline, began: float) -> None:
        """A look costs as much as a short test. In a sandbox it only explains, so it may wait."""
        is_suspect = any(map(may_change_cluster, self._engine.session.events.commands_since(began)))
        self._unseen[item.name] = is_suspect
        self._suspects += is_suspect
        is_due = is_suspect and self._suspects.bit_count() == 1 and item.nodeid != self._last_test
        may_wait = self._health_hooks.run.inside and not self._uses_fixtures
        if may_wait and not (is_due or self.has_failed):
            self._last_seen = expected
            return
        unseen, self._unseen = self._unseen, {}
        first, *later = list(filter(unseen.get, unseen)) or unseen
        culprit = f"{first} or later" if later else first
        with self._health_hooks.giving_up_on_error(item.nodeid):
            self._engine.undo.confirm()
            for drift in self._health.compare(expected):
                self._carried.setdefault(drift, culprit)

    def _conclude(self, culprit: str, treatment: Treatment) -> None:
        if treatment.healed:
            self._health_hooks.note(f"healed after {culprit}: {_listing(treatment.healed)}")
        for note in treatment.notes:
            self._health_hooks.note(f"after {culprit}, {note}")
        for reason in dict.fromkeys(drift.spared for drift in treatment.spared):
            new = [d for d in treatment.spared if d.spared == reason and d not in self._reported]
            self._reported.update(new)
            if new:
                self._health_hooks.note(f"not healed after {culprit}, as {reason}: {_listing(new)}")
        if treatment.failures:
            self._health_hooks.give_up(culprit, treatment.failures)


class HealthHooks:
    """The hooks through which the checks of all modules report, and end the run."""

    def __init__(self, run: Run) -> None:
        self.run = run
        #: That of the module which is running.
        self.module: ModuleHealth | None = None
        self.has_given_up = False

    def note(self, line: str) -> None:
        """Add a line to the summary."""
        self.run.notes.append(line)

    def give_up(self, culprit: str, failures: Iterable[str]) -> None:
        """Run no more tests on this cluster. Unless it can be replaced, that is an error."""
        first, self.has_given_up = not self.has_given_up, True
        details = list(failures)
        if self.run.inside:
            why = details[0].partition("\n")[0]
            self.note(f"{culprit} broke its sandbox, so later tests got a new one: {why}")
        elif first:
            name = self.run.settings.cluster
            self.note(f"cluster {name} is out of order since {culprit}, so the run was ended.")
            raise EnvironmentFailure(
                f"Cluster {name} is out of order after {culprit}, and cannot be healed:"
                + "".join(f"\n- {detail}" for detail in details)
                + f"\nFind out more with `atf doctor --atf-cluster {name}`."
            )

    @contextmanager
    def giving_up_on_error(self, culprit: str) -> Iterator[None]:
        try:
            yield
        except EnvironmentFailure as error:
            self.give_up(culprit, [str(error)])
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        try:
            return (yield)
        except (EnvironmentFailure, DaemonError):
            if self.module and self.run.access and not self.has_given_up:
                self.module.require_controller(f"the set-up of {item.nodeid}")
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        try:
            return (yield)
        finally:
            self.pytest_fixture_post_finalizer(fixturedef)

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if self.module and fixturedef.scope != "function" and fixturedef.argname != "_atf_class":
            self.module.note_wider_fixture()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        try:
            return (yield)
        finally:
            if self.has_given_up:
                # Whatever else fails now has the same cause. What is not undone stays journalled.
                with suppress(*_OUTCOMES):
                    internals.tear_down(item.session)
                if not self.run.inside:
                    item.session.shouldstop = "slurm-atf: the cluster is out of order"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self.module and report.failed:
            self.module.has_failed = True
        if self.run.notes:
            notes_of(report).setdefault("lines", []).extend(self.run.notes)
            self.run.notes.clear()
        if self.has_given_up and self.run.inside:
            notes_of(report)["sandbox_is_spent"] = True
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        try:
            self.run.close()
        except AtfError as error:
            self.has_given_up = True
            self.note(str(error))
        if self.has_given_up:
            session.exitstatus = pytest.ExitCode.INTERNAL_ERROR
            getattr(session.config, "workeroutput", {})[PROBLEMS] = self.run.notes

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in self.run.notes:
            terminalreporter.write_line(f"slurm-atf: {line}")


def _listing(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    rest = f"; and {len(texts) - _MOST_LISTED} more" if len(texts) > _MOST_LISTED else ""
    return "; ".join(texts[:_MOST_LISTED]) + rest
