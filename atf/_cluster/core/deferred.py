"""A test's own clean-up steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from atf._cluster.core.undo import Change, Stage


@dataclass(frozen=True)
class Deferred(Change):
    """A function to call. No other process could, so no journal has it."""

    stage = Stage.DEFERRED
    is_journalled = False
    #: Empty once it has been called.
    callback: list[Callable[[], object]]

    def describe(self) -> str:
        return "a deferred call"


def undo(changes: Sequence[Deferred]) -> list[Exception]:
    problems = []
    for change in changes:
        try:
            if change.callback:
                change.callback.pop()()
        except Exception as problem:
            problems.append(problem)
    return problems
