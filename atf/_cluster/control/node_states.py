"""``NodeStates``: taking nodes out of service, and back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from atf._backends.base import Consent
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Disputed, Stage
from atf._cluster.read.node import Node, describe_nodes, outage_of
from atf._cluster.read.queries import Queries, host_batches
from atf._errors import UsageError
from atf._formats import hostlist
from atf._hosts.base import CommandError
from atf._wait import polls

#: Without accounting, 24.11 keeps the reason of a resumed node, and then drops that of its next
#: drain, such as "Epilog error". It overwrites only a reason that starts with these two words.
_VOID_REASON = "Not responding (void: the node was resumed)"
_RETURN_TIMEOUT = 10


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


class NodeStates:
    def __init__(self, session: Session, queries: Queries, registry: JobRegistry) -> None:
        self._session = session
        self._queries = queries
        self._registry = registry
        self._reasons_given: set[str] = set()

    def take_out(self, names: Sequence[str], state: str, reason: str) -> None:
        """Set nodes to DRAIN or DOWN until the scope ends."""
        if not (isinstance(reason, str) and reason.strip()):
            raise UsageError(f"Slurm needs a reason to set a node to {state}.")
        self._session.permit(Consent.MODIFY, f"Setting a node to {state}")
        nodes = self._queries.known_nodes(names)
        self._spare_plans(nodes)
        if state == "DOWN":
            self._registry.spare_others(
                f"Setting {hostlist.compress(names)} to DOWN",
                lambda job: not set(names).isdisjoint(job.nodes),
            )
        self._remember(nodes, reason)
        self._reasons_given.add(reason)
        self._update(names, state, reason)

    def resume(self, names: Sequence[str]) -> None:
        """Return to service those that are out, until the scope ends."""
        self._session.permit(Consent.MODIFY, "Resuming a node")
        out = [node for node in self._queries.known_nodes(names) if outage_of(node)]
        self._spare_plans(out)
        self._remember(out)
        self.resume_for_good(out)

    def resume_for_good(self, nodes: Sequence[Node]) -> None:
        self._resume([node.name for node in nodes])
        self._await_return(nodes)

    def undo(self, changes: Sequence[NodeWas]) -> None:
        session = self._session
        known = {(each.name, text) for each in changes for text in (each.reason, each.new_reason)}
        names = {change.name for change in changes}
        taken = [
            node
            for node in ([] if session.backend.throwaway else self._queries.nodes())
            if node.name in names and outage_of(node) and (node.name, node.reason) not in known
            if not session.has_caused(node.name, node.reason)
        ]
        names -= {node.name for node in taken}
        self.heal([change for change in changes if change.name in names])
        if taken:
            raise Disputed(
                f"Someone else has since changed nodes, which stay so: {describe_nodes(taken)}."
            )

    def heal(self, states: Sequence[NodeWas]) -> None:
        """Give the nodes their former states, whoever changed them."""
        oldest = {was.name: was for was in states}
        # A node that the scope added has gone again with its configuration.
        pairs = [(node, oldest[node.name]) for node in self._queries.nodes() if node.name in oldest]
        resumed = [node for node, was in pairs if not set(outage_of(node)).issubset(was.outage)]
        self._resume([node.name for node in resumed])
        out = [
            was
            for node, was in pairs
            if (outage_of(node), node.reason or "") != (tuple(was.outage), was.reason)
        ]
        # DOWN comes last: with ReturnToService=2, the node's registration would clear it.
        for state in ("DRAIN", "FAIL"):
            self._take_out_again([was for was in out if state in was.outage], state)
        self._await_return(resumed)
        down = [was for was in out if "DOWN" in was.outage]
        jobs = self._registry.others() if down and self._session.is_shared else []
        busy = {name for job in jobs for name in job.nodes}  # DOWN would end those jobs.
        self._take_out_again([was for was in down if was.name not in busy], "DOWN")
        self._take_out_again([was for was in down if was.name in busy], "DRAIN")

    def _take_out_again(self, states: Iterable[NodeWas], state: str) -> None:
        by_reason: dict[str, list[str]] = {}
        for was in states:
            by_reason.setdefault(was.reason or "unknown", []).append(was.name)
        for reason, names in by_reason.items():
            self._update(names, state, reason)

    def _resume(self, names: Sequence[str]) -> None:
        try:
            self._update(names, "RESUME")
        except CommandError:  # Slurm refuses a node that has just come back by itself.
            if any(outage_of(node) for node in self._queries.known_nodes(names)):
                raise
        stale = [node.name for node in self._queries.known_nodes(names) if "Reason" in node.record]
        self._update(stale, "", _VOID_REASON)

    def _await_return(self, resumed: Iterable[Node]) -> None:
        """Slurm asks a resumed node to register anew. A dead one never will."""
        if names := [node.name for node in resumed if "NOT_RESPONDING" not in node.flags]:
            for _ in polls(self._session.clock, _RETURN_TIMEOUT):
                if not any(_is_awaited(node) for node in self._queries.known_nodes(names)):
                    return

    def _spare_plans(self, nodes: Iterable[Node]) -> None:
        """A resume, now or as the undo, drops what an administrator has planned for a node."""
        for node in nodes:
            reboots = any(flag.startswith("REBOOT") for flag in node.flags)
            if reboots or node.record.get("ResumeAfterTime", "None") != "None":
                plan = "reboot" if reboots else "ResumeAfter"
                action = f"Changing the state of {node}, which would lose its {plan},"
                self._session.permit(Consent.DISPOSABLE, action)

    def _remember(self, nodes: Sequence[Node], new_reason: str = "") -> None:
        # A test that makes Slurm drain a node, and resumes it, does not want the drain back.
        foreign = {
            node for node in nodes if outage_of(node) and node.reason not in self._reasons_given
        }
        began = self._scope_began() if foreign else ""
        changes, session = [], self._session
        for node in nodes:
            recent = node in foreign and node.record.get("ReasonTime", "") >= began
            recent &= not session.is_shared or session.has_caused(node.name, node.reason)
            if "DOWN" in outage_of(node) and node in foreign and not (recent or new_reason):
                # Other people's jobs would start there, and the undo would end them.
                session.permit(Consent.DISPOSABLE, f"Resuming {node}, which we did not set DOWN,")
            outage, reason = ((), "") if recent else (outage_of(node), node.reason or "")
            changes.append(NodeWas(node.name, outage, reason, new_reason))
        self._session.undo.record(*changes)

    def _scope_began(self) -> str:
        """When the current scope began, as scontrol would print it."""
        now = self._queries.ask("date", "+%FT%T.%6N").check().stdout.strip()
        # In this order, a slow command cannot put the beginning after the scope's first drain.
        age = timedelta(seconds=self._session.clock.now() - self._session.undo.current.began)
        return (datetime.fromisoformat(now) - age).isoformat(timespec="seconds")

    def _update(self, names: Sequence[str], state: str, reason: str = "") -> None:
        # scontrol strips one quote from each end, so a reason keeps its own only inside ours.
        fields = [f"State={state}"] * bool(state) + [f'Reason="{reason}"'] * bool(reason)
        for some in host_batches(names):
            self._queries.ask("scontrol", "update", f"NodeName={some}", *fields).check()


def _is_awaited(node: Node) -> bool:
    """Any answer clears NOT_RESPONDING, but only a registration brings the BootTime back."""
    forgotten = node.record.get("BootTime") == "None" != node.record.get("SlurmdStartTime")
    return forgotten or "NOT_RESPONDING" in node.flags
