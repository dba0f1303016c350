"""What Slurm makes of nodes that it cannot reach, which outlasts the fault."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Daemon
from atf._cluster.core.undo import Change, Stage
from atf._formats import hostlist

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

_VERDICTS = ("Not responding", "Node unexpectedly rebooted")


@dataclass(frozen=True)
class NodesUpset(Change):
    """A fault is about to keep nodes from answering."""

    stage = Stage.CONTACT

    names: Sequence[str]

    def describe(self) -> str:
        return f"the effects of a fault on {hostlist.compress(self.names)}"

    def explains(self, node: str, reason: str | None) -> bool:
        return node in self.names and reason in _VERDICTS

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[NodesUpset]) -> None:
        control = cluster.daemons._control
        if not control.responsive([SLURMCTLD]):
            return
        names = {name for change in changes for name in change.names}
        up = {daemon.node for daemon in control.responsive(Daemon("slurmd", n) for n in names)}
        nodes = [node for node in cluster.nodes if node.name in up]
        if down := [node for node in nodes if node.state == "DOWN" and node.reason in _VERDICTS]:
            cluster.nodes._resume([node.name for node in down])
            cluster.nodes._await_return(down)
        control.reconnect(up)
        control.require_reach(Daemon("slurmd", name) for name in names)


def upset(cluster: Cluster, nodes: Iterable[str]) -> None:
    """Have the end of the scope bring these nodes back into service."""
    if names := cluster.daemons._control.in_service(nodes):
        cluster._undo.record(NodesUpset(names))
