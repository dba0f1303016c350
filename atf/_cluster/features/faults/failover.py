"""Handing control to a backup controller, and back."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Consent
from atf._cluster.core.undo import Stage
from atf._cluster.features.faults.daemons import revive
from atf._cluster.features.faults.fault import Fault, FaultChange, causing
from atf._cluster.features.requirements.hosts import provide_backup
from atf._errors import DaemonError, Unavailable
from atf._wait import polls, wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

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

    def mend(self, cluster: Cluster) -> None:
        revive(cluster, [SLURMCTLD])


def fail_over(cluster: Cluster) -> Fault:
    cluster._require_consent(Consent.MODIFY, "Failing over")
    if not cluster.daemons._control.responsive([SLURMCTLD]):
        raise DaemonError("Cannot fail over: the primary slurmctld is not running.")
    provide_backup(cluster)
    cluster._backend.update_backup(cluster.config._saved())
    _require_backup(cluster)
    with causing(cluster, FailedOver()) as fault:
        cluster.daemons._stop([SLURMCTLD])
        cluster._as_admin("scontrol", "takeover")
        admin = cluster._backend.login.admin
        wait_until(
            cluster._clock,
            lambda: cluster.run(
                ["sinfo"], user=admin, cwd="/", timeout=_PROBE_TIMEOUT, check=False
            ),
            lambda result: result.ok,
            wanted="the backup slurmctld to take control",
            describe=lambda result: result.stderr.strip() or "no answer",
        )
    return fault


def _require_backup(cluster: Cluster) -> None:
    for _ in polls(cluster._clock, _STARTING):
        ping = cluster._as_admin("scontrol", "ping", check=False).stdout
        if _BACKUP_IS_UP.search(ping):
            return
    error = DaemonError if cluster._backend.throwaway else Unavailable
    raise error(f"Cannot fail over, since the backup slurmctld is down:\n{ping.strip()}")
