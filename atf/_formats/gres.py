"""A node's generic resources, as slurm.conf and scontrol write them."""

from __future__ import annotations

import re
from collections import Counter

_SOCKETS = re.compile(r"\([^)]*\)")
_ITEM = re.compile(r"(.+?)(?::(\d+)([kmgtp]?))?", re.IGNORECASE)


def without_sockets(text: str) -> str:
    """The list less the ``(S:0-1)`` that scontrol adds once a node has registered."""
    return _SOCKETS.sub("", text)


def counts(text: str) -> Counter[str]:
    """How many there are under each ``name``, and each ``name:type``."""
    found: Counter[str] = Counter()
    for match in filter(None, map(_ITEM.fullmatch, without_sockets(text).split(","))):
        label, number, suffix = match.groups("")
        amount = int(number or 1) * 1024 ** " kmgtp".index(suffix.lower() or " ")
        found.update(dict.fromkeys({label, label.partition(":")[0]}, amount))
    return found
