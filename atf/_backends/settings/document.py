"""A YAML file as a tree of values that know their place, and that stay text until asked."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from atf._errors import UsageError
from atf._formats.text import brief

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
#: An alias counts as all the values that it stands for.
MAX_VALUES = 50_000

_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(?!python|binary|set|omap|pairs)(\w+)")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Value:
    """One value of the file. Each way of reading it raises ``UsageError`` if it is another kind."""

    file: Path
    node: yaml.Node
    #: The keys that lead to it, as in ``clusters.lab.consent``.
    name: str = ""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.node.start_mark.line + 1}"

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.place}: {problem}")

    def wrong(self, wanted: str) -> UsageError:
        """The error for a value that is not ``wanted``."""
        if isinstance(self.node, yaml.ScalarNode):
            found = "empty" if self.is_null else brief(self.node.value)
        else:
            found = "a mapping" if self.is_mapping else "a list"
        return self.error(f"{self.name or 'The file'} must be {wanted}, but it is {found}.")

    @property
    def is_null(self) -> bool:
        return self.node.tag.endswith(":null")

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    def text(self, wanted: str = "text", *, empty_ok: bool = False) -> str:
        """As it is spelled, so that 24.10 does not become 24.1, nor a host named ``no`` false."""
        if not isinstance(self.node, yaml.ScalarNode) or self.is_null:
            raise self.wrong(wanted)
        if "\0" in self.node.value or not (empty_ok or self.node.value.strip()):
            raise self.wrong(wanted)
        return str(self.node.value)

    def flag(self) -> bool:
        word = self.text("true or false").lower()
        if word not in _TRUTH:
            raise self.wrong("true or false")
        return _TRUTH[word]

    def number(self, least: int, most: int) -> int:
        wanted = f"a whole number from {least} to {most}"
        text = self.text(wanted)
        if not re.fullmatch("[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise self.wrong(wanted)
        return int(text)

    def choice(self, choices: Collection[str]) -> str:
        """One of ``choices``, in any letter case."""
        wanted = f"one of {', '.join(choices)}"
        word = _plain(self.text(wanted))
        for choice in choices:
            if _plain(choice) == word:
                return choice
        raise UsageError(f"{self.wrong(wanted)}{nearest(word, choices)}")

    def items(self) -> list[Value]:
        if not self.is_list:
            raise self.wrong("a list")
        return [Value(self.file, node, f"An item of {self.name}") for node in self.node.value]

    def entries(self) -> list[tuple[Value, Value]]:
        """A mapping's keys and values, followed by those that ``<<`` adds."""
        if self.is_null:
            return []
        if not self.is_mapping:
            raise self.wrong("a mapping of keys to values")
        own: dict[str, tuple[Value, Value]] = {}
        for key_node, value_node in self.node.value:
            key = Value(self.file, key_node, f"A key of {self.name or 'the file'}")
            word = key.text()
            if word in own:
                first = own[word][0].node.start_mark.line + 1
                raise key.error(f"{brief(word)} is already given on line {first}. Keep one.")
            own[word] = key, Value(self.file, value_node, f"{self.name}.{word}".lstrip("."))
        if "<<" in own:
            merged = own.pop("<<")[1]
            for source in merged.items() if merged.is_list else [merged]:
                for key, value in Value(self.file, source.node, self.name).entries():
                    own.setdefault(key.text(), (key, value))
        return list(own.values())

    def fields(self, keys: Collection[str]) -> dict[str, Value]:
        """A mapping that has no other keys than ``keys``."""
        for key, _ in (entries := self.entries()):
            if key.text() not in keys:
                raise key.error(
                    f"Unknown key {brief(key.text())} in {self.name or 'the file'}."
                    f"{nearest(key.text(), keys)} The valid keys are {', '.join(keys)}."
                )
        return {key.text(): value for key, value in entries}


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the choice which ``word`` may be a slip for, or nothing."""
    by_plain = {_plain(choice): choice for choice in choices}
    close = difflib.get_close_matches(_plain(word[:100]), by_plain, n=1, cutoff=0.5)
    return f" Did you mean {by_plain[close[0]]!r}?" if close else ""


def _plain(word: str) -> str:
    return re.sub("[-_ ]", "", word.lower())


def read(file: Path) -> Value:
    """The file's top-level value. No Python object is ever built from it."""
    try:
        if file.exists() and not file.is_file():  # A pipe could block.
            raise UsageError(f"{file} is not a regular file.")
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{file} is larger than the limit of {MAX_BYTES // 1024} KiB.")
    try:
        node = yaml.compose(data, _BoundedLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, [error.context, error.problem]))
        hint = " Indent with spaces, not tabs." if "'\\t'" in problem else ""
        if re.search("'>'|scanning (a block scalar|an alias)|undefined alias|tag !=", problem):
            hint = " Put quotes around text that starts with >, * or !."
        raise UsageError(f"{file}:{line}: Cannot read this YAML: {problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise UsageError(f"{file}:{line}: {error.reason}. Save the file as UTF-8 text.") from None
    if node is None:
        raise UsageError(f"{file}:1: The file is empty. Begin it with `version: 1`.")
    return Value(file, node)


def read_versioned(file: Path, newest: int, keys: Collection[str]) -> dict[str, Value]:
    """The top-level fields of a file that must state a ``version`` of at most ``newest``."""
    top = read(file)
    # The version comes first, since a later format's keys would only confuse.
    for key, value in top.entries():
        if key.text() == "version" and (version := value.number(1, 999_999)) > newest:
            raise value.error(
                f"This file has version {version}, and this slurm-atf reads version {newest}. "
                "Upgrade slurm-atf."
            )
    fields = top.fields(("version", *keys))
    if "version" not in fields:
        raise top.error(f"The file does not state its format. Add the line `version: {newest}`.")
    return fields


class _BoundedLoader(yaml.SafeLoader):
    """Refuses a document as soon as it passes a limit, with its aliases counted as expanded."""

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._count = 0
        #: How many values each finished node holds, and how deep they go.
        self._extent: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        event, before = self.peek_event(), self._count  # type: ignore[no-untyped-call]
        self._depth += 1
        self._require(self._depth <= MAX_DEPTH, f"it nests deeper than {MAX_DEPTH} levels", event)
        node = super().compose_node(parent, index)
        assert node is not None
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            self._require(node in self._extent, "an alias refers to itself", event)
            self._count += self._extent[node][0]
        else:
            self._require(_STANDARD_TAG.fullmatch(node.tag), f"it uses the tag {node.tag}", event)
            self._count += 1
            height = max((self._extent[child][1] for child in _children(node)), default=0) + 1
            self._extent[node] = self._count - before, height
        deep = self._depth + self._extent[node][1]
        self._require(deep <= MAX_DEPTH, f"its aliases nest deeper than {MAX_DEPTH} levels", event)
        self._require(self._count <= MAX_VALUES, f"it holds over {MAX_VALUES:,} values", event)
        return node

    @staticmethod
    def _require(condition: object, problem: str, event: Any) -> None:
        if not condition:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []
