"""``Daemons``: start, stop and signal Slurm's daemons."""

from __future__ import annotations

import signal as signals
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._cluster.daemons.control import FREEZING, PROGRAMS, Control, called_for, dormant_nodes
from atf._cluster.daemons.crashes import Failure
from atf._cluster.daemons.undo import (
    DaemonInterrupted,
    DaemonStarted,
    DynamicSlurmdStarted,
    NodesUnattended,
)
from atf._cluster.undo import Change
from atf._errors import DaemonError, UsageError
from atf._formats import hostlist
from atf._wait import DEFAULT_TIMEOUT, wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

NodeNames: TypeAlias = "str | Iterable[str] | None"

#: Signals that leave a daemon running.
_HARMLESS = ("HUP", "USR2", "CONT", "PIPE")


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
        nodes: NodeNames = None,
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
        __tracebackhide__ = True
        options = _options(arguments, program, nodes)
        daemons = self._select(program, nodes, dormant=False)
        if not options:  # With some, such as -Z, a slurmd brings its own node.
            self._require_known(daemons, nodes)
        down = sorted(set(daemons).difference(self._control.running(daemons)))
        if down:
            self._permit("Starting", down, clean=clean)
            self._note_start(down, DynamicSlurmdStarted if "-Z" in options else DaemonStarted)
            if options:
                self._control.arguments.update(dict.fromkeys(down, options))
            self._control.launch(down, clean=clean, wait=wait)

    def stop(
        self,
        program: str | None = None,
        nodes: NodeNames = None,
        *,
        signal: str | int | None = None,
    ) -> None:
        """End the daemons, in an orderly way or by ``signal``, and return when they are gone.

        One that lingers is killed. Jobs are left running.
        """
        __tracebackhide__ = True
        name = None if signal is None else _signal_name(signal)
        daemons = self._select(program, nodes)
        self._require_known(daemons, nodes)
        self._stop(daemons, name)

    def restart(
        self, program: str | None = None, nodes: NodeNames = None, *, clean: bool = False
    ) -> None:
        """``stop``, and then ``start``."""
        __tracebackhide__ = True
        names = None if nodes is None else _node_names(nodes)
        wanted = self._select(program, names, dormant=False)
        self._require_known(wanted, names)
        running = self._control.running(self._select(program, names))
        daemons = list(dict.fromkeys([*wanted, *running]))
        self._permit("Restarting", daemons, clean=clean)
        self._note_interruption(running)
        self._note_start(sorted(set(daemons).difference(running)))
        self._control.halt(running)
        self._control.launch(daemons, clean=clean)

    def signal(self, name: str | int, program: str, nodes: NodeNames = None) -> None:
        """Send a signal such as ``"STOP"``, without waiting for its effect.

        A daemon that dies of it has not crashed. Raises ``DaemonError`` if none is running.
        """
        __tracebackhide__ = True
        daemons = self._select(program, nodes)
        self._require_known(daemons, nodes)
        self._signal(daemons, name)

    def reconfigure(self) -> None:
        """Run ``scontrol reconfigure``, and return when the running nodes have done so too."""
        __tracebackhide__ = True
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
        __tracebackhide__ = True
        from atf._cluster.daemons import upgrades

        upgrades.install(self._cluster, upgrades.builds_of(self._cluster).get(slurm))

    def upgrade(self, program: str | None = None, *, to: str) -> None:
        """Restart daemons on a newer Slurm, with their state and under any running jobs.

        ``program`` may also be ``"clients"``. ``None`` is each in the order that Slurm demands:
        slurmdbd, slurmctld, slurmd, clients. The end of the scope goes back as ``install`` would.
        """
        __tracebackhide__ = True
        from atf._cluster.daemons import upgrades

        upgrades.upgrade(self._cluster, program, to)

    def pids(self, program: str, nodes: NodeNames = None) -> list[int]:
        """The ids of the daemons' main processes, each on its own host, whoever started them."""
        __tracebackhide__ = True
        daemons = self._select(program, nodes)
        found = self._cluster._backend.pids(daemons)
        return [pid for daemon in daemons for pid in found.get(daemon, ())]

    def is_running(self, program: str, nodes: NodeNames = None) -> bool:
        """Whether the daemon has a process, frozen or not. Of several slurmds, each must."""
        __tracebackhide__ = True
        daemons = self._select(program, nodes, dormant=False)
        return bool(daemons) and self._control.running(daemons) == daemons

    @contextmanager
    def expect_crash(
        self, program: str, nodes: NodeNames = None, *, timeout: float = DEFAULT_TIMEOUT
    ) -> Iterator[None]:
        """Declare that the ``with`` block makes a daemon die, which then does not fail the test.

        The block's end waits for that, and raises ``WaitError`` if it does not come. Of several
        slurmds, one is enough.
        """
        __tracebackhide__ = True
        control, daemons = self._control, self._select(program, nodes)
        self._require_known(daemons, nodes)
        self._permit("Crashing", daemons)
        running, mark = control.running(daemons), control.crashes.mark()
        self._note_interruption(running)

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
        __tracebackhide__ = True
        if running := self._control.running(daemons):
            self._permit("Stopping", running)
            self._note_interruption(running)
            self._control.stopped.update(running)
            self._control.halt(running, name)

    def _signal(self, daemons: Sequence[Daemon], signal: str | int) -> None:
        __tracebackhide__ = True
        name = _signal_name(signal)
        self._permit("Signalling", daemons)
        if not (running := self._control.running(daemons)):
            raise DaemonError(f"Cannot send SIG{name} to {_listing(daemons)}: it is not running.")
        if name not in _HARMLESS:
            self._note_interruption(running)
            self._control.stopped.update(running)
        elif name == "CONT":
            self._control.stopped.difference_update(running)
        self._control.signal(running, name)
        if name not in (*_HARMLESS, *FREEZING):
            self._control.doomed.update(running)

    def _slurmds(self) -> list[Daemon]:
        """Every slurmd that may be running, even one whose node is no longer known."""
        found = self._cluster._backend.running_slurmds()
        return self._select("slurmd", None) if found is None else sorted(set(found))

    def _crashes(self) -> list[Failure]:
        """The crashes since the last call."""
        return self._control.crashes.new()

    def _revive_later(self, crashed: Iterable[Daemon]) -> None:
        """Have the end of this scope start crashed daemons, so that a crash fails only one test."""
        ours = self._control.arguments.keys() - self._control.stopped
        self._note_interruption(ours.intersection(crashed))

    def _revive(self) -> None:
        """Start what should run but died, whether by a crash or by a test's own ``kill``."""
        daemons = self._select(None, None, dormant=False)
        self._control.launch([d for d in daemons if d not in self._control.stopped])

    def _select(
        self, program: str | None, nodes: NodeNames, *, dormant: bool = True
    ) -> list[Daemon]:
        """The daemons that are meant, with or without those of unnamed FUTURE and CLOUD nodes."""
        __tracebackhide__ = True
        if program is not None and program not in PROGRAMS:
            raise UsageError(f"There is no daemon {program!r}. Choose from: {', '.join(PROGRAMS)}.")
        if nodes is not None:
            if program not in (None, "slurmd"):
                raise UsageError(f"{program} has no nodes. Pass them only with 'slurmd'.")
            return [Daemon("slurmd", node) for node in _node_names(nodes)]
        if program not in (None, "slurmd"):
            return [Daemon(str(program))]
        config = self._cluster.config._saved()
        left_out = set() if dormant else dormant_nodes(config.nodes())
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

    def _require_known(self, daemons: Sequence[Daemon], nodes: NodeNames) -> None:
        __tracebackhide__ = True
        if nodes is None:
            return
        known = self._nodes()
        strange = {daemon for daemon in daemons if daemon.node not in known}
        if strange := strange.difference(self._control.running(strange)):
            names = hostlist.compress(daemon.node for daemon in strange)
            has = hostlist.compress(known) or "none"
            raise UsageError(f"The cluster has no node {names}. It has: {has}.")

    def _permit(self, verb: str, daemons: Sequence[Daemon], *, clean: bool = False) -> None:
        __tracebackhide__ = True
        action = f"{verb} {_listing(daemons)}{' without saved state' if clean else ''}"
        self._cluster._require_consent(Consent.DISPOSABLE if clean else Consent.MODIFY, action)

    def _note_interruption(self, running: Iterable[Daemon]) -> None:
        noted = self._noted(DaemonInterrupted)
        new = [daemon for daemon in running if daemon not in noted]
        changes: list[Change] = [
            DaemonInterrupted(d.program, d.node, self._control.arguments.get(d, ())) for d in new
        ]
        # A sandbox's ReturnToService revives such nodes, unless the test is about that.
        if (nodes := [d.node for d in new if d.node]) and not self._cluster._backend.throwaway:
            changes.append(NodesUnattended(nodes))
        self._cluster._undo.record(*changes)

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


def _node_names(nodes: str | Iterable[str]) -> list[str]:
    texts = [nodes] if isinstance(nodes, str) or not isinstance(nodes, Iterable) else list(nodes)
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"nodes must be a hostlist or several names, not {nodes!r}.")
    if not (names := [name for text in texts for name in hostlist.expand(text)]):
        raise UsageError("No node is named. Leave nodes out to mean all of them.")
    return list(dict.fromkeys(names))


def _options(arguments: Sequence[str], program: str | None, nodes: NodeNames) -> tuple[str, ...]:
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
