"""``Nodes``: read, await and change the state of a cluster's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from atf._backends.base import Consent
from atf._cluster.core.undo import Change, Disputed, Stage
from atf._cluster.read.conditions import Condition, Reason, States
from atf._cluster.read.node import Node as Node
from atf._cluster.read.node import NodeSet as NodeSet
from atf._cluster.read.node import name_of, names_of, node_from, unknown
from atf._cluster.read.queries import host_batches
from atf._errors import CommandError, UsageError
from atf._formats import hostlist
from atf._formats.output import parse_records
from atf._wait import DEFAULT_TIMEOUT, hold, polls, wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

#: Without accounting, 24.11 keeps the reason of a resumed node, and then drops that of its next
#: drain, such as "Epilog error". It overwrites only a reason that starts with these two words.
_VOID_REASON = "Not responding (void: the node was resumed)"
_RETURN_TIMEOUT = 10
_KINDS_SHOWN = 6


class Nodes:
    """The cluster's nodes. Every look-up asks the controller afresh."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._queries = cluster._queries
        self._reasons_given: set[str] = set()

    @property
    def names(self) -> list[str]:
        """Every node's name, in Slurm's order."""
        return self._queries.all_node_names()

    def __getitem__(self, name: str | Node) -> Node:
        return self._read([name_of(name)])[0]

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
        names, condition = names_of(nodes), Condition.of(any_of, all_of, exactly, none_of, reason)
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
        self._take_out(names_of(nodes), "DRAIN", reason)

    def down(self, nodes: NodeSet, reason: str) -> None:
        """Set the nodes DOWN until the scope ends, which ends or requeues the jobs on them."""
        self._take_out(names_of(nodes), "DOWN", reason)

    def resume(self, nodes: NodeSet) -> None:
        """Return to service those of the nodes that are drained, down or failing.

        When the scope ends, those that were out of service before it began are taken out again.
        """
        self._cluster._session.permit(Consent.MODIFY, "Resuming a node")
        out = [node for node in self._read(names_of(nodes)) if node._outage]
        self._spare_plans(out)
        self._remember(out)
        self._resume([node.name for node in out])
        self._await_return(out)

    def _resume(self, names: Sequence[str]) -> None:
        try:
            self._update(names, "RESUME")
        except CommandError:  # Slurm refuses a node that has just come back by itself.
            if any(node._outage for node in self._read(names)):
                raise
        stale = [node.name for node in self._read(names) if "Reason" in node.record]
        self._update(stale, "", _VOID_REASON)

    def _await_return(self, resumed: Iterable[Node]) -> None:
        """Slurm asks a resumed node to register anew. A dead one never will."""
        if names := [node.name for node in resumed if "NOT_RESPONDING" not in node.flags]:
            for _ in polls(self._cluster._clock, _RETURN_TIMEOUT):
                if not any(node._awaited for node in self._read(names)):
                    return

    def _take_out(self, names: Sequence[str], state: str, reason: str) -> None:
        if not (isinstance(reason, str) and reason.strip()):
            raise UsageError(f"Slurm needs a reason to set a node to {state}.")
        self._cluster._session.permit(Consent.MODIFY, f"Setting a node to {state}")
        nodes = self._read(names)
        self._spare_plans(nodes)
        if state == "DOWN":
            self._cluster._registry.spare_others(
                f"Setting {hostlist.compress(names)} to DOWN",
                lambda job: not set(names).isdisjoint(job.nodes),
            )
        self._remember(nodes, reason)
        self._reasons_given.add(reason)
        self._update(names, state, reason)

    def _job_owners(self, names: Sequence[str]) -> set[str]:
        return {row.user for row in self._queries.queue(active=True) if set(names) & {*row.nodes}}

    def _spare_plans(self, nodes: Iterable[Node]) -> None:
        """A resume, now or as the undo, drops what an administrator has planned for a node."""
        for node in nodes:
            reboots = any(flag.startswith("REBOOT") for flag in node.flags)
            if reboots or node.record.get("ResumeAfterTime", "None") != "None":
                plan = "reboot" if reboots else "ResumeAfter"
                action = f"Changing the state of {node}, which would lose its {plan},"
                self._cluster._session.permit(Consent.DISPOSABLE, action)

    def _remember(self, nodes: Sequence[Node], new_reason: str = "") -> None:
        # A test that makes Slurm drain a node, and resumes it, does not want the drain back.
        foreign = {
            node for node in nodes if node._outage and node.reason not in self._reasons_given
        }
        began = self._scope_began() if foreign else ""
        changes, session = [], self._cluster._session
        for node in nodes:
            recent = node in foreign and node.record.get("ReasonTime", "") >= began
            recent &= not session.is_shared or session.has_caused(node.name, node.reason)
            if "DOWN" in node._outage and node in foreign and not (recent or new_reason):
                # Other people's jobs would start there, and the undo would end them.
                session.permit(Consent.DISPOSABLE, f"Resuming {node}, which we did not set DOWN,")
            outage, reason = ((), "") if recent else (node._outage, node.reason or "")
            changes.append(NodeWas(node.name, outage, reason, new_reason))
        self._cluster._undo.record(*changes)

    def _scope_began(self) -> str:
        """When the current scope began, as scontrol would print it."""
        now = self._queries.ask("date", "+%FT%T.%6N").check().stdout.strip()
        # In this order, a slow command cannot put the beginning after the scope's first drain.
        age = timedelta(seconds=self._cluster._clock.now() - self._cluster._undo.current.began)
        return (datetime.fromisoformat(now) - age).isoformat(timespec="seconds")

    def _update(self, names: Sequence[str], state: str, reason: str = "") -> None:
        # scontrol strips one quote from each end, so a reason keeps its own only inside ours.
        fields = [f"State={state}"] * bool(state) + [f'Reason="{reason}"'] * bool(reason)
        for some in host_batches(names):
            self._queries.ask("scontrol", "update", f"NodeName={some}", *fields).check()

    def _read(self, names: Sequence[str]) -> list[Node]:
        nodes = self._queries.nodes(names) if names else []
        if len(nodes) < len(names):  # scontrol stops at the first name that it does not know.
            valid = self.names
            missing = next((name for name in names if name not in valid), names[len(nodes)])
            raise unknown("node", missing, valid)
        return nodes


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
            if not cluster._session.has_caused(node.name, node.reason)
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
        down = [was for was in out if "DOWN" in was.outage]
        jobs = cluster._registry.others() if down and cluster._session.is_shared else []
        busy = {name for job in jobs for name in job.nodes}
        cls._take_out_again(cluster, [was for was in down if was.name not in busy], "DOWN")
        for was in down:
            if was.name in busy:  # DOWN would end someone else's job.
                cluster.nodes._update([was.name], "DRAIN", was.reason or "unknown")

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
    return [node_from(fields) for fields in parse_records(text, "NodeName")]


_names = names_of
