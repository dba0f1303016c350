"""Launching, ending and reloading given daemons. Consent and undo are the callers' business."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, SLURMDBD, Daemon
from atf._cluster.daemons.crashes import Crashes
from atf._cluster.daemons.ready import Readiness, Roll
from atf._errors import DaemonError
from atf._wait import polls

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._formats.config import ConfigFile

#: In the order in which they start.
PROGRAMS = ("slurmdbd", "slurmctld", "slurmd")
#: From this version on, a reconfigure replaces each daemon by a new process.
REEXECUTES = (23, 11)
FREEZING = ("STOP", "TSTP", "TTIN", "TTOU")

_CLEAN_OPTIONS = {"slurmctld": ("-c", "-i"), "slurmd": ("-c",)}
#: Cluster seconds that a daemon gets to end. The others have state to save.
_GRACE = {"slurmd": 5.0}
_DEFAULT_GRACE = 30.0
#: Cluster seconds after which a daemon that has not ended may be a frozen one.
_SLUGGISH = 0.2


def dormant_nodes(nodes: Mapping[str, Mapping[str, str]]) -> set[str]:
    """Those of the configured nodes that begin life without a slurmd."""
    states = ("FUTURE", "CLOUD", "EXTERNAL")
    return {name for name, fields in nodes.items() if fields.get("state", "").upper() in states}


def called_for(config: ConfigFile) -> list[Daemon]:
    """The daemons that a configuration needs."""
    nodes = config.nodes()
    dormant = dormant_nodes(nodes)
    accounting = config.get("AccountingStorageType", "").lower().endswith("slurmdbd")
    servers = [SLURMDBD, SLURMCTLD] if accounting else [SLURMCTLD]
    return servers + [Daemon("slurmd", node) for node in nodes if node not in dormant]


class Control:
    """Acts on daemons, and remembers what was done to each."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._backend = cluster._backend
        self.crashes = Crashes(cluster)
        self.readiness = Readiness(cluster, self.crashes, lambda stuck: self.halt(stuck, "KILL"))
        #: The options with which each daemon was last launched, and will be again.
        self.arguments: dict[Daemon, tuple[str, ...]] = {}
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
        return [daemon for daemon in chosen if pids.get(daemon)]

    def responsive(self, daemons: Iterable[Daemon]) -> list[Daemon]:
        silent = self.frozen.union(*self.cut_off.values())
        return self.running(daemon for daemon in daemons if daemon not in silent)

    def launch(self, daemons: Sequence[Daemon], *, clean: bool = False, wait: bool = True) -> None:
        """Start those that are down, one program after the other.

        Without ``wait``, only those are waited for that a later one depends on.
        """
        down = set(daemons).difference(self.running(daemons))
        if not down:
            return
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
                else:
                    self._spawn(group, config, clean)
                    if awaited:
                        self.readiness.await_service(group[0], mark)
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
        told: set[tuple[Daemon, int]] = set()
        left, woken = list(daemons), False
        for elapsed in polls(self._backend.clock, grace):
            processes = {(d, pid) for d, pids in self._backend.pids(left).items() for pid in pids}
            if not (left := sorted({daemon for daemon, _ in processes})):
                break
            # A daemon that was just reconfiguring has a successor, which must be told too.
            if untold := sorted({daemon for daemon, _ in processes - told}):
                told |= processes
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
        self._note(sorted({daemon for daemon, _ in told}.difference(left)), "stopped")
        return left

    def signal(self, daemons: Sequence[Daemon], name: str, *, for_good: bool = False) -> None:
        """Send a signal, named without SIG. A death by it is no crash."""
        pids = self._backend.pids(daemons)
        self.crashes.note_signal(pids, signal.Signals[f"SIG{name}"])
        send = self._backend.kill if for_good else self._backend.signal
        send(daemons, name)
        self._note((daemon for daemon in daemons if pids.get(daemon)), f"sent SIG{name}")
        if name in FREEZING:
            self.frozen.update(daemon for daemon in daemons if pids.get(daemon))
        elif name in ("CONT", "KILL"):
            self.frozen.difference_update(daemons)

    def reload(self, slurmds: Sequence[Daemon], dormant: Iterable[str] = ()) -> None:
        """Run ``scontrol reconfigure``, and wait until it has reached these slurmds."""
        if slurmds and self._backend.prepare_cgroups(self._cluster.config._saved()):
            self.halt(slurmds)
            self.reload([])
            self.launch(slurmds)
            return
        self.readiness.dismiss_complaints(slurmds)
        with self.crashes.excused_by_errors() as mark:
            before = self.readiness.roll() if slurmds else Roll()
            if self._cluster.version >= REEXECUTES:
                before = replace(before, registrations=0)
            else:  # Each slurmd keeps its start time, and registers once more.
                before = replace(before, repeating=before.start_times, in_place=True)
            self._note([SLURMCTLD], "told to reconfigure")
            result = self.readiness.ask("scontrol", "reconfigure")
            if not result.ok:
                report = self.readiness.error({SLURMCTLD: "did not reconfigure"}, mark)
                raise DaemonError(f"{report}\n{result}")
            # In the foreground, slurmctld reports success before it has read anything.
            self.readiness.await_service(SLURMCTLD, mark)
            # On 24.11 a node that slurm.conf calls FUTURE is that again, though its slurmd runs.
            unreached = set(dormant).intersection(daemon.node for daemon in slurmds)
            unreached -= self.readiness.awake_nodes() if unreached else set()
            reached = [daemon for daemon in slurmds if daemon.node not in unreached]
            self.readiness.await_registration(reached, before, (), mark)
        self.outdated.difference_update(reached)
        self._backend.update_backup(self._cluster.config._saved())

    def _note(self, daemons: Iterable[Daemon], what: str) -> None:
        for daemon in daemons:
            self._cluster._events.add("daemon", daemon, what)

    def _roll(self, new_controller: bool) -> Roll | None:
        """What to compare registrations with, or ``None`` if no controller can take them."""
        if new_controller:
            return Roll()
        return self.readiness.roll() if self.responsive([SLURMCTLD]) else None

    def _spawn(self, daemons: Sequence[Daemon], config: ConfigFile, clean: bool) -> None:
        batches: dict[tuple[str, ...], list[Daemon]] = {}
        for daemon in daemons:
            options = _CLEAN_OPTIONS.get(daemon.program, ()) if clean else ()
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
