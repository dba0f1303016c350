"""Crashing a node, with everything that runs on it, and booting it again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._cluster.core.undo import Stage
from atf._cluster.features.faults import targets
from atf._cluster.features.faults.daemons import revive
from atf._cluster.features.faults.fault import Fault, FaultChange, causing
from atf._cluster.features.faults.processes import NodeProcesses
from atf._cluster.features.faults.unreachable_nodes import upset
from atf._errors import Unavailable, UsageError
from atf._formats import hostlist
from atf._formats.config_places import spool_dir
from atf._wait import polls, wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._cluster.parts.nodes import NodeSet

#: Cluster seconds. Slurm sees a reboot if the boot time is after the node's last answer. It has
#: both in whole seconds, and its agent may book an answer two seconds after it came.
_SHORTEST_OUTAGE = 4.0
_DEFAULT_TIMEOUTS = {"BatchStartTimeout": 10, "MessageTimeout": 10}


@dataclass(frozen=True)
class NodesCrashed(FaultChange):
    stage = Stage.DAEMONS

    names: Sequence[str]

    def describe(self) -> str:
        return f"the crash of {hostlist.compress(self.names)}"

    @property
    def _slurmds(self) -> list[Daemon]:
        return [Daemon("slurmd", name) for name in self.names]

    def mend(self, cluster: Cluster) -> None:
        if not cluster._backend.throwaway:  # A run that died halfway has left them frozen.
            for slurmd, pids in cluster._backend.pids(self._slurmds).items():
                if pids:
                    processes = _processes(cluster, slurmd.node)
                    processes.signal(processes.find(pids), "CONT")
        revive(cluster, self._slurmds)

    def heal(self, cluster: Cluster) -> None:
        crashed, clock = cluster.daemons._control.crashed, cluster._clock
        if times := [crashed[slurmd] for slurmd in self._slurmds if slurmd in crashed]:
            for _ in polls(clock, max(times) + _grace_for_jobs(cluster) - clock.now()):
                if not _has_batch_jobs(cluster, self.names):
                    break
            clock.sleep(max(times) + _SHORTEST_OUTAGE - clock.now())
        revive(cluster, self._slurmds)


def crash(cluster: Cluster, nodes: NodeSet) -> Fault:
    names, control = targets.known(cluster, nodes), cluster.daemons._control
    slurmds = [Daemon("slurmd", name) for name in names]
    if down := [slurmd.node for slurmd in slurmds if slurmd in control.crashed]:
        raise UsageError(f"{hostlist.compress(down)} has already crashed. Heal that fault first.")
    targets.permit(cluster, f"Crashing {hostlist.compress(names)}", names)
    try:
        cluster._backend.require_arguments(slurmds, ["-b"])
    except Unavailable as why:
        raise Unavailable(f"A node reports its reboot through `slurmd -b`. {why}") from None
    upset(cluster, names)
    with causing(cluster, NodesCrashed(names)) as fault:
        _power_off(cluster, slurmds)
    return fault


def _power_off(cluster: Cluster, slurmds: Sequence[Daemon]) -> None:
    """Freeze every process before any is killed, so that none can report the death of another."""
    daemons, control = cluster.daemons, cluster.daemons._control
    nodes = {slurmd: _processes(cluster, slurmd.node) for slurmd in slurmds}
    if running := control.running(slurmds):
        daemons._signal(running, "STOP")
    pids = cluster._backend.pids(slurmds)
    frozen = {slurmd: set[int]() for slurmd in slurmds}
    try:
        for slurmd, processes in nodes.items():
            while new := processes.find(pids[slurmd]) - frozen[slurmd]:
                frozen[slurmd] |= new
                processes.signal(new, "STOP")
    finally:
        pids = cluster._backend.pids(slurmds)  # A child of slurmd may have become a slurmstepd.
        for slurmd, processes in nodes.items():
            processes.signal(frozen[slurmd].difference(pids[slurmd]), "KILL")
        daemons._stop(running, "KILL")
        control.stopped.update(slurmds)
        control.crashed.update(dict.fromkeys(slurmds, cluster._clock.now()))
    wait_until(
        cluster._clock,
        lambda: sorted(pid for processes in nodes.values() for pid in processes.find(())),
        lambda left: not left,
        wanted=f"the processes of {hostlist.compress(slurmd.node for slurmd in slurmds)} to end",
        describe=lambda left: f"processes {left} are left",
    )


def _processes(cluster: Cluster, node: str) -> NodeProcesses:
    backend, config = cluster._backend, cluster.config._saved()
    return NodeProcesses(
        backend.host_of(Daemon("slurmd", node)),
        node,
        config.get("ClusterName", ""),
        spool_dir(config),
        with_strays=backend.consent >= Consent.DISPOSABLE,
    )


def _grace_for_jobs(cluster: Cluster) -> float:
    """How long Slurm takes a batch job that a booted node lacks to be still on its way.

    Such a job would stay RUNNING for many minutes. No real machine boots that fast.
    """
    config = cluster.config._saved()
    if config.get("ReturnToService") != "2":  # Then the reboot itself ends the node's jobs.
        return 0
    values = ((config.get(key, ""), default) for key, default in _DEFAULT_TIMEOUTS.items())
    start, message = (int(text) if text.isdecimal() else default for text, default in values)
    return start + min(message, _DEFAULT_TIMEOUTS["MessageTimeout"]) + 2


def _has_batch_jobs(cluster: Cluster, nodes: Sequence[str]) -> bool:
    control = cluster.daemons._control
    if not control.responsive([SLURMCTLD]):
        return False
    options = ("--all", "--noheader", "--states=R,S", "--Format=BatchFlag:|,BatchHost:")
    jobs = control.readiness.ask("squeue", *options).stdout.split()
    return any(f"1|{node}" in jobs for node in nodes)
