"""Waiting until daemons serve, or until it is clear that they will not."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from atf._backends.base import SLURMCTLD, SLURMDBD, Backend, Daemon
from atf._cluster.control.daemons.crashes import Crashes
from atf._cluster.control.roster import PATIENCE, Roster
from atf._cluster.read.logs.reader import LogReader
from atf._errors import DaemonError
from atf._hosts.base import Result
from atf._wait import DEFAULT_TIMEOUT, polls

#: A command that succeeds once the program serves. A slurmd is ready when it has registered.
_PROBES = {
    "slurmctld": ("scontrol", "ping"),
    "slurmdbd": ("sacctmgr", "--noheader", "show", "cluster"),
}

_SECONDS_PER_DAEMON = 0.2
#: slurmdbd reads, and after an upgrade converts, its whole database before it answers.
_TIMEOUTS = {"slurmdbd": 300.0}
_MOST_QUOTED = 3

_START_TIME = re.compile(r"^NodeName=(\S+) .*? SlurmdStartTime=(\d+)", re.MULTILINE)
_STATE = re.compile(r"^NodeName=(\S+) .*? State=(\S+)", re.MULTILINE)
_REGISTRATIONS = re.compile(r"MESSAGE_NODE_REGISTRATION_STATUS .*? count:(\d+)")
_NOW = re.compile(r"sdiag output at .*\((\d+)\)")
#: slurmd would hang for 20 s after this, and then die.
_NO_DEVICE = "Waiting for gres.conf file"
_COMPLAINTS = {
    # From 23.11, it carries on with its old config after the second.
    "slurmd": f"{_NO_DEVICE}|reconfigure failed",
    # It would try again for ever.
    "slurmdbd": "mysql_real_connect failed: (2005|1045)",
}
#: A daemon is past any complaint that it made before one of these.
_MOVED_ON = r"started on|Triggering reconfigure|shutdown completing|slurmdbd version \S+ started"
_UNREACHABLE = "Clients cannot reach slurmdbd. Check AccountingStorageHost and its port."
#: The exit status of getent for a name that it does not know.
_UNKNOWN_NAME = 2
# Succeeds if the process has a TCP socket that listens.
_LISTENS = """
ls -l "/proc/$0/fd" | grep -o 'socket:.*' | tr -dc '0-9\\n' |
    awk 'FILENAME == "-" { own[$1]; next } $4 == "0A" && $10 in own { found = 1 }
        END { exit !found }' - /proc/net/tcp*
"""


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
    #: What slurmds had complained of, which says nothing about the next attempt.
    complaints: Mapping[Daemon, str] = field(default_factory=dict)


_NOTHING = Registrations()


class Readiness:
    """Asks Slurm how its daemons are doing."""

    def __init__(
        self,
        backend: Backend,
        roster: Roster,
        logs: LogReader,
        crashes: Crashes,
        kill: Callable[[Sequence[Daemon]], None],
    ) -> None:
        self._backend = backend
        self._roster = roster
        self._logs = logs
        self._crashes = crashes
        self._kill = kill
        #: The daemons that the last wait for them gave up on.
        self._failed: set[Daemon] = set()

    def answers(self, daemon: Daemon) -> bool:
        return _is_answer(self._probe(daemon))

    def before(self, slurmds: Sequence[Daemon], *, new_controller: bool = False) -> Registrations:
        """How things stand before these slurmds are started or reconfigured."""
        complaints = {each: self._complaint(each) for each in self._failed.intersection(slurmds)}
        if new_controller or not slurmds:
            return Registrations(complaints=complaints)
        times, report = self._start_times(slurmds), self._roster.ask("sdiag").stdout
        now = _number(_NOW, report)
        recent = {node for node, time in times.items() if time >= now - 1}
        return Registrations(times, recent, _number(_REGISTRATIONS, report), complaints=complaints)

    def awake_nodes(self) -> set[str]:
        """The nodes to which the controller passes a reconfigure on."""
        states = _STATE.findall(self._listing())
        return {node for node, state in states if not re.search("FUTURE|POWERED_DOWN", state)}

    def await_controller(self, mark: int) -> None:
        """Wait for slurmctld to answer. ``mark`` is from before it was launched."""
        self._await([SLURMCTLD], lambda _: [] if self.answers(SLURMCTLD) else [SLURMCTLD], mark)

    @contextmanager
    def awaiting_slurmdbd(self, mark: int) -> Iterator[None]:
        """Wait for slurmdbd, which the block launches, to answer."""
        before = Registrations(complaints={SLURMDBD: self._complaint(SLURMDBD)})
        was_listening = False

        def unready(_: object) -> list[Daemon]:
            nonlocal was_listening
            if _is_answer(result := self._probe(SLURMDBD)):
                return []
            if was_listening and "refused" in result.stderr:
                raise DaemonError(f"{_UNREACHABLE} {result}")
            was_listening = "refused" in result.stderr and self._slurmdbd_listens()
            return [SLURMDBD]

        yield
        self._await([SLURMDBD], unready, mark, before)

    def require_address(self, name: str) -> None:
        """Refuse a name for slurmdbd that leads nowhere. Its clients would try for minutes."""
        host = self._backend.host_of(SLURMCTLD)
        if host.run(["getent", "ahosts", "--", name], cwd="/").exit_code == _UNKNOWN_NAME:
            raise DaemonError(f"{_UNREACHABLE} No host is called {name!r}.")

    def await_process(self, slurmds: Sequence[Daemon], mark: int) -> None:
        """Wait for the slurmds to show up under the names of their nodes."""
        down = list(slurmds)
        for _ in polls(self._backend.clock, DEFAULT_TIMEOUT):
            if not (down := self._roster.down(down)):
                return
            if self._crashes.since(mark):
                break
        raise self.error(dict.fromkeys(down, "would not start"), mark)

    def await_registration(
        self, slurmds: Sequence[Daemon], before: Registrations, dormant: Collection[str], mark: int
    ) -> None:
        """Wait for the slurmds to register anew. The controller may hide ``dormant`` nodes."""

        def unregistered(live: Sequence[Daemon]) -> list[Daemon]:
            if self._roster.gone([SLURMCTLD]):
                raise self.error({SLURMCTLD: "ended while nodes were registering"}, mark)
            times = self._start_times(live)
            same = [d for d in live if times.get(d.node) in (None, before.start_times.get(d.node))]
            # Only the number of registrations can tell about a node whose time proves nothing.
            unsure = {*dormant, *times.keys() & before.repeating}
            if missing := [daemon for daemon in same if daemon.node not in unsure]:
                return missing
            count = _number(_REGISTRATIONS, self._roster.ask("sdiag").stdout) if same else 0
            return [] if count >= before.registrations + len(live) else same

        self._await(slurmds, unregistered, mark, before)

    def error(self, problems: Mapping[Daemon, str], mark: int | None = None) -> DaemonError:
        """Say what went wrong with each daemon, with its exit status since ``mark`` and its log."""
        statuses = {}
        if mark is not None:
            self._crashes.await_statuses(mark, len(self._roster.gone(list(problems))))
            statuses = {end.daemon: end.status for end in self._crashes.since(mark)}
        reports = []
        for daemon, what in list(problems.items())[:_MOST_QUOTED]:
            # A slurmd that ends very early may not have been seen with its node's name.
            status = statuses.get(daemon, statuses.get(Daemon(daemon.program)))
            reports.append(str(self._crashes.failure(daemon, what, status)))
        if len(problems) > _MOST_QUOTED:
            reports.append(f"{len(problems) - _MOST_QUOTED} more daemons failed too.")
        return DaemonError("\n".join(reports))

    def _await(
        self,
        daemons: Sequence[Daemon],
        unready: Callable[[Sequence[Daemon]], list[Daemon]],
        mark: int,
        before: Registrations = _NOTHING,
    ) -> None:
        """Wait until each daemon is ready or has failed, so that none fails later unnoticed."""
        timeout = _TIMEOUTS.get(daemons[0].program, DEFAULT_TIMEOUT) if daemons else 0.0
        timeout += _SECONDS_PER_DAEMON * len(daemons)
        problems: dict[Daemon, str] = {}
        pending = list(daemons)
        suspects: set[Daemon] = set()
        hanging: list[Daemon] = []
        for turn, elapsed in enumerate(polls(self._backend.clock, timeout)):
            lost = self._backend.unreachable
            live = [daemon for daemon in daemons if daemon not in problems and daemon not in lost]
            if not (pending := unready(live) if live else []):
                break
            earlier, suspects = suspects, set(self._roster.down(pending))  # It may be just forking.
            problems |= dict.fromkeys(sorted(earlier & suspects), "would not start")
            if elapsed > PATIENCE:
                sample = pending[turn % len(pending)]
                if (complaint := self._complaint(sample)) not in (
                    "",
                    before.complaints.get(sample),
                ):
                    problems |= dict.fromkeys([sample, *pending], "did not take up its config")
                    hanging += pending if _NO_DEVICE in complaint else []
                if before.in_place:  # It can miss the request until any signal wakes it.
                    self._backend.signal(pending, "USR2")
        for daemon in pending:
            problems.setdefault(daemon, f"was not ready after {timeout:g} s")
        self._failed = self._failed.difference(daemons).union(problems)
        if problems:
            error = self.error(problems, mark)
            self._kill(hanging)
            raise error

    def _complaint(self, daemon: Daemon) -> str:
        """The log line, if any, with which a live daemon has said that it will not serve."""
        complaints = _COMPLAINTS.get(daemon.program)
        lines = self._logs.recent(daemon, f"{complaints}|{_MOVED_ON}", 1) if complaints else []
        return lines[0] if lines and not re.search(_MOVED_ON, lines[0]) else ""

    def _probe(self, daemon: Daemon) -> Result:
        return self._roster.ask(*_PROBES[daemon.program], server=daemon)

    def _slurmdbd_listens(self) -> bool:
        """Whether it is done with its database, and so has opened its port."""
        pids = self._backend.pids([SLURMDBD])[SLURMDBD]
        host, command = self._backend.host_of(SLURMDBD), ["sh", "-c", _LISTENS, *map(str, pids)]
        return bool(pids) and host.run(command, user=host.admin, cwd="/").ok

    def _start_times(self, slurmds: Sequence[Daemon]) -> dict[str, int]:
        """At least theirs. The controller answers for one node without listing thousands."""
        one = [slurmds[0].node] if len(slurmds) == 1 and slurmds[0].node else []
        return {node: int(time) for node, time in _START_TIME.findall(self._listing(*one))}

    def _listing(self, *node: str) -> str:
        return self._roster.ask("scontrol", "--all", "--oneliner", "show", "nodes", *node).stdout


def _is_answer(result: Result) -> bool:
    # `scontrol ping` also succeeds if only a backup is up.
    return result.ok and not result.stdout.partition("\n")[0].endswith(" is DOWN")


def _number(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.search(text)
    return int(found[1]) if found else 0
