"""The host's side of running modules in sandboxes.

The host's pytest keeps its network, its user and its reports. For each module it forks a worker
into fresh namespaces, has it run the tests one by one, and logs the results as its own.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from atf._backends.sandbox.machine import Machine
from atf._errors import AtfError
from atf._plugin import internals, marks, parallel, proxies
from atf._plugin.fatal import ending_run_on_error
from atf._plugin.link import Gone
from atf._plugin.worker_handle import Kept, WorkerHandle

if TYPE_CHECKING:
    from atf._plugin.run import Run


class Delegation:
    """The hooks that hand modules over. In a worker they stand aside."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._worker: WorkerHandle | None = None
        self._indexes: dict[pytest.Item, int] = {}
        run.config.add_cleanup(self._end_worker)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        # One worker imports all modules of a folder. It lacks the conftest files of the next.
        same_folder = self._worker and self._worker.anchor is collector.parent
        if isinstance(collector, proxies.Module) and not same_folder:
            self._begin_worker(collector, None, self._run.settings.site)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        """Have the worker import a module. If that fails or skips, its report is the module's."""
        if not isinstance(collector, proxies.Module):
            return None
        assert self._worker
        try:
            with parallel.compiling_once(collector.config, collector.path):
                answer = self._worker.ask("outline", collector.path)
        except Gone:
            failure = f"{self._obituary()} while importing the module."
            return pytest.CollectReport(collector.nodeid, "failed", failure, None)
        if isinstance(answer, proxies.Outline):
            collector.outline = answer
            return None
        report: pytest.CollectReport = self._worker.deserialise(answer)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        self._end_worker()
        proxies.restore_order(items)
        return (yield)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """The worker keeps the time."""
        return self._is_delegated(item) or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not self._is_delegated(item):
            return None
        site = self._site_of(item)
        if self._worker is None or self._worker.module != item.path:
            module = next(node for node in item.listchain() if isinstance(node, pytest.File))
            self._begin_worker(module, self._make_workspace(item.path), site)
        is_next_here = nextitem and nextitem.path == item.path and self._site_of(nextitem) == site
        following = nextitem if is_next_here else None
        self._run_test(item, following)
        if following is None or (self._worker and self._worker.is_spent):
            self._end_worker()
        internals.tear_down(item.session, nextitem)
        return True

    def pytest_sessionfinish(self) -> None:
        self._end_worker()

    def _is_delegated(self, item: pytest.Item) -> bool:
        return self._run.delegates and item.path in self._run.modules

    def _run_test(self, item: pytest.Item, following: pytest.Item | None) -> None:
        worker = self._worker
        assert worker
        worker.begin(item)
        try:
            worker.ask("run", self._index(item), following and self._index(following))
        except Gone:
            worker.conclude(f"{self._obituary()} during this test.")
        except Kept:
            self._end_worker()
            worker.conclude(None)
        except AtfError as error:
            self._end_worker()
            worker.conclude(str(error))

    def _index(self, item: pytest.Item) -> int:
        if item not in self._indexes:
            self._indexes = {item: index for index, item in enumerate(item.session.items)}
        return self._indexes[item]

    def _site_of(self, item: pytest.Item) -> Path | None:
        marked = marks.requirements_of(item).get("site")
        return item.path.parent / Path(marked).expanduser() if marked else self._run.settings.site

    def _make_workspace(self, module: Path) -> Path:
        workspace = internals.temporary_folders(self._run.config).mktemp(module.stem)
        workspace.chmod(0o755)  # On the host, pytest's private folder above it keeps others out.
        return workspace

    def _begin_worker(
        self, module: pytest.Collector, workspace: Path | None, site: Path | None
    ) -> None:
        self._end_worker()
        tests = [item for item in module.session.items if item.path == module.path]
        realtime = not tests or any(test.get_closest_marker("realtime") for test in tests)
        config = self._run.config
        project = [config.rootpath, config.invocation_params.dir, module.path.parent]
        with ending_run_on_error(module.session):
            machine = Machine(
                self._run.runtime,
                [path.resolve() for path in project],
                workspace,
                1 if realtime else self._run.settings.warp,
                writable=self._run.settings.writable,
                can_jump=any(marks.requirements_of(test).get("clock") for test in tests),
                twin=self._run.twin(site),
            )
            self._worker = WorkerHandle(self._run, module, machine)

    def _end_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker and self._run.delegates:
            worker.end()

    def _obituary(self) -> str:
        assert self._worker
        status = self._worker.sandbox.wait()
        self._end_worker()
        how = f"was killed by signal {status - 128}" if status > 128 else f"exited {status}"
        return f"The pytest process in the sandbox {how}"
