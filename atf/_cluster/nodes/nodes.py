"""``Nodes``: read, await and change the state of a cluster's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from atf._backends.base import Consent
from atf._cluster.nodes.conditions import Condition, Reason, States, unknown
from atf._cluster.undo import Change, Disputed, Stage
from atf._errors import CommandError, UsageError
from atf._formats import hostlist
from atf._formats.node_state import parse_node_state
from atf._formats.output import parse_records
from atf._wait import DEFAULT_TIMEOUT, hold, polls, wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._hosts.base import Result

#: The states that take a node out of service, and that ``State=RESUME`` clears.
_OUT_OF_SERVICE = ("DOWN", "DRAIN", "FAIL")
#: Without accounting, 24.11 keeps the reason of a resumed node, and then drops that of its next
#: drain, such as "Epilog error". It overwrites only a reason that starts with these two words.
_VOID_REASON = "Not responding (void: the node was resumed)"
_RETURN_TIMEOUT = 10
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
    def _full_state(self) -> str:
        return "+".join([self.state, *sorted(self.flags)])

    @property
    def _outage(self) -> tuple[str, ...]:
        return tuple(state for state in _OUT_OF_SERVICE if state in self._states)

    @property
    def _awaited(self) -> bool:
        """Any answer clears NOT_RESPONDING, but only a registration brings the BootTime back."""
        forgotten = self.record.get("BootTime") == "None" != self.record.get("SlurmdStartTime")
        return forgotten or "NOT_RESPONDING" in self.flags


#: A hostlist such as ``"node[1-4]"``, a node, or several of either.
NodeSet = str | Node | Iterable[str | Node]


class Nodes:
    """The cluster's nodes. Every look-up asks the controller afresh."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._reasons_given: set[str] = set()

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
        return iter(self._seen(self._show().check()))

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
        self._take_out(_names(nodes), "DRAIN", reason)

    def down(self, nodes: NodeSet, reason: str) -> None:
        """Set the nodes DOWN until the scope ends, which ends or requeues the jobs on them."""
        __tracebackhide__ = True
        self._take_out(_names(nodes), "DOWN", reason)

    def resume(self, nodes: NodeSet) -> None:
        """Return to service those of the nodes that are drained, down or failing.

        When the scope ends, those that were out of service before it began are taken out again.
        """
        __tracebackhide__ = True
        self._cluster._require_consent(Consent.MODIFY, "Resuming a node")
        out = [node for node in self._read(_names(nodes)) if node._outage]
        self._remember(out)
        self._resume([node.name for node in out])
        self._await_return(out)

    def _resume(self, names: Sequence[str]) -> None:
        __tracebackhide__ = True
        try:
            self._update(names, "RESUME")
        except CommandError:  # Slurm refuses a node that has just come back by itself.
            if any(node._outage for node in self._read(names)):
                raise
        if stale := names and [node.name for node in self._read(names) if "Reason" in node.record]:
            where = f"NodeName={hostlist.compress(stale)}"
            self._cluster._as_admin("scontrol", "update", where, f"Reason={_VOID_REASON}")

    def _await_return(self, resumed: Iterable[Node]) -> None:
        """Slurm asks a resumed node to register anew. A dead one never will."""
        if names := [node.name for node in resumed if "NOT_RESPONDING" not in node.flags]:
            for _ in polls(self._cluster._clock, _RETURN_TIMEOUT):
                if not any(node._awaited for node in self._read(names)):
                    return

    def _take_out(self, names: Sequence[str], state: str, reason: str) -> None:
        __tracebackhide__ = True
        if not reason.strip():
            raise UsageError(f"Slurm needs a reason to set a node to {state}.")
        self._cluster._require_consent(Consent.MODIFY, f"Setting a node to {state}")
        nodes = self._read(names)
        if state == "DOWN" and self._job_owners(names) - {self._cluster.user}:
            self._cluster._require_consent(Consent.DISPOSABLE, "Ending another user's job")
        self._remember(nodes, reason)
        self._reasons_given.add(reason)
        self._update(names, state, reason)

    def _job_owners(self, names: Sequence[str]) -> set[str]:
        where = f"--nodelist={hostlist.compress(names)}"
        squeue = self._cluster._as_admin("squeue", "--all", "--noheader", "--format=%u", where)
        return set(squeue.stdout.split())

    def _remember(self, nodes: Sequence[Node], new_reason: str = "") -> None:
        # A test that makes Slurm drain a node, and resumes it, does not want the drain back.
        foreign = {
            node for node in nodes if node._outage and node.reason not in self._reasons_given
        }
        began = self._scope_began() if foreign else ""
        changes = []
        for node in nodes:
            recent = node in foreign and node.record.get("ReasonTime", "") >= began
            outage, reason = ((), "") if recent else (node._outage, node.reason or "")
            changes.append(NodeWas(node.name, outage, reason, new_reason))
        self._cluster._undo.record(*changes)

    def _scope_began(self) -> str:
        """When the current scope began, as scontrol would print it."""
        now = self._cluster.run(["date", "+%FT%T.%6N"], cwd="/").stdout.strip()
        # In this order, a slow command cannot put the beginning after the scope's first drain.
        age = timedelta(seconds=self._cluster._clock.now() - self._cluster._undo.current.began)
        return (datetime.fromisoformat(now) - age).isoformat(timespec="seconds")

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

    def _seen(self, shown: Result) -> list[Node]:
        nodes = _parse(shown.stdout)
        for node in nodes:
            self._cluster._events.saw("node", node.name, node._full_state, node.reason)
        return nodes

    def _read(self, names: Sequence[str]) -> list[Node]:
        __tracebackhide__ = True
        result = self._show(hostlist.compress(names))
        found = {node.name: node for node in self._seen(result)}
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
    #: The reason that it is about to be given.
    new_reason: str = ""

    def describe(self) -> str:
        return f"the change to the state of {self.name}"

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[NodeWas]) -> None:
        known = {(each.name, text) for each in changes for text in (each.reason, each.new_reason)}
        names = {change.name for change in changes}
        taken = [
            node
            for node in ([] if cluster._backend.throwaway else cluster.nodes)
            if node.name in names and node._outage and (node.name, node.reason) not in known
            if not cluster._trail.explains_reason(node.reason)
        ]
        names -= {node.name for node in taken}
        cls.put_back(cluster, [change for change in changes if change.name in names])
        if taken:
            raise Disputed(
                f"Someone else has since changed nodes, which stay so: {describe_nodes(taken)}."
            )

    @classmethod
    def put_back(cls, cluster: Cluster, changes: Sequence[NodeWas]) -> None:
        """Give the nodes their former states, whoever changed them."""
        oldest = {change.name: change for change in changes}
        # A node that the scope added has gone again with its configuration.
        pairs = [(node, oldest[node.name]) for node in cluster.nodes if node.name in oldest]
        resumed = [node for node, was in pairs if not set(node._outage).issubset(was.outage)]
        cluster.nodes._resume([node.name for node in resumed])
        out = [was for node, was in pairs if (node._outage, node.reason or "") != was._key]
        # DOWN comes last: with ReturnToService=2, the node's registration would clear it.
        cls._take_out_again(cluster, out, "DRAIN")
        cls._take_out_again(cluster, out, "FAIL")
        cluster.nodes._await_return(resumed)
        cls._take_out_again(cluster, out, "DOWN")

    @staticmethod
    def _take_out_again(cluster: Cluster, changes: Iterable[NodeWas], state: str) -> None:
        by_reason: dict[str, list[str]] = {}
        for change in changes:
            if state in change.outage:
                by_reason.setdefault(change.reason or "unknown", []).append(change.name)
        for reason, names in by_reason.items():
            cluster.nodes._update(names, state, reason)

    @property
    def _key(self) -> tuple[tuple[str, ...], str]:
        return tuple(self.outage), self.reason


def describe_nodes(nodes: Iterable[Node]) -> str:
    """Such as ``n[1,3] IDLE; n2 IDLE+DRAIN, reason 'Prolog error'``."""
    kinds: dict[str, list[str]] = {}
    for node in nodes:
        state = node._full_state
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
        # A node in service may still show the reason for its last outage: see _VOID_REASON.
        applies = any(name.startswith((*_OUT_OF_SERVICE, "REBOOT")) for name in (state, *flags))
        reason = (applies and fields.get("Reason")) or None
        nodes.append(Node(fields["NodeName"], state, frozenset(flags), reason, fields))
    return nodes


def _names(nodes: NodeSet) -> list[str]:
    items = [nodes] if isinstance(nodes, str | Node) else nodes or ()
    lists = (item.name if isinstance(item, Node) else item for item in items)
    if names := [name for text in lists for name in hostlist.expand(text)]:
        return list(dict.fromkeys(names))
    raise UsageError(f"{nodes!r} names no node. A job has none until it starts.")
