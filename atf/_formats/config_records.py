"""Edits to record lines: their fields, and the splitting of node ranges."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from atf._errors import FormatError, UsageError
from atf._formats import config_keys as keys
from atf._formats import config_syntax as syntax
from atf._formats import hostlist
from atf._formats.config_document import Line
from atf._formats.config_resolve import node_names, paired_columns
from atf._formats.config_tree import Tree
from atf._formats.text import brief

Changes = Mapping[str, "str | None"]  # None removes the field


def add_record(tree: Tree, key: str, name: str, fields: Changes) -> None:
    """Write a record after the last one of its kind, or else at the end of the main file."""
    given = [(field, value) for field, value in fields.items() if value is not None]
    text = syntax.format_line([(key, name), *given])
    existing = tree.find(key)
    if not existing:
        tree.append(text)
        return
    last = existing[-1]
    newline = last.document.newline
    tree.replace({last: syntax.terminated(last.raw, newline) + _indent(last.raw) + text + newline})


def add_nodes(tree: Tree, names: Sequence[str], fields: Changes) -> None:
    paired_columns({key.lower(): value for key, value in fields.items()}, len(names))
    taken = {name for _, own, _ in _node_lines(tree) for name in own if not keys.is_default(name)}
    if clashes := taken.intersection(names):
        raise UsageError(
            f"{tree.main.path} already has the node(s) {brief(hostlist.compress(clashes))}. "
            "Change them with set_node(), or add a gres.conf line with add_record()."
        )
    add_record(tree, "NodeName", hostlist.fold(names), fields)


def set_nodes(tree: Tree, names: Sequence[str], changes: Changes) -> None:
    """Change these nodes only, giving them lines of their own where they share one."""
    columns = paired_columns({key.lower(): value for key, value in changes.items()}, len(names))
    position = {name: index for index, name in enumerate(names)}

    def change(raw: str, run: Sequence[str], inherited: Collection[str]) -> str:
        own = {
            key: _fold_column(key, [columns[key.lower()][position[name]] for name in run])
            for key in changes
            if key.lower() in columns
        }
        return _with_fields(raw, {**changes, **own}, inherited)

    _rewrite_nodes(tree, names, change)


def remove_nodes(tree: Tree, names: Sequence[str]) -> None:
    _rewrite_nodes(tree, names, None)


def set_partition(tree: Tree, name: str, changes: Changes) -> None:
    found = _partition_lines(tree, name)
    if found:
        tree.replace({line: _with_fields(line.raw, changes, known) for line, known in found})
    else:
        add_record(tree, "PartitionName", name, changes)


def remove_partition(tree: Tree, name: str) -> None:
    found = _partition_lines(tree, name)
    if not found:
        names = ", ".join(name for _, name, _ in _named_lines(tree, "partitionname"))
        raise UsageError(f"{tree.main.path} has no partition {name!r}. It has: {names or 'none'}.")
    tree.replace({line: line.remains() for line, _ in found})


def canonical_name(name: str) -> str:
    """Names of nodes and partitions are case-sensitive, except for DEFAULT."""
    return "DEFAULT" if keys.is_default(name) else name


def _named_lines(tree: Tree, key: str) -> Iterator[tuple[Line, str, frozenset[str]]]:
    """Each record's name, and the fields that earlier DEFAULT lines set for it."""
    inherited: frozenset[str] = frozenset()
    for line in tree.find(key):
        text = line.word or syntax.first_value(line.raw)
        if text is not None:
            yield line, (name := canonical_name(text)), inherited
            if name == "DEFAULT" and line.parses():
                inherited = inherited.union(line.record()[1])


def _partition_lines(tree: Tree, name: str) -> list[tuple[Line, frozenset[str]]]:
    lines = _named_lines(tree, "partitionname")
    found = [(line, inherited) for line, own, inherited in lines if own == canonical_name(name)]
    for line, _ in found:
        line.pairs()  # a line that does not parse cannot be edited
    return found


def _node_lines(tree: Tree) -> Iterator[tuple[Line, list[str], frozenset[str]]]:
    lines = list(_named_lines(tree, "nodename"))
    named = zip(lines, node_names(lines), strict=True)
    return ((line, names, inherited) for (line, _, inherited), names in named)


def _rewrite_nodes(
    tree: Tree,
    names: Sequence[str],
    change: Callable[[str, Sequence[str], Collection[str]], str] | None,
) -> None:
    """Pass the lines of these nodes through ``change``, or drop them if it is ``None``."""
    wanted, missing = set(names), set(names)
    texts = {}
    for line, own, inherited in _node_lines(tree):
        if wanted.isdisjoint(own):
            continue
        missing.difference_update(own)
        parts: list[str] = []
        for run, raw in _split(line, own, wanted, drop=change is None):
            parts.append(change(raw, run, inherited) if change and run[0] in wanted else raw)
        texts[line] = "".join(parts) or line.remains()
    if missing:
        raise UsageError(
            f"{tree.main.path} has no node {brief(hostlist.compress(missing))}. "
            "nodes() lists those that it has, and add_node() adds one."
        )
    tree.replace(texts)


def _split(
    line: Line, names: list[str], wanted: set[str], *, drop: bool
) -> Iterable[tuple[list[str], str]]:
    """The nodes and raw text of the lines that set the wanted nodes apart, or leave them out.

    The nodes keep their order, addresses and ports. The first line keeps layout and comments.
    """
    pairs = line.pairs()
    if wanted.issuperset(names):
        return [] if drop else [(names, line.raw)]
    spelled = {key.lower(): index for index, (key, _) in enumerate(pairs)}
    try:
        columns = {"nodename": names, **paired_columns(line.record()[1], len(names))}
    except FormatError as error:
        raise line.error(str(error)) from None
    varying = {spelled[key]: column for key, column in columns.items() if len(set(column)) > 1}
    indices = [i for i, name in enumerate(names) if not (drop and name in wanted)]
    newline = line.document.newline
    lines: list[tuple[list[str], str]] = []
    for _, group in groupby(indices, key=lambda i: names[i] in wanted):
        run = list(group)
        values = {
            at: _fold_column(pairs[at][0], [column[i] for i in run])
            for at, column in varying.items()
        }
        if lines:
            own = [(key, values.get(at, value)) for at, (key, value) in enumerate(pairs)]
            raw = _indent(line.raw) + syntax.format_line(own)
        else:
            raw = line.raw
            for at, value in values.items():
                raw = syntax.with_value(raw, at, value)
        lines.append(([names[i] for i in run], syntax.terminated(raw, newline)))
    return lines


def _fold_column(key: str, values: Sequence[str]) -> str:
    text = values[0] if len(set(values)) == 1 else hostlist.fold(values)
    return text.strip("[]") if key.lower() == "port" else text


def _indent(raw: str) -> str:
    return raw[: len(raw) - len(raw.lstrip(" \t"))]


def _with_fields(raw: str, changes: Changes, inherited: Collection[str]) -> str:
    for asked, value in changes.items():
        present = [key.lower() for key, _ in syntax.pairs(raw)]
        if syntax.checked_key(asked).lower() == present[0]:
            raise UsageError(f"{asked} names the record, and is not one of its fields.")
        key, obsolete = _spelling(asked, value is None, present, inherited)
        if value is not None and key.lower() in present:
            last = max(at for at, each in enumerate(present) if each == key.lower())
            raw = syntax.with_value(raw, last, value)
        elif value is not None:
            raw = syntax.with_pair(raw, key, value)
        for at in reversed(range(1, len(present))):
            if present[at] in obsolete:
                raw = syntax.without_pair(raw, at)
    return raw


def _spelling(
    key: str, removing: bool, present: Collection[str], inherited: Collection[str]
) -> tuple[str, set[str]]:
    """The key to write so that Slurm heeds it, and the keys that must leave the line."""
    for winner, loser in keys.SYNONYMS:
        both = {winner.lower(), loser.lower()}
        if key.lower() not in both:
            continue
        if removing:
            return key, both
        if winner.lower() in present:
            return winner, set()
        if winner.lower() in inherited:  # a DEFAULT's CPUs beats the line's own Procs
            return winner, {loser.lower()}
        return loser if loser.lower() in present else key, set()
    if removing:
        return key, {key.lower()}
    for winner, loser in keys.RIVALS:
        if key.lower() == winner.lower():
            return key, {loser.lower()}
        if key.lower() == loser.lower():
            if winner.lower() in inherited:
                raise UsageError(
                    f"Slurm would ignore {key}, because a DEFAULT line sets {winner}. "
                    f"Set {winner} instead."
                )
            return key, {winner.lower()}
    return key, set()
