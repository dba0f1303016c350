"""The one undo stack: changes are recorded before they are made, and undone by scope."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import IntEnum, auto
from time import monotonic
from typing import Any, ClassVar, Protocol, TypeVar

from atf._errors import EnvironmentFailure
from atf._hosts.base import HostUnreachable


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
    #: A test's own clean-up finds the cluster running, with its changes still in force.
    DEFERRED = auto()
    RESERVATIONS = auto()
    #: A partition may name an account or a QOS, and a node needs its programs to power up.
    LIVE_SETTINGS = auto()
    ACCOUNTING = auto()
    #: The earlier configuration may have no room for them.
    DYNAMIC_NODES = auto()
    CONFIG = auto()
    NODES = auto()
    #: Scripts stay until no configuration names them.
    FILES = auto()
    FOLDERS = auto()


class Change:
    """What is needed to undo one change.

    Subclasses are frozen dataclasses of plain data, so that a journal can store them and another
    process can undo them. ``engine.py`` or ``extras.py`` names the handler of each. The change is
    recorded first and may never have been made, and an undo may be cut short, so undoing must be
    safe to repeat.
    """

    stage: ClassVar[Stage]
    is_fault: ClassVar[bool] = False
    is_journalled: ClassVar[bool] = True

    def describe(self) -> str:
        """What was changed, for people. Changes that say the same are listed once."""
        return type(self).__name__

    def explains(self, node: str, reason: str | None) -> bool:
        """Whether this change may be why Slurm has taken a node out of service."""
        return False

    def names_path(self, path: str) -> bool:
        """Whether a daemon may use files at or below ``path`` until this is undone."""
        return False

    def covers(self, kind: str, name: str) -> bool:
        """Whether this change accounts for a thing, such as ``("reservation", "night")``."""
        return False


C = TypeVar("C", bound=Change)
#: Undoes all of a scope's changes of one class, which come newest first. It raises one problem,
#: or returns several.
Handler = Callable[[Sequence[Any]], Sequence[Exception] | None]


class Journal(Protocol):
    """Where changes are stored on a cluster that outlives the run."""

    def add(self, changes: Sequence[Change]) -> None: ...
    def settle(self, changes: Sequence[Change]) -> None: ...
    def confirm(self) -> None: ...
    def keep(self, name: str, content: bytes) -> str: ...


class NotUndone(EnvironmentFailure):
    """An undo is done with all but the changes ``left``, which stay in the journal."""

    def __init__(self, message: str, left: Sequence[Change] = ()) -> None:
        super().__init__(message)
        self.left = left


class Disputed(NotUndone):
    """Undoing would overwrite someone else's work. What is left stops runs until it is settled."""


class Postponed(NotUndone):
    """A node's host is away. The run goes on, and what is left is undone when it is back."""


@dataclass(eq=False)
class Scope:
    """The changes that are undone together."""

    changes: list[Change] = field(default_factory=list)
    #: On the cluster's clock.
    began: float = field(default_factory=monotonic)


class UndoStack:
    """Records changes in the current scope, and in the journal of a cluster that outlives us."""

    def __init__(
        self,
        handler_of: Callable[[type[Change]], Handler],
        can_spare: Callable[[str], bool],
        journal: Journal | None = None,
    ) -> None:
        self.handler_of = handler_of
        self._can_spare = can_spare
        self._journal = journal
        #: Lasts as long as the cluster is open: for a module, under pytest.
        self.outermost = Scope()
        self.current = self.outermost
        #: The changes whose scopes have not ended, by ``id``.
        self.in_force: dict[int, Change] = {}
        #: Those that wait for a person to settle a conflict, and for a host to come back.
        self.disputed: list[Change] = []
        self.postponed: list[Change] = []
        #: Told of an exception that ends a scope, while the scope's changes are still in force.
        self.before_undoing_for: Callable[[BaseException], None] = lambda _: None

    @property
    def has_fault(self) -> bool:
        """Whether the cluster is broken on purpose, so that nothing should try to heal it."""
        return any(change.is_fault for change in self.in_force.values())

    def all_of(self, kind: type[C], scope: Scope | None = None) -> list[C]:
        """The changes of a class that are in force: in one scope, or in any."""
        changes = scope.changes if scope else list(self.in_force.values())
        return [change for change in changes if isinstance(change, kind)]

    def covers(self, kind: str, name: str) -> bool:
        """Whether a change that is in force accounts for the thing."""
        return any(change.covers(kind, name) for change in self.in_force.values())

    def record(self, *changes: Change, scope: Scope | None = None) -> None:
        """Note changes that are about to be made. If this raises, they must not be."""
        if self._journal and (stored := [change for change in changes if change.is_journalled]):
            self._journal.add(stored)
        (scope or self.current).changes += changes
        self.in_force |= {id(change): change for change in changes}

    def forget(self, scope: Scope, change: Change) -> None:
        """Strike off a change that has been undone ahead of its scope."""
        scope.changes = [other for other in scope.changes if other is not change]
        self._close([change], ())

    def refine(self, rough: Change, exact: Change | None) -> None:
        """Once a change has been made, put what it came to, if anything, in its place."""
        self.record(*filter(None, [exact]))
        self.forget(self.current, rough)

    def confirm(self) -> None:
        """Raise ``EnvironmentFailure`` if the cluster has passed to another run."""
        if self._journal:
            self._journal.confirm()

    def keep(self, name: str, content: bytes) -> str | None:
        """Store a file for the user, and say where. A throw-away cluster has no place for it."""
        return self._journal.keep(name, content) if self._journal else None

    @contextmanager
    def recording_in(self, scope: Scope) -> Iterator[None]:
        """Make ``scope`` the current one for a while."""
        previous, self.current = self.current, scope
        try:
            yield
        finally:
            self.current = previous

    def undo(self, scope: Scope) -> None:
        """Undo a scope's changes. A step that fails never skips the next."""
        try:
            if scope.changes and (error := sys.exc_info()[1]):
                self.before_undoing_for(error)
        finally:
            problems = self.attempt(scope)
        if problems := [problem for problem in problems if not isinstance(problem, Postponed)]:
            listing = "\n".join(f"- {problem}" for problem in problems)
            raise EnvironmentFailure(f"Clean-up was incomplete:\n{listing}") from problems[0]

    def attempt(self, scope: Scope) -> list[Exception]:
        """As ``undo``, but return what went wrong. That stays in the journal."""
        changes, means = list(scope.changes), Scope()
        batches: dict[type[Change], list[Change]] = {}
        for change in reversed(changes):
            batches.setdefault(type(change), []).append(change)
        outcomes: dict[type[Change], list[Exception]] = {}
        problems: list[Exception] = []

        def undo_the_rest() -> None:
            for kind in sorted(batches, key=lambda kind: kind.stage):
                if kind not in outcomes:
                    outcomes[kind] = self._undo(kind, batches[kind])

        def finish() -> None:
            # Undoing goes through the same methods as changing, and may itself restart a daemon.
            with self.recording_in(means):
                undo_the_rest()
                failed = [kind for kind in batches if any(map(_is_failure, outcomes[kind]))]
                if any(kind.stage is Stage.DAEMONS for kind in failed):
                    # What kept a daemon down, such as a config file, may have been undone since.
                    for kind in failed:
                        del outcomes[kind]
                    undo_the_rest()
            left = [
                change
                for kind, found in outcomes.items()
                for problem in found
                for change in (
                    problem.left
                    if isinstance(problem, NotUndone)
                    else (*batches[kind], *means.changes)
                )
            ]
            problems[:] = [problem for found in outcomes.values() for problem in found]
            done = set(map(id, changes))
            scope.changes = [change for change in scope.changes if id(change) not in done]
            try:
                self._close([*changes, *means.changes], left)
            except EnvironmentFailure as problem:
                problems.append(problem)

        to_the_end(finish)
        return list({str(problem): problem for problem in problems}.values())

    @contextmanager
    def repairing(self) -> Iterator[None]:
        """Make changes that are to stay. They are undone only if the block is cut short."""
        with self.recording_in(means := Scope()):
            yield
        self._close(means.changes, ())

    def _undo(self, kind: type[Change], changes: Sequence[Change]) -> list[Exception]:
        problems: list[Exception] = []
        try:
            self.confirm()
            problems += self.handler_of(kind)(changes) or ()
        except HostUnreachable as error:
            if not self._can_spare(error.host):
                return [error]
            if len(changes) > 1:  # The others may have nothing to do with that host.
                return [problem for change in changes for problem in self._undo(kind, [change])]
            problems.append(Postponed(f"{error}\nUndoing {changes[0].describe()} waits.", changes))
        except Exception as error:
            problems.append(error)
        for problem in problems:
            if isinstance(problem, Disputed | Postponed):
                waiting = self.disputed if isinstance(problem, Disputed) else self.postponed
                waiting += problem.left
        return problems

    def _close(self, changes: Sequence[Change], left: Sequence[Change]) -> None:
        for change in changes:
            self.in_force.pop(id(change), None)
        kept = set(map(id, left))
        if self._journal and (done := [change for change in changes if id(change) not in kept]):
            self._journal.settle(done)


def _is_failure(problem: Exception) -> bool:
    return not isinstance(problem, NotUndone)


def to_the_end(clean_up: Callable[[], None]) -> None:
    """Call a clean-up that can be repeated. If it is interrupted, finish it before that is raised.

    pytest-timeout and Ctrl-C interrupt with exceptions that are no ``Exception``. A second one
    does cut it short.
    """
    try:
        clean_up()
    except Exception:
        raise
    except BaseException:
        with suppress(Exception):
            clean_up()
        raise
