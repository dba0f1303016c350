"""The nodes and hosts that a fault is aimed at, and what Slurm makes of losing them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from atf._backends.base import SLURMDBD, Consent
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.control.guard import Guard
from atf._cluster.control.node_states import NodeStates
from atf._cluster.control.roster import Roster, nodes_of, slurmds_of
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Stage
from atf._cluster.features.requirements.hosts import FurtherHosts
from atf._cluster.read.node import NodeSet
from atf._cluster.read.queries import Queries
from atf._errors import Unavailable
from atf._formats import hostlist
from atf._hosts.base import Host

CONTROLLER = "controller"
#: slurmdbd's host. No node can have this name.
ACCOUNTING = "accounting host"
_VERDICTS = ("Not responding", "Node unexpectedly rebooted")


@dataclass(frozen=True)
class NodesUpset(Change):
    """A fault is about to keep nodes from answering."""

    stage = Stage.CONTACT

    names: Sequence[str]

    def describe(self) -> str:
        return f"the effects of a fault on {hostlist.compress(self.names)}"

    def explains(self, node: str, reason: str | None) -> bool:
        return node in self.names and reason in _VERDICTS


class Targets:
    """A place is a node's name, ``CONTROLLER`` or ``ACCOUNTING``."""

    def __init__(
        self,
        session: Session,
        queries: Queries,
        roster: Roster,
        launcher: Launcher,
        guard: Guard,
        node_states: NodeStates,
        hosts: FurtherHosts,
    ) -> None:
        self._session = session
        self._queries = queries
        self._roster = roster
        self._launcher = launcher
        self._guard = guard
        self._node_states = node_states
        self._hosts = hosts

    def known(self, nodes: NodeSet, *, also: Sequence[str] = ()) -> list[str]:
        """The names, checked. A node that rests gets its slurmd, for the fault to hit."""
        names = self._queries.node_names(nodes, also=also)
        self._session.backend.wake(names)
        return names

    def permit(self, action: str, nodes: Sequence[str]) -> None:
        """Raise ``Unavailable`` unless the owner allows harm to the jobs on these nodes."""
        self._session.permit(Consent.MODIFY, action)
        self._guard.check_outage(action, nodes)
        self._session.backend.wake(nodes)

    def host_at(self, place: str) -> Host:
        if place == ACCOUNTING:
            return self._session.backend.host_of(SLURMDBD)
        return self._queries.host(place)

    def set_apart(self, action: str, chosen: Sequence[str], rest: Sequence[str]) -> None:
        """Have no chosen place share its host with any of the rest, or raise ``Unavailable``."""
        self._hosts.separate_nodes()
        hosts = {self.host_at(place): place for place in chosen}
        for other in rest:
            if place := hosts.get(self.host_at(other)):
                raise Unavailable(f"{action} is not possible: {place} and {other} share a host.")

    def others(self, chosen: Sequence[str]) -> list[str]:
        """The controller and the nodes that should have a slurmd, less the chosen."""
        nodes = nodes_of(self._roster.select("slurmd", dormant=False))
        return [place for place in (CONTROLLER, *nodes) if place not in chosen]

    def upset(self, places: Iterable[str]) -> None:
        """Have the end of the scope bring the nodes among these back into service."""
        if names := self._guard.in_service(p for p in places if p not in (CONTROLLER, ACCOUNTING)):
            self._session.undo.record(NodesUpset(names))

    def undo(self, changes: Sequence[NodesUpset]) -> None:
        if self._roster.controller_answers():
            slurmds = slurmds_of(name for change in changes for name in change.names)
            up = set(nodes_of(self._roster.responsive(slurmds)))
            down = (node for node in self._queries.nodes() if node.state == "DOWN")
            self._node_states.resume_for_good(
                [node for node in down if node.name in up and node.reason in _VERDICTS]
            )
            self._launcher.reconnect(up)
            self._roster.require_reach(slurmds)
