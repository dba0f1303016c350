"""``Supervisor``: what tests do to daemons, within the owner's consent and with its undo."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._cluster.control.daemons.changes import (
    SILENT,
    DaemonChange,
    DaemonInterrupted,
    DaemonStarted,
    DynamicSlurmdStarted,
    NodesUnattended,
)
from atf._cluster.control.daemons.launcher import FREEZING, HARMLESS, Launcher, Until
from atf._cluster.control.guard import Guard
from atf._cluster.control.node_states import NodeStates
from atf._cluster.control.overrides import Overrides
from atf._cluster.control.roster import Mark, Roster, describe_daemons, nodes_of, slurmds_of
from atf._cluster.core.session import Session
from atf._cluster.read.queries import Queries
from atf._cluster.read.settings import REEXECUTES
from atf._errors import DaemonError
from atf._formats import hostlist

#: Cluster seconds. slurmctld saves its state at most every five.
_SAVE_DELAY = 6


class Supervisor:
    """Signals are named without SIG."""

    def __init__(
        self,
        session: Session,
        queries: Queries,
        roster: Roster,
        launcher: Launcher,
        guard: Guard,
        overrides: Overrides,
        node_states: NodeStates,
    ) -> None:
        self._session = session
        self._queries = queries
        self._roster = roster
        self._launcher = launcher
        self._guard = guard
        self._overrides = overrides
        self._node_states = node_states

    def start(
        self,
        down: Sequence[Daemon],
        *,
        arguments: tuple[str, ...] | None = None,
        once: tuple[str, ...] = (),
        clean: bool = False,
        until: Until = "ready",
    ) -> None:
        """Start daemons that are down, as ``Launcher.launch`` does."""
        if not down:
            return
        self.permit("Starting", down, clean=clean)
        self._guard.check_start(down, arguments or ())
        if SLURMCTLD in down:
            nodes = nodes_of(self._roster.marked(Mark.STOPPED).difference(down))
            action = f"Starting slurmctld without slurmd on {hostlist.compress(nodes)}"
            self._guard.check_outage(action, nodes)
        self._note_start(down, DynamicSlurmdStarted if "-Z" in (arguments or ()) else DaemonStarted)
        self._launcher.launch(down, arguments=arguments, once=once, clean=clean, until=until)

    def stop(
        self, daemons: Sequence[Daemon], signal: str | None = None, *, grace: float | None = None
    ) -> list[Daemon]:
        """End those that run. Any that outlast ``grace`` are returned, or without it killed."""
        if not (running := self._roster.running(daemons)):
            return []
        self.permit("Stopping", running)
        self.check_outage("Stopping", running)
        self._prepare_for(signal or "TERM", running)
        if grace is None:
            self._launcher.halt(running, signal)
            return []
        survivors = self._launcher.ask_to_end(running, signal, grace, wake=False)
        self._roster.mark(survivors, Mark.DOOMED)
        return survivors

    def restart(self, running: Sequence[Daemon], down: Sequence[Daemon], *, clean: bool) -> None:
        self.permit("Restarting", [*running, *down], clean=clean)
        self._launcher.note_interruption(running)
        self._note_start(down, DaemonStarted)
        self._launcher.halt(running)
        self._launcher.launch([*running, *down], clean=clean)

    def signal(self, daemons: Sequence[Daemon], name: str) -> None:
        """Send a signal, without waiting for its effect. One of the daemons must be running."""
        self.permit("Signalling", daemons)
        if not (running := self._roster.running(daemons)):
            listing = describe_daemons(daemons)
            raise DaemonError(f"Cannot send SIG{name} to {listing}: it is not running.")
        if name == "HUP" and SLURMCTLD in running and self._session.is_shared:
            self.reconfigure()  # The same, but in a way that keeps live settings.
            return
        if name not in HARMLESS:
            self.check_outage(f"Sending SIG{name} to", running)
            if SLURMCTLD in running and name not in FREEZING:
                self.permit("Stopping", [SLURMCTLD])
            self._prepare_for(name, running)
        if name == "CONT":
            self.thaw(running)
            return
        self._launcher.signal(running, name)
        if name not in (*HARMLESS, *FREEZING):
            self._roster.mark(running, Mark.DOOMED)

    def thaw(self, running: Sequence[Daemon]) -> None:
        """Let frozen daemons go on."""
        self._roster.unmark(running, Mark.STOPPED)
        self._launcher.signal(running, "CONT")
        if self._session.is_shared:
            self._launcher.reconnect(nodes_of(running))

    def reconfigure(self) -> None:
        """Return when the controller and the running nodes have read their config again."""
        self.permit("Reconfiguring", [SLURMCTLD])
        if not self._roster.controller_answers():
            raise DaemonError("Cannot reconfigure while slurmctld is stopped. Start it first.")
        self._launcher.reload(self._roster.responsive(self._roster.select("slurmd")))

    def save_state(self) -> None:
        """Or chance would decide which jobs and dynamic nodes a killed controller has lost."""
        self.reconfigure()
        if self._session.version < REEXECUTES:  # It has only put the saving on its list.
            self._session.clock.sleep(_SAVE_DELAY)

    def permit(self, verb: str, daemons: Sequence[Daemon], *, clean: bool = False) -> None:
        """Raise ``Unavailable`` unless the owner allows this, and live settings would survive."""
        action = f"{verb} {describe_daemons(daemons)}{' without saved state' if clean else ''}"
        self._session.permit(Consent.DISPOSABLE if clean else Consent.MODIFY, action)
        if SLURMCTLD in daemons and verb not in ("Starting", "Pausing", "Signalling"):
            answers = self._roster.controller_answers()
            self._overrides.check(action, answers=answers, restart=verb != "Reconfiguring")

    def check_outage(self, verb: str, daemons: Sequence[Daemon]) -> None:
        """Only a controller that runs can give up on a node, and so on its jobs."""
        is_watched = SLURMCTLD not in daemons and self._session.is_shared
        if is_watched and self._roster.running([SLURMCTLD]):
            self._guard.check_outage(f"{verb} {describe_daemons(daemons)}", nodes_of(daemons))

    def expect_end(self, running: Sequence[Daemon]) -> None:
        """Prepare for daemons to die of something that a test does."""
        self.check_outage("Crashing", running)
        self._launcher.note_interruption(running)
        if SLURMCTLD in running:
            self._overrides.save(answers=self._roster.controller_answers())

    # Bringing daemons back

    def revive(self, daemons: Iterable[Daemon]) -> None:
        """Have the daemons run again as they did, and wait until they serve."""
        arguments = self._roster.arguments
        self.undo_interruptions(
            [DaemonInterrupted(d.program, d.node, arguments(d)) for d in daemons]
        )

    def revive_all(self) -> None:
        """Start what should run but died, whether by a crash or by a test's own ``kill``."""
        stopped = self._roster.marked(Mark.STOPPED)
        self._launcher.launch([d for d in self._roster.select(dormant=False) if d not in stopped])

    def revive_later(self, crashed: Sequence[Daemon]) -> None:
        """Have the end of this scope start crashed daemons, so that a crash fails only one test."""
        backend, roster = self._session.backend, self._roster
        if backend.consent >= Consent.MODIFY:
            ours = set(crashed).intersection(roster.launched() if backend.throwaway else crashed)
            self._launcher.note_interruption(sorted(ours - roster.marked(Mark.STOPPED)))

    def undo_interruptions(self, changes: Sequence[DaemonInterrupted]) -> None:
        roster, launcher = self._roster, self._launcher
        original = {change.daemon: tuple(change.arguments) for change in changes}
        roster.unmark(original, Mark.STOPPED)
        # Another process may have frozen it, if this one is restoring a cluster from a journal.
        launcher.signal(list(original), "CONT")
        unfit = roster.marked(Mark.OUTDATED | Mark.DOOMED)
        launcher.halt([d for d in original if d in unfit or roster.arguments(d) != original[d]])
        for daemon, arguments in original.items():
            roster[daemon].arguments = arguments
        # A node that has left the configuration gets its slurmd when it comes back.
        nodes = set(roster.nodes())
        launcher.launch([d for d in original if not d.node or d.node in nodes or original[d]])
        # A new controller takes seconds to call on nodes that were running already.
        if SLURMCTLD in original:
            slurmds = roster.select("slurmd")
            registered = launcher.readiness.before(slurmds).start_times
            if roster.responsive(d for d in slurmds if d.node not in registered):
                launcher.reload(roster.responsive(slurmds))
        if self._session.is_shared:
            launcher.reconnect(nodes_of(original))
        roster.require_reach(original)

    def undo_starts(self, changes: Sequence[DaemonStarted]) -> None:
        was_stopped = {change.daemon: change.stopped for change in changes}
        self._launcher.halt(list(was_stopped))
        for daemon in was_stopped:
            self._roster[daemon].arguments = None
        self._roster.mark(filter(was_stopped.get, was_stopped), Mark.STOPPED)
        self._roster.require_reach(was_stopped)

    def undo_silences(self, changes: Sequence[NodesUnattended]) -> None:
        if self._roster.controller_answers():
            slurmds = slurmds_of(name for change in changes for name in change.names)
            back = set(nodes_of(self._roster.running(slurmds)))
            silent = [
                n.name for n in self._queries.nodes() if n.name in back and n.reason == SILENT
            ]
            self._node_states.resume(silent)
            self._roster.require_reach(slurmds)

    def _prepare_for(self, signal: str, running: Sequence[Daemon]) -> None:
        is_abrupt = SLURMCTLD in running and signal not in ("TERM", "INT", *FREEZING)
        if is_abrupt and self._session.is_shared and self._roster.controller_answers():
            self.save_state()
        self._launcher.note_interruption(running)
        self._roster.mark(running, Mark.STOPPED)

    def _note_start(self, down: Iterable[Daemon], kind: type[DaemonStarted]) -> None:
        """Note the start of daemons that were down when the scope began."""
        undo, stopped = self._session.undo, self._roster.marked(Mark.STOPPED)
        noted = {change.daemon for change in undo.all_of(DaemonChange, undo.current)}
        died = set(self._roster.launched()) - stopped
        new = [daemon for daemon in down if daemon not in noted and daemon not in died]
        undo.record(*(kind(daemon.program, daemon.node, daemon in stopped) for daemon in new))
