"""A config file together with the files that it includes, in the order that Slurm reads."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from atf._errors import FormatError, UsageError
from atf._formats import config_syntax as syntax
from atf._formats.config_document import Document, Line
from atf._formats.text import brief
from atf._formats.version import Version

# Each limit is for a file and its includes together. A file counts each time it is included.
MAX_BYTES = 32 * 2**20
MAX_LINES = 250_000
MAX_INCLUDES = 10_000
MAX_DEPTH = 64

_LINK_KEYS = ("include", "clustername")  # these decide which files are read


@dataclass
class _Reading:
    """One pass through the files."""

    statements: list[Line] = field(default_factory=list)
    by_key: defaultdict[str, list[Line]] = field(default_factory=lambda: defaultdict(list))
    bytes_read: int = 0
    lines_read: int = 0
    includes: int = 0

    def add(self, line: Line) -> None:
        self.statements.append(line)
        self.by_key[line.key].append(line)


class Tree:
    """The statements of a file and its includes. An edit that fails changes nothing.

    ``identify`` maps the paths of one file to one name, so that it is loaded only once.
    """

    def __init__(
        self,
        path: str,
        read: Callable[[str], bytes],
        *,
        identify: Callable[[str], str] = posixpath.normpath,
        missing_ok: bool = False,
        version: Version | None = None,
    ) -> None:
        self.version = version
        self._read = read
        self._identify = identify
        self._documents: dict[str, Document] = {}
        reading = _Reading()
        try:
            self.main = self._open(path, reading, missing_ok=missing_ok)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from error
        self._reading = self._visit([self.main], reading)

    @property
    def documents(self) -> list[Document]:
        return list(self._documents.values())

    def statements(self) -> list[Line]:
        return list(self._reading.statements)

    def find(self, key: str) -> list[Line]:
        """The lines that start with a key or word, in any case."""
        return list(self._reading.by_key.get(key.lower(), ()))

    def append(self, text: str) -> None:
        """Add whole lines to the end of the main file, in that file's line ends."""
        text = text.replace("\r\n", "\n").replace("\n", self.main.newline)
        added = self.main.split(syntax.terminated(text, self.main.newline))
        if any(line.key in _LINK_KEYS for line in added):
            self._commit({self.main: self.main.lines + added})
            return
        self.main.lines += added
        for line in added:
            if line.key:
                self._reading.add(line)

    def replace(self, texts: Mapping[Line, str]) -> None:
        """Put raw text, of any number of lines, in place of each of these lines."""
        new = {line: line.document.split(text) for line, text in texts.items()}
        if all(_keeps_structure(line, lines) for line, lines in new.items()):
            for line, (successor,) in new.items():
                line.raw, line.word = successor.raw, successor.word
            return
        self._commit(
            {
                document: [line for old in document.lines for line in new.get(old, (old,))]
                for document in {line.document for line in new}
            }
        )

    def _commit(self, changes: Mapping[Document, list[Line]]) -> None:
        previous = {document: document.lines for document in changes}
        for document, lines in changes.items():
            document.lines = lines
        try:
            self._reading = self._visit([self.main], _Reading())
        except BaseException:
            for document, lines in previous.items():
                document.lines = lines
            raise

    def _visit(self, stack: list[Document], reading: _Reading) -> _Reading:
        """Read the innermost of the open files into ``reading``."""
        for line in stack[-1].lines:
            target = syntax.include_target(line.raw) if line.key == "include" else None
            if target is not None:
                self._visit([*stack, self._include(line, target, stack, reading)], reading)
            elif line.key:
                reading.add(line)
        return reading

    def _include(
        self, line: Line, target: str, stack: list[Document], reading: _Reading
    ) -> Document:
        reading.includes += 1
        if reading.includes > MAX_INCLUDES:
            raise line.error(f"too many Includes in all. The limit is {MAX_INCLUDES:,}.")
        if len(stack) > MAX_DEPTH:
            raise line.error(f"Includes nest too deeply. The limit is {MAX_DEPTH} levels.")
        path = self._locate(line, target, reading)
        try:
            document = self._open(path, reading)
        except OSError as error:
            raise line.error(
                f"cannot read the included file {path}: {error.strerror or error}."
            ) from error
        except FormatError as error:
            raise line.error(f"in the included file {error}") from None
        if document in stack:
            cycle = " -> ".join(each.path for each in [*stack[stack.index(document) :], document])
            raise line.error(f"Include cycle: {cycle}. Remove one of these Includes.")
        return document

    def _locate(self, line: Line, target: str, reading: _Reading) -> str:
        if any(character in target for character in syntax.WHITESPACE + '"'):
            raise line.error(
                f"Include takes one path with no '=', quotes or spaces, not {brief(target)}."
            )
        if "*" in target:
            raise line.error(f"Slurm expands no '*' in {brief(target)}. Include each file by name.")
        if "%c" in target:
            if not reading.by_key["clustername"]:
                raise line.error("%c in an Include needs a ClusterName line before it.")
            target = target.replace("%c", reading.by_key["clustername"][-1].value().lower())
        from_includer = self.version is not None and self.version < (23, 2)
        origin = line.document if from_includer else self.main
        return posixpath.join(posixpath.dirname(origin.path), target)

    def _open(self, path: str, reading: _Reading, *, missing_ok: bool = False) -> Document:
        identity = self._identify(path)
        document = self._documents.get(identity)
        try:
            data = document.saved if document else self._read(path)
        except FileNotFoundError:
            if not missing_ok:
                raise
            data = b""
        reading.bytes_read += len(data)
        reading.lines_read += data.count(b"\n")
        if reading.bytes_read > MAX_BYTES or reading.lines_read > MAX_LINES:
            raise FormatError(
                f"{path}: the configuration is too large. The limit is {MAX_BYTES >> 20} MiB "
                f"and {MAX_LINES:,} lines, with all Includes."
            )
        if document is None:
            document = self._documents[identity] = Document(path, data)
        return document


def _keeps_structure(old: Line, new: list[Line]) -> bool:
    return len(new) == 1 and new[0].key == old.key and old.key not in _LINK_KEYS
