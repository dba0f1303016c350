"""``Power``: having Slurm reboot nodes, and power them down and up."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from atf._backends.base import Consent
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.control.node_states import NodeWas
from atf._cluster.control.roster import slurmds_of
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Stage
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.node import Node, describe_nodes, outage_of
from atf._cluster.read.queries import Queries, host_batches
from atf._errors import WaitError
from atf._formats import hostlist
from atf._wait import DEFAULT_TIMEOUT, polls

_BOOTING = {"POWERING_UP", "REBOOT_ISSUED"}
_AWAY = {"POWER_DOWN", "POWERING_DOWN", "POWERED_DOWN", "POWER_UP", "REBOOT_REQUESTED", *_BOOTING}
_VERDICTS = re.compile("reboot|ResumeTimeout|Not responding", re.IGNORECASE)
#: Cluster seconds that a program gets to boot a node which we could also boot ourselves.
_PATIENCE = 3
_DEFAULT_TIMEOUTS = {"SuspendTimeout": 30, "ResumeTimeout": 60}


@dataclass(frozen=True)
class NodesSwitched(Change):
    """Nodes are about to be rebooted, or powered down or up."""

    stage = Stage.LIVE_SETTINGS
    #: Those that are on now, and those that are off.
    on: Sequence[str]
    off: Sequence[str]

    def describe(self) -> str:
        return f"the change to the power of {hostlist.compress([*self.on, *self.off])}"

    def explains(self, node: str, reason: str | None) -> bool:
        return node in (*self.on, *self.off) and bool(_VERDICTS.search(reason or ""))


class Power:
    """``provide`` sees to it that slurm.conf names the programs which it is given."""

    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        queries: Queries,
        launcher: Launcher,
        provide: Callable[[Sequence[str], Sequence[str]], None],
    ) -> None:
        self._session = session
        self._store = store
        self._queries = queries
        self._launcher = launcher
        self._provide = provide

    def reboot(self, names: Sequence[str], *, asap: bool) -> None:
        self._prepare(names, Consent.DISPOSABLE, "Rebooting", ["RebootProgram"])
        for some in host_batches(names):
            self._queries.ask("scontrol", "reboot", *["ASAP"] * asap, some).check()

    def switch(self, names: Sequence[str], *, on: bool) -> None:
        # A machine that is off may serve more than Slurm, and may not come back.
        needed, verb = (
            (Consent.MODIFY, "Powering up") if on else (Consent.DISPOSABLE, "Powering down")
        )
        self._prepare(names, needed, verb, ["SuspendProgram", "ResumeProgram"])
        self._update(names, "POWER_UP" if on else "POWER_DOWN")

    def undo(self, changes: Sequence[NodesSwitched]) -> None:
        was_on = {name: name in each.on for each in changes for name in (*each.on, *each.off)}
        nodes = self._queries.nodes(list(was_on))
        if waiting := [node.name for node in nodes if "REBOOT_REQUESTED" in node.flags]:
            self._queries.ask("scontrol", "cancel_reboot", hostlist.compress(waiting))
        self._bring_up([node.name for node in nodes if was_on[node.name]])
        self._update([n.name for n in nodes if not (was_on[n.name] or _is_off(n))], "POWER_DOWN")

    def _prepare(
        self, names: Sequence[str], needed: Consent, verb: str, programs: Sequence[str]
    ) -> None:
        nodes = self._queries.known_nodes(names)
        self._session.permit(needed, f"{verb} {hostlist.compress(names)}")
        self._provide(programs, names)
        self._session.undo.record(
            *(NodeWas(node.name, outage_of(node), node.reason or "") for node in nodes),
            NodesSwitched(
                [n.name for n in nodes if not _is_off(n)], [n.name for n in nodes if _is_off(n)]
            ),
        )

    def _bring_up(self, names: Sequence[str]) -> None:
        config, is_ours = self._store.read(), self._session.backend.throwaway
        limits = ((config.get(key, ""), usual) for key, usual in _DEFAULT_TIMEOUTS.items())
        timeout = DEFAULT_TIMEOUT + sum(int(x) if x.isdecimal() else usual for x, usual in limits)
        booting_since: dict[str, float] = {}
        away: list[Node] = []
        for elapsed in polls(self._session.clock, timeout) if names else ():
            if not (away := [node for node in self._queries.nodes(names) if node.flags & _AWAY]):
                break
            if is_ours:  # No machine needs the rest of SuspendTimeout.
                self._update([n.name for n in away if "POWERING_DOWN" in n.flags], "RESUME")
            self._update([n.name for n in away if n.flags & _AWAY == {"POWERED_DOWN"}], "POWER_UP")
            booting = (node.name for node in away if node.flags & _BOOTING and is_ours)
            if late := [
                n for n in booting if elapsed > booting_since.setdefault(n, elapsed) + _PATIENCE
            ]:
                self._boot(late)
                booting_since.clear()
        if away:
            raise WaitError(f"Gave up waiting for nodes to come back: {describe_nodes(away)}.")
        if is_ours:
            self._launcher.launch(slurmds_of(names))

    def _boot(self, names: Sequence[str]) -> None:
        """In place of a test's program that only records, or has failed."""
        self._launcher.halt(slurmds_of(names))
        self._launcher.launch(slurmds_of(names), once=("-b",))

    def _update(self, names: Sequence[str], state: str) -> None:
        for some in host_batches(names):
            self._queries.ask("scontrol", "update", f"NodeName={some}", f"State={state}").check()


def _is_off(node: Node) -> bool:
    return bool(node.flags & {"POWERED_DOWN", "POWERING_DOWN"}) and "POWERING_UP" not in node.flags
