"""What a test may ask of a node's state and reason."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from atf._cluster.read.node import unknown
from atf._errors import UsageError
from atf._formats.node_state import BASE_STATES, FLAGS

#: One state such as ``"IDLE"`` or ``"IDLE+DRAIN"``, or several.
States = str | Iterable[str] | None
#: Text must equal the reason, and a compiled pattern must be found in it.
Reason = str | re.Pattern[str] | None


@dataclass(frozen=True)
class Condition:
    """Every part that is given must hold."""

    any_of: list[list[str]]
    all_of: list[str]
    exactly: list[str]
    none_of: list[list[str]]
    reason: Reason

    @classmethod
    def of(
        cls, any_of: States, all_of: States, exactly: States, none_of: States, reason: Reason
    ) -> Condition:
        """Raises ``UsageError`` for a condition that is empty, misspelt or impossible."""
        condition = cls(
            _parse(any_of), _flatten(all_of), _flatten(exactly), _parse(none_of), reason
        )
        if condition == cls([], [], [], [], None):
            raise UsageError('Say what to look for: a state such as "IDLE", or a reason.')
        for names in (*condition.any_of, condition.all_of, condition.exactly):
            if len(set(names).intersection(BASE_STATES)) > 1:
                raise UsageError(f"A node has one base state, so it is never {'+'.join(names)}.")
        if condition.exactly and set(condition.exactly).isdisjoint(BASE_STATES):
            raise UsageError('`exactly` needs a base state too, as in "IDLE+DRAIN".')
        return condition

    def holds(self, names: set[str], reason: str | None) -> bool:
        """Whether a node with this base state, these flags and this reason qualifies."""
        return (
            (not self.any_of or any(map(names.issuperset, self.any_of)))
            and names.issuperset(self.all_of)
            and (not self.exactly or names == set(self.exactly))
            and not any(map(names.issuperset, self.none_of))
            and reason_matches(self.reason, reason)
        )

    def __str__(self) -> str:
        parts = [
            " or ".join(map("+".join, self.any_of)),
            "+".join(self.all_of),
            f"exactly {'+'.join(self.exactly)}" if self.exactly else "",
            *(f"not {'+'.join(names)}" for names in self.none_of),
        ]
        return (" and ".join(filter(None, parts)) or "in any state") + describe_reason(self.reason)


def reason_matches(wanted: Reason, reason: str | None) -> bool:
    if isinstance(wanted, re.Pattern):
        return bool(wanted.search(reason or ""))
    return wanted is None or wanted == (reason or "")


def describe_reason(wanted: Reason) -> str:
    if isinstance(wanted, re.Pattern):
        return f" with a reason that matches {wanted.pattern!r}"
    return "" if wanted is None else f" with reason {wanted!r}"


def known_state(name: object, valid: Collection[str], kind: str) -> str:
    """The state's name in capitals. A misspelt one would otherwise cost a whole time-out."""
    state = str(name).strip().upper()
    if state not in valid:
        raise unknown(f"{kind} state", state, sorted(valid))
    return state


def _parse(states: States) -> list[list[str]]:
    return [
        [known_state(name, BASE_STATES + FLAGS, "node") for name in str(state).split("+")]
        for state in ([states] if isinstance(states, str) else states or ())
    ]


def _flatten(states: States) -> list[str]:
    return [name for names in _parse(states) for name in names]
