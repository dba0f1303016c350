"""Crashing a node, with everything that runs on it, and booting it again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from atf._backends.base import Consent, Daemon
from atf._cluster.control.daemons.supervisor import Supervisor
from atf._cluster.control.roster import Mark, Roster, nodes_of, slurmds_of
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Stage
from atf._cluster.features.faults.fault import Fault, FaultChange, FaultKind
from atf._cluster.features.faults.processes import NodeProcesses
from atf._cluster.features.faults.targets import Targets
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.node import NodeSet
from atf._errors import Unavailable, UsageError
from atf._formats import hostlist
from atf._formats.config_places import spool_dir
from atf._wait import polls, wait_until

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


class NodeFaults(FaultKind[NodesCrashed]):
    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        roster: Roster,
        supervisor: Supervisor,
        targets: Targets,
    ) -> None:
        super().__init__(session)
        self._store = store
        self._roster = roster
        self._supervisor = supervisor
        self._targets = targets

    def heal(self, change: NodesCrashed) -> None:
        slurmds = slurmds_of(change.names)
        if not self._backend.throwaway:  # A run that died halfway has left them frozen.
            for slurmd, pids in self._backend.pids(slurmds).items():
                if pids:
                    processes = self._processes(slurmd.node)
                    processes.signal(processes.find(pids), "CONT")
        self._supervisor.revive(slurmds)

    def heal_early(self, change: NodesCrashed) -> None:
        slurmds, clock = slurmds_of(change.names), self._session.clock
        if crashed := max(self._roster[slurmd].crashed_at or 0 for slurmd in slurmds):
            for _ in polls(clock, crashed + self._grace_for_jobs() - clock.now()):
                if not self._has_batch_jobs(change.names):
                    break
            clock.sleep(crashed + _SHORTEST_OUTAGE - clock.now())
        self._supervisor.revive(slurmds)

    def crash(self, nodes: NodeSet) -> Fault:
        names = self._targets.known(nodes)
        slurmds = slurmds_of(names)
        if down := [slurmd.node for slurmd in slurmds if self._roster[slurmd].crashed_at]:
            raise UsageError(
                f"{hostlist.compress(down)} has already crashed. Heal that fault first."
            )
        self._targets.permit(f"Crashing {hostlist.compress(names)}", names)
        try:
            self._backend.require_arguments(slurmds, ["-b"])
        except Unavailable as why:
            raise Unavailable(f"A node reports its reboot through `slurmd -b`. {why}") from None
        self._targets.upset(names)
        with self._causing(NodesCrashed(names)) as fault:
            self._power_off(slurmds)
        return fault

    def _power_off(self, slurmds: Sequence[Daemon]) -> None:
        """Freeze every process before any is killed, so that none can report another's death.

        Children are killed first, as the kernel wakes a frozen process group that loses its parent.
        """
        nodes = {slurmd: self._processes(slurmd.node) for slurmd in slurmds}
        if running := self._roster.running(slurmds):
            self._supervisor.signal(running, "STOP")
        pids = self._backend.pids(slurmds)
        frozen = {slurmd: list[int]() for slurmd in slurmds}
        try:
            for slurmd, processes in nodes.items():
                while new := _without(processes.find(pids[slurmd]), frozen[slurmd]):
                    frozen[slurmd] += new
                    processes.signal(new, "STOP")
        finally:
            pids = self._backend.pids(slurmds)  # A child of slurmd may have become a slurmstepd.
            for slurmd, processes in nodes.items():
                processes.signal(reversed(_without(frozen[slurmd], pids[slurmd])), "KILL")
            self._supervisor.stop(running, "KILL")
            self._roster.mark(slurmds, Mark.STOPPED)
            for slurmd in slurmds:
                self._roster[slurmd].crashed_at = self._session.clock.now()
        wait_until(
            self._session.clock,
            lambda: sorted(pid for processes in nodes.values() for pid in processes.find(())),
            lambda left: not left,
            wanted=f"the processes of {hostlist.compress(nodes_of(slurmds))} to end",
            describe=lambda left: f"processes {left} are left",
        )

    def _processes(self, node: str) -> NodeProcesses:
        backend, config = self._backend, self._store.read()
        return NodeProcesses(
            backend.host_of(Daemon("slurmd", node)),
            node,
            config.get("ClusterName", ""),
            spool_dir(config),
            with_strays=backend.consent >= Consent.DISPOSABLE,
        )

    def _grace_for_jobs(self) -> float:
        """For how long Slurm takes a batch job that a booted node lacks to be on its way.

        Such a job would stay RUNNING for many minutes. No real machine boots that fast.
        """
        config = self._store.read()
        if config.get("ReturnToService") != "2":  # Then the reboot itself ends the node's jobs.
            return 0
        values = ((config.get(key, ""), default) for key, default in _DEFAULT_TIMEOUTS.items())
        start, message = (int(text) if text.isdecimal() else default for text, default in values)
        return start + min(message, _DEFAULT_TIMEOUTS["MessageTimeout"]) + 2

    def _has_batch_jobs(self, nodes: Sequence[str]) -> bool:
        if not self._roster.controller_answers():
            return False
        options = ("--all", "--noheader", "--states=R,S", "--Format=BatchFlag:|,BatchHost:")
        jobs = self._roster.ask("squeue", *options).stdout.split()
        return any(f"1|{node}" in jobs for node in nodes)


def _without(pids: Sequence[int], others: Sequence[int]) -> list[int]:
    unwanted = set(others)
    return [pid for pid in pids if pid not in unwanted]
