"""``Fault``: one thing that is broken, and what all kinds of fault have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, UndoStack
from atf._errors import AtfError


class FaultChange(Change):
    """All that one fault does. Its description, less "the", labels it in the event record."""

    is_fault = True


C = TypeVar("C", bound=FaultChange)


class Fault:
    """A fault that has taken hold. It ends with its ``with`` block, or else with its scope."""

    def __init__(self, undo: UndoStack, change: FaultChange, heal: Callable[[], None]) -> None:
        self._undo = undo
        self._change = change
        self._heal = heal
        self._scope = undo.current

    def heal(self) -> None:
        """End the fault now, unless it has ended. What Slurm made of it is left to be seen."""
        if self._is_in_force():
            self._undo.confirm()
            self._heal()
            self._undo.forget(self._scope, self._change)

    def __enter__(self) -> Fault:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.heal()
        elif isinstance(error, Exception):  # An interrupted test goes straight to its clean-up.
            self._undo.before_undoing_for(error)
            with suppress(AtfError):  # That tries again, and reports without hiding this error.
                self.heal()

    def __repr__(self) -> str:
        return f"<Fault: {self._change.describe()}{'' if self._is_in_force() else ', ended'}>"

    def _is_in_force(self) -> bool:
        return id(self._change) in self._undo.in_force


class FaultKind(ABC, Generic[C]):
    """Causes and heals the faults that one class of change stands for."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._backend = session.backend

    @abstractmethod
    def heal(self, change: C) -> None:
        """End the fault, if there still is one."""

    def heal_early(self, change: C) -> None:
        """End the fault for a test that goes on, and will look at what follows."""
        self.heal(change)

    def undo(self, changes: Sequence[C]) -> None:
        problems = []
        for change in changes:
            try:
                self.heal(change)
                self._note(change, "ended")
            except AtfError as problem:
                problems.append(problem)
        if problems:
            raise problems[0]

    @contextmanager
    def _causing(self, change: C) -> Iterator[Fault]:
        """Record a fault, which the block causes and confirms. If it cannot, that is healed."""

        def heal() -> None:
            self.heal_early(change)
            self._note(change, "ended")

        undo = self._session.undo
        undo.record(change)
        self._note(change, "began")
        fault = Fault(undo, change, heal)
        try:
            yield fault
        except AtfError as error:
            fault.__exit__(None, error, None)
            raise

    def _note(self, change: C, what: str) -> None:
        self._session.events.add("fault", change.describe().removeprefix("the "), what)
