"""The node and partition lines of slurm.conf."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from atf._compat import config_writing, state
from atf._compat.outcomes import flat
from atf._compat.records import Record, coerced
from atf._errors import Unavailable, UsageError
from atf._formats import hostlist
from atf._formats.config_resolve import paired_columns

_NEXT_FIELD = re.compile(r"\s+(?=\w+=)")


@flat
def create_node(node_dict: Mapping[str, object]) -> None:
    """Add a line for ``node_dict["NodeName"]``, which may be a range, and restart the cluster."""
    fields = dict(split_fields(node_dict.items()))
    if not (names := fields.pop("NodeName", None)):
        raise UsageError(f"A new node needs a NodeName, which {node_dict!r} lacks.")
    state.require_auto("Adding a node")
    if not (backend := state.engine().backend).elastic:
        raise Unavailable(f"Needs the new node {names}, and cluster {backend.name} cannot grow.")
    with config_writing.applying("NodeName", "slurm", restart_all=True) as config:
        config.add_node(names, **fields)


@flat
def set_node_parameter(
    node_name: str, new_parameter_name: str, new_parameter_value: object
) -> None:
    """Set one field of a node, or remove it for ``None``, and restart the cluster."""
    with config_writing.applying("NodeName", "slurm", restart_all=True) as config:
        config.set_node(node_name, **_change(new_parameter_name, new_parameter_value))


@flat
def set_partition_parameter(
    partition_name: str, new_parameter_name: str, new_parameter_value: object
) -> None:
    """Set one field of a partition, or remove it for ``None``, and reconfigure."""
    with config_writing.applying("PartitionName", "slurm") as config:
        if partition_name not in (known := [name for name, _ in config.records("PartitionName")]):
            raise UsageError(
                f"slurm.conf has no partition {partition_name!r}. It has: {', '.join(known)}."
            )
        config.set_partition(partition_name, **_change(new_parameter_name, new_parameter_value))


def written_nodes() -> dict[str, Record]:
    """Each node's own fields as they are spelled, with DEFAULT as an entry of its own."""
    nodes: dict[str, Record] = {}
    for expression, fields in state.engine().config.read().records("NodeName"):
        names = hostlist.expand(expression)
        columns = paired_columns({key.lower(): text for key, text in fields.items()}, len(names))
        for index, name in enumerate(names):
            paired = {key: columns[key.lower()][index] for key in fields if key.lower() in columns}
            nodes[name] = {**nodes.get(name, {}), "NodeName": name, **coerced(fields | paired)}
    return nodes


def split_fields(pairs: Iterable[tuple[str, object]]) -> list[tuple[str, str]]:
    """The fields as Slurm would read them. Tests pass values such as ``gpu:6 Sockets=2``."""
    fields = []
    for key, value in pairs:
        for piece in _NEXT_FIELD.split(f"{key}={value}"):
            name, _, text = piece.partition("=")
            fields.append((name, text.strip().strip('"')))
    return fields


def _change(key: str, value: object) -> Mapping[str, str | None]:
    return {key: None} if value is None else dict(split_fields([(key, value)]))
