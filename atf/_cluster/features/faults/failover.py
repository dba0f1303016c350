"""Handing control to a backup controller, and back."""

from __future__ import annotations

import re
from dataclasses import dataclass

from atf._backends.base import SLURMCTLD, Consent
from atf._cluster.control.daemons.supervisor import Supervisor
from atf._cluster.control.roster import Roster
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Stage
from atf._cluster.features.faults.fault import Fault, FaultChange, FaultKind
from atf._cluster.features.requirements.hosts import FurtherHosts
from atf._cluster.read.config_store import ConfigStore
from atf._errors import DaemonError, Unavailable
from atf._wait import polls, wait_until

_BACKUP_IS_UP = re.compile(r"^Slurmctld\(backup1?\) at \S+ is UP", re.MULTILINE)
#: Cluster seconds for a backup that was just started to answer.
_STARTING = 15
#: Cluster seconds. A client that has met a backup on standby sleeps for half of SlurmctldTimeout.
_PROBE_TIMEOUT = 2


@dataclass(frozen=True)
class FailedOver(FaultChange):
    stage = Stage.DAEMONS

    def describe(self) -> str:
        return "the failover to the backup controller"


class Failovers(FaultKind[FailedOver]):
    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        roster: Roster,
        supervisor: Supervisor,
        hosts: FurtherHosts,
    ) -> None:
        super().__init__(session)
        self._store = store
        self._roster = roster
        self._supervisor = supervisor
        self._hosts = hosts

    def heal(self, change: FailedOver) -> None:
        self._supervisor.revive([SLURMCTLD])

    def fail_over(self) -> Fault:
        self._session.permit(Consent.MODIFY, "Failing over")
        if not self._roster.controller_answers():
            raise DaemonError("Cannot fail over: the primary slurmctld is not running.")
        self._hosts.provide_backup()
        self._backend.follow_controller(self._store.read())
        self._require_backup()
        with self._causing(FailedOver()) as fault:
            self._supervisor.stop([SLURMCTLD])
            self._session.admin("scontrol", "takeover")
            admin = self._backend.login.admin
            wait_until(
                self._session.clock,
                lambda: self._session.run(["sinfo"], user=admin, cwd="/", timeout=_PROBE_TIMEOUT),
                lambda result: result.ok,
                wanted="the backup slurmctld to take control",
                describe=lambda result: result.stderr.strip() or "no answer",
            )
        return fault

    def _require_backup(self) -> None:
        for _ in polls(self._session.clock, _STARTING):
            ping = self._session.admin("scontrol", "ping", check=False).stdout
            if _BACKUP_IS_UP.search(ping):
                return
        error = DaemonError if self._backend.throwaway else Unavailable
        raise error(f"Cannot fail over, since the backup slurmctld is down:\n{ping.strip()}")
