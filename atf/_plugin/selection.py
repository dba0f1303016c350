"""A shard, or a child of a verdict's command: run only what is asked, and tell what is left out."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Generator
from fnmatch import fnmatch
from glob import glob
from pathlib import Path
from typing import Any

import pytest

from atf._plugin import parallel, repeats
from atf._report import storage
from atf._report.record import Shard
from atf._report.selection import Selection

_KEY = "atf_selection"


class _GivingUp:
    """Under ``--runxfail`` a test goes on after ``pytest.xfail()``. To fail counts, but no pass."""

    def __init__(self) -> None:
        self._reasons: list[str] = []

        def xfail(reason: str = "") -> None:
            self._reasons.append(reason)

        vars(xfail)["Exception"] = pytest.xfail.Exception
        vars(pytest)["xfail"] = xfail  # pytest puts its own back as it ends.

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._reasons and report.when == "call" and report.passed:
            report.outcome, report.wasxfail = "skipped", self._reasons[0]
        if report.when == "teardown":
            self._reasons.clear()
        return report


class Selector:
    """For a verdict, reads a ``Selection`` from a file, and writes it back completed."""

    def __init__(
        self, config: pytest.Config, file: Path | None, shard: tuple[int, int] | None
    ) -> None:
        # That option hides tests before any hook of ours sees them.
        self._sees_all = not config.getoption("lf", False)
        if file and not self._sees_all:
            raise pytest.UsageError(
                "A verdict cannot rest on what failed in an earlier run. Leave out --last-failed."
            )
        if file:
            repeats.refuse(config, ("-k", "-m"))
        self._config = config
        self._file = file
        # An xdist worker on another machine has no such file.
        self._selection = Selection.read(file) if file and file.exists() else Selection()
        self._shard = Shard(*shard) if shard else None
        #: All with tests that pytest came across, and what it looked into.
        self._seen: dict[str, None] = {}
        self._opened: set[str] = set()

    @property
    def shard(self) -> Shard | None:
        """Which part of the suite this run is, if that can be told."""
        return self._shard if self._sees_all else None

    @property
    def deselected(self) -> list[str]:
        return self._selection.deselected

    def pytest_sessionstart(self) -> None:
        if self._file and self._config.getoption("runxfail"):
            self._config.pluginmanager.register(_GivingUp(), "atf-giving-up")

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        """``pytest_deselected`` would miss the neighbours of a test or file that is named."""
        report = yield
        self._opened.add(report.nodeid)
        self._seen.update(dict.fromkeys(n.nodeid for n in report.result if self._has_tests(n)))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> None:
        """What ``--ignore`` and ``--ignore-glob`` name never becomes a node."""
        path, root, option = collection_path, self._config.rootpath, self._config.option
        ignored = os.fspath(path) in map(os.path.abspath, option.ignore or ()) or any(
            fnmatch(os.fspath(path), os.path.abspath(each)) for each in option.ignore_glob or ()
        )
        if ignored and path.is_relative_to(root) and self._holds_tests(path):
            self._seen[path.relative_to(root).as_posix()] = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        found = {item: item.nodeid for item in items}  # xdist's loadgroup changes the ids.
        yield
        if shard := self._shard:  # The whole suite is needed to tell what a shard holds.
            shard.suite, shard.tests = _checksum(items), len({item.nodeid for item in items})
            parallel.keep_shard(self._config, items, shard.index, shard.count)
        if only := set(self._selection.only):
            items[:] = [item for item in items if item.nodeid in only]
        kept = self._opened | {found.get(item) for item in items}
        self._selection.deselected = [node for node in self._seen if node not in kept]
        getattr(self._config, "workeroutput", {})[_KEY] = self.deselected, shard and vars(shard)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if told := getattr(node, "workeroutput", {}).get(_KEY):
            self._selection.deselected, shard = told
            self._shard = shard and Shard(**shard)

    def pytest_sessionfinish(self) -> None:
        config, selection = self._config, self._selection
        if self._file and not hasattr(config, "workerinput"):
            selection.root = str(config.rootpath)
            selection.config_file = str(config.inipath) if config.inipath else None
            selection.targets = list(config.args)
            selection.import_path = [str(folder) for folder in config.getini("pythonpath")]
            storage.replace_file(self._file, storage.dumps(selection))

    def _has_tests(self, node: pytest.Item | pytest.Collector) -> bool:
        return not isinstance(node, pytest.Directory) or self._holds_tests(node.path)

    def _holds_tests(self, path: Path) -> bool:
        """A folder beside the chosen one may be huge, so only two levels of it are searched."""
        names = [Path(pattern).name for pattern in self._config.getini("python_files")]
        if not path.is_dir():
            return any(fnmatch(path.name, name) for name in names)
        return any(glob(f"{top}{name}", root_dir=path) for top in ("", "*/") for name in names)


def _checksum(items: list[pytest.Item]) -> str:
    """The same on every machine that has selected the same tests from the same modules."""
    ids = sorted(item.nodeid.encode(errors="replace") for item in items)
    texts = sorted(path.read_bytes() for path in {item.path for item in items} if path.is_file())
    return hashlib.sha256(b"\0".join([*ids, *texts])).hexdigest()[:16]
