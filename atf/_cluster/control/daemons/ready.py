"""Waiting until daemons serve, or until it is clear that they will not."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Daemon
from atf._cluster.control.daemons.crashes import Crashes, failure
from atf._errors import DaemonError
from atf._wait import DEFAULT_TIMEOUT, polls

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._hosts.base import Result

#: A command that succeeds once the program serves. A slurmd is ready when it has registered.
_PROBES = {
    "slurmctld": ("scontrol", "ping"),
    "slurmdbd": ("sacctmgr", "--noheader", "show", "cluster"),
}

#: Cluster seconds after which a wait is slow enough to look for the cause.
_PATIENCE = 0.3
_SECONDS_PER_DAEMON = 0.2
#: slurmdbd reads, and after an upgrade converts, its whole database before it answers.
_TIMEOUTS = {"slurmdbd": 300.0}
_MOST_QUOTED = 3

_START_TIME = re.compile(r"^NodeName=(\S+) .*? SlurmdStartTime=(\d+)", re.MULTILINE)
_STATE = re.compile(r"^NodeName=(\S+) .*? State=(\S+)", re.MULTILINE)
_REGISTRATIONS = re.compile(r"MESSAGE_NODE_REGISTRATION_STATUS .*? count:(\d+)")
_NOW = re.compile(r"sdiag output at .*\((\d+)\)")
#: From 23.11, slurmd carries on with its old config after this.
_REFUSAL = "reconfigure failed"
#: slurmd would hang for 20 s after this, and then die.
_NO_DEVICE = "Waiting for gres.conf file"
#: slurmd is past any complaint that it made before one of these.
_MOVED_ON = "started on|Triggering reconfigure|shutdown completing"


@dataclass(frozen=True)
class Registrations:
    """What the controller knew of the slurmds before they were started or reconfigured."""

    start_times: Mapping[str, int] = field(default_factory=dict)
    #: Nodes whose next registration may show the same start time, which is in whole seconds.
    repeating: Collection[str] = ()
    #: How many registrations the controller had handled.
    registrations: int = 0
    #: Whether the slurmds reconfigure without starting anew, as they do before 23.11.
    in_place: bool = False


class Readiness:
    """Asks Slurm how its daemons are doing."""

    def __init__(
        self, cluster: Cluster, crashes: Crashes, kill: Callable[[Sequence[Daemon]], None]
    ) -> None:
        self._cluster = cluster
        self._crashes = crashes
        self._kill = kill
        #: The complaints that are known, and so say nothing about a later attempt.
        self._reported: set[str] = set()
        #: The slurmds that a wait gave up on. Only one's complaint was read.
        self._unheard: set[Daemon] = set()

    def ask(self, *command: str, server: Daemon = SLURMCTLD) -> Result:
        """Run a client as an administrator. It would retry for long, so it ends with its server."""
        backend = self._cluster._backend
        isolated = self._cluster._queries.isolated(command, {"SLURM_TIME_FORMAT": "%s"})
        client = backend.login.spawn(isolated, user=backend.login.admin, cwd="/")
        try:
            for elapsed in polls(backend.clock, DEFAULT_TIMEOUT):
                if client.poll() is not None or (elapsed > _PATIENCE and self._gone([server])):
                    break
        finally:
            result = replace(client.wait(0), command=shlex.join(command))
        self._cluster._events.ran(result, backend.login.admin)
        return result

    def answers(self, daemon: Daemon) -> bool:
        result = self.ask(*_PROBES[daemon.program], server=daemon)
        # `scontrol ping` also succeeds if only a backup is up.
        return result.ok and not result.stdout.partition("\n")[0].endswith(" is DOWN")

    def roll(self) -> Registrations:
        """Take the roll, before slurmds are started or reconfigured."""
        times, report = self._start_times(), self.ask("sdiag").stdout
        now = _number(_NOW, report)
        recent = {node for node, time in times.items() if time >= now - 1}
        return Registrations(times, recent, _number(_REGISTRATIONS, report))

    def dismiss_complaints(self, daemons: Sequence[Daemon]) -> None:
        """Before another attempt, put aside what these daemons said about the last one."""
        for daemon in self._unheard.intersection(daemons):
            self._new_complaint(daemon)
        self._unheard.difference_update(daemons)

    def awake_nodes(self) -> set[str]:
        """The nodes to which the controller passes a reconfigure on."""
        states = _STATE.findall(self._listing())
        return {node for node, state in states if not re.search("FUTURE|POWERED_DOWN", state)}

    def await_service(self, daemon: Daemon, mark: int) -> None:
        """Wait for slurmctld or slurmdbd to answer. ``mark`` is from before it was launched."""
        self._await([daemon], lambda _: [] if self.answers(daemon) else [daemon], mark)

    def await_registration(
        self, slurmds: Sequence[Daemon], before: Registrations, dormant: Collection[str], mark: int
    ) -> None:
        """Wait for the slurmds to register anew. The controller may hide ``dormant`` nodes."""

        def unregistered(live: Sequence[Daemon]) -> list[Daemon]:
            if self._gone([SLURMCTLD]):
                raise self.error({SLURMCTLD: "ended while nodes were registering"}, mark)
            times = self._start_times()
            same = [d for d in live if times.get(d.node) in (None, before.start_times.get(d.node))]
            # Only the number of registrations can tell about a node whose time proves nothing.
            unsure = {*dormant, *times.keys() & before.repeating}
            if missing := [daemon for daemon in same if daemon.node not in unsure]:
                return missing
            count = _number(_REGISTRATIONS, self.ask("sdiag").stdout) if same else 0
            return [] if count >= before.registrations + len(live) else same

        self._await(slurmds, unregistered, mark, self._nudge if before.in_place else lambda _: None)

    def error(self, problems: Mapping[Daemon, str], mark: int | None = None) -> DaemonError:
        """Say what went wrong with each daemon, with its exit status since ``mark`` and its log."""
        statuses = {}
        if mark is not None:
            self._crashes.await_statuses(mark, len(self._gone(list(problems))))
            statuses = {end.daemon: end.status for end in self._crashes.since(mark)}
        reports = []
        for daemon, what in list(problems.items())[:_MOST_QUOTED]:
            # A slurmd that ends very early may not have been seen with its node's name.
            status = statuses.get(daemon, statuses.get(Daemon(daemon.program)))
            reports.append(str(failure(self._cluster, daemon, what, status)))
        if len(problems) > _MOST_QUOTED:
            reports.append(f"{len(problems) - _MOST_QUOTED} more daemons failed too.")
        return DaemonError("\n".join(reports))

    def _await(
        self,
        daemons: Sequence[Daemon],
        unready: Callable[[Sequence[Daemon]], list[Daemon]],
        mark: int,
        when_slow: Callable[[Sequence[Daemon]], None] = lambda _: None,
    ) -> None:
        """Wait until each daemon is ready or has failed, so that none fails later unnoticed."""
        timeout = _TIMEOUTS.get(daemons[0].program, DEFAULT_TIMEOUT) if daemons else 0.0
        timeout += _SECONDS_PER_DAEMON * len(daemons)
        problems: dict[Daemon, str] = {}
        pending = list(daemons)
        suspects: set[Daemon] = set()
        hanging: list[Daemon] = []
        for turn, elapsed in enumerate(polls(self._cluster._clock, timeout)):
            lost = self._cluster._backend.unreachable
            live = [daemon for daemon in daemons if daemon not in problems and daemon not in lost]
            if not (pending := unready(live) if live else []):
                break
            earlier, suspects = suspects, self._unseen(pending)  # It may be just forking.
            problems |= dict.fromkeys(sorted(earlier & suspects), "would not start")
            if elapsed > _PATIENCE:
                sample = pending[turn % len(pending)]
                if complaint := self._new_complaint(sample):
                    problems |= dict.fromkeys([sample, *pending], "did not take up its config")
                    hanging += pending if _NO_DEVICE in complaint else []
                when_slow(pending)
        for daemon in pending:
            problems.setdefault(daemon, f"was not ready after {timeout:g} s")
        if problems:
            self._unheard.update(problems)
            error = self.error(problems, mark)
            self._kill(hanging)
            raise error

    def _nudge(self, slurmds: Sequence[Daemon]) -> None:
        """Such a slurmd can miss the request until a signal, any that it handles, wakes it."""
        self._cluster._backend.signal(slurmds, "USR2")

    def _new_complaint(self, daemon: Daemon) -> str:
        """The log line, if any, with which a live slurmd has said that it will not register."""
        if daemon.program != "slurmd":
            return ""
        lines = self._cluster.logs._recent(daemon, f"{_NO_DEVICE}|{_REFUSAL}|{_MOVED_ON}", 1)
        if not lines or re.search(_MOVED_ON, lines[0]) or lines[0] in self._reported:
            return ""
        self._reported.add(lines[0])
        return lines[0]

    def _start_times(self) -> dict[str, int]:
        return {node: int(time) for node, time in _START_TIME.findall(self._listing())}

    def _listing(self) -> str:
        return self.ask("scontrol", "--all", "--oneliner", "show", "nodes").stdout

    def _gone(self, daemons: Sequence[Daemon]) -> set[Daemon]:
        """Those without a process. One look can miss a daemon that is handing over to its child."""
        unseen = self._unseen(daemons)
        return unseen and self._unseen(sorted(unseen))

    def _unseen(self, daemons: Sequence[Daemon]) -> set[Daemon]:
        backend = self._cluster._backend
        unseen = {daemon for daemon, pids in backend.pids(daemons).items() if not pids}
        return unseen.difference(backend.unreachable)


def _number(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.search(text)
    return int(found[1]) if found else 0
