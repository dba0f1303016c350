"""``Editor``: edits to a site's config file that are noted, and that move no line."""

from __future__ import annotations

import codecs
import posixpath
import re
from collections.abc import Callable, Mapping

from atf._formats import config_syntax as syntax
from atf._formats.config_document import Line
from atf._formats.version import Version
from atf._site.folder import CONFIG_DIR, File
from atf._site.twin import Twin

_HIDDEN = "(a password)"
_SECRET_KEY = re.compile(r"pass(word)?$", re.IGNORECASE)
_SECRET_PART = re.compile(r"(?<=://)[^/]*(?=@)|(?:(?<=token=)|(?<=word=)|(?<=pass=))[^,&]+", re.I)


class Editor:
    """A config file with its Includes. Slurm's line numbers in the twin are those of the site.

    A line that does not parse is left for Slurm to refuse.
    """

    def __init__(self, twin: Twin, name: str, version: Version) -> None:
        self._twin = twin
        self.tree = twin.folder.tree(f"{CONFIG_DIR}/{name}", version)
        self.path = self.tree.main.path
        self.exists = self.path in twin.files
        self._numbers: dict[Line, int] = {}
        for document in self.tree.documents:
            number = 1
            for line in document.lines:
                self._numbers[line] = number
                number += line.raw.count("\n")
            if document.saved.startswith(codecs.BOM_UTF8):
                why = "Slurm cannot read a first line that begins with a byte order mark (BOM)."
                twin.note(document.path, "BOM", "BOM", None, why, line=1, is_refused=True)

    def lines(self, key: str | None = None) -> list[Line]:
        found = self.tree.statements() if key is None else self.tree.find(key)
        return [line for line in found if line.key and line.parses()]

    def get(self, key: str, default: str = "") -> str:
        lines = self.lines(key)
        return lines[-1].value() if lines else default

    def items(self, key: str) -> list[str]:
        return syntax.list_items(self.get(key))

    def number(self, line: Line) -> int | None:
        """``None`` for a line that the twin has added."""
        return self._numbers.get(line)

    def origin(self, key: str) -> str:
        """The site's file and line for a key, and the key, for a message."""
        folder, lines = self._twin.folder, self.lines(key)
        path, number = (
            (lines[-1].document.path, self.number(lines[-1])) if lines else (self.path, 0)
        )
        return f"{folder.path / folder.name_of(path)}{f':{number}' if number else ''}: {key}"

    def set(self, key: str, value: str | None, why: str, *, is_refused: bool = False) -> None:
        """Make it the value that counts. ``None`` removes every line with the key."""
        lines = self.lines(key)
        if value is None:
            for line in lines:
                self.change(line, None, why, key=key, is_refused=is_refused)
        elif not lines:
            self.tree.append(syntax.format_line([(key, value)]))
            self._twin.note(self.path, key, None, value, why)
        elif lines[-1].value() != value:
            self.change(lines[-1], value, why, key=key, is_refused=is_refused)

    def drop_items(
        self, key: str, is_unwanted: Callable[[str], object], why: str, *, is_refused: bool = False
    ) -> None:
        """Take items out of a comma list. They are tested in lower case."""
        kept = [item for item in self.items(key) if not is_unwanted(item.lower())]
        if kept != self.items(key):
            self.set(key, ",".join(kept) or None, why, is_refused=is_refused)

    def change(
        self, line: Line, value: str | None, why: str, *, key: str = "", is_refused: bool = False
    ) -> None:
        """Give one line another value, or with ``None`` remove it."""
        spelled, was = line.pairs()[0]
        was = _HIDDEN if _SECRET_KEY.search(spelled) else _SECRET_PART.sub(_HIDDEN, was)
        self.note(line, key or spelled, was, value, why, is_refused=is_refused)
        self.rewrite(line, "" if value is None else syntax.with_value(line.raw, 0, value))

    def set_fields(self, line: Line, fields: Mapping[str, str | None]) -> None:
        """Set or remove fields of a record. It is for the caller to note that."""
        raw, names = line.raw, {key.lower() for key in fields}
        present = [key.lower() for key, _ in line.pairs()]
        for position in reversed(range(1, len(present))):
            if present[position] in names:
                raw = syntax.without_pair(raw, position)
        for key, value in fields.items():
            raw = raw if value is None else syntax.with_pair(raw, key, value)
        self.rewrite(line, raw)

    def rewrite(self, line: Line, raw: str) -> None:
        """Put other text in a line's place, with as many line ends."""
        raw += line.document.newline * (line.raw.count("\n") - raw.count("\n"))
        line.raw = raw or line.document.newline
        line.key, line.word = syntax.opening(line.raw)

    def note(
        self,
        line: Line,
        key: str,
        was: str | None,
        now: str | None,
        why: str,
        *,
        is_refused: bool = False,
    ) -> None:
        path, number = line.document.path, self.number(line)
        self._twin.note(path, key, was, now, why, line=number, is_refused=is_refused)

    def save(self) -> None:
        for document in self.tree.documents:
            if (content := document.to_bytes()) or document.saved:
                path = posixpath.normpath(document.path)
                self._twin.files[path] = File(content.removeprefix(codecs.BOM_UTF8))
