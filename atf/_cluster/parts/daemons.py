"""``Daemons``: start, stop and signal Slurm's daemons."""

from __future__ import annotations

import signal as signals
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from atf._backends.base import Backend, Daemon
from atf._cluster.control.daemons.crashes import Crashes
from atf._cluster.control.daemons.launcher import Until
from atf._cluster.control.daemons.supervisor import Supervisor
from atf._cluster.control.roster import Mark, Roster, describe_daemons, nodes_of
from atf._cluster.control.upgrades import Upgrades
from atf._cluster.read.node import NodeSet, names_of
from atf._errors import UsageError
from atf._formats import hostlist
from atf._wait import DEFAULT_TIMEOUT, wait_until


class Daemons:
    """The daemons of a cluster. When a scope ends, each runs again if it did before.

    ``program`` is ``"slurmctld"``, ``"slurmd"`` or ``"slurmdbd"``, or ``None`` for all that the
    configuration calls for. ``nodes``, a hostlist or several names, chooses among the slurmds.
    """

    def __init__(
        self,
        backend: Backend,
        roster: Roster,
        supervisor: Supervisor,
        crashes: Crashes,
        upgrades: Upgrades,
    ) -> None:
        self._backend = backend
        self._roster = roster
        self._supervisor = supervisor
        self._crashes = crashes
        self._upgrades = upgrades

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
        daemons = self._roster.select(program, nodes, dormant=False)
        if not options:  # With some, such as -Z, a slurmd brings its own node.
            self._require_known(daemons, nodes)
        running, down = self._roster.split(daemons, named=bool(nodes))
        if other := [d for d in running if options and self._roster.arguments(d) != options]:
            raise UsageError(
                f"{describe_daemons(other)} is running, so it cannot be given {' '.join(options)}. "
                "Stop it first."
            )
        if clean and running and (program or nodes or not down):
            raise UsageError(
                f"{describe_daemons(running)} is running. For a clean start, use restart()."
            )
        until: Until = "ready" if wait else "launched"
        self._supervisor.start(down, arguments=options or None, clean=clean, until=until)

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
        name = None if signal is None else signal_name(signal)
        daemons = self._roster.select(program, nodes)
        self._require_known(daemons, nodes)
        self._supervisor.stop(self._roster.split(daemons, named=bool(nodes))[0], name)

    def restart(
        self, program: str | None = None, nodes: NodeSet | None = None, *, clean: bool = False
    ) -> None:
        """``stop``, and then ``start``."""
        names = None if nodes is None else names_of(nodes)
        wanted = self._roster.select(program, names, dormant=False)
        self._require_known(wanted, names)
        running = self._roster.running(self._roster.select(program, names))
        self._supervisor.restart(
            running, self._roster.split(wanted, named=bool(names))[1], clean=clean
        )

    def signal(self, name: str | int, program: str, nodes: NodeSet | None = None) -> None:
        """Send a signal such as ``"STOP"``, without waiting for its effect.

        A daemon that dies of it has not crashed. Raises ``DaemonError`` if none is running.
        """
        daemons = self._roster.select(program, nodes)
        self._require_known(daemons, nodes)
        self._roster.split(daemons, named=bool(nodes))
        self._supervisor.signal(daemons, signal_name(name))

    def reconfigure(self) -> None:
        """Run ``scontrol reconfigure``, and return when the running nodes have done so too."""
        self._supervisor.reconfigure()

    def install(self, slurm: str) -> None:
        """Begin again on another Slurm, named as for ``--atf-slurm``. It takes a sandbox.

        Jobs, saved state and the accounting database are discarded, now and when the scope ends,
        as an older Slurm cannot read a newer one's. The configuration stays.
        """
        self._upgrades.install(self._upgrades.builds.get(slurm))

    def upgrade(
        self, program: str | None = None, nodes: NodeSet | None = None, *, to: str | None = None
    ) -> None:
        """Restart daemons on a newer Slurm, with their state and under any running jobs.

        ``program`` may also be ``"clients"``. ``None`` is each in the order that Slurm demands:
        slurmdbd, slurmctld, slurmd, clients. With ``nodes``, the other slurmds stay as they are.
        ``to`` is named as for ``--atf-slurm``, and is by default the build under test. The end of
        the scope goes back as ``install`` would.
        """
        self._upgrades.upgrade(program, to, None if nodes is None else names_of(nodes))

    def pids(self, program: str, nodes: NodeSet | None = None) -> list[int]:
        """The ids of the daemons' main processes, each on its own host, whoever started them."""
        daemons = self._roster.select(program, nodes)
        self._require_known(self._unheard_of(daemons), nodes)
        found = self._backend.pids(daemons)
        self._roster.require_reach(daemons if nodes else ())
        return [pid for daemon in daemons for pid in found.get(daemon, ())]

    def is_running(self, program: str, nodes: NodeSet | None = None) -> bool:
        """Whether the daemon has a process, frozen or not. Of several slurmds, each must."""
        daemons = self._roster.select(program, nodes, dormant=False)
        self._require_known(self._unheard_of(daemons), nodes)
        running, down = self._roster.split(daemons, named=bool(nodes))
        return bool(running) and not down

    @contextmanager
    def expect_crash(
        self, program: str, nodes: NodeSet | None = None, *, timeout: float = DEFAULT_TIMEOUT
    ) -> Iterator[None]:
        """Declare that the ``with`` block makes a daemon die, which then does not fail the test.

        The block's end waits for that, and raises ``WaitError`` if it does not come. Of several
        slurmds, one is enough.
        """
        crashes, daemons = self._crashes, self._roster.select(program, nodes)
        self._require_known(daemons, nodes)
        self._supervisor.permit("Crashing", daemons)
        running, mark = self._roster.running(daemons), crashes.mark()
        self._supervisor.expect_end(running)

        def dead() -> set[Daemon]:
            gone = set(running).difference(self._roster.running(running))
            return gone.union(end.daemon for end in crashes.since(mark)) & set(daemons)

        try:
            yield
            wait_until(
                self._backend.clock,
                dead,
                wanted=f"{describe_daemons(daemons)} to crash",
                timeout=timeout,
                describe=lambda _: "no crash",
            )
            crashes.await_statuses(mark, len(dead()))
        finally:
            crashes.excuse(mark, daemons)

    def _unheard_of(self, daemons: Sequence[Daemon]) -> list[Daemon]:
        known = self._roster.marked(Mark.SEEN).union(self._roster.launched())
        return [daemon for daemon in daemons if daemon not in known]

    def _require_known(self, daemons: Sequence[Daemon], nodes: NodeSet | None) -> None:
        if nodes is None or not daemons:
            return
        known = self._roster.nodes()
        strange = {daemon for daemon in daemons if daemon.node not in known}
        if strange := strange.difference(self._roster.running(strange)):
            names = hostlist.compress(nodes_of(strange))
            has = hostlist.compress(known) or "none"
            raise UsageError(f"The cluster has no node {names}. It has: {has}.")


def _options(
    arguments: Sequence[str], program: str | None, nodes: NodeSet | None
) -> tuple[str, ...]:
    if isinstance(arguments, str):
        raise UsageError(f"arguments must be a list of words, such as {arguments.split()!r}.")
    if arguments and program is None and nodes is None:
        raise UsageError("Name the program that the arguments are for.")
    return tuple(map(str, arguments))


def signal_name(signal: str | int) -> str:
    """A signal's name without SIG, from its number or any spelling."""
    try:
        if isinstance(signal, int):
            return signals.Signals(signal).name.removeprefix("SIG")
        return signals.Signals["SIG" + signal.upper().removeprefix("SIG")].name.removeprefix("SIG")
    except (AttributeError, KeyError, ValueError):
        raise UsageError(f"There is no signal {signal!r}. Name one such as 'TERM'.") from None
