"""Killing and pausing Slurm's daemons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from atf._backends.base import SLURMCTLD, Daemon
from atf._cluster.control.daemons.supervisor import Supervisor
from atf._cluster.control.roster import Mark, Roster, describe_daemons, nodes_of
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Stage
from atf._cluster.features.faults.fault import Fault, FaultChange, FaultKind
from atf._cluster.features.faults.targets import Targets
from atf._cluster.read.node import NodeSet
from atf._errors import DaemonError, UsageError
from atf._wait import wait_until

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
        return f"the kill of {describe_daemons(self.daemons)}"


@dataclass(frozen=True)
class DaemonPaused(_DaemonChange):
    stage = Stage.FAULTS

    def describe(self) -> str:
        return f"the pause of {describe_daemons(self.daemons)}"


class DaemonFaults(FaultKind[_DaemonChange]):
    def __init__(
        self, session: Session, roster: Roster, supervisor: Supervisor, targets: Targets
    ) -> None:
        super().__init__(session)
        self._roster = roster
        self._supervisor = supervisor
        self._targets = targets

    def kill(self, program: str, nodes: NodeSet | None) -> Fault:
        daemons = self._prepare("Killing", program, nodes)
        if SLURMCTLD in self._roster.responsive(daemons) and not self._session.is_shared:
            self._supervisor.save_state()  # On a shared cluster, stopping sees to that.
        with self._causing(DaemonKilled(program, nodes_of(daemons))) as fault:
            self._supervisor.stop(daemons, "KILL")
        return fault

    def pause(self, program: str, nodes: NodeSet | None) -> Fault:
        daemons = self._prepare("Pausing", program, nodes)
        if frozen := sorted(self._roster.marked(Mark.FROZEN).intersection(daemons)):
            raise UsageError(f"{describe_daemons(frozen)} is already paused.")
        with self._causing(DaemonPaused(program, nodes_of(daemons))) as fault:
            self._supervisor.signal(daemons, "STOP")
            wait_until(
                self._session.clock,
                lambda: self._awake(daemons),
                lambda awake: not awake,
                wanted=f"{describe_daemons(daemons)} to stop",
                describe=lambda awake: f"{describe_daemons(awake)} still running",
            )
        return fault

    def heal(self, change: _DaemonChange) -> None:
        if isinstance(change, DaemonKilled):
            self._supervisor.revive(change.daemons)
        else:
            self._supervisor.thaw(self._roster.running(change.daemons))
            self._roster.require_reach(change.daemons)

    def _prepare(self, verb: str, program: str, nodes: NodeSet | None) -> list[Daemon]:
        if program is None:
            raise UsageError("Name the daemon: 'slurmctld', 'slurmd' or 'slurmdbd'.")
        self._roster.select(program)  # The program is judged before its nodes.
        names = None if nodes is None else self._targets.known(nodes)
        daemons = self._roster.select(program, names, dormant=False)
        self._supervisor.permit(verb, daemons)
        daemons, down = self._roster.split(daemons, named=bool(names))
        if down:
            raise DaemonError(
                f"{verb} {describe_daemons(down)} is not possible: it is not running."
            )
        self._supervisor.check_outage(verb, daemons)
        self._targets.upset(nodes_of(daemons))
        return daemons

    def _awake(self, daemons: Sequence[Daemon]) -> list[Daemon]:
        backend = self._backend

        def is_stopped(daemon: Daemon, pids: Sequence[int]) -> bool:
            host = backend.host_of(daemon)
            command = ["sh", "-c", _ALL_STOPPED, "sh", *map(str, pids)]
            return bool(pids) and host.run(command, user=host.admin, cwd="/").ok

        return [d for d, pids in backend.pids(daemons).items() if not is_stopped(d, pids)]
