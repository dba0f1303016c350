"""What the flat interface does around each module and each test.

Modules that use only fixtures pass through here too. They have no state, so nothing is done.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import PurePosixPath

import pytest

from atf._cluster.control.job_registry import OurJob
from atf._cluster.core.undo import Stage
from atf._compat import state
from atf._compat.context import Context
from atf._compat.coredumps import dumping_allowed, judge_cores
from atf._compat.daemons import is_slurmctld_running, stop_slurm
from atf._compat.jobs import cancel_all, cancel_jobs, privileged_user
from atf._compat.logger import log
from atf._compat.programs import spank_tmp_emptied
from atf._compat.teardown import Verdict


@contextmanager
def around_module(context: Context, module: pytest.Module) -> Iterator[None]:
    """Encloses the module's own fixtures."""
    if context.module_tmp_path:  # pytest has made its parent for this run alone.
        context.engine.registry.directories.add(PurePosixPath(context.module_tmp_path.parent))
    try:
        with dumping_allowed(context.engine):
            yield
    finally:
        if current := state.existing(context.engine):
            verdict = Verdict(module)
            try:
                _end_module(current, verdict)
                if context.auto_config:
                    judge_cores(current, verdict)
            finally:
                current.finish()
            verdict.report()


@contextmanager
def around_test(context: Context, item: pytest.Item) -> Iterator[None]:
    """Encloses the test's own fixtures."""
    _describe(item)
    current = state.existing(context.engine)
    earlier_jobs = current.own_jobs() if current else []
    uses_spank_tmp = current and "spank_tmp" in getattr(item, "fixturenames", ())
    try:
        with spank_tmp_emptied() if uses_spank_tmp else nullcontext():
            yield
    finally:
        current = state.existing(context.engine)
        if current and not current.suite.keeps_jobs:
            _end_test(context, current, earlier_jobs)


@contextmanager
def nose_style(module: pytest.Module) -> Iterator[None]:
    """Call a module's plain ``setup()`` and ``teardown()``, as pytest did before version 8."""
    _call_plain(module, "setup")
    try:
        yield
    finally:
        _call_plain(module, "teardown")


def _call_plain(module: pytest.Module, name: str) -> None:
    names = vars(module.obj)
    function = names.get(name)
    if not inspect.isfunction(function) or f"{name}_module" in names:
        return
    # Before pytest 8.4 a fixture is a function too, which wraps the user's.
    if not hasattr(function, "__wrapped__") and not inspect.signature(function).parameters:
        function()


def _describe(item: pytest.Item) -> None:
    if (owner := getattr(item, "cls", None)) and owner.__doc__:
        log.info("%s", inspect.cleandoc(owner.__doc__))
    if text := getattr(getattr(item, "function", None), "__doc__", None):
        log.info("%s", inspect.cleandoc(text))
        item.user_properties.append(("description", inspect.cleandoc(text)))


def _end_test(context: Context, current: state.State, earlier_jobs: list[int]) -> None:
    """Cancel jobs, without failing."""
    if current.properties["slurm-started"]:
        cancel_all(fatal=False, quiet=True, held=False)
        current.properties["submitted-jobs"].clear()
    elif not context.auto_config:
        _cancel_own(current, current.own_jobs(), fatal=False)
    else:  # The cluster is someone else's, such as a fixture's, whose jobs must outlast this test.
        jobs = [job for job in current.own_jobs() if job not in earlier_jobs]
        undo = current.engine.undo
        if any(change.stage < Stage.JOBS for change in undo.current.changes):
            # They cannot end before the test's faults and stopped daemons have been undone.
            undo.record(*(replace(change) for change in undo.all_of(OurJob) if change.id in jobs))
            current.properties["submitted-jobs"][:] = earlier_jobs
        else:
            _cancel_own(current, jobs, fatal=False)


def _end_module(current: state.State, verdict: Verdict) -> None:
    started, throwaway = current.properties["slurm-started"], current.engine.backend.throwaway
    with verdict.step("Not all jobs were successfully cancelled"):
        if started:
            cancel_all(fatal=True, quiet=True)
        elif not throwaway:
            _cancel_own(current, current.own_jobs(), fatal=True)
    # Other clusters go back to how they were when the module's changes are undone.
    if started and throwaway and is_slurmctld_running(quiet=True):
        with verdict.step("Not all Slurm daemons were successfully stopped"):
            stop_slurm(quiet=True)


def _cancel_own(current: state.State, jobs: list[int], *, fatal: bool) -> None:
    if not (jobs and is_slurmctld_running(quiet=True)):
        return
    if cancel_jobs(jobs, fatal=fatal, quiet=True, user=privileged_user(), chdir="/"):
        current.properties["submitted-jobs"][:] = [j for j in current.own_jobs() if j not in jobs]
