"""A journal as bytes: a line with the format's number, and then a line for each change.

Each of those is a checksum and a JSON object. The names of ``Change`` classes and of their fields
are part of the format.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable
from typing import Any, NamedTuple

from atf._cluster import engine, extras
from atf._cluster.core.undo import Change
from atf._errors import EnvironmentFailure

FORMAT = 1
HEADER = b"slurm-atf journal %d\n" % FORMAT

_ANY_HEADER = re.compile(rb"slurm-atf journal (\d{1,9})\s*")
KINDS = {kind.__name__: kind for kind in (*engine.HANDLERS, *extras.HANDLERS) if kind.is_journalled}


class Entry(NamedTuple):
    #: The token of the ``Owner`` that made the change.
    owner: str
    change: Change


class Unreadable(EnvironmentFailure):
    """A journal is damaged, or is of a later version."""


def encode(entries: Iterable[Entry]) -> bytes:
    """The lines for these entries."""
    return b"".join(map(_line, entries))


def decode(data: bytes, place: str) -> list[Entry]:
    """The entries, oldest first. ``place`` names the file in errors.

    An unfinished last line is left out: its change was not begun before it was safely stored.
    """
    if not data:
        return []
    header, *lines = data.removeprefix(BOM_UTF8).split(b"\n")
    if not (version := _ANY_HEADER.fullmatch(header)):
        raise _damaged(place, 1)
    if int(version[1]) != FORMAT:
        raise _too_new(place, f"has format {int(version[1])}, and this version reads {FORMAT}")
    entries = []
    for number, line in enumerate(lines, start=2):
        checksum, _, text = line.rstrip().partition(b" ")
        if checksum == _checksum(text) and text:
            entries.append(_entry(text, place, number))
        elif line.strip() and number <= len(lines):  # It has its line break, so it was finished.
            raise _damaged(place, number)
    return entries


def _line(entry: Entry) -> bytes:
    change = entry.change
    assert dataclasses.is_dataclass(change)
    record = {
        "owner": entry.owner,
        "kind": type(change).__name__,
        "fields": dataclasses.asdict(change),
    }
    text = json.dumps(record, default=_wrap_bytes).encode()
    return b"%s %s\n" % (_checksum(text), text)


def _entry(text: bytes, place: str, number: int) -> Entry:
    try:
        record = json.loads(text, object_hook=_unwrap_bytes)
        owner, name, fields = str(record["owner"]), str(record["kind"]), record["fields"].items()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise _damaged(place, number) from None
    try:
        plain = {key: tuple(value) if isinstance(value, list) else value for key, value in fields}
        return Entry(owner, KINDS[name](**plain))
    except (KeyError, TypeError):
        raise _too_new(place, f"has a {name} that this version does not know") from None


def _wrap_bytes(value: bytes) -> dict[str, str]:
    return {"base64": base64.b64encode(value).decode()}


def _unwrap_bytes(value: dict[str, Any]) -> object:
    return base64.b64decode(value["base64"]) if value.keys() == {"base64"} else value


def _checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)


def _damaged(place: str, number: int) -> Unreadable:
    cure = "Delete that line" if number > 1 else f"Begin it with the line `{HEADER.decode()[:-1]}`"
    return Unreadable(
        f"The journal {place} is damaged at line {number}, so nothing was undone. {cure} "
        "to have the rest undone, or put things right by hand and delete the file."
    )


def _too_new(place: str, problem: str) -> Unreadable:
    return Unreadable(
        f"The journal {place} {problem}, so nothing was undone. "
        "Upgrade slurm-atf, or run `atf restore` with the version that wrote it."
    )
