"""Stopping the servers that Slurm depends on: munged, and the database."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from atf._backends.base import SLURMCTLD, Consent
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.control.roster import Roster, nodes_of, slurmds_of
from atf._cluster.core.scripts import run_script
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Stage
from atf._cluster.features.accounting.setup import AccountingSetup
from atf._cluster.features.faults.fault import Fault, FaultChange, FaultKind
from atf._cluster.features.faults.targets import ACCOUNTING, CONTROLLER, Targets
from atf._cluster.read.config_store import DBD_CONF, ConfigStore
from atf._cluster.read.node import Node
from atf._errors import EnvironmentFailure, Unavailable, UsageError, WaitError
from atf._hosts.base import Host
from atf._wait import wait_until

#: The names of each server's program, and what the path of its socket has in it.
_SERVERS = {"munge": ("munged", "munge"), "the database": ("mariadbd|mysqld", "mysql|maria")}
#: Cluster seconds. A database may have much to write or to recover.
_TIMEOUT = 120

# Prints the sockets that listen on this host, and then each process of a program that runs here
# and not in a container or another sandbox host. A record ends with a line of its own and NUL.
_SURVEY = r"""
awk '$4 == "00010000" { print $8 }' /proc/net/unix; printf '\n\0'
depth() { awk '/^NSpid/ { print NF }' "$1/status"; }
for f in $(grep -lsxE "$1" /proc/[0-9]*/comm); do
    p=${f%/comm}
    grep -qs '^State:.[^ZX]' "$p/status" && [ "$(depth "$p")" = "$(depth /proc/$$)" ] || continue
    if network=$(readlink "$p/ns/net"); then
        [ "$network" = "$(readlink /proc/$$/ns/net)" ] || continue
    fi
    ids=$(awk '/^[UG]id/ { print $2 }' "$p/status") && [ -n "$ids" ] || continue
    echo "${p#/proc/}" $ids \
        $(grep -oE 'system\.slice/(.*/)?(munge|maria|mysql)[^/]*\.service$' "$p/cgroup" | head -n1)
    readlink "$p/exe" || echo; tr '\0' '\n' <"$p/cmdline"; printf '\0'
done 2>/dev/null
"""
# Arguments: the user and group, and the command.
_LAUNCH = """
uid=$1 gid=$2; shift 2
[ "$uid" = "$(id -u)" ] || set -- setpriv --reuid="$uid" --regid="$gid" --init-groups "$@"
setsid -f "$@" </dev/null >/dev/null 2>&1
"""


@dataclass(frozen=True)
class _Process:
    pid: int
    uid: int
    gid: int
    #: The systemd unit that runs it, if any.
    unit: str
    argv: Sequence[str]


@dataclass(frozen=True)
class ServerStopped(FaultChange):
    """A server is about to be stopped. The rest says how it ran."""

    stage = Stage.FAULTS

    server: str
    place: str
    uid: int
    gid: int
    unit: str
    argv: Sequence[str]
    sockets: Sequence[str]

    def describe(self) -> str:
        where = "" if self.place == ACCOUNTING else f" on {self.place}"
        return f"the stop of {self.server}{where}"


class ServerFaults(FaultKind[ServerStopped]):
    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        roster: Roster,
        launcher: Launcher,
        targets: Targets,
        accounting: AccountingSetup,
    ) -> None:
        super().__init__(session)
        self._store = store
        self._roster = roster
        self._launcher = launcher
        self._targets = targets
        self._accounting = accounting

    def heal(self, change: ServerStopped) -> None:
        host, action = self._targets.host_at(change.place), f"undo {change.describe()}"

        def serves() -> bool:
            listening, processes = _survey(host, change.server)
            return bool(processes) and listening.issuperset(change.sockets)

        # One that was told to end may take a while over it.
        self._await(lambda: serves() or not _survey(host, change.server)[1], action)
        if unit := change.unit:
            run_script(host, action, 'systemctl reset-failed "$1"; systemctl start "$1"', unit)
        elif not serves():
            run_script(host, action, _LAUNCH, str(change.uid), str(change.gid), *change.argv)
        self._await(serves, action)
        silent = self._roster.cut_off.pop((change.server, change.place), [])
        if self._session.is_shared:
            self._launcher.reconnect(nodes_of(silent))

    def stop_munge(self, host: str | Node) -> Fault:
        place, *more = self._targets.known(host, also=[CONTROLLER])
        if more:
            raise UsageError(f"Stop munge on one host at a time. {host!r} names {len(more) + 1}.")
        if not (method := self._store.read().get("AuthType", "munge")).lower().endswith("munge"):
            raise Unavailable(f"Needs auth/munge, but this cluster uses {method}.")
        action, rest = f"Stopping munge on {place}", self._targets.others([place])
        affected = rest if place == CONTROLLER else [place]
        self._targets.permit(action, affected)
        if place != CONTROLLER:
            self._targets.set_apart(action, [place], rest)
        return self._stop("munge", place, affected)

    def stop_database(self) -> Fault:
        # Its other users, if it has any, are unknown to us.
        self._session.permit(Consent.DISPOSABLE, "Stopping the database")
        self._accounting.provide()
        name = self._store.read(DBD_CONF).get("StorageHost", "localhost")
        own = self._targets.host_at(ACCOUNTING).run(["uname", "-n"], cwd="/").stdout.strip()
        if name.partition(".")[0] not in ("localhost", "127", "::1", own.partition(".")[0]):
            raise Unavailable(f"Cannot stop a database on {name}, which is not slurmdbd's host.")
        return self._stop("the database", ACCOUNTING, [])

    def _stop(self, server: str, place: str, affected: Sequence[str]) -> Fault:
        host = self._targets.host_at(place)
        listening, processes = _survey(host, server)
        action = f"stop {server} on {host.name}"
        if len(processes) != 1:
            raise Unavailable(f"Cannot {action}: it has {len(processes)} processes there, not one.")
        if (process := processes[0]).pid == 1:
            raise Unavailable(f"Cannot {action}: its container would end with it.")
        sockets = sorted(path for path in listening if re.search(_SERVERS[server][1], path))
        facts = process.uid, process.gid, process.unit, process.argv
        change = ServerStopped(server, place, *facts, sockets)
        self._targets.upset(affected)
        with self._causing(change) as fault:
            self._launcher.keep_jobs_off(affected)
            silent = slurmds_of(affected) + [SLURMCTLD] * (place == CONTROLLER)
            self._roster.cut_off[server, place] = silent
            script = 'if [ -n "$1" ]; then systemctl stop "$1"; else kill "$2"; fi'
            run_script(host, action, script, process.unit, str(process.pid))
            self._await(lambda: not _survey(host, server)[1], action)
        return fault

    def _await(self, done: Callable[[], bool], action: str) -> None:
        """These servers are not Slurm, so their failure is the environment's."""
        try:
            wait_until(self._session.clock, done, wanted=action, timeout=_TIMEOUT)
        except WaitError:
            raise EnvironmentFailure(f"Cannot {action}: it took over {_TIMEOUT} s.") from None


def _survey(host: Host, server: str) -> tuple[set[str], list[_Process]]:
    output = run_script(host, f"look for {server} on {host.name}", _SURVEY, _SERVERS[server][0])
    listening, *records = os.fsdecode(output).split("\n\0")
    processes = []
    for record in filter(None, (text.strip("\0") for text in records)):
        facts, program, *argv = record.split("\n")
        pid, uid, gid, *units = facts.split()
        if argv and not argv[0].startswith("/"):
            argv[0] = program.removesuffix(" (deleted)") or argv[0]
        unit = units[0].rpartition("/")[2] if units else ""
        processes.append(_Process(int(pid), int(uid), int(gid), unit, argv))
    return set(listening.split()), processes
