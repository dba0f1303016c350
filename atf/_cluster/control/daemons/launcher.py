"""Launching, ending and reloading given daemons. Consent and undo are the callers' business."""

from __future__ import annotations

import re
import signal
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, SLURMDBD, Daemon
from atf._cluster.control.daemons.changes import DaemonInterrupted, NodesUnattended
from atf._cluster.control.daemons.crashes import Crashes
from atf._cluster.control.daemons.ready import Readiness, Registrations
from atf._cluster.control.guard import Guard
from atf._cluster.control.overrides import LiveSettings, Overrides
from atf._cluster.core.undo import Change
from atf._cluster.read.queries import host_batches
from atf._cluster.read.settings import REEXECUTES, dormant_nodes
from atf._errors import CommandError, DaemonError
from atf._wait import polls

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._formats.config import ConfigFile

#: In the order in which they start.
PROGRAMS = ("slurmdbd", "slurmctld", "slurmd")
#: Signals that leave a daemon running.
HARMLESS = ("HUP", "USR2", "CONT", "PIPE")
FREEZING = ("STOP", "TSTP", "TTIN", "TTOU")

_CLEAN_OPTIONS = {"slurmctld": ("-c", "-i"), "slurmd": ("-c",)}
#: Cluster seconds that a daemon gets to end. The others have state to save.
_GRACE = {"slurmd": 5.0}
_DEFAULT_GRACE = 30.0
#: Cluster seconds after which a daemon that has not ended may be a frozen one.
_SLUGGISH = 0.2


class Control:
    """Acts on daemons, and remembers what was done to each."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._backend = cluster._backend
        self._session = session = cluster._session
        self._queries = queries = cluster._queries
        self.guard = Guard(session, queries, cluster._registry.others, self.controller_answers)
        self.overrides = Overrides(
            session, LiveSettings(queries), self.guard, cluster.config._saved
        )
        self.crashes = Crashes(cluster)
        self.readiness = Readiness(cluster, self.crashes, lambda stuck: self.halt(stuck, "KILL"))
        #: The options with which each daemon was last launched, and will be again.
        self.arguments: dict[Daemon, tuple[str, ...]] = {}
        #: What they were before, for as long as a daemon has not been seen to accept new ones.
        self._proven: dict[Daemon, tuple[str, ...]] = {}
        #: The daemons that have been found running. A test may ask after one whose node is gone.
        self.ever_seen: set[Daemon] = set()
        #: Daemons that are down because a test wants them to be.
        self.stopped: set[Daemon] = set()
        #: Daemons that a test has sent a signal which may end them, and not waited for.
        self.doomed: set[Daemon] = set()
        #: Daemons that cannot answer, and so are not waited for.
        self.frozen: set[Daemon] = set()
        #: Nor are those that lack their network or munge. Each fault has its own entry.
        self.cut_off: dict[object, list[Daemon]] = {}
        #: slurmds that run with an older configuration than is on disk.
        self.outdated: set[Daemon] = set()
        #: The slurmds of nodes that have crashed, and when. Their next start is a boot.
        self.crashed: dict[Daemon, float] = {}

    def running(self, daemons: Iterable[Daemon]) -> list[Daemon]:
        chosen = list(dict.fromkeys(daemons))
        pids = self._backend.pids(chosen)
        found = [daemon for daemon in chosen if pids.get(daemon)]
        self.ever_seen.update(found)
        return found

    def responsive(self, daemons: Iterable[Daemon]) -> list[Daemon]:
        silent = self.frozen.union(*self.cut_off.values())
        return self.running(daemon for daemon in daemons if daemon not in silent)

    def controller_answers(self) -> bool:
        return bool(self.responsive([SLURMCTLD]))

    def require_reach(self, daemons: Iterable[Daemon]) -> None:
        """Raise ``HostUnreachable`` if one of their hosts did not answer when it was last asked."""
        for daemon in daemons:
            if error := self._backend.unreachable.get(daemon):
                raise error

    def note_interruption(self, running: Iterable[Daemon]) -> None:
        """Have the end of the scope see to it that these daemons run as they do now."""
        changes = self._session.undo.current.changes
        noted = {Daemon(c.program, c.node) for c in changes if isinstance(c, DaemonInterrupted)}
        new = [daemon for daemon in running if daemon not in noted]
        records: list[Change] = [
            DaemonInterrupted(d.program, d.node, self.arguments.get(d, ())) for d in new
        ]
        # A sandbox's ReturnToService revives such nodes, unless the test is about that.
        if not self._backend.throwaway and (nodes := self.in_service(d.node for d in new)):
            records.append(NodesUnattended(nodes))
        self._session.undo.record(*records)

    def in_service(self, nodes: Iterable[str]) -> list[str]:
        """Less those that are DOWN on a shared cluster, which are not ours to bring back."""
        names = list(filter(None, nodes))
        others = self.guard.others() if names and self._session.is_shared else None
        down = {node.name for node in others.nodes if node.state == "DOWN"} if others else ()
        return [name for name in names if name not in down]

    def give_arguments(self, daemons: Sequence[Daemon], arguments: tuple[str, ...]) -> None:
        """For their next start, and for later ones if they accept them."""
        for daemon in daemons:
            self._proven.setdefault(daemon, self.arguments.get(daemon, ()))
            self.arguments[daemon] = arguments

    def launch(
        self,
        daemons: Sequence[Daemon],
        *,
        arguments: tuple[str, ...] = (),
        clean: bool = False,
        wait: bool = True,
    ) -> None:
        """Start those that are down and within reach, one program after the other.

        Without ``wait``, only those are waited for that a later one depends on.
        """
        down = set(daemons).difference(self.running(daemons), self._backend.unreachable)
        if not down:
            return
        for daemon in down & self._proven.keys():
            self.arguments[daemon] = self._proven.pop(daemon)
        self.give_arguments(sorted(down) if arguments else (), arguments)
        if SLURMCTLD in down and (outdated := self.responsive(self.outdated)):
            self.halt(outdated)
            down.update(outdated)
        for record in (self.stopped, self.doomed, self.frozen, self.outdated):
            record.difference_update(down)
        self.readiness.dismiss_complaints(sorted(down))
        config = self._cluster.config._saved()
        groups = [sorted(d for d in down if d.program == program) for program in PROGRAMS]
        groups = list(filter(None, groups))
        with self.crashes.excused_by_errors() as mark:
            for group in groups:
                awaited = wait or group is not groups[-1]
                if group[0].program == "slurmd":
                    before = self._roll(SLURMCTLD in down) if awaited else None
                    self._spawn(group, config, clean)
                    if before:
                        dormant = dormant_nodes(config.nodes())
                        heard = sorted(set(group).difference(*self.cut_off.values()))
                        self.readiness.await_registration(heard, before, dormant, mark)
                elif group[0] == SLURMCTLD and self._session.is_shared:
                    self._start_shared_controller(config, mark)
                else:
                    self._spawn(group, config, clean)
                    if awaited:
                        self.readiness.await_service(group[0], mark)
                for daemon in group if awaited else ():
                    self._proven.pop(daemon, None)
        if SLURMCTLD in down and wait:
            self._backend.update_backup(config)

    def halt(self, daemons: Sequence[Daemon], name: str | None = None) -> None:
        """End the daemons, with a signal if one is named, and with KILL if they linger."""
        # The controller sends its last records to slurmdbd as it ends.
        for group in ([d for d in daemons if d != SLURMDBD], [d for d in daemons if d == SLURMDBD]):
            left = self.ask_to_end(group, name)
            if left := self.ask_to_end(left, "KILL"):
                problems = dict.fromkeys(left, "would not end, even on SIGKILL")
                raise self.readiness.error(problems)

    def ask_to_end(
        self, daemons: Sequence[Daemon], name: str | None = None, grace: float | None = None
    ) -> list[Daemon]:
        """Stop or signal the daemons, and return those that outlast ``grace`` cluster seconds."""
        if not daemons:
            return []
        if grace is None:
            grace = max(_GRACE.get(daemon.program, _DEFAULT_GRACE) for daemon in daemons)
        self._prepare_for_silence(daemons)
        told: set[tuple[Daemon, int]] = set()
        left, woken = list(daemons), False
        for elapsed in polls(self._backend.clock, grace):
            processes = {(d, pid) for d, pids in self._backend.pids(left).items() for pid in pids}
            if not (left := sorted({daemon for daemon, _ in processes})):
                break
            # A daemon that was just reconfiguring has a successor, which must be told too.
            if untold := sorted({daemon for daemon, _ in processes - told}):
                told |= processes
                for daemon in untold:
                    self._proven.pop(daemon, None)
                if name:
                    self.signal(untold, name, for_good=True)
                else:
                    self._backend.stop(untold)
            if not woken and (elapsed > _SLUGGISH or self.frozen.intersection(left)):
                self.signal(left, "CONT")
                woken = True
                if not name:  # Before 23.11, a slurmd that is reconfiguring misses the signal.
                    told.clear()
        self.frozen -= set(daemons).difference(left)
        self.keep_jobs_off(daemon.node for daemon, _ in told)  # An answer was on its way.
        self._note(sorted({daemon for daemon, _ in told}.difference(left)), "stopped")
        return left

    def signal(self, daemons: Sequence[Daemon], name: str, *, for_good: bool = False) -> None:
        """Send a signal, named without SIG. A death by it is no crash."""
        if not for_good and name not in HARMLESS:
            self._prepare_for_silence(daemons)
        pids = self._backend.pids(daemons)
        self.crashes.note_signal(pids, signal.Signals[f"SIG{name}"])
        send = self._backend.kill if for_good else self._backend.signal
        send(daemons, name)
        self._note((daemon for daemon in daemons if pids.get(daemon)), f"sent SIG{name}")
        if name in FREEZING:
            self.frozen.update(daemon for daemon in daemons if pids.get(daemon))
            self.keep_jobs_off(daemon.node for daemon in daemons)  # An answer was on its way.
        elif name in ("CONT", "KILL"):
            self.frozen.difference_update(daemons)

    def reload(self, slurmds: Sequence[Daemon], dormant: Iterable[str] = ()) -> None:
        """Have the controller read its config again, and wait until these slurmds have too."""
        config = self._cluster.config._saved()
        if slurmds and self._backend.prepare_cgroups(config):
            self.halt(slurmds)
            self.reload([])
            self.launch(slurmds)
            return
        self.overrides.save(answers=True)
        self.readiness.dismiss_complaints(slurmds)
        with self.crashes.excused_by_errors() as mark:
            before = self._roll_before_reading(slurmds)
            if self.overrides.need_saved_state(restart=False):
                self._restart_controller(slurmds, config)
                before = replace(before, registrations=0)
            else:
                self._reconfigure(mark)
            # On 24.11 a node that slurm.conf calls FUTURE is that again, though its slurmd runs.
            unreached = set(dormant).intersection(daemon.node for daemon in slurmds)
            unreached -= self.readiness.awake_nodes() if unreached else set()
            reached = [daemon for daemon in slurmds if daemon.node not in unreached]
            self.readiness.await_registration(reached, before, (), mark)
        self.outdated.difference_update(reached)
        self._backend.update_backup(config)

    def keep_jobs_off(self, nodes: Iterable[str]) -> None:
        """Tell a shared controller that nodes will not respond, which their next answer clears.

        It would go on sending them other people's jobs, and requeue each that did not arrive.
        """
        if self._session.is_shared and (names := list(filter(None, nodes))):
            for some in host_batches(names) if self.controller_answers() else ():
                self._queries.ask("scontrol", "update", f"NodeName={some}", "State=NoResp")

    def reconnect(self, nodes: Collection[str]) -> None:
        """Have those register that are taken for silent. The next ping may be minutes away."""
        if not (nodes and self.controller_answers()):
            return
        silent = (n.name for n in self._queries.nodes() if "NOT_RESPONDING" in n.flags)
        if slurmds := self.responsive(Daemon("slurmd", name) for name in silent if name in nodes):
            with self.crashes.excused_by_errors() as mark:
                before = self.readiness.roll()
                if self._cluster.version < REEXECUTES:
                    before = replace(before, repeating=before.start_times, in_place=True)
                self.signal(slurmds, "HUP")
                self.readiness.await_registration(slurmds, before, (), mark)

    def _roll_before_reading(self, slurmds: Sequence[Daemon]) -> Registrations:
        before = self.readiness.roll() if slurmds else Registrations()
        if self._cluster.version >= REEXECUTES:
            return replace(before, registrations=0)
        # Each slurmd keeps its start time, and registers once more.
        return replace(before, repeating=before.start_times, in_place=True)

    def _reconfigure(self, mark: int) -> None:
        self._note([SLURMCTLD], "told to reconfigure")
        result = self.readiness.ask("scontrol", "reconfigure")
        if not result.ok:
            report = self.readiness.error({SLURMCTLD: "did not reconfigure"}, mark)
            raise DaemonError(f"{report}\n{result}")
        # In the foreground, slurmctld reports success before it has read anything.
        self.readiness.await_service(SLURMCTLD, mark)
        self.overrides.set_again()

    def _restart_controller(self, slurmds: Sequence[Daemon], config: ConfigFile) -> None:
        """In place of a reconfigure, which cannot be told to keep the saved state."""
        is_configless = "enable_configless" in config.get("SlurmctldParameters", "").lower()
        # Before 23.11, SIGHUP does not make a slurmd fetch its config again.
        stale = slurmds if is_configless and self._cluster.version < REEXECUTES else []
        self.note_interruption([SLURMCTLD, *stale])
        self.halt([SLURMCTLD, *stale])
        self.launch([SLURMCTLD, *stale])
        self.signal([daemon for daemon in slurmds if daemon not in stale], "HUP")

    def _start_shared_controller(self, config: ConfigFile, mark: int) -> None:
        self.overrides.save(answers=False)
        recovery = ("-R",) if self.overrides.need_saved_state(restart=True) else ()
        self._spawn([SLURMCTLD], config, clean=False, once=recovery)
        self.readiness.await_service(SLURMCTLD, mark)
        options = self.arguments[SLURMCTLD]
        self.overrides.is_verbose = any(re.fullmatch(r"-\w*v\w*", word) for word in options)
        self.overrides.set_again()

    def _prepare_for_silence(self, daemons: Sequence[Daemon]) -> None:
        if not self._session.is_shared:
            return
        if SLURMCTLD in daemons:
            with suppress(CommandError):  # It hangs, and what was last seen of it has to do.
                self.overrides.save(answers=self.controller_answers())
        self.keep_jobs_off(daemon.node for daemon in self.running(daemons))

    def _note(self, daemons: Iterable[Daemon], what: str) -> None:
        for daemon in daemons:
            self._cluster._events.add("daemon", daemon, what)

    def _roll(self, new_controller: bool) -> Registrations | None:
        """What to compare registrations with, or ``None`` if no controller can take them."""
        if new_controller:
            return Registrations()
        return self.readiness.roll() if self.responsive([SLURMCTLD]) else None

    def _spawn(
        self, daemons: Sequence[Daemon], config: ConfigFile, clean: bool, once: tuple[str, ...] = ()
    ) -> None:
        batches: dict[tuple[str, ...], list[Daemon]] = {}
        for daemon in daemons:
            options = _CLEAN_OPTIONS.get(daemon.program, ()) if clean else once
            options += ("-b",) if self.crashed.pop(daemon, None) else ()
            batches.setdefault(options + self.arguments.setdefault(daemon, ()), []).append(daemon)
        self._note(daemons, "started")
        failed = {
            daemon: result
            for options, batch in batches.items()
            for daemon, result in self._backend.start(batch, config, options).items()
            if not result.ok
        }
        if failed:
            self._note(failed, "would not start")
            daemon, result = next(iter(failed.items()))
            what = f"would not start: exit status {result.exit_code}"
            report = self.readiness.error({daemon: what})
            others = f"\n{len(failed) - 1} more daemons failed too." if len(failed) > 1 else ""
            raise DaemonError(f"{report}\n{result}{others}")
