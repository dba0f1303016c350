"""What a hook leaves on a cluster besides its line in slurm.conf, and how that is undone."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Daemon
from atf._cluster.core.undo import Change, Disputed, Stage
from atf._cluster.features.hooks.script import FAILURES

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._hosts.base import Host


@dataclass(frozen=True)
class _HookChange(Change):
    kind: str
    directory: str
    #: Empty for a hook that slurmctld runs.
    nodes: Sequence[str]

    def describe(self) -> str:
        return f"the {self.kind} in {self.directory}"

    def daemons(self) -> list[Daemon]:
        return [Daemon("slurmd", node) for node in self.nodes] or [SLURMCTLD]

    def hosts(self, cluster: Cluster) -> list[Host]:
        return list(dict.fromkeys(map(cluster._backend.host_of, self.daemons())))


@dataclass(frozen=True)
class HookFilesAdded(_HookChange):
    """A hook's directory, on the host of each daemon that runs it."""

    stage = Stage.FILES

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[HookFilesAdded]) -> None:
        config = cluster.config._saved()
        for change in changes:  # Newest first, since a hook may be what runs an older one.
            if any(path.startswith(change.directory) for path in config.get_all(change.kind)):
                raise Disputed(
                    f"{change.directory} was kept, because slurm.conf's {change.kind} names it.",
                    changes,
                )
            for host in change.hosts(cluster):
                host.remove(change.directory, tree=True)


@dataclass(frozen=True)
class HookMayDrain(_HookChange):
    """A Prolog or Epilog script, for whose failure Slurm drains the node."""

    stage = Stage.NODES

    def explains(self, node: str, reason: str | None) -> bool:
        return reason == f"{self.kind} error"

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[HookMayDrain]) -> None:
        """Resume the nodes that our scripts drained, and none that the site's own did."""
        failed = {
            (node, f"{change.kind} error") for change in changes for node in change._failed(cluster)
        }
        if failed and (ours := [n for n in cluster.nodes if (n.name, n.reason) in failed]):
            cluster.nodes.resume(ours)

    def _failed(self, cluster: Cluster) -> list[str]:
        markers = []
        for host in self.hosts(cluster):
            with suppress(FileNotFoundError):
                markers += host.listdir(f"{self.directory}/{FAILURES}")
        return [marker.rpartition(".")[0] for marker in markers]
