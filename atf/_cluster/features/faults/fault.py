"""``Fault``: one thing that is broken, and the change that mends it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from atf._cluster.core.undo import Change
from atf._errors import AtfError

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster


class FaultChange(Change):
    """All that one fault does. Its description, less "the", labels it in the event record."""

    is_fault = True

    @abstractmethod
    def mend(self, cluster: Cluster) -> None:
        """End the fault, if there still is one."""

    def heal(self, cluster: Cluster) -> None:
        """End the fault for a test that goes on, and will look at what follows."""
        self.mend(cluster)

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[FaultChange]) -> None:
        problems = []
        for change in changes:
            try:
                change.mend(cluster)
                change.note(cluster, "ended")
            except AtfError as problem:
                problems.append(problem)
        if problems:
            raise problems[0]

    def note(self, cluster: Cluster, what: str) -> None:
        cluster._events.add("fault", self.describe().removeprefix("the "), what)


class Fault:
    """A fault that has taken hold. It ends with its ``with`` block, or else with its scope."""

    def __init__(self, cluster: Cluster, change: FaultChange) -> None:
        self._cluster = cluster
        self._change = change
        self._scope = cluster._undo.current

    def heal(self) -> None:
        """End the fault now, unless it has ended. What Slurm made of it is left to be seen."""
        if self._is_in_force():
            self._cluster._undo.confirm()
            self._change.heal(self._cluster)
            self._change.note(self._cluster, "ended")
            self._cluster._undo.forget(self._scope, self._change)

    def __enter__(self) -> Fault:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.heal()
        elif isinstance(error, Exception):  # An interrupted test goes straight to its clean-up.
            self._cluster._undo.before_undoing_for(error)
            with suppress(AtfError):  # That tries again, and reports without hiding this error.
                self.heal()

    def __repr__(self) -> str:
        return f"<Fault: {self._change.describe()}{'' if self._is_in_force() else ', ended'}>"

    def _is_in_force(self) -> bool:
        return id(self._change) in self._cluster._undo.in_force


@contextmanager
def causing(cluster: Cluster, change: FaultChange) -> Iterator[Fault]:
    """Record a fault, which the block causes and confirms. If it cannot, the fault is mended."""
    cluster._undo.record(change)
    change.note(cluster, "began")
    fault = Fault(cluster, change)
    try:
        yield fault
    except AtfError as error:
        cluster._undo.before_undoing_for(error)
        with suppress(AtfError):
            fault.heal()
        raise
