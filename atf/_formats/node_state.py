"""A node's state, in the words of Slurm's JSON whichever version and form it came from."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from atf._errors import FormatError

BASE_STATES = ("UNKNOWN", "DOWN", "IDLE", "ALLOCATED", "ERROR", "MIXED", "FUTURE", "INVALID")

# In the order of the JSON, which differs from that of the text.
FLAGS = (
    *("EXTERNAL", "PERFCTRS", "RESERVED", "UNDRAIN", "CLOUD", "RESUME", "DRAIN", "COMPLETING"),
    *("NOT_RESPONDING", "POWERED_DOWN", "FAIL", "POWERING_UP", "MAINTENANCE", "REBOOT_REQUESTED"),
    *("REBOOT_CANCELED", "POWERING_DOWN", "DYNAMIC_FUTURE", "REBOOT_ISSUED", "PLANNED"),
    *("INVALID_REG", "POWER_DOWN", "POWER_UP", "POWER_DRAIN", "POWER_DOWN_ASAP"),
    *("POWER_DOWN_FORCE", "DYNAMIC_NORM", "BLOCKED"),
)

_ORDER = {flag: position for position, flag in enumerate(FLAGS)}
_SYMBOLS = {
    "*": "NOT_RESPONDING",
    "~": "POWERED_DOWN",
    "#": "POWERING_UP",
    "%": "POWERING_DOWN",
    "!": "POWER_DOWN",
    "$": "MAINTENANCE",
    "@": "REBOOT_REQUESTED",
    "^": "REBOOT_ISSUED",
    "-": "PLANNED",
}
_SHORT_NAMES = {"ALLOC": "ALLOCATED", "MIX": "MIXED", "MAINT": "MAINTENANCE"}
_WORD = re.compile(rf"\w+|[{re.escape(''.join(_SYMBOLS))}]")


class NodeState(NamedTuple):
    """A base state such as ``IDLE``, and flags such as ``DRAIN``."""

    base: str
    flags: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """The base state and then the flags, as in the JSON."""
        return [self.base, *self.flags]

    def __str__(self) -> str:
        return "+".join(self.names)


def parse_node_state(state: str | Iterable[str]) -> NodeState:
    """Read scontrol's ``IDLE+DRAIN*``, or the list in its JSON. Unknown flags are kept."""
    text = state if isinstance(state, str) else "+".join(state)
    words = [
        _SYMBOLS.get(word) or _SHORT_NAMES.get(word, word) for word in _WORD.findall(text.upper())
    ]
    if not words or words[0] not in BASE_STATES:
        raise FormatError(
            f"{text!r} does not start with a node's base state ({', '.join(BASE_STATES)}). "
            "Take the state from 'scontrol show node', or from sinfo's StateComplete."
        )
    flags = sorted(set(words[1:]), key=lambda flag: (_ORDER.get(flag, len(FLAGS)), flag))
    return NodeState(words[0], tuple(flags))
