"""``Nodes``: read, await and change the state of a cluster's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from atf._clock import Clock
from atf._cluster.control.live_changes import LiveChanges
from atf._cluster.control.node_states import NodeStates
from atf._cluster.control.power import Power
from atf._cluster.parts.jobs.commands import OptionValue, as_fields
from atf._cluster.read.conditions import Condition, Reason, States
from atf._cluster.read.node import Node, NodeSet, describe_nodes, name_of, names_of, states_of
from atf._cluster.read.queries import Queries
from atf._formats import hostlist
from atf._formats.live_settings import NODE
from atf._wait import DEFAULT_TIMEOUT, hold, wait_until


class Nodes:
    """The cluster's nodes. Every look-up asks the controller afresh."""

    def __init__(
        self, clock: Clock, queries: Queries, states: NodeStates, changes: LiveChanges, power: Power
    ) -> None:
        self._clock = clock
        self._queries = queries
        self._states = states
        self._changes = changes
        self._power = power

    @property
    def names(self) -> list[str]:
        """Every node's name, in Slurm's order."""
        return self._queries.all_node_names()

    def __getitem__(self, name: str | Node) -> Node:
        return self._queries.known_nodes([name_of(name)])[0]

    def __iter__(self) -> Iterator[Node]:
        return iter(self._queries.nodes())

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return str(name) in self.names

    def wait_for(
        self,
        nodes: NodeSet,
        any_of: States = None,
        *,
        all_of: States = None,
        exactly: States = None,
        none_of: States = None,
        reason: Reason = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> list[Node]:
        """Wait until all the nodes meet every given condition at once, and return them.

        A state is a base state or a flag, so ``"IDLE"`` also matches a drained node::

            nodes.wait_for("node1", "IDLE", none_of=["DRAIN", "COMPLETING"])
            nodes.wait_for(job.nodes, "DRAIN", reason="Epilog error")
        """
        names, condition = names_of(nodes), Condition.of(any_of, all_of, exactly, none_of, reason)
        return wait_until(
            self._clock,
            lambda: self._queries.known_nodes(names),
            lambda seen: _all_meet(condition, seen),
            wanted=f"{hostlist.compress(names)} to be {condition}",
            timeout=timeout,
            describe=describe_nodes,
        )

    def assert_stays(
        self,
        nodes: NodeSet,
        any_of: States = None,
        *,
        all_of: States = None,
        exactly: States = None,
        none_of: States = None,
        reason: Reason = None,
        seconds: float,
    ) -> None:
        """Raise ``WaitError`` unless the nodes meet the conditions from now until time is up."""
        names, condition = names_of(nodes), Condition.of(any_of, all_of, exactly, none_of, reason)
        hold(
            self._clock,
            lambda: self._queries.known_nodes(names),
            lambda seen: _all_meet(condition, seen),
            wanted=f"{hostlist.compress(names)} to stay {condition}",
            seconds=seconds,
            describe=describe_nodes,
        )

    def drain(self, nodes: NodeSet, reason: str) -> None:
        """Keep new jobs off the nodes until the scope ends."""
        self._states.take_out(names_of(nodes), "DRAIN", reason)

    def down(self, nodes: NodeSet, reason: str) -> None:
        """Set the nodes DOWN until the scope ends, which ends or requeues the jobs on them."""
        self._states.take_out(names_of(nodes), "DOWN", reason)

    def resume(self, nodes: NodeSet) -> None:
        """Return to service those of the nodes that are drained, down or failing.

        When the scope ends, those that were out of service before it began are taken out again.
        """
        self._states.resume(names_of(nodes))

    def update(self, nodes: NodeSet, /, **fields: OptionValue) -> None:
        """Change the nodes in the controller, and not in slurm.conf, until the scope ends.

        The fields are ``features``, ``active_features``, ``weight``, ``gres``, ``cpu_bind``,
        ``comment`` and ``extra``, also in scontrol's spelling. ``None`` empties one.
        """
        names = [node.name for node in self._queries.known_nodes(names_of(nodes))]
        self._changes.change("update", NODE, names, as_fields(fields))

    def reboot(self, nodes: NodeSet, *, asap: bool = False) -> None:
        """Have Slurm reboot each node once it is idle, and return at once.

        With ``asap`` no further job starts there first.
        """
        self._power.reboot(names_of(nodes), asap=asap)

    def power_down(self, nodes: NodeSet) -> None:
        """Have Slurm power each node down once it is idle, and return at once."""
        self._power.switch(names_of(nodes), on=False)

    def power_up(self, nodes: NodeSet) -> None:
        """Have Slurm power the nodes up, and return at once."""
        self._power.switch(names_of(nodes), on=True)


def _all_meet(condition: Condition, nodes: Iterable[Node]) -> bool:
    return all(condition.holds(states_of(node), node.reason) for node in nodes)
