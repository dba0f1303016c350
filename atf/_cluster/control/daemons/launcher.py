"""Launching, ending and reloading given daemons. Consent and undo are ``Supervisor``'s business."""

from __future__ import annotations

import re
import signal
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal

from atf._backends.base import SLURMCTLD, SLURMDBD, Daemon
from atf._cluster.control.daemons.changes import DaemonInterrupted, NodesUnattended
from atf._cluster.control.daemons.crashes import Crashes
from atf._cluster.control.daemons.ready import Readiness, Registrations
from atf._cluster.control.guard import Guard
from atf._cluster.control.overrides import Overrides
from atf._cluster.control.roster import (
    PROGRAMS,
    UNNAMED,
    Mark,
    Roster,
    nodes_of,
    slurmds_of,
)
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.logs.reader import LogReader
from atf._cluster.read.queries import Queries, host_batches
from atf._cluster.read.settings import REEXECUTES
from atf._errors import DaemonError
from atf._formats.config import ConfigFile
from atf._formats.config_resolve import dormant_nodes
from atf._hosts.base import CommandError, Result
from atf._wait import polls

#: How far a start is awaited. A daemon is ready when it answers, or its node has registered.
Until = Literal["launched", "process", "ready"]
#: Signals that leave a daemon running.
HARMLESS = ("HUP", "USR2", "CONT", "PIPE")
FREEZING = ("STOP", "TSTP", "TTIN", "TTOU")

_CLEAN_OPTIONS = {"slurmctld": ("-c", "-i"), "slurmd": ("-c",)}
#: Cluster seconds that a daemon gets to end. The others have state to save.
_GRACE = {"slurmd": 5.0}
_DEFAULT_GRACE = 30.0
#: Cluster seconds after which a daemon that has not ended may be a frozen one.
_SLUGGISH = 0.2


class Launcher:
    """Acts on daemons, and keeps the roster up to date."""

    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        queries: Queries,
        logs: LogReader,
        roster: Roster,
        crashes: Crashes,
        guard: Guard,
        overrides: Overrides,
    ) -> None:
        self._session = session
        self._backend = session.backend
        self._store = store
        self._queries = queries
        self._roster = roster
        self._crashes = crashes
        self._guard = guard
        self._overrides = overrides
        self.readiness = Readiness(
            session.backend, roster, logs, crashes, lambda stuck: self.halt(stuck, "KILL")
        )

    def note_interruption(self, running: Iterable[Daemon]) -> None:
        """Have the end of the scope see to it that these daemons run as they do now."""
        undo = self._session.undo
        noted = {change.daemon for change in undo.all_of(DaemonInterrupted, undo.current)}
        new = [daemon for daemon in running if daemon not in noted]
        records: list[Change] = [
            DaemonInterrupted(d.program, d.node, self._roster.arguments(d)) for d in new
        ]
        # A sandbox's ReturnToService revives such nodes, unless the test is about that.
        if not self._backend.throwaway and (nodes := self._guard.in_service(nodes_of(new))):
            records.append(NodesUnattended(nodes))
        undo.record(*records)

    @contextmanager
    def halted(self, daemons: Sequence[Daemon]) -> Iterator[None]:
        """Have those of the daemons that run stay down for the length of the block."""
        running = self._roster.running(daemons)
        self.note_interruption(running)
        self.halt(running)
        try:
            yield
        finally:
            self.launch(running)

    def launch(
        self,
        daemons: Sequence[Daemon],
        *,
        arguments: tuple[str, ...] | None = None,
        once: tuple[str, ...] = (),
        clean: bool = False,
        until: Until = "ready",
    ) -> None:
        """Start those that are down and within reach, one program after the other.

        ``arguments`` also hold for later starts if they are accepted, and ``once`` does not.
        A daemon that a later one depends on is awaited in any case.
        """
        roster = self._roster
        down = set(roster.down(daemons))
        down.update(daemon for daemon in daemons if daemon == UNNAMED and arguments)
        if not down:
            return
        for record in map(roster.__getitem__, down):
            if record.proven is not None:
                record.arguments, record.proven = record.proven, None
            if arguments is not None:
                record.arguments, record.proven = arguments, record.arguments or ()
        if SLURMCTLD in down and (outdated := roster.responsive(roster.marked(Mark.OUTDATED))):
            self.halt(outdated)
            down.update(outdated)
        roster.unmark(down, ~Mark.SEEN)
        config = self._store.read()
        address = config.get("AccountingStorageHost", "localhost")
        if SLURMDBD in down and address != "localhost":
            self.readiness.require_address(address)
        groups = [sorted(d for d in down if d.program == program) for program in PROGRAMS]
        groups = list(filter(None, groups))
        with self._crashes.excused_by_errors() as mark:
            for group in groups:
                extent = until if group is groups[-1] else "ready"
                options = _CLEAN_OPTIONS.get(group[0].program, ()) if clean else once
                if group[0].program == "slurmd":
                    self._start_slurmds(group, config, options, extent, SLURMCTLD in down)
                elif group[0] == SLURMCTLD and self._overrides.is_active:
                    self._start_keeping_settings(config, options, mark)
                elif group[0] == SLURMDBD and extent == "ready":
                    with self.readiness.awaiting_slurmdbd(mark):
                        self._spawn(group, config, options)
                else:
                    self._spawn(group, config, options)
                    if extent == "ready":
                        self.readiness.await_controller(mark)
                for daemon in group if extent == "ready" else ():
                    roster[daemon].proven = None
        if SLURMCTLD in down and until == "ready":
            self._backend.follow_controller(config)

    def halt(self, daemons: Sequence[Daemon], name: str | None = None) -> None:
        """End the daemons, with a signal if one is named, and with KILL if they linger."""
        # The controller sends its last records to slurmdbd as it ends.
        for group in ([d for d in daemons if d != SLURMDBD], [d for d in daemons if d == SLURMDBD]):
            left = self.ask_to_end(group, name)
            if left := self.ask_to_end(left, "KILL"):
                problems = dict.fromkeys(left, "would not end, even on SIGKILL")
                raise self.readiness.error(problems)

    def ask_to_end(
        self,
        daemons: Sequence[Daemon],
        name: str | None = None,
        grace: float | None = None,
        *,
        wake: bool = True,
    ) -> list[Daemon]:
        """Stop or signal the daemons, and return those that outlast ``grace`` cluster seconds.

        With ``wake``, one that may be frozen is also sent SIGCONT.
        """
        if not daemons:
            return []
        if grace is None:
            grace = max(_GRACE.get(daemon.program, _DEFAULT_GRACE) for daemon in daemons)
        self._prepare_for_silence(daemons)
        told: set[tuple[Daemon, int]] = set()
        left = list(daemons)
        for elapsed in polls(self._backend.clock, grace):
            processes = {(d, pid) for d, pids in self._backend.pids(left).items() for pid in pids}
            if not (left := sorted({daemon for daemon, _ in processes})):
                break
            # A daemon that was just reconfiguring has a successor, which must be told too.
            if untold := sorted({daemon for daemon, _ in processes - told}):
                told |= processes
                for daemon in untold:
                    self._roster[daemon].proven = None
                if name:
                    self.signal(untold, name, for_good=True)
                else:
                    self._backend.stop(untold)
            if wake and (
                elapsed > _SLUGGISH or self._roster.marked(Mark.FROZEN).intersection(left)
            ):
                self.signal(left, "CONT")
                wake = False
                if not name:  # Before 23.11, a slurmd that is reconfiguring misses the signal.
                    told.clear()
        self._roster.unmark(set(daemons).difference(left), Mark.FROZEN)
        self.keep_jobs_off(daemon.node for daemon, _ in told)  # An answer was on its way.
        self._note(sorted({daemon for daemon, _ in told}.difference(left)), "stopped")
        return left

    def signal(self, daemons: Sequence[Daemon], name: str, *, for_good: bool = False) -> None:
        """Send a signal, named without SIG. A death by it is no crash."""
        if not for_good and name not in HARMLESS:
            self._prepare_for_silence(daemons)
        pids = self._backend.pids(daemons)
        self._crashes.note_signal(pids, signal.Signals[f"SIG{name}"])
        send = self._backend.kill if for_good else self._backend.signal
        send(daemons, name)
        self._note((daemon for daemon in daemons if pids.get(daemon)), f"sent SIG{name}")
        if name in FREEZING:
            self._roster.mark(filter(pids.get, daemons), Mark.FROZEN)
            self.keep_jobs_off(daemon.node for daemon in daemons)  # An answer was on its way.
        elif name in ("CONT", "KILL"):
            self._roster.unmark(daemons, Mark.FROZEN)

    def reload(self, slurmds: Sequence[Daemon]) -> None:
        """Have the controller read its config again, and wait until these slurmds have too."""
        config = self._store.read()
        if slurmds and self._backend.prepare_cgroups(config):
            self.halt(slurmds)
            self.reload([])
            self.launch(slurmds)
            return
        self._overrides.save(answers=True)
        with self._crashes.excused_by_errors() as mark:
            before = self._before_reading(slurmds)
            if not before.in_place:  # The controller begins to count anew.
                before = replace(before, registrations=0)
            if self._overrides.need_saved_state(restart=False):
                self._restart_controller(slurmds, config)
                before = replace(before, registrations=0)
            else:
                self._reconfigure(mark)
            # On 24.11 a node that slurm.conf calls FUTURE is that again, though its slurmd runs.
            unreached = dormant_nodes(config.nodes()).intersection(nodes_of(slurmds))
            unreached -= self.readiness.awake_nodes() if unreached else set()
            reached = [daemon for daemon in slurmds if daemon.node not in unreached]
            self.readiness.await_registration(reached, before, (), mark)
        self._roster.unmark(reached, Mark.OUTDATED)
        self._backend.follow_controller(config)

    def keep_jobs_off(self, nodes: Iterable[str]) -> None:
        """Tell a shared controller that nodes will not respond, which their next answer clears.

        It would go on sending them other people's jobs, and requeue each that did not arrive.
        """
        if self._session.is_shared and (names := list(filter(None, nodes))):
            for some in host_batches(names) if self._roster.controller_answers() else ():
                self._queries.ask("scontrol", "update", f"NodeName={some}", "State=NoResp")

    def reconnect(self, nodes: Collection[str]) -> None:
        """Have those register that are taken for silent. The next ping may be minutes away."""
        if not (nodes and self._roster.controller_answers()):
            return
        silent = (n.name for n in self._queries.nodes() if "NOT_RESPONDING" in n.flags)
        if slurmds := self._roster.responsive(slurmds_of(name for name in silent if name in nodes)):
            with self._crashes.excused_by_errors() as mark:
                before = self._before_reading(slurmds)
                self.signal(slurmds, "HUP")
                self.readiness.await_registration(slurmds, before, (), mark)

    def _before_reading(self, slurmds: Sequence[Daemon]) -> Registrations:
        before = self.readiness.before(slurmds)
        if self._session.version >= REEXECUTES:
            return before
        # Each slurmd keeps its start time, and registers once more.
        return replace(before, repeating=before.start_times, in_place=True)

    def _reconfigure(self, mark: int) -> None:
        self._note([SLURMCTLD], "told to reconfigure")
        result = self._roster.ask("scontrol", "reconfigure")
        if not result.ok:
            report = self.readiness.error({SLURMCTLD: "did not reconfigure"}, mark)
            raise DaemonError(f"{report}\n{result}")
        # In the foreground, slurmctld reports success before it has read anything.
        self.readiness.await_controller(mark)
        self._overrides.set_again()

    def _restart_controller(self, slurmds: Sequence[Daemon], config: ConfigFile) -> None:
        """In place of a reconfigure, which cannot be told to keep the saved state."""
        is_configless = "enable_configless" in config.get("SlurmctldParameters", "").lower()
        # Before 23.11, SIGHUP does not make a slurmd fetch its config again.
        stale = slurmds if is_configless and self._session.version < REEXECUTES else []
        self.note_interruption([SLURMCTLD, *stale])
        self.halt([SLURMCTLD, *stale])
        self.launch([SLURMCTLD, *stale])
        self.signal([daemon for daemon in slurmds if daemon not in stale], "HUP")

    def _start_slurmds(
        self,
        slurmds: Sequence[Daemon],
        config: ConfigFile,
        once: tuple[str, ...],
        until: Until,
        new_controller: bool,
    ) -> None:
        registers = until == "ready" and (new_controller or self._roster.controller_answers())
        before = self.readiness.before(slurmds if registers else (), new_controller=new_controller)
        mark = self._crashes.mark()
        self._spawn(slurmds, config, once)
        if until == "process":
            self.readiness.await_process(slurmds, mark)
        elif registers:
            unnamed = [d for d in slurmds if learns_its_name(self._roster.arguments(d))]
            self.readiness.await_process(unnamed, mark)
            heard = sorted(set(slurmds).difference(*self._roster.cut_off.values()))
            self.readiness.await_registration(heard, before, dormant_nodes(config.nodes()), mark)

    def _start_keeping_settings(self, config: ConfigFile, once: tuple[str, ...], mark: int) -> None:
        self._overrides.save(answers=False)
        recovery = ("-R",) if self._overrides.need_saved_state(restart=True) else ()
        self._spawn([SLURMCTLD], config, once or recovery)
        self.readiness.await_controller(mark)
        options = self._roster.arguments(SLURMCTLD)
        self._overrides.is_verbose = any(re.fullmatch(r"-\w*v\w*", word) for word in options)
        self._overrides.set_again()

    def _prepare_for_silence(self, daemons: Sequence[Daemon]) -> None:
        if SLURMCTLD in daemons and self._overrides.is_active:
            with suppress(CommandError):  # It hangs, and what was last seen of it has to do.
                self._overrides.save(answers=self._roster.controller_answers())
        if self._session.is_shared:
            self.keep_jobs_off(nodes_of(self._roster.running(daemons)))

    def _note(self, daemons: Iterable[Daemon], what: str) -> None:
        for daemon in daemons:
            self._session.events.add("daemon", daemon, what)

    def _spawn(self, daemons: Sequence[Daemon], config: ConfigFile, once: tuple[str, ...]) -> None:
        batches: dict[tuple[str, ...], list[Daemon]] = {}
        for daemon in daemons:
            record = self._roster[daemon]
            boot = ("-b",) if record.crashed_at else ()
            record.arguments, record.crashed_at = record.arguments or (), None
            batches.setdefault(once + boot + record.arguments, []).append(daemon)
        self._note(daemons, "started")
        results: dict[Daemon, Result] = {}
        for options, batch in batches.items():
            if learns_its_name(options):
                results |= {
                    d: self._backend.start([UNNAMED], config, options)[UNNAMED] for d in batch
                }
            else:
                results |= self._backend.start(batch, config, options)
        for daemon, result in results.items():
            self._roster[daemon].last_launch = result
        failed = {daemon: result for daemon, result in results.items() if not result.ok}
        if failed:
            self._note(failed, "would not start")
            daemon, result = next(iter(failed.items()))
            what = f"would not start: exit status {result.exit_code}"
            report = self.readiness.error({daemon: what})
            others = f"\n{len(failed) - 1} more daemons failed too." if len(failed) > 1 else ""
            raise DaemonError(f"{report}\n{result}{others}")


def learns_its_name(arguments: Iterable[str]) -> bool:
    """With ``-F``, a slurmd is told by the controller which node it is."""
    return any(word.startswith("-F") for word in arguments)
