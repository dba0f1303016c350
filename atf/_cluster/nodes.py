"""``Nodes``: read, await and change the state of a cluster's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from atf._backends.base import Consent
from atf._cluster.node_conditions import Condition, Reason, States, unknown
from atf._cluster.undo import Change, Stage
from atf._errors import UsageError
from atf._formats import hostlist
from atf._formats.node_state import parse_node_state
from atf._formats.output import parse_records
from atf._wait import DEFAULT_TIMEOUT, hold, wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._hosts.base import Result

#: The states that take a node out of service, and that ``State=RESUME`` clears.
_OUT_OF_SERVICE = ("DOWN", "DRAIN", "FAIL")
_KINDS_SHOWN = 6


@dataclass(frozen=True)
class Node:
    """A node as the controller saw it at one moment."""

    name: str
    #: The base state, such as ``IDLE``, ``MIXED`` or ``DOWN``.
    state: str
    #: Such as ``DRAIN`` and ``COMPLETING``, named as in Slurm's JSON.
    flags: frozenset[str]
    #: Why it is out of service, without the user and time that Slurm appends.
    reason: str | None
    #: The fields of ``scontrol show node``.
    record: Mapping[str, str] = field(repr=False, compare=False)

    @property
    def _states(self) -> set[str]:
        return {self.state, *self.flags}

    @property
    def _outage(self) -> tuple[str, ...]:
        return tuple(state for state in _OUT_OF_SERVICE if state in self._states)


#: A hostlist such as ``"node[1-4]"``, a node, or several of either.
NodeSet = str | Node | Iterable[str | Node]


class Nodes:
    """The cluster's nodes. Every look-up asks the controller afresh."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    @property
    def names(self) -> list[str]:
        """Every node's name, in Slurm's order."""
        return [node.name for node in self]

    def __getitem__(self, name: str) -> Node:
        __tracebackhide__ = True
        if len(names := _names(name)) > 1:
            raise UsageError(f"{name!r} names {len(names)} nodes. Look them up one at a time.")
        return self._read(names)[0]

    def __iter__(self) -> Iterator[Node]:
        return iter(_parse(self._show().check().stdout))

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return (name.name if isinstance(name, Node) else name) in self.names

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
        __tracebackhide__ = True
        names, condition = _names(nodes), Condition.of(any_of, all_of, exactly, none_of, reason)
        return wait_until(
            self._cluster._clock,
            lambda: self._read(names),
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
        __tracebackhide__ = True
        names, condition = _names(nodes), Condition.of(any_of, all_of, exactly, none_of, reason)
        hold(
            self._cluster._clock,
            lambda: self._read(names),
            lambda seen: _all_meet(condition, seen),
            wanted=f"{hostlist.compress(names)} to stay {condition}",
            seconds=seconds,
            describe=describe_nodes,
        )

    def drain(self, nodes: NodeSet, reason: str) -> None:
        """Keep new jobs off the nodes until the scope ends."""
        __tracebackhide__ = True
        self._take_out(nodes, "DRAIN", reason)

    def down(self, nodes: NodeSet, reason: str) -> None:
        """Set the nodes DOWN until the scope ends, which ends or requeues the jobs on them."""
        __tracebackhide__ = True
        self._take_out(nodes, "DOWN", reason)

    def resume(self, nodes: NodeSet) -> None:
        """Return to service those of the nodes that are drained, down or failing."""
        __tracebackhide__ = True
        self._cluster._require_consent(Consent.MODIFY, "Resuming a node")
        out = [node for node in self._read(_names(nodes)) if node._outage]
        self._remember(out)
        self._update([node.name for node in out], "RESUME")

    def _take_out(self, nodes: NodeSet, state: str, reason: str) -> None:
        __tracebackhide__ = True
        if not reason.strip():
            raise UsageError(f"Slurm needs a reason to set a node to {state}.")
        self._cluster._require_consent(Consent.MODIFY, f"Setting a node to {state}")
        names = _names(nodes)
        self._remember(self._read(names))
        self._update(names, state, reason)

    def _remember(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._cluster._undo.record(NodeWas(node.name, node._outage, node.reason or ""))

    def _update(self, names: Sequence[str], state: str, reason: str = "") -> None:
        __tracebackhide__ = True
        if names:
            fields = [f"NodeName={hostlist.compress(names)}", f"State={state}"]
            # scontrol strips one quote from each end, so a reason keeps its own only inside ours.
            fields += [f'Reason="{reason}"'] if reason else []
            self._cluster._as_admin("scontrol", "update", *fields)

    def _show(self, *names: str) -> Result:
        command = ["scontrol", "--all", "--future", "show", "node", *names]
        return self._cluster.run(command, cwd="/", check=False)

    def _read(self, names: Sequence[str]) -> list[Node]:
        __tracebackhide__ = True
        result = self._show(hostlist.compress(names))
        found = {node.name: node for node in _parse(result.stdout)}
        if missing := [name for name in names if name not in found]:
            if "not found" not in result.stdout:
                result.check()
            raise unknown("node", missing[0], self.names)
        return [found[name] for name in names]


@dataclass(frozen=True)
class NodeWas(Change):
    """Whether a node was out of service, and why."""

    stage = Stage.NODES

    name: str
    #: Those of DOWN, DRAIN and FAIL that applied.
    outage: Sequence[str]
    reason: str

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[NodeWas]) -> None:
        oldest = {change.name: change for change in changes}
        # A node that the scope added has gone again with its configuration.
        pairs = [(node, oldest[node.name]) for node in cluster.nodes if node.name in oldest]
        updates: dict[tuple[str, str], list[str]] = {}
        for node, was in pairs:
            for state in was._way_back(node):
                reason = "" if state == "RESUME" else was.reason or "unknown"
                updates.setdefault((state, reason), []).append(node.name)
        for state, reason in sorted(updates, key=lambda update: update[0] != "RESUME"):
            cluster.nodes._update(updates[state, reason], state, reason)
        # Slurm does not trust a node that was DOWN until it has answered a ping.
        revived = [node for node, was in pairs if node.state == "DOWN" and not was.outage]
        if revived := [node for node in revived if "NOT_RESPONDING" not in node.flags]:
            cluster.nodes.wait_for(revived, none_of="NOT_RESPONDING")

    def _way_back(self, node: Node) -> list[str]:
        if not set(node._outage).issubset(self.outage):
            return ["RESUME", *self.outage]
        unchanged = node._outage == tuple(self.outage) and (node.reason or "") == self.reason
        return [] if unchanged else list(self.outage)


def describe_nodes(nodes: Iterable[Node]) -> str:
    """Such as ``n[1,3] IDLE; n2 IDLE+DRAIN, reason 'Prolog error'``."""
    kinds: dict[str, list[str]] = {}
    for node in nodes:
        state = "+".join([node.state, *sorted(node.flags)])
        kind = f"{state}, reason {node.reason!r}" if node.reason else state
        kinds.setdefault(kind, []).append(node.name)
    parts = [f"{hostlist.compress(names)} {kind}" for kind, names in kinds.items()]
    return "; ".join(parts[:_KINDS_SHOWN]) + ("; ..." if parts[_KINDS_SHOWN:] else "")


def _all_meet(condition: Condition, nodes: Iterable[Node]) -> bool:
    return all(condition.holds(node._states, node.reason) for node in nodes)


def _parse(text: str) -> list[Node]:
    nodes = []
    for fields in parse_records(text):
        state, flags = parse_node_state(fields["State"])
        reason = fields.get("Reason") or None
        nodes.append(Node(fields["NodeName"], state, frozenset(flags), reason, fields))
    return nodes


def _names(nodes: NodeSet) -> list[str]:
    items = [nodes] if isinstance(nodes, str | Node) else nodes or ()
    lists = (item.name if isinstance(item, Node) else item for item in items)
    if names := [name for text in lists for name in hostlist.expand(text)]:
        return list(dict.fromkeys(names))
    raise UsageError(f"{nodes!r} names no node. A job has none until it starts.")
