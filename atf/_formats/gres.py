"""A node's generic resources, as slurm.conf and scontrol write them."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

_SOCKETS = re.compile(r"\([^)]*\)")
_ITEM = re.compile(
    r"""
    (?P<name>[A-Za-z][\w-]*)
    (?::(?!no_consume\b|\d+[KMGTP]?$)(?P<type>[\w.+-]+))?
    (?::no_consume)?
    (?::(?P<count>\d{1,15})(?P<unit>[KMGTP]?))?
    """,
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)


class Gres(NamedTuple):
    name: str
    type: str
    amount: int


def without_sockets(text: str) -> str:
    """The list less the ``(S:0-1)`` that scontrol adds once a node has registered."""
    return _SOCKETS.sub("", text)


def parse(text: str) -> list[Gres | None]:
    """The items of a node's ``Gres=``, with ``None`` for any that is malformed."""
    items = filter(None, map(str.strip, without_sockets(text).split(",")))
    matches = map(_ITEM.fullmatch, items)
    return [Gres(m["name"], m["type"] or "", _amount(m)) if m else None for m in matches]


def counts(text: str) -> Counter[str]:
    """How many there are under each ``name``, and each ``name:type``."""
    found: Counter[str] = Counter()
    for name, kind, amount in filter(None, parse(text)):
        found.update(dict.fromkeys([name, f"{name}:{kind}"] if kind else [name], amount))
    return found


def _amount(match: re.Match[str]) -> int:
    power = " KMGTP".index((match["unit"] or " ").upper())
    return int(match["count"] or 1) << 10 * power
