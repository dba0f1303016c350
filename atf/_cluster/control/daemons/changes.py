"""What is recorded before daemons are started or interrupted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from atf._backends.base import Daemon
from atf._cluster.core.undo import Change, Stage
from atf._formats import hostlist

SILENT = "Not responding"


@dataclass(frozen=True)
class DaemonChange(Change):
    program: str
    node: str

    @property
    def daemon(self) -> Daemon:
        return Daemon(self.program, self.node)


@dataclass(frozen=True)
class DaemonInterrupted(DaemonChange):
    """A running daemon is about to be ended or signalled."""

    stage = Stage.DAEMONS
    #: The options that it was started with.
    arguments: Sequence[str]

    def describe(self) -> str:
        return f"the interruption of {self.daemon}"


@dataclass(frozen=True)
class DaemonStarted(DaemonChange):
    """A daemon that was down is about to be started."""

    stage = Stage.FILES  # Every earlier stage may need it.
    #: Whether it was down because a test had stopped it.
    stopped: bool

    def describe(self) -> str:
        return f"the start of {self.daemon}"


@dataclass(frozen=True)
class DynamicSlurmdStarted(DaemonStarted):
    """A slurmd that brings its own node is about to be started."""

    stage = Stage.DYNAMIC_NODES


@dataclass(frozen=True)
class NodesUnattended(Change):
    """Nodes are about to lose their slurmds. Slurm may set them DOWN, and leave them so."""

    stage = Stage.NODES
    names: Sequence[str]

    def describe(self) -> str:
        return f"the interruption of slurmd on {hostlist.compress(self.names)}"

    def explains(self, node: str, reason: str | None) -> bool:
        return node in self.names and reason == SILENT
