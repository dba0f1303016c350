"""The text of ``sacctmgr dump``: lines such as ``User - 'ada':DefaultAccount='physics'``."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from atf._errors import FormatError
from atf._formats.text import brief

MAX_BYTES = 64 << 20

_KINDS = {
    **{kind.lower(): kind for kind in ("QOS", "Cluster", "Parent", "Account", "User")},
    "machine": "Cluster",
    "project": "Account",
}
_LINE = re.compile(r"(\w+)\s*-\s+(.*)")
_BARE = r"""(?:gres/[\w.-]+:|:(?=\d)|(?!gres/[\w.-]+:)[^:'"#])*?"""
#: sacctmgr escapes nothing, so a quote closes only where the next field begins or the line ends.
_VALUE = rf"""(?:'(.*?)'|"(.*?)"|({_BARE}))\s*(?::(?=\s*\w+[-+]?=)|:?\s*(?:#.*)?$)"""
_NAME = re.compile(_VALUE)
_FIELD = re.compile(rf"\s*(\w+[-+]?)=\s*{_VALUE}")
_TRES = re.compile(r"((?:gres|license|bb|fs|ic)/[^=,]+)=", re.IGNORECASE)
_QOS_FIELDS = ("qos", "qos+", "qoslevel", "defaultqos", "preempt")


class Entry(NamedTuple):
    line: int
    #: QOS, Cluster, Parent, Account or User.
    kind: str
    name: str
    fields: Sequence[tuple[str, str]] = ()

    def __str__(self) -> str:
        fields = "".join(f":{key}={_quoted(value)}" for key, value in self.fields)
        return f"{self.kind} - {_quoted(self.name)}{fields}"


class Dump(NamedTuple):
    #: The file's name, for messages.
    source: str
    entries: Sequence[Entry]

    def names(self, kind: str) -> list[str]:
        return list(dict.fromkeys(entry.name for entry in self.entries if entry.kind == kind))

    def qos_in_use(self) -> list[str]:
        """Those that its associations and its QOS refer to."""
        lists = (v for e in self.entries for key, v in e.fields if key.lower() in _QOS_FIELDS)
        names = (name.strip("+- ").lower() for text in lists for name in text.split(","))
        return list(dict.fromkeys(filter(None, names)))

    def tres(self) -> list[str]:
        """The resources in its limits that a database knows only once it has been told of them."""
        limits = (v for e in self.entries for key, v in e.fields if "tres" in key.lower())
        return list(dict.fromkeys(name for text in limits for name in _TRES.findall(text)))


def parse(data: bytes, source: str) -> Dump:
    """Raises ``FormatError``, with the line, for what sacctmgr would refuse or misread."""
    if len(data) > MAX_BYTES:
        raise FormatError(f"{source} is too large. The limit is {MAX_BYTES >> 20} MiB.")
    entries: list[Entry] = []
    accounts, place = {"root"}, ""
    for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if not (text := line.decode(errors="surrogateescape").strip()) or text.startswith("#"):
            continue
        try:
            entry = _entry(number, text)
            _check_order(entry, place, accounts)
        except FormatError as error:
            raise FormatError(f"{source}:{number}: {error}") from None
        if entry.kind in ("Cluster", "Parent"):
            place = entry.kind
        elif entry.kind == "Account":
            accounts.add(entry.name.lower())
        entries.append(entry)
    if not place:
        raise FormatError(
            f"{source}:{entries[-1].line if entries else 1}: the dump ends before its Cluster "
            "line. Write it again with `sacctmgr dump CLUSTER file=FILE`."
        )
    return Dump(source, entries)


def _entry(number: int, text: str) -> Entry:
    line = _LINE.fullmatch(text)
    if not line or line[1].lower() not in _KINDS or "\0" in text:
        raise FormatError(
            f"{brief(text)} is no line of `sacctmgr dump`. Those look like User - 'name':Key=value."
        )
    (_, name), *fields = _fields(line[2])
    if not name or re.search("['\":]", name):
        raise FormatError(f"{brief(line[2])} does not begin with a name. Is a quote missing?")
    return Entry(number, _KINDS[line[1].lower()], name, fields)


def _fields(text: str) -> Iterator[tuple[str, str]]:
    position = 0
    while position < len(text):
        if not (found := (_FIELD if position else _NAME).match(text, position)) or not found[0]:
            raise FormatError(
                f"cannot read {brief(text[position:])}. Is a quote missing, or the file cut short?"
            )
        value = next(each for each in found.groups()[-3:] if each is not None)
        if re.search(r":\w+='", value) or (position and not value and found[4] is not None):
            raise FormatError(f"cannot read {brief(found[0])}. Is a quote or a value missing?")
        yield found[1] if position else "", value
        position = found.end()


def _check_order(entry: Entry, place: str, accounts: set[str]) -> None:
    if entry.kind == "Cluster" and place:
        raise FormatError("a second cluster. A dump holds one.")
    if entry.kind not in ("QOS", "Cluster") and not place:
        raise FormatError(f"{entry.kind} comes before the Cluster line. Is the start missing?")
    if entry.kind in ("Account", "User") and place != "Parent":
        raise FormatError(f"{entry.kind} {entry.name} needs a Parent line before it.")
    if entry.kind == "Parent" and entry.name.lower() not in accounts:
        raise FormatError(f"no earlier line defines the account {entry.name}. Add one.")


def _quoted(text: str) -> str:
    return f'"{text.replace(chr(34), "")}"' if "'" in text else f"'{text}'"
