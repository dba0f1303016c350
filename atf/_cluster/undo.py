"""The one undo stack: changes are recorded before they are made, and undone by scope."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum, auto
from time import monotonic
from typing import TYPE_CHECKING, Any, ClassVar

from atf._errors import EnvironmentFailure

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._cluster.safety.journal import Journal


class Stage(IntEnum):
    """The order in which kinds of change are undone."""

    #: Daemons cannot start without their devices, their network, munge or the database.
    FAULTS = auto()
    #: Jobs cannot end while a daemon is down or frozen.
    DAEMONS = auto()
    #: Nor on a node that the controller believes to be silent.
    CONTACT = auto()
    #: Jobs end under the configuration that they started with.
    JOBS = auto()
    RESERVATIONS = auto()
    ACCOUNTING = auto()
    #: The earlier configuration may have no room for them.
    DYNAMIC_NODES = auto()
    CONFIG = auto()
    NODES = auto()
    #: Scripts stay until no configuration names them.
    FILES = auto()


class Change(ABC):
    """What is needed to undo one change.

    Subclasses are frozen dataclasses of plain data, defined in this package, so that a journal can
    store them and another process can undo them. The change is recorded first and may never have
    been made, and an undo may be cut short, so undoing must be safe to repeat.
    """

    stage: ClassVar[Stage]
    is_fault: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def undo(cls, cluster: Cluster, changes: Sequence[Any]) -> None:
        """Undo all of a scope's changes of this class, which come newest first."""

    def describe(self) -> str:
        """What was changed, for people. Changes that say the same are listed once."""
        return type(self).__name__


class Disputed(EnvironmentFailure):
    """Undoing would overwrite someone else's work. All but the changes ``left`` are done with."""

    def __init__(self, message: str, left: Sequence[Change] = ()) -> None:
        super().__init__(message)
        self.left = left


@dataclass(eq=False)
class Scope:
    """The changes that are undone together."""

    changes: list[Change] = field(default_factory=list)
    #: On the cluster's clock.
    began: float = field(default_factory=monotonic)


class UndoStack:
    """Records changes in the current scope, and in the journal of a cluster that outlives us."""

    def __init__(self, cluster: Cluster, journal: Journal | None = None) -> None:
        self._cluster = cluster
        self._journal = journal
        #: Lasts as long as the cluster is open: for a module, under pytest.
        self.outermost = Scope()
        self.current = self.outermost
        #: The changes whose scopes have not ended, by ``id``.
        self.in_force: dict[int, Change] = {}
        #: The changes that were left because of someone else's.
        self.disputed: list[Change] = []
        #: Told of an exception that ends a scope, while the scope's changes are still in force.
        self.before_undoing_for: Callable[[BaseException], None] = lambda _: None

    @property
    def has_fault(self) -> bool:
        """Whether the cluster is broken on purpose, so that nothing should try to mend it."""
        return any(change.is_fault for change in self.in_force.values())

    def record(self, *changes: Change) -> None:
        """Note changes that are about to be made. If this raises, they must not be."""
        __tracebackhide__ = True
        if self._journal and changes:
            self._journal.add(changes)
        self.current.changes += changes
        self.in_force |= {id(change): change for change in changes}

    def forget(self, scope: Scope, change: Change) -> None:
        """Strike off a change that has been undone ahead of its scope."""
        scope.changes = [other for other in scope.changes if other is not change]
        self._close([change], ())

    def confirm(self) -> None:
        """Raise ``EnvironmentFailure`` if the cluster has passed to another run."""
        __tracebackhide__ = True
        if self._journal:
            self._journal.confirm()

    def keep(self, name: str, content: bytes) -> str | None:
        """Store a file for the user, and say where. A throw-away cluster has no place for it."""
        return self._journal.claim.keep(name, content) if self._journal else None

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
        try:
            if scope.changes and (error := sys.exc_info()[1]):
                self.before_undoing_for(error)
        finally:
            problems = self.attempt(scope)
        if problems:
            listing = "\n".join(f"- {problem}" for problem in problems)
            raise EnvironmentFailure(f"Clean-up was incomplete:\n{listing}") from problems[0]

    def attempt(self, scope: Scope) -> list[Exception]:
        """As ``unwind``, but return what went wrong. That stays in the journal."""
        changes, scope.changes = scope.changes, []
        batches: dict[type[Change], list[Change]] = {}
        for change in reversed(changes):
            batches.setdefault(type(change), []).append(change)
        # Undoing goes through the same methods as changing, and may itself restart a daemon.
        with self.recording_in(means := Scope()):
            failed = self._undo_by_stage(batches)
            if any(kind.stage is Stage.DAEMONS for kind in failed):
                # What kept a daemon down, such as a config file, may have been undone since.
                again = {k: batches[k] for k in failed if not isinstance(failed[k], Disputed)}
                failed = {kind: failed[kind] for kind in failed if kind not in again}
                failed |= self._undo_by_stage(again)
        left: list[Change] = []
        for kind, problem in failed.items():
            if isinstance(problem, Disputed):
                self.disputed += problem.left
                left += problem.left
            else:
                left += [*batches[kind], *means.changes]
        problems = list(failed.values())
        try:
            self._close([*changes, *means.changes], left)
        except EnvironmentFailure as problem:
            problems.append(problem)
        return list({str(problem): problem for problem in problems}.values())

    @contextmanager
    def repairing(self) -> Iterator[None]:
        """Make changes that are to stay. They are undone only if the block is cut short."""
        with self.recording_in(means := Scope()):
            yield
        self._close(means.changes, ())

    def _undo_by_stage(
        self, batches: dict[type[Change], list[Change]]
    ) -> dict[type[Change], Exception]:
        failed: dict[type[Change], Exception] = {}
        kinds = sorted(batches, key=lambda kind: kind.stage)
        for position, kind in enumerate(kinds):
            try:
                self.confirm()
            except EnvironmentFailure as problem:
                return failed | dict.fromkeys(kinds[position:], problem)
            try:
                kind.undo(self._cluster, batches[kind])
            except Exception as problem:
                failed[kind] = problem
        return failed

    def _close(self, changes: Sequence[Change], left: Sequence[Change]) -> None:
        for change in changes:
            self.in_force.pop(id(change), None)
        kept = set(map(id, left))
        if self._journal and (done := [change for change in changes if id(change) not in kept]):
            self._journal.settle(done)
