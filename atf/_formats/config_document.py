"""One config file as a list of lines, which gives back the bytes that it was made from."""

from __future__ import annotations

import codecs

from atf._errors import FormatError
from atf._formats import config_syntax as syntax
from atf._formats.config_keys import TAKES_FIELDS


class Line:
    """One statement, comment or blank line. Only its start is read until more is asked for."""

    __slots__ = ("document", "key", "raw", "word")

    def __init__(self, document: Document, raw: str) -> None:
        self.document = document
        self.raw = raw
        # The key is empty for a comment or a blank line. The word is its value, if that is plain.
        self.key, self.word = syntax.opening(raw)

    def pairs(self) -> list[tuple[str, str]]:
        """The keys, as spelled, and their values. Raises if Slurm could not read the line."""
        try:
            pairs = syntax.pairs(self.raw)
        except FormatError as error:
            raise self.error(str(error)) from None
        if len(pairs) > 1 and self.key not in TAKES_FIELDS:
            raise self.error(
                f"{pairs[1][0]} cannot follow {pairs[0][0]} on one line. Give it a line of its own."
            )
        return pairs

    def parses(self) -> bool:
        try:
            return len(syntax.pairs(self.raw)) == 1 or self.key in TAKES_FIELDS
        except FormatError:
            return False

    def value(self) -> str:
        """The value of the first key: a parameter's value, or a record's name."""
        return self.pairs()[0][1]

    def record(self) -> tuple[str, dict[str, str]]:
        """A record's name, and its fields by lower-cased key. Of duplicates, the last wins."""
        if self.word:
            fields = syntax.plain_fields(self.raw.partition("=")[2][len(self.word) :])
            if fields is not None:
                return self.word, {**fields}
        (_, name), *pairs = self.pairs()
        return name, {key.lower(): text for key, text in pairs}

    def remains(self) -> str:
        """What stays in the file when the statement is removed: its comments."""
        return "".join(text + self.document.newline for text in syntax.comments(self.raw))

    def location(self) -> str:
        lines = self.document.lines
        before = lines[: lines.index(self)]
        number = 1 + sum(line.raw.count("\n") or 1 for line in before)
        return f"{self.document.path}:{number}"

    def error(self, message: str) -> FormatError:
        return FormatError(f"{self.location()}: {message}")


class Document:
    """The lines of one file. ``saved`` is what the file held when last read or written."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.saved = data
        self._bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        text = data[len(self._bom) :].decode("utf-8", "surrogateescape")
        _require_plain_text(path, text)
        self.newline = "\r\n" if text[: text.find("\n") + 1].endswith("\r\n") else "\n"
        self.lines = self.split(text)

    def split(self, text: str) -> list[Line]:
        """Lines of this file for ``text``. It is for the caller to put them in place."""
        return [Line(self, raw) for raw in syntax.split_lines(text)]

    def to_bytes(self) -> bytes:
        # What was the last line may lack a line end, or end in a continuation.
        raws = [line.raw for line in self.lines]
        for index, raw in enumerate(raws[:-1]):
            if "\\" in raw or raw[-1] != "\n":
                raws[index] = syntax.terminated(raw, self.newline)
        return self._bom + "".join(raws).encode("utf-8", "surrogateescape")


def _require_plain_text(path: str, text: str) -> None:
    if "\0" in text:
        number = text.count("\n", 0, text.index("\0")) + 1
        raise FormatError(
            f"{path}:{number}: a NUL byte, so this is binary or UTF-16, which Slurm cannot read. "
            "Save the file as UTF-8."
        )
    if "\n" not in text and "\r" in text.rstrip("\r"):
        raise FormatError(
            f"{path}:1: lines end in a bare carriage return, so Slurm sees only one line. "
            "Save the file with LF or CRLF line ends."
        )
