"""The grammar of one line of a Slurm config file, as ``parse_config.c`` reads it.

Slurm cuts comments, joins continuation lines and drops escapes before it looks for
``Key=value``. So a line has two forms here: ``raw``, as the file holds it, and its
``content``, which is what remains. Edits are worked out on the content and mapped back to the
raw text, which leaves every other character as it was.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import TypeAlias, cast

from atf._errors import FormatError
from atf._formats.text import brief

Scalar: TypeAlias = "str | int | float | os.PathLike[str]"
Value: TypeAlias = "Scalar | Sequence[Scalar]"

WHITESPACE = " \t\n\r\f\v"  # C's isspace(); Python's own idea of it is wider

_KEY = r"[A-Za-z0-9_.]+"
_EQUALS = r"\s*[-*+/]?=\s*"  # Slurm accepts "+=" and the like, and assigns all the same
_CONTINUATION = r"\\(?:[^\S\n]+(?:#[^\n]*)?)?(?:\n|\Z)"

_LINE = re.compile(rf"(?!\Z)(?:[^\\#\n]+|{_CONTINUATION}|\\.|#[^\n]*)*\n?", re.ASCII)
_MARKUP = re.compile(rf"{_CONTINUATION}|\\(.)|#[^\n]*", re.ASCII)
_HEAD = re.compile(rf"\s*(?:({_KEY}){_EQUALS}|(\S*)\s*)", re.ASCII)
_PAIR = re.compile(rf'\s*(?:({_KEY}){_EQUALS}(?:"([^"]*)"|(\S+))(?!\S)|(\S[\s\S]*))', re.ASCII)
_OPENING = re.compile(rf" *({_KEY})=(?:([\w.-]{{1,64}})(?= |\r?\n|\Z))?", re.ASCII)
_PLAIN_PAIR = re.compile(rf'({_KEY})=([^\s"]+)', re.ASCII)
_INCLUDE = re.compile(r"include\s+(.*)", re.ASCII | re.IGNORECASE | re.DOTALL)
_LIST_ITEM = re.compile(r"(?:[^,\[]+|\[[^\[\]]*\]?)+")
_UNWRITABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udc7f\udd00-\udfff]")


def split_lines(text: str) -> list[str]:
    """The raw lines of a file. A line takes its continuation lines and its line end along."""
    return _LINE.findall(text)


def content(raw: str) -> str:
    """What Slurm parses: no comments, continuations, escapes or trailing whitespace."""
    text = _MARKUP.sub(r"\1", raw) if "\\" in raw else raw.partition("#")[0]
    return text.rstrip(WHITESPACE)


def head(raw: str) -> tuple[str, str]:
    """A line's key, or its first word if it has none, and the text after that."""
    text = content(raw)
    match = _HEAD.match(text)
    assert match  # the pattern matches even empty text
    return match[1] or match[2], text[match.end() :]


def opening(raw: str) -> tuple[str, str | None]:
    """The first part of ``head`` in lower case, and its value if that is one short, plain word."""
    match = _OPENING.match(raw)
    return (match[1].lower(), match[2]) if match else (head(raw)[0].lower(), None)


@lru_cache(maxsize=1024)
def plain_fields(raw: str) -> Mapping[str, str] | None:
    """Values by lower-case key, or ``None`` unless the text is just ``A=1 B=2``.

    This is the fast way through a site's many thousands of node lines, which repeat most words.
    """
    found = list(map(_plain_pair, filter(None, content(raw).split(" "))))
    return None if None in found else dict(cast("list[tuple[str, str]]", found))


def pairs(raw: str) -> list[tuple[str, str]]:
    """The keys and values of a line. Raises ``FormatError`` if anything else stands on it."""
    found = _PAIR.findall(content(raw))
    if found and (stray := found[-1][3]):
        raise FormatError(f"expected Key=value, but found {brief(stray)}. {_remedy(raw)}")
    return [(key, quoted or bare) for key, quoted, bare, _ in found]


def first_value(raw: str) -> str | None:
    """The value of a line's first key, without reading further. ``None`` if there is none."""
    match = _PAIR.match(content(raw))
    return None if not match or match[4] else match[2] or match[3] or ""


def include_target(raw: str) -> str | None:
    """The text after ``Include``, if the line is that directive."""
    match = _INCLUDE.match(content(raw))
    return match[1] if match else None


def comments(raw: str) -> list[str]:
    """The comments on a line, each from its ``#`` on."""
    pieces = (match[0] for match in _MARKUP.finditer(raw) if match[1] is None)
    return [piece[piece.index("#") :].rstrip("\r\n") for piece in pieces if "#" in piece]


def terminated(raw: str, newline: str) -> str:
    """The line, ended so that a line written after it is not joined to it."""
    if not raw.endswith("\n"):
        raw += newline
    continues = "\\" in raw and len(split_lines(raw + "x")) == 1
    return raw + newline if continues else raw


def list_items(value: str) -> list[str]:
    """The items of a comma list. A comma inside a hostlist's brackets separates nothing."""
    return _LIST_ITEM.findall(value)


def checked_key(key: str) -> str:
    """The key, if Slurm could read it as one."""
    if not isinstance(key, str) or not re.fullmatch(_KEY, key):
        raise FormatError(f"{key!r} is not a config key. Use letters, digits, '_' and '.' only.")
    return key


def as_text(value: Value) -> str:
    """A Python value as Slurm spells it: ``True`` is ``yes``, and a list is a comma list."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str | int | float):
        return str(value)
    raise FormatError(
        f"A config value cannot be the {type(value).__name__} {value!r}. "
        "Pass text, a number, a bool, a path, or a list of those."
    )


def format_line(items: Sequence[tuple[str, str]]) -> str:
    """Raw text, without a line end, that reads back as these keys and values."""
    return " ".join(f"{checked_key(key)}={_escape(_quote(value))}" for key, value in items)


def with_value(raw: str, position: int, value: str) -> str:
    """The line with another value for its key at ``position``."""
    match = _matches(raw)[position]
    was_quoted = match[2] is not None
    start, end = match.start(2) - 1 if was_quoted else match.start(3), match.end()
    old, new = match.string[start:end], _quote(value, prefer=was_quoted)
    # List items that stay are left alone, with any line breaks between them.
    before = _shared_items(old, new)
    after = _shared_items(old[before:][::-1], new[before:][::-1])
    return _splice(raw, start + before, end - after, _escape(new[before : len(new) - after]))


def with_pair(raw: str, key: str, value: str) -> str:
    """The line with one more key, after its last."""
    end = _matches(raw)[-1].end()
    return _splice(raw, end, end, " " + format_line([(key, value)]))


def without_pair(raw: str, position: int) -> str:
    """The line without its key at ``position``, which is not the first."""
    return _splice(raw, *_matches(raw)[position].span(), "")


@lru_cache(maxsize=1024)
def _plain_pair(word: str) -> tuple[str, str] | None:
    match = _PLAIN_PAIR.fullmatch(word)
    return (match[1].lower(), match[2]) if match else None


def _matches(raw: str) -> list[re.Match[str]]:
    return list(_PAIR.finditer(content(raw)))


def _remedy(raw: str) -> str:
    key, rest = head(raw)
    if key.lower() == "include":
        return "Write 'Include PATH' at the very start of the line."
    if not rest:
        return 'Write an empty value as Key="", and start a comment with #.'
    return "Put a value that holds spaces in double quotes, and start a comment with #."


def _quote(value: str, *, prefer: bool = False) -> str:
    if bad := _UNWRITABLE.search(value):
        raise FormatError(
            f"Cannot write {brief(value)}: a config value cannot hold the character {bad[0]!r}."
        )
    needed = not value or " " in value or "\t" in value
    if '"' not in value:
        return f'"{value}"' if needed or prefer else value
    if needed or value.startswith('"'):
        raise FormatError(
            f"Cannot write {brief(value)}: Slurm has no escape for a double quote at the start of "
            "a value, or in one with spaces. Leave the quotes out; they are added where needed."
        )
    return value


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace("#", "\\#")


def _shared_items(old: str, new: str) -> int:
    """The length of the leading list items, with their commas, that two values have in common."""
    both = zip(old.split(","), new.split(","), strict=False)
    shared = takewhile(lambda pair: pair[0] == pair[1], both)
    return min(sum(len(item) + 1 for item, _ in shared), len(old), len(new))


def _splice(raw: str, start: int, end: int, text: str) -> str:
    """Put raw ``text`` in place of the content from ``start`` to ``end``, keeping comments."""
    stop = _raw_span(raw, end - 1)[1]
    if start == end:
        return raw[:stop] + text + raw[stop:]
    begin = _raw_span(raw, start)[0]
    removed = _MARKUP.finditer(raw, begin, stop)
    commented = "".join(match[0] for match in removed if match[1] is None and "#" in match[0])
    if commented and raw[begin] in WHITESPACE:
        text += " "
    return raw[:begin] + text + commented + raw[stop:]


def _raw_span(raw: str, index: int) -> tuple[int, int]:
    """Where one character of the content stands in the raw text, with its escape."""
    for match in _MARKUP.finditer(raw):
        if index < match.start():
            break
        if index == match.start() and match[1] is not None:
            return match.span()
        index += len(match[0]) - len(match[1] or "")
    return index, index + 1
