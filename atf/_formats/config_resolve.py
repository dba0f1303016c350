"""What a configuration says once duplicates, DEFAULT lines and node ranges are worked out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from atf._errors import FormatError
from atf._formats import config_keys as keys
from atf._formats import hostlist
from atf._formats.config_document import Line
from atf._formats.config_tree import Tree

MAX_NODE_NAMES = 250_000  # on all node lines together

Fields = dict[str, str]


def parameters(tree: Tree) -> Fields:
    """The top-level values. Raises for the first line that Slurm could not read.

    A key that accumulates has no single value once it is repeated, and is then left out.
    """
    values = {}
    for line in tree.statements():
        if line.key not in ("nodename", "partitionname"):  # those are checked as they are read
            values[line.key] = line.value()
    return {
        key: value
        for key, value in values.items()
        if key not in keys.RECORDS
        and not (keys.accumulates(key, tree.version) and len(tree.find(key)) > 1)
    }


def nodes(tree: Tree) -> dict[str, Fields]:
    """Each node's fields, with its own address and port."""
    records = list(_with_defaults(tree.find("nodename")))
    found: dict[str, Fields] = {}
    for (line, _, fields), names in zip(records, node_names(records), strict=True):
        try:
            columns = paired_columns(fields, len(names))
        except FormatError as error:
            raise line.error(str(error)) from None
        for index, name in enumerate(names):
            if name in found and keys.NODE_DETAILS.isdisjoint(fields):
                raise line.error(f"node {name} is defined twice. Remove one definition.")
            found[name] = own = dict(fields) if index else fields
            for key, column in columns.items():
                own[key] = column[index]
    return found


def dormant_nodes(nodes: Mapping[str, Mapping[str, str]]) -> set[str]:
    """Those of the configured nodes that begin life without a slurmd."""
    states = ("FUTURE", "CLOUD", "EXTERNAL")
    return {name for name, fields in nodes.items() if fields.get("state", "").upper() in states}


def partitions(tree: Tree) -> dict[str, Fields]:
    found: dict[str, Fields] = {}
    for line, name, fields in _with_defaults(tree.find("partitionname")):
        if name in found:
            raise line.error(f"partition {name} is defined twice. Remove one definition.")
        found[name] = fields
    return found


def node_names(records: Sequence[tuple[Line, str, object]]) -> Iterator[list[str]]:
    """The nodes of each record. Bad or oversized names are refused before any is expanded."""
    total = 0
    for line, text, _ in records:
        try:
            count = 1 if line.word else hostlist.count(text)
        except FormatError as error:
            raise line.error(str(error)) from None
        if not count:
            raise line.error("NodeName is empty. Name at least one node.")
        total += count
        if total > MAX_NODE_NAMES:
            raise line.error(f"too many nodes in all. The limit is {MAX_NODE_NAMES:,}.")
    return ([text] if line.word else hostlist.expand(text) for line, text, _ in records)


def paired_columns(fields: Mapping[str, str | None], node_count: int) -> dict[str, list[str]]:
    """One value per node, for each field (by lower-cased key) that is paired with the names."""
    columns = {}
    for key, spelling in keys.PAIRED.items():
        if key in fields and (text := fields[key]):
            bare_ports = key == "port" and "[" not in text and ("-" in text or "," in text)
            values = hostlist.expand(f"[{text}]" if bare_ports else text)
            if len(values) not in (1, node_count):
                raise FormatError(
                    f"{spelling} has {len(values)} values for {node_count} node(s). "
                    "Give one for each node, or one for all."
                )
            columns[key] = values * node_count if len(values) == 1 else values
    return columns


def _with_defaults(lines: Iterable[Line]) -> Iterator[tuple[Line, str, Fields]]:
    """Each record that is no DEFAULT, with its name and with the fields that it inherits."""
    defaults: Fields = {}
    for line in lines:
        name, own = line.record()
        fields = defaults | own if defaults else own
        if keys.is_default(name):
            defaults = fields
        else:
            yield line, name, fields
