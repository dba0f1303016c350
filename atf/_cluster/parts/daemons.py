"""``Daemons``: start, stop and signal Slurm's daemons."""

from __future__ import annotations

import signal as signals
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._cluster.control.daemons.changes import (
    DaemonInterrupted,
    DaemonStarted,
    DynamicSlurmdStarted,
)
from atf._cluster.control.daemons.crashes import Failure
from atf._cluster.control.daemons.launcher import FREEZING, HARMLESS, PROGRAMS, Control
from atf._cluster.read.node import NodeSet, names_of
from atf._cluster.read.settings import REEXECUTES, called_for, dormant_nodes
from atf._errors import DaemonError, UsageError
from atf._formats import hostlist
from atf._wait import DEFAULT_TIMEOUT, wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

#: Cluster seconds. slurmctld saves its state at most every five.
_SAVE_DELAY = 6


class Daemons:
    """The daemons of a cluster. When a scope ends, each runs again if it did before.

    ``program`` is ``"slurmctld"``, ``"slurmd"`` or ``"slurmdbd"``, or ``None`` for all that the
    configuration calls for. ``nodes``, a hostlist or several names, chooses among the slurmds.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._control = Control(cluster)
        #: Nodes that only the controller knows, kept for when it is down.
        self._dynamic: list[str] = []

    def start(
        self,
        program: str | None = None,
        nodes: NodeSet | None = None,
        *,
        clean: bool = False,
        arguments: Sequence[str] = (),
        wait: bool = True,
    ) -> None:
        """Start the daemons that are down. Return when they answer and their nodes have registered.

        ``clean`` discards saved state, such as jobs. ``arguments`` go on the command line.
        FUTURE and CLOUD nodes get a slurmd only when named. Raises ``DaemonError``, with the exit
        status and the last log lines, for a daemon that will not start.
        """
        options = _options(arguments, program, nodes)
        daemons = self._select(program, nodes, dormant=False)
        if not options:  # With some, such as -Z, a slurmd brings its own node.
            self._require_known(daemons, nodes)
        running, down = self._sort(daemons, nodes)
        if other := [d for d in running if options and self._control.arguments.get(d) != options]:
            raise UsageError(
                f"{_listing(other)} is running, so it cannot be given {' '.join(options)}. "
                "Stop it first."
            )
        if clean and running and (program or nodes or not down):
            raise UsageError(f"{_listing(running)} is running. For a clean start, use restart().")
        if down:
            self._permit("Starting", down, clean=clean)
            self._control.guard.check_start(down, options)
            if SLURMCTLD in down:
                self._check_unattended(down)
            self._note_start(down, DynamicSlurmdStarted if "-Z" in options else DaemonStarted)
            self._control.launch(down, arguments=options, clean=clean, wait=wait)

    def stop(
        self,
        program: str | None = None,
        nodes: NodeSet | None = None,
        *,
        signal: str | int | None = None,
    ) -> None:
        """End the daemons, in an orderly way or by ``signal``, and return when they are gone.

        One that lingers is killed. Jobs are left running.
        """
        name = None if signal is None else _signal_name(signal)
        daemons = self._select(program, nodes)
        self._require_known(daemons, nodes)
        self._stop(self._sort(daemons, nodes)[0], name)

    def restart(
        self, program: str | None = None, nodes: NodeSet | None = None, *, clean: bool = False
    ) -> None:
        """``stop``, and then ``start``."""
        names = None if nodes is None else names_of(nodes)
        wanted = self._select(program, names, dormant=False)
        self._require_known(wanted, names)
        running = self._control.running(self._select(program, names))
        daemons = list(dict.fromkeys([*running, *self._sort(wanted, names)[1]]))
        self._permit("Restarting", daemons, clean=clean)
        self._control.note_interruption(running)
        self._note_start(sorted(set(daemons).difference(running)))
        self._control.halt(running)
        self._control.launch(daemons, clean=clean)

    def signal(self, name: str | int, program: str, nodes: NodeSet | None = None) -> None:
        """Send a signal such as ``"STOP"``, without waiting for its effect.

        A daemon that dies of it has not crashed. Raises ``DaemonError`` if none is running.
        """
        daemons = self._select(program, nodes)
        self._require_known(daemons, nodes)
        self._sort(daemons, nodes)
        self._signal(daemons, name)

    def reconfigure(self) -> None:
        """Run ``scontrol reconfigure``, and return when the running nodes have done so too."""
        self._permit("Reconfiguring", [SLURMCTLD])
        if not self._control.responsive([SLURMCTLD]):
            raise DaemonError("Cannot reconfigure while slurmctld is stopped. Start it first.")
        slurmds = self._control.responsive(self._select("slurmd", None))
        self._control.reload(slurmds, dormant_nodes(self._cluster.config._saved().nodes()))

    def install(self, slurm: str) -> None:
        """Begin again on another Slurm, named as for ``--atf-slurm``. It takes a sandbox.

        Jobs, saved state and the accounting database are discarded, now and when the scope ends,
        as an older Slurm cannot read a newer one's. The configuration stays.
        """
        from atf._cluster.control import upgrades

        upgrades.install(self._cluster, upgrades.builds_of(self._cluster).get(slurm))

    def upgrade(self, program: str | None = None, *, to: str) -> None:
        """Restart daemons on a newer Slurm, with their state and under any running jobs.

        ``program`` may also be ``"clients"``. ``None`` is each in the order that Slurm demands:
        slurmdbd, slurmctld, slurmd, clients. The end of the scope goes back as ``install`` would.
        """
        from atf._cluster.control import upgrades

        upgrades.upgrade(self._cluster, program, to)

    def pids(self, program: str, nodes: NodeSet | None = None) -> list[int]:
        """The ids of the daemons' main processes, each on its own host, whoever started them."""
        daemons = self._select(program, nodes)
        self._require_known(self._unheard_of(daemons), nodes)
        found = self._cluster._backend.pids(daemons)
        self._control.require_reach(daemons if nodes else ())
        return [pid for daemon in daemons for pid in found.get(daemon, ())]

    def is_running(self, program: str, nodes: NodeSet | None = None) -> bool:
        """Whether the daemon has a process, frozen or not. Of several slurmds, each must."""
        daemons = self._select(program, nodes, dormant=False)
        self._require_known(self._unheard_of(daemons), nodes)
        running, down = self._sort(daemons, nodes)
        return bool(running) and not down

    @contextmanager
    def expect_crash(
        self, program: str, nodes: NodeSet | None = None, *, timeout: float = DEFAULT_TIMEOUT
    ) -> Iterator[None]:
        """Declare that the ``with`` block makes a daemon die, which then does not fail the test.

        The block's end waits for that, and raises ``WaitError`` if it does not come. Of several
        slurmds, one is enough.
        """
        control, daemons = self._control, self._select(program, nodes)
        self._require_known(daemons, nodes)
        self._permit("Crashing", daemons)
        running, mark = control.running(daemons), control.crashes.mark()
        self._check_outage("Crashing", running)
        control.note_interruption(running)
        if SLURMCTLD in running:
            control.overrides.save(answers=control.controller_answers())

        def dead() -> set[Daemon]:
            gone = set(running).difference(control.running(running))
            return gone.union(end.daemon for end in control.crashes.since(mark)) & set(daemons)

        try:
            yield
            wait_until(
                self._cluster._clock,
                dead,
                wanted=f"{_listing(daemons)} to crash",
                timeout=timeout,
                describe=lambda _: "no crash",
            )
            control.crashes.await_statuses(mark, len(dead()))
        finally:
            control.crashes.excuse(mark, daemons)

    def _stop(self, daemons: Sequence[Daemon], name: str | None = None) -> None:
        if running := self._control.running(daemons):
            self._permit("Stopping", running)
            self._check_outage("Stopping", running)
            self._save_before(name or "TERM", running)
            self._control.note_interruption(running)
            self._control.stopped.update(running)
            self._control.halt(running, name)

    def _signal(self, daemons: Sequence[Daemon], signal: str | int) -> None:
        name = _signal_name(signal)
        self._permit("Signalling", daemons)
        if not (running := self._control.running(daemons)):
            raise DaemonError(f"Cannot send SIG{name} to {_listing(daemons)}: it is not running.")
        is_shared = self._cluster._session.is_shared
        if name == "HUP" and SLURMCTLD in running and is_shared:
            self.reconfigure()  # The same, but in a way that keeps live settings.
            return
        if name not in HARMLESS:
            self._check_outage(f"Sending SIG{name} to", running)
            if SLURMCTLD in running and name not in FREEZING:
                self._permit("Stopping", [SLURMCTLD])
            self._save_before(name, running)
            self._control.note_interruption(running)
            self._control.stopped.update(running)
        elif name == "CONT":
            self._control.stopped.difference_update(running)
        self._control.signal(running, name)
        if name not in (*HARMLESS, *FREEZING):
            self._control.doomed.update(running)
        elif name == "CONT" and is_shared:
            self._control.reconnect({daemon.node for daemon in running if daemon.node})

    def _save_state(self) -> None:
        """Or chance would decide which jobs and dynamic nodes a killed controller has lost."""
        self.reconfigure()
        if self._cluster.version < REEXECUTES:  # It has only put the saving on its list.
            self._cluster._clock.sleep(_SAVE_DELAY)

    def _save_before(self, signal: str, daemons: Sequence[Daemon]) -> None:
        is_abrupt = SLURMCTLD in daemons and signal not in ("TERM", "INT", *FREEZING)
        if is_abrupt and self._cluster._session.is_shared and self._control.controller_answers():
            self._save_state()

    def _check_outage(self, verb: str, daemons: Sequence[Daemon]) -> None:
        """Only a controller that runs can give up on a node, and so on its jobs."""
        is_watched = SLURMCTLD not in daemons and self._cluster._session.is_shared
        if is_watched and self._control.running([SLURMCTLD]):
            nodes = [daemon.node for daemon in daemons if daemon.node]
            self._control.guard.check_outage(f"{verb} {_listing(daemons)}", nodes)

    def _check_unattended(self, starting: Sequence[Daemon]) -> None:
        nodes = [daemon.node for daemon in self._control.stopped - {*starting} if daemon.node]
        action = f"Starting slurmctld without slurmd on {hostlist.compress(nodes)}"
        self._control.guard.check_outage(action, nodes)

    def _sort(
        self, daemons: Sequence[Daemon], nodes: NodeSet | None
    ) -> tuple[list[Daemon], list[Daemon]]:
        """Those that run, and those that are down. A node that was named must be within reach."""
        running = self._control.running(daemons)
        self._control.require_reach(daemons if nodes else ())
        return running, sorted(set(daemons).difference(running, self._cluster._backend.unreachable))

    def _slurmds(self) -> list[Daemon]:
        """Every slurmd that may be running, even one whose node is no longer known."""
        found = self._cluster._backend.running_slurmds()
        return self._select("slurmd", None) if found is None else sorted(set(found))

    def _crashes(self) -> list[Failure]:
        """The crashes since the last call."""
        return self._control.crashes.new()

    def _revive_later(self, crashed: Sequence[Daemon]) -> None:
        """Have the end of this scope start crashed daemons, so that a crash fails only one test."""
        control = self._control
        if self._cluster._backend.consent < Consent.MODIFY:
            return
        ours = control.arguments.keys() if self._cluster._backend.throwaway else set(crashed)
        control.note_interruption(sorted((ours & set(crashed)) - control.stopped))

    def _revive(self) -> None:
        """Start what should run but died, whether by a crash or by a test's own ``kill``."""
        daemons = self._select(None, None, dormant=False)
        self._control.launch([d for d in daemons if d not in self._control.stopped])

    def _select(
        self, program: str | None, nodes: NodeSet | None, *, dormant: bool = True
    ) -> list[Daemon]:
        """The daemons that are meant, with or without those of unnamed FUTURE and CLOUD nodes."""
        if program is not None and program not in PROGRAMS:
            raise UsageError(f"There is no daemon {program!r}. Choose from: {', '.join(PROGRAMS)}.")
        if nodes is not None:
            if program not in (None, "slurmd"):
                raise UsageError(f"{program} has no nodes. Pass them only with 'slurmd'.")
            return [Daemon("slurmd", node) for node in names_of(nodes)]
        if program not in (None, "slurmd"):
            return [Daemon(str(program))]
        config = self._cluster.config._saved()
        left_out = set() if dormant else dormant_nodes(config.nodes())
        left_out.update(self._cluster._backend.absent_nodes())
        slurmds = [Daemon("slurmd", node) for node in self._nodes() if node not in left_out]
        return slurmds if program else [d for d in called_for(config) if not d.node] + slurmds

    def _nodes(self) -> list[str]:
        """Every node, configured or dynamic."""
        config = self._cluster.config._saved()
        configured = config.nodes()
        if configured and not config.get("MaxNodeCount"):
            return list(configured)
        if self._control.responsive([SLURMCTLD]):
            listing = self._control.readiness.ask("sinfo", "-aNh", "--format=%N %T")
            if listing.ok:
                rows = map(str.split, listing.stdout.splitlines())
                self._dynamic = [
                    name for name, state in rows if name not in configured and "~" not in state
                ]
        own = [d.node for d, options in self._control.arguments.items() if d.node and options]
        return list(dict.fromkeys([*configured, *self._dynamic, *own]))

    def _unheard_of(self, daemons: Sequence[Daemon]) -> list[Daemon]:
        known = self._control.ever_seen.union(self._control.arguments)
        return [daemon for daemon in daemons if daemon not in known]

    def _require_known(self, daemons: Sequence[Daemon], nodes: NodeSet | None) -> None:
        if nodes is None or not daemons:
            return
        known = self._nodes()
        strange = {daemon for daemon in daemons if daemon.node not in known}
        if strange := strange.difference(self._control.running(strange)):
            names = hostlist.compress(daemon.node for daemon in strange)
            has = hostlist.compress(known) or "none"
            raise UsageError(f"The cluster has no node {names}. It has: {has}.")

    def _permit(self, verb: str, daemons: Sequence[Daemon], *, clean: bool = False) -> None:
        action = f"{verb} {_listing(daemons)}{' without saved state' if clean else ''}"
        self._cluster._require_consent(Consent.DISPOSABLE if clean else Consent.MODIFY, action)
        if SLURMCTLD in daemons and verb not in ("Starting", "Pausing", "Signalling"):
            self._control.overrides.check(
                action, answers=self._control.controller_answers(), restart=verb != "Reconfiguring"
            )

    def _note_start(
        self, down: Iterable[Daemon], kind: type[DaemonStarted] = DaemonStarted
    ) -> None:
        """Note the start of daemons that were down when the scope began."""
        control = self._control
        noted = self._noted(DaemonInterrupted) | self._noted(DaemonStarted)
        for daemon in down:
            stopped = daemon in control.stopped
            died = daemon in control.arguments and not stopped
            if daemon not in noted and not died:
                self._cluster._undo.record(kind(daemon.program, daemon.node, stopped))

    def _noted(self, kind: type[DaemonInterrupted | DaemonStarted]) -> set[Daemon]:
        changes = self._cluster._undo.current.changes
        return {Daemon(each.program, each.node) for each in changes if isinstance(each, kind)}


def _options(
    arguments: Sequence[str], program: str | None, nodes: NodeSet | None
) -> tuple[str, ...]:
    if isinstance(arguments, str):
        raise UsageError(f"arguments must be a list of words, such as {arguments.split()!r}.")
    if arguments and program is None and nodes is None:
        raise UsageError("Name the program that the arguments are for.")
    return tuple(map(str, arguments))


def _signal_name(signal: str | int) -> str:
    """A signal's name without SIG, from its number or any spelling."""
    try:
        if isinstance(signal, int):
            return signals.Signals(signal).name.removeprefix("SIG")
        return signals.Signals["SIG" + signal.upper().removeprefix("SIG")].name.removeprefix("SIG")
    except (AttributeError, KeyError, ValueError):
        raise UsageError(f"There is no signal {signal!r}. Name one such as 'TERM'.") from None


def _listing(daemons: Sequence[Daemon]) -> str:
    names = [daemon.program for daemon in daemons if not daemon.node]
    nodes = hostlist.compress(daemon.node for daemon in daemons if daemon.node)
    return ", ".join([*names, f"slurmd on {nodes}"] if nodes else names) or "slurmd"
