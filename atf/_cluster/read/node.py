"""``Node``, and the one reader of the ways in which a test may name nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from atf._errors import UsageError
from atf._formats import hostlist
from atf._formats.node_state import parse_node_state

#: The states that take a node out of service, and that ``State=RESUME`` clears.
_OUT_OF_SERVICE = ("DOWN", "DRAIN", "FAIL")
_KINDS_SHOWN = 6


@dataclass(frozen=True)
class Node:
    """A node as the controller saw it at one moment. As text, it is its name."""

    name: str
    #: The base state, such as ``IDLE``, ``MIXED`` or ``DOWN``.
    state: str
    #: Such as ``DRAIN`` and ``COMPLETING``, named as in Slurm's JSON.
    flags: frozenset[str]
    #: Why it is out of service, without the user and time that Slurm appends.
    reason: str | None
    #: The fields of ``scontrol show node``.
    record: Mapping[str, str] = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.name


#: A hostlist such as ``"node[1-4]"``, a node, or several of either.
NodeSet = str | Node | Iterable[str | Node]


def node_from(fields: Mapping[str, str]) -> Node:
    """The node of one record of ``scontrol show node``."""
    state, flags = parse_node_state(fields["State"])
    # A node in service may still show the reason for its last outage.
    applies = any(name.startswith((*_OUT_OF_SERVICE, "REBOOT")) for name in (state, *flags))
    reason = (applies and fields.get("Reason")) or None
    return Node(fields["NodeName"], state, frozenset(flags), reason, fields)


def states_of(node: Node) -> set[str]:
    return {node.state, *node.flags}


def full_state(node: Node) -> str:
    """Such as ``IDLE+DRAIN``."""
    return "+".join([node.state, *sorted(node.flags)])


def outage_of(node: Node) -> tuple[str, ...]:
    """Those of DOWN, DRAIN and FAIL that apply."""
    return tuple(state for state in _OUT_OF_SERVICE if state in states_of(node))


def describe_nodes(nodes: Iterable[Node]) -> str:
    """Such as ``n[1,3] IDLE; n2 IDLE+DRAIN, reason 'Prolog error'``."""
    kinds: dict[str, list[str]] = {}
    for node in nodes:
        kind = full_state(node) + (f", reason {node.reason!r}" if node.reason else "")
        kinds.setdefault(kind, []).append(node.name)
    parts = [f"{hostlist.compress(names)} {kind}" for kind, names in kinds.items()]
    return "; ".join(parts[:_KINDS_SHOWN]) + ("; ..." if parts[_KINDS_SHOWN:] else "")


def names_of(nodes: NodeSet | None) -> list[str]:
    """The names, in the order given and once each. There is at least one."""
    given = () if nodes is None else nodes
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for item in items:
        if not isinstance(item, str | Node):
            raise UsageError(f"Name nodes with a hostlist such as 'node[1-2]', not with {item!r}.")
    if names := [name for item in items for name in hostlist.expand(str(item))]:
        return list(dict.fromkeys(names))
    raise UsageError(f"{nodes!r} names no node. A job has none until it starts.")


def name_of(node: NodeSet) -> str:
    """The name of exactly one node."""
    if len(names := names_of(node)) > 1:
        raise UsageError(f"{node!r} names {len(names)} nodes. Name one at a time.")
    return names[0]


def unknown(kind: str, name: str, valid: Collection[str]) -> UsageError:
    """The error for a name that is not one of ``valid``."""
    nearest = get_close_matches(name, valid, n=1, cutoff=0)
    hint = f" The nearest is {nearest[0]!r}." if nearest else ""
    return UsageError(f"There is no {kind} {name!r}.{hint}")
