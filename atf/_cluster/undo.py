"""The one undo stack: changes are recorded before they are made, and undone by scope."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum, auto
from time import monotonic
from typing import TYPE_CHECKING, Any, ClassVar

from atf._errors import EnvironmentFailure

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster


class Stage(IntEnum):
    """The order in which kinds of change are undone."""

    #: Jobs cannot end while a daemon is down or frozen.
    DAEMONS = auto()
    #: Jobs end under the configuration that they started with.
    JOBS = auto()
    RESERVATIONS = auto()
    ACCOUNTING = auto()
    CONFIG = auto()
    NODES = auto()
    #: Scripts stay until no configuration names them.
    FILES = auto()


class Change(ABC):
    """What is needed to undo one change.

    Subclasses are frozen dataclasses of plain data, so that a journal can store them. The change
    is recorded first and may never have been made, so undoing must be safe to repeat.
    """

    stage: ClassVar[Stage]

    @classmethod
    @abstractmethod
    def undo(cls, cluster: Cluster, changes: Sequence[Any]) -> None:
        """Undo all of a scope's changes of this class, which come newest first."""


@dataclass(eq=False)
class Scope:
    """The changes that are undone together."""

    changes: list[Change] = field(default_factory=list)
    #: In real seconds.
    began: float = field(default_factory=monotonic)


class UndoStack:
    """Records changes in the current scope."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        #: Lasts as long as the cluster is open: for a module, under pytest.
        self.outermost = Scope()
        self.current = self.outermost

    def record(self, change: Change) -> None:
        """Note a change that is about to be made."""
        self.current.changes.append(change)

    @contextmanager
    def recording_in(self, scope: Scope) -> Iterator[None]:
        """Make ``scope`` the current one for a while."""
        previous, self.current = self.current, scope
        try:
            yield
        finally:
            self.current = previous

    def unwind(self, scope: Scope) -> None:
        """Undo a scope's changes. A step that fails never skips the next."""
        batches: dict[type[Change], list[Change]] = {}
        while scope.changes:
            change = scope.changes.pop()
            batches.setdefault(type(change), []).append(change)
        failed = self._attempt(batches)
        if any(kind.stage is Stage.DAEMONS for kind in failed):
            # What kept a daemon from starting, such as a config file, may have been undone since.
            failed = self._attempt({kind: batches[kind] for kind in failed})
        if problems := list(failed.values()):
            listing = "\n".join(f"- {problem}" for problem in problems)
            raise EnvironmentFailure(f"Clean-up was incomplete:\n{listing}") from problems[0]

    def _attempt(self, batches: dict[type[Change], list[Change]]) -> dict[type[Change], Exception]:
        """Undo stage by stage, and return what went wrong."""
        failed = {}
        # Undoing goes through the same methods as changing. What they record is dropped.
        with self.recording_in(Scope()):
            for kind in sorted(batches, key=lambda kind: kind.stage):
                try:
                    kind.undo(self._cluster, batches[kind])
                except Exception as problem:
                    failed[kind] = problem
        return failed
