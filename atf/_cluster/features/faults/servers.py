"""Stopping the servers that Slurm depends on: munged, and the database."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._cluster.control.config.files import DBD_CONF
from atf._cluster.core.scripts import run_script
from atf._cluster.core.undo import Stage
from atf._cluster.features.accounting import setup as accounting_setup
from atf._cluster.features.faults import targets
from atf._cluster.features.faults.fault import Fault, FaultChange, causing
from atf._cluster.features.faults.targets import ACCOUNTING, CONTROLLER
from atf._cluster.features.faults.unreachable_nodes import upset
from atf._errors import EnvironmentFailure, Unavailable, UsageError, WaitError
from atf._wait import wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._cluster.parts.nodes import Node
    from atf._hosts.base import Host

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

    def mend(self, cluster: Cluster) -> None:
        host, action = targets.host_at(cluster, self.place), f"undo {self.describe()}"

        def serves() -> bool:
            listening, processes = _survey(host, self.server)
            return bool(processes) and listening.issuperset(self.sockets)

        # One that was told to end may take a while over it.
        _await(cluster, lambda: serves() or not _survey(host, self.server)[1], action)
        if self.unit:
            run_script(host, action, 'systemctl reset-failed "$1"; systemctl start "$1"', self.unit)
        elif not serves():
            run_script(host, action, _LAUNCH, str(self.uid), str(self.gid), *self.argv)
        _await(cluster, serves, action)
        control = cluster.daemons._control
        silent = control.cut_off.pop((self.server, self.place), [])
        if cluster._session.is_shared:
            control.reconnect({daemon.node for daemon in silent if daemon.node})


def stop_munge(cluster: Cluster, host: str | Node) -> Fault:
    place, *more = targets.known(cluster, host, [CONTROLLER])
    if more:
        raise UsageError(f"Stop munge on one host at a time. {host!r} names {len(more) + 1}.")
    if not (method := cluster.config._saved().get("AuthType", "munge")).lower().endswith("munge"):
        raise Unavailable(f"Needs auth/munge, but this cluster uses {method}.")
    action, rest = f"Stopping munge on {place}", targets.others(cluster, [place])
    affected = rest if place == CONTROLLER else [place]
    targets.permit(cluster, action, affected)
    if place != CONTROLLER:
        targets.set_apart(cluster, action, [place], rest)
    return _stop(cluster, "munge", place, affected)


def stop_database(cluster: Cluster) -> Fault:
    # Its other users, if it has any, are unknown to us.
    cluster._require_consent(Consent.DISPOSABLE, "Stopping the database")
    accounting_setup.provide(cluster)
    name = cluster.config._saved(DBD_CONF).get("StorageHost", "localhost")
    own = targets.host_at(cluster, ACCOUNTING).run(["uname", "-n"], cwd="/").stdout.strip()
    if name.partition(".")[0] not in ("localhost", "127", "::1", own.partition(".")[0]):
        raise Unavailable(f"Cannot stop a database on {name}, which is not slurmdbd's host.")
    return _stop(cluster, "the database", ACCOUNTING, [])


def _stop(cluster: Cluster, server: str, place: str, affected: Sequence[str]) -> Fault:
    host = targets.host_at(cluster, place)
    listening, processes = _survey(host, server)
    action = f"stop {server} on {host.name}"
    if len(processes) != 1:
        raise Unavailable(f"Cannot {action}: it has {len(processes)} processes there, not one.")
    if (process := processes[0]).pid == 1:
        raise Unavailable(f"Cannot {action}: its container would end with it.")
    sockets = sorted(path for path in listening if re.search(_SERVERS[server][1], path))
    facts = process.uid, process.gid, process.unit, process.argv
    change = ServerStopped(server, place, *facts, sockets)
    upset(cluster, affected)
    with causing(cluster, change) as fault:
        cluster.daemons._control.keep_jobs_off(affected)
        silent = [Daemon("slurmd", node) for node in affected] + [SLURMCTLD] * (place == CONTROLLER)
        cluster.daemons._control.cut_off[server, place] = silent
        script = 'if [ -n "$1" ]; then systemctl stop "$1"; else kill "$2"; fi'
        run_script(host, action, script, process.unit, str(process.pid))
        _await(cluster, lambda: not _survey(host, server)[1], action)
    return fault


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


def _await(cluster: Cluster, done: Callable[[], bool], action: str) -> None:
    """These servers are not Slurm, so their failure is the environment's."""
    try:
        wait_until(cluster._clock, done, wanted=action, timeout=_TIMEOUT)
    except WaitError:
        raise EnvironmentFailure(f"Cannot {action}: it took over {_TIMEOUT} s.") from None
