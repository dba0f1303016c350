"""``ConfigFile``: read and edit slurm.conf and its relatives without disturbing them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypedDict, TypeVar, overload

from atf._errors import FormatError, UsageError
from atf._formats import config_disk, config_records, config_resolve, hostlist
from atf._formats import config_keys as keys
from atf._formats import config_syntax as syntax
from atf._formats.config_document import Document, Line
from atf._formats.config_syntax import Value
from atf._formats.config_tree import Tree
from atf._formats.version import Version

T = TypeVar("T")


class Resolved(TypedDict):
    """What a configuration says. Keys are in lower case, and values are text."""

    parameters: dict[str, str]
    nodes: dict[str, dict[str, str]]
    partitions: dict[str, dict[str, str]]


class Record(NamedTuple):
    """A line such as ``SwitchName=s0 Nodes=n[1-4]``, as it is spelled."""

    name: str
    fields: dict[str, str]


class Statement(NamedTuple):
    """A line's first key and value, as spelled, and any fields after them."""

    key: str
    value: str
    fields: dict[str, str]


class ConfigFile:
    """A Slurm config file, with the files that it includes.

    ::

        config = ConfigFile("/etc/slurm/slurm.conf")
        config.set("KillWait", 5)
        config.set_node("node2", Gres="gpu:2")
        config.save()

    Keys match in any case. An edit goes to the line that Slurm heeds, in whichever file that
    is, and changes no other text. An edit that raises has changed nothing, and none reaches
    the disk before ``save()``.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        absolute = str(Path(path).absolute())
        self._tree = Tree(absolute, config_disk.read, identify=os.path.realpath)

    def __repr__(self) -> str:
        return f"ConfigFile({self._tree.main.path!r})"

    # Reading

    def resolved(self) -> Resolved:
        """The parameters, nodes and partitions, as Slurm would work them out.

        Raises ``FormatError``, with file and line, for a line that Slurm could not read.
        """
        return {
            "parameters": config_resolve.parameters(self._tree),
            "nodes": self.nodes(),
            "partitions": self.partitions(),
        }

    @overload
    def get(self, key: str) -> str | None: ...
    @overload
    def get(self, key: str, default: T) -> str | T: ...
    def get(self, key: str, default: object = None) -> object:
        """The value on the last line with this key, or ``default``."""
        lines = self._tree.find(key)
        return lines[-1].value() if lines else default

    def get_all(self, key: str) -> list[str]:
        """The values that count: all for a key such as ``Epilog``, else only the last."""
        lines = self._tree.find(key)
        return [line.value() for line in (lines if self._accumulates(key) else lines[-1:])]

    def nodes(self) -> dict[str, dict[str, str]]:
        """The fields of each node, with ranges expanded and DEFAULT values inherited."""
        return config_resolve.nodes(self._tree)

    def partitions(self) -> dict[str, dict[str, str]]:
        """The fields of each partition, with DEFAULT values inherited."""
        return config_resolve.partitions(self._tree)

    def records(self, key: str) -> list[Record]:
        """The lines that start with ``key``, with nothing expanded or inherited."""
        return [Record(*_parsed(line)[1:]) for line in self._tree.find(key)]

    def statements(self) -> list[Statement]:
        """Every statement in the order that Slurm reads them, with Includes followed.

        A line in another grammar, as in plugstack.conf, gives its first word and the rest.
        """
        return [
            _parsed(line) if line.parses() else Statement(*syntax.head(line.raw), {})
            for line in self._tree.statements()
        ]

    # Editing parameters

    def set(self, key: str, value: Value | None) -> None:
        """Make ``value`` the value of ``key``. ``None`` unsets it.

        A key that accumulates loses its other lines. A list gives it one line for each item.
        """
        _require_parameter(key)
        values = [] if value is None else [value]
        if isinstance(value, list | tuple) and self._accumulates(key):
            values = list(value)
        if not values:
            self.unset(key)
            return
        first, *others = map(syntax.as_text, values)
        further = [syntax.format_line([(key, other)]) for other in others]
        lines = [line for line in self._tree.find(key) if line.parses()]
        if not lines:
            self._tree.append("\n".join([syntax.format_line([(key, first)]), *further]))
            return
        *earlier, last = lines
        texts = {line: line.remains() for line in earlier} if self._accumulates(key) else {}
        texts[last] = syntax.with_value(last.raw, 0, first)
        newline = last.document.newline
        for text in further:
            texts[last] = syntax.terminated(texts[last], newline) + text + newline
        self._tree.replace(texts)

    def unset(self, key: str) -> None:
        """Remove every line that starts with this key or word. Comments stay."""
        self._tree.replace({line: line.remains() for line in self._tree.find(key)})

    def add(self, key: str, item: Value) -> None:
        """Put an item in a comma list. ``name=value`` replaces the item of that name."""
        before = syntax.list_items(self.get(key, ""))
        items = before
        for new in syntax.list_items(syntax.as_text(item)):
            items = _with_item(items, new)
        if items != before:
            self.set(key, ",".join(items))

    def remove(self, key: str, item: Value) -> None:
        """Take an item, or any ``item=value``, out of a comma list. An emptied list is unset."""
        unwanted = {each.lower() for each in syntax.list_items(syntax.as_text(item))}
        before = syntax.list_items(self.get(key, ""))
        items = [each for each in before if unwanted.isdisjoint((each.lower(), _item_name(each)))]
        if items != before:
            self.set(key, ",".join(items) or None)

    def append(self, key: str, value: Value) -> None:
        """Add one more line for a key that accumulates, such as ``Epilog``."""
        config_records.add_record(self._tree, key, syntax.as_text(value), {})

    def append_text(self, text: str) -> None:
        """Add lines to the end of the main file as they are, with no quoting or checking."""
        try:
            if b"\0" in text.encode("utf-8", "surrogateescape"):
                raise ValueError("it holds a NUL character")
        except ValueError as error:
            raise FormatError(f"Cannot write this text to a config file: {error}.") from None
        if text:
            self._tree.append(text)

    # Editing records

    def set_node(self, names: str | Iterable[str], /, **fields: Value | None) -> None:
        """Set fields of some nodes, or remove those given as ``None``.

        A node that shares a line gets its own, and the others keep their ports and addresses.
        """
        config_records.set_nodes(self._tree, _node_names(names), _field_texts(fields))

    def add_node(self, names: str | Iterable[str], /, **fields: Value | None) -> None:
        """Define new nodes, on one line after the last node line."""
        config_records.add_nodes(self._tree, _node_names(names), _field_texts(fields))

    def remove_node(self, names: str | Iterable[str], /) -> None:
        """Take nodes off their node lines. Partitions that name them are left as they are."""
        config_records.remove_nodes(self._tree, _node_names(names))

    def set_partition(self, name: str, /, **fields: Value | None) -> None:
        """Set fields of a partition, or remove those given as ``None``. Creates it if need be."""
        config_records.set_partition(self._tree, name, _field_texts(fields))

    def remove_partition(self, name: str, /) -> None:
        """Remove a partition's line."""
        config_records.remove_partition(self._tree, name)

    def add_record(self, key: str, name: str, /, **fields: Value | None) -> None:
        """Add a line such as ``Name=gpu File=/dev/tty0``, after the last one with that key."""
        if fields and syntax.checked_key(key).lower() not in keys.TAKES_FIELDS:
            raise UsageError(f"A {key} line takes no fields. Use set(), or else append_text().")
        config_records.add_record(self._tree, key, syntax.as_text(name), _field_texts(fields))

    # Saving

    def save(self) -> None:
        """Write the files that changed, each atomically, keeping mode, owner and symlinks.

        Raises ``UsageError``, and writes nothing, if one has changed on disk since it was read.
        """
        config_disk.write(self._changed_documents())

    def _changed_documents(self) -> dict[Document, bytes]:
        contents = {document: document.to_bytes() for document in self._tree.documents}
        return {document: data for document, data in contents.items() if data != document.saved}

    def _accumulates(self, key: str) -> bool:
        return keys.accumulates(key.lower(), self._tree.version)


class ConfigDraft(ConfigFile):
    """A file that is read through ``read``, which raises ``FileNotFoundError``.

    It is not on this machine's disk, so whoever made it writes ``changes()`` back.
    """

    def __init__(
        self,
        path: str,
        read: Callable[[str], bytes],
        *,
        missing_ok: bool = False,
        version: Version | None = None,
    ) -> None:
        self._tree = Tree(path, read, missing_ok=missing_ok, version=version)

    def save(self) -> None:
        raise UsageError(f"{self._tree.main.path} belongs to a cluster, which saves it itself.")

    def changes(self) -> dict[str, bytes]:
        """The new content of each file that differs from what was read."""
        return {document.path: data for document, data in self._changed_documents().items()}

    def paths(self) -> list[str]:
        """Every file that was read, the main file first."""
        return [document.path for document in self._tree.documents]

    def flattened(self) -> bytes:
        """Every statement as it is written, with each Include replaced by what it includes."""
        lines = (syntax.terminated(line.raw, "\n") for line in self._tree.statements())
        return "".join(lines).encode(errors="surrogateescape")


def _parsed(line: Line) -> Statement:
    (key, value), *fields = line.pairs()
    last = {field.lower(): (field, text) for field, text in fields}
    return Statement(key, value, dict(last.values()))


def _require_parameter(key: str) -> None:
    if syntax.checked_key(key).lower() in keys.RECORDS:
        raise UsageError(
            f"{key} starts a record, which has no single value. "
            "Use set_node(), set_partition(), add_record() or unset()."
        )
    if key.lower() == "include":
        raise UsageError("Include is not a key. Use append_text('Include PATH').")


def _item_name(item: str) -> str:
    return item.partition("=")[0].lower()


def _with_item(items: list[str], new: str) -> list[str]:
    if "=" not in new:
        return items if new.lower() in map(str.lower, items) else [*items, new]
    same = [index for index, item in enumerate(items) if _item_name(item) == _item_name(new)]
    if not same:
        return [*items, new]
    kept = [item for item in items if _item_name(item) != _item_name(new)]
    return [*kept[: same[0]], new, *kept[same[0] :]]


def _node_names(names: str | Iterable[str]) -> list[str]:
    texts = [names] if isinstance(names, str) else names
    expanded = [name for text in texts for name in hostlist.expand(text)]
    if not expanded:
        raise UsageError("No node is named. Pass a name, a hostlist, or a list of them.")
    return list(dict.fromkeys(map(config_records.canonical_name, expanded)))


def _field_texts(fields: Mapping[str, Value | None]) -> dict[str, str | None]:
    return {key: None if value is None else syntax.as_text(value) for key, value in fields.items()}
