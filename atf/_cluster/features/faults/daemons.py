"""Killing and pausing Slurm's daemons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Daemon
from atf._cluster.control.daemons.changes import DaemonInterrupted
from atf._cluster.core.undo import Stage
from atf._cluster.features.faults import targets
from atf._cluster.features.faults.fault import Fault, FaultChange, causing
from atf._cluster.features.faults.unreachable_nodes import upset
from atf._cluster.parts.daemons import _listing
from atf._errors import DaemonError, UsageError
from atf._wait import wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._cluster.parts.nodes import NodeSet

_ALL_STOPPED = 'for p; do grep -qs "^State:.[Tt]" "/proc/$p/status" || exit; done'


@dataclass(frozen=True)
class _DaemonChange(FaultChange):
    program: str
    #: Empty, unless the program is slurmd.
    nodes: Sequence[str]

    @property
    def daemons(self) -> list[Daemon]:
        return [Daemon(self.program, node) for node in self.nodes or [""]]


@dataclass(frozen=True)
class DaemonKilled(_DaemonChange):
    stage = Stage.DAEMONS

    def describe(self) -> str:
        return f"the kill of {_listing(self.daemons)}"

    def mend(self, cluster: Cluster) -> None:
        revive(cluster, self.daemons)


@dataclass(frozen=True)
class DaemonPaused(_DaemonChange):
    stage = Stage.FAULTS

    def describe(self) -> str:
        return f"the pause of {_listing(self.daemons)}"

    def mend(self, cluster: Cluster) -> None:
        control = cluster.daemons._control
        running = control.running(self.daemons)
        control.signal(running, "CONT")
        control.stopped.difference_update(running)
        if cluster._session.is_shared:
            control.reconnect(self.nodes)
        control.require_reach(self.daemons)


def kill(cluster: Cluster, program: str, nodes: NodeSet | None) -> Fault:
    daemons = _prepare(cluster, "Killing", program, nodes)
    if SLURMCTLD in cluster.daemons._control.responsive(daemons) and not cluster._session.is_shared:
        cluster.daemons._save_state()  # On a shared cluster, stopping sees to that.
    with causing(cluster, DaemonKilled(program, [d.node for d in daemons if d.node])) as fault:
        cluster.daemons._stop(daemons, "KILL")
    return fault


def pause(cluster: Cluster, program: str, nodes: NodeSet | None) -> Fault:
    daemons = _prepare(cluster, "Pausing", program, nodes)
    if frozen := sorted(cluster.daemons._control.frozen.intersection(daemons)):
        raise UsageError(f"{_listing(frozen)} is already paused.")
    with causing(cluster, DaemonPaused(program, [d.node for d in daemons if d.node])) as fault:
        cluster.daemons._signal(daemons, "STOP")
        wait_until(
            cluster._clock,
            lambda: _awake(cluster, daemons),
            lambda awake: not awake,
            wanted=f"{_listing(daemons)} to stop",
            describe=lambda awake: f"{_listing(awake)} still running",
        )
    return fault


def revive(cluster: Cluster, daemons: Sequence[Daemon]) -> None:
    """Have the daemons run again as they did, and wait until they serve."""
    options = cluster.daemons._control.arguments
    changes = [DaemonInterrupted(d.program, d.node, options.get(d, ())) for d in daemons]
    DaemonInterrupted.undo(cluster, changes)


def _prepare(cluster: Cluster, verb: str, program: str, nodes: NodeSet | None) -> list[Daemon]:
    if program is None:
        raise UsageError("Name the daemon: 'slurmctld', 'slurmd' or 'slurmdbd'.")
    cluster.daemons._select(program, None)  # The program is judged before its nodes.
    names = None if nodes is None else targets.known(cluster, nodes)
    daemons = cluster.daemons._select(program, names, dormant=False)
    cluster.daemons._permit(verb, daemons)
    daemons, down = cluster.daemons._sort(daemons, names)
    if down:
        raise DaemonError(f"{verb} {_listing(down)} is not possible: it is not running.")
    cluster.daemons._check_outage(verb, daemons)
    upset(cluster, (daemon.node for daemon in daemons if daemon.node))
    return daemons


def _awake(cluster: Cluster, daemons: Sequence[Daemon]) -> list[Daemon]:
    backend = cluster._backend

    def is_stopped(daemon: Daemon, pids: Sequence[int]) -> bool:
        host = backend.host_of(daemon)
        command = ["sh", "-c", _ALL_STOPPED, "sh", *map(str, pids)]
        return bool(pids) and host.run(command, user=host.admin, cwd="/").ok

    return [d for d, pids in backend.pids(daemons).items() if not is_stopped(d, pids)]
