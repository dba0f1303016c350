"""Running modules side by side: how many at once, in what order, and in which shard."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

from atf._plugin import detection
from atf._plugin.notes import DURATIONS, module_of
from atf._plugin.options import Settings

#: Tests mostly wait, so one core serves several. A warped clock leaves less time to wait in.
_WORKERS_PER_CORE = 6
_WARPED_WORKERS_PER_CORE = 3
_MEMORY_PER_WORKER = 400 << 20
#: What a test is taken to last before it was ever run.
_GUESS_SECONDS = 3
_SLOW_GUESS_SECONDS = 60
_CHANNEL = "atf_channel"


def worker_count(config: pytest.Config, fixtures: Iterable[str]) -> int | None:
    """What ``-n auto`` means for a suite that runs in sandboxes. ``None`` for any other."""
    settings = Settings(config)
    if settings.cluster != "sandbox" or "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return None
    folder = config.invocation_params.dir
    targets = (folder / word.partition("::")[0] for word in config.args)
    modules = detection.likely_modules(targets, fixtures)
    if not modules:
        return None
    per_core = _WORKERS_PER_CORE if settings.warp == 1 else _WARPED_WORKERS_PER_CORE
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = (per_core * len(os.sched_getaffinity(0)), memory // _MEMORY_PER_WORKER, len(modules))
    return max(min(limits), 1)


def keep_shard(config: pytest.Config, items: list[pytest.Item], index: int, count: int) -> None:
    """Deselect the modules of other shards.

    Machines must agree on the split, so it goes by guesses and never by measured times.
    """
    loads = [0.0] * count
    own = set()
    for module, seconds in sorted(guesses(items).items(), key=lambda pair: (-pair[1], pair[0])):
        lightest = loads.index(min(loads))
        loads[lightest] += seconds
        if lightest == index - 1:
            own.add(module)
    config.hook.pytest_deselected(items=[i for i in items if module_of(i.nodeid) not in own])
    items[:] = [item for item in items if module_of(item.nodeid) in own]


def guesses(items: Iterable[pytest.Item]) -> dict[str, float]:
    """The seconds that each module may take, going by its size and its ``slow`` marks."""
    tests: Counter[str] = Counter()
    slow: set[tuple[str, object]] = set()
    for item in items:
        tests[module_of(item.nodeid)] += 1
        if marked := next(item.iter_markers_with_node("slow"), None):
            slow.add((module_of(item.nodeid), marked[0]))
    marks = Counter(module for module, _ in slow)
    return {m: n * _GUESS_SECONDS + marks[m] * _SLOW_GUESS_SECONDS for m, n in tests.items()}


def announce(config: pytest.Config, modules: set[Path], items: list[pytest.Item]) -> None:
    """In a worker: tell the controller, which collects nothing, which modules use a cluster."""
    if channel := getattr(config, "workerinput", {}).get(_CHANNEL):
        channel.send(guesses(item for item in items if item.path in modules))


@contextmanager
def compiling_once(config: pytest.Config, module: Path) -> Iterator[None]:
    """Let one worker import a module ahead of the others, which then find its byte code."""
    import fcntl

    with ExitStack() as stack:
        if hasattr(config, "workerinput") and not sys.dont_write_bytecode:
            with suppress(OSError):  # Not every file system has locks.
                file = stack.enter_context(module.open("rb"))
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    fcntl.flock(file, fcntl.LOCK_SH)
                    stack.close()
        yield


class Controller:
    """xdist's hooks. Scheduling changes only once a worker has announced modules."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._decided = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_CHANNEL] = node.gateway.newchannel()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        decided, self._decided = self._decided, True
        if decided or self._config.getoption("dist") in ("each", "loadgroup"):
            return
        channel = node.workerinput[_CHANNEL]
        try:
            seconds = channel.receive(timeout=0)  # It was sent ahead of the event, if at all.
        except (channel.TimeoutError, EOFError):
            return
        if seconds:
            self._schedule(seconds)

    def _schedule(self, seconds: dict[str, float]) -> None:
        from atf._plugin.scheduler import ModuleScheduling

        cache = getattr(self._config, "cache", None)
        measured = cache.get(DURATIONS, {}) if cache else {}
        seconds = {module: measured.get(module, guess) for module, guess in seconds.items()}
        session: Any = self._config.pluginmanager.getplugin("dsession")
        scheduler = ModuleScheduling(self._config, session.log, seconds)
        for node in session.sched.nodes:
            scheduler.add_node(node)
        session.sched = scheduler
