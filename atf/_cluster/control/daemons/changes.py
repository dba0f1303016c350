"""The changes that put daemons back as they were."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Daemon
from atf._cluster.core.undo import Change, Stage
from atf._cluster.read.settings import dormant_nodes
from atf._formats import hostlist

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

_SILENT = "Not responding"


@dataclass(frozen=True)
class DaemonInterrupted(Change):
    """A running daemon is about to be ended or signalled."""

    stage = Stage.DAEMONS

    program: str
    node: str
    #: The options that it was started with.
    arguments: Sequence[str]

    def describe(self) -> str:
        return f"the interruption of {Daemon(self.program, self.node)}"

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[DaemonInterrupted]) -> None:
        control = cluster.daemons._control
        original = {Daemon(each.program, each.node): tuple(each.arguments) for each in changes}
        control.stopped.difference_update(original)
        # Another process may have frozen it, if this one is restoring a cluster from a journal.
        control.signal(list(original), "CONT")
        altered = [d for d, options in original.items() if control.arguments.get(d, ()) != options]
        control.halt([*altered, *(control.outdated | control.doomed).intersection(original)])
        control.arguments.update(original)
        # A node that has left the configuration gets its slurmd when it comes back.
        nodes = cluster.daemons._nodes()
        control.launch([d for d in original if not d.node or d.node in nodes or original[d]])
        # A new controller takes seconds to call on nodes that were running already.
        if SLURMCTLD in original:
            registered = control.readiness.roll().start_times
            slurmds = cluster.daemons._select("slurmd", None)
            if control.responsive(d for d in slurmds if d.node not in registered):
                control.reload(
                    control.responsive(slurmds), dormant_nodes(cluster.config._saved().nodes())
                )
        if cluster._session.is_shared:
            control.reconnect({daemon.node for daemon in original if daemon.node})
        control.require_reach(original)


@dataclass(frozen=True)
class NodesUnattended(Change):
    """Nodes are about to lose their slurmds. Slurm may set them DOWN, and leave them so."""

    stage = Stage.NODES

    names: Sequence[str]

    def describe(self) -> str:
        return f"the interruption of slurmd on {hostlist.compress(self.names)}"

    def explains(self, node: str, reason: str | None) -> bool:
        return node in self.names and reason == _SILENT

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[NodesUnattended]) -> None:
        control = cluster.daemons._control
        if control.controller_answers():
            slurmds = [Daemon("slurmd", name) for change in changes for name in change.names]
            names = {daemon.node for daemon in control.running(slurmds)}
            if silent := [n for n in cluster.nodes if n.name in names and n.reason == _SILENT]:
                cluster.nodes.resume(silent)
            control.require_reach(slurmds)


@dataclass(frozen=True)
class DaemonStarted(Change):
    """A daemon that was down is about to be started."""

    stage = Stage.FILES  # Every earlier stage may need it.

    program: str
    node: str
    #: Whether it was down because a test had stopped it.
    stopped: bool

    def describe(self) -> str:
        return f"the start of {Daemon(self.program, self.node)}"

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[DaemonStarted]) -> None:
        control = cluster.daemons._control
        stopped = {Daemon(each.program, each.node): each.stopped for each in changes}
        control.halt(list(stopped))
        for daemon in stopped:
            control.arguments.pop(daemon, None)
        control.stopped.update(filter(stopped.get, stopped))
        control.require_reach(stopped)


@dataclass(frozen=True)
class DynamicSlurmdStarted(DaemonStarted):
    """A slurmd that brings its own node is about to be started."""

    stage = Stage.DYNAMIC_NODES
