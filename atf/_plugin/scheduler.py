"""An xdist scheduler that keeps modules whole and starts the longest first."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pytest
from xdist.scheduler import LoadScopeScheduling

from atf._plugin.notes import module_of

#: Seconds. No long module should queue behind a test that may take more.
_LONG_TEST = 5


class ModuleScheduling(LoadScopeScheduling):  # type: ignore[misc]
    """``seconds`` has the expected length of each module that uses a cluster."""

    def __init__(self, config: pytest.Config, log: Any, seconds: Mapping[str, float]) -> None:
        super().__init__(config, log)
        self._seconds = seconds
        self._by_test = config.getoption("dist") in ("load", "worksteal")

    def _split_scope(self, nodeid: str) -> str:
        module = module_of(nodeid)
        return nodeid if self._by_test and module not in self._seconds else module

    def _reschedule(self, node: Any) -> None:
        # A worker needs to know one test ahead, and no more.
        if not self.workqueue or self._pending_of(self.assigned_work.get(node, {})) <= 1:
            super()._reschedule(node)

    def _assign_work_unit(self, node: Any) -> None:
        busy_for_long = any(
            self._length(scope) / len(tests) > _LONG_TEST
            for scope, tests in self.assigned_work.get(node, {}).items()
            if not all(tests.values())
        )
        choose = min if busy_for_long else max
        self.workqueue.move_to_end(choose(self.workqueue, key=self._length), last=False)
        super()._assign_work_unit(node)

    def _length(self, scope: str) -> float:
        return self._seconds.get(scope, 0)
