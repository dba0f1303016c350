"""What commands create, change and delete in Slurm by name: reservations and accounting records."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

#: A record's settings, less those that have their default.
Fields = Mapping[str, str]

#: A verb of scontrol or sacctmgr, as far as it is shortened in practice, and what follows it.
_ORDER = re.compile(r"\b(?P<verb>add|cre\w*|del\w*|rem\w*|mod\w*|upd\w*)\s+(?P<rest>.*)")
_EFFECTS = {"add": "new", "cre": "new", "del": "gone", "rem": "gone"}
_SEPARATOR = re.compile(r"[;&|\n]+")
_WORD = re.compile(r"[\w.@-]+")
_RESERVATION = re.compile(r"""\bres\w*[= ]+["']?([\w.@+-]+)""")
_SETTING = re.compile(r"(\w{3,})[+-]?=")
#: Shorthands for one resource of a limit, as in GrpCPUs for GrpTRES=cpu.
_RESOURCE = re.compile(r"cpus?|nodes|mem(ory)?")
_SYNONYMS = {"shares": "fairshare", "share": "fairshare", "duration": "endtime"}


class Key(NamedTuple):
    """Which record. An association is named by its account and, if it is a user's, by that."""

    kind: str
    name: str
    user: str = ""
    cluster: str = ""
    partition: str = ""
    #: That of a licence.
    server: str = ""

    @property
    def subject(self) -> tuple[str, str]:
        """The kind and name of what is added or deleted to make or remove the record."""
        if self.kind == "association":
            return ("user", self.user) if self.user else ("account", self.name)
        return self.kind, self.name

    def __str__(self) -> str:
        if self.kind == "association":
            whose = f"user {self.user} with " if self.user else ""
            where = f" in partition {self.partition}" if self.partition else ""
            return f"the association of {whose}account {self.name} on {self.cluster}{where}"
        if self.kind == "share":
            return f"the share of {self.cluster} in licence {self.name}@{self.server}"
        if self.kind == "resource":
            return f"licence {self.name}@{self.server}"
        return f"{'QOS' if self.kind == 'qos' else self.kind} {self.name}"


Records = Mapping[Key, Fields]


@dataclass(frozen=True)
class Difference:
    """A record that is new, is gone, or has other values for the settings ``changed``."""

    key: Key
    was: Fields | None = field(compare=False)
    now: Fields | None = field(compare=False)
    changed: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.was is None or self.now is None:
            return f"{self.key} is {self._what}"
        values = (f"{name}={self.now.get(name, '')}" for name in self.changed)
        return f"{self.key} has {', '.join(values)}"

    def split(self, commands: Sequence[str]) -> tuple[Difference | None, Difference | None]:
        """The part that these commands have caused, and the rest."""
        fitting = [line for line in _lines(commands, self.key) if self._is_aim_of(line)]
        if not self.changed:
            return (self, None) if fitting else (None, self)
        given = {_plain(word) for line in fitting for word in _SETTING.findall(line)}
        given |= {"coordinators" for line in fitting if " coord" in line}
        ours = tuple(name for name in self.changed if _is_among(_plain(name), given))
        rest = tuple(name for name in self.changed if name not in ours)
        return self._with(ours), self._with(rest)

    @property
    def _what(self) -> str:
        return "new" if self.was is None else "gone" if self.now is None else "changed"

    def _with(self, changed: tuple[str, ...]) -> Difference | None:
        return Difference(self.key, self.was, self.now, changed) if changed else None

    def _is_aim_of(self, line: str) -> bool:
        if not (order := _ORDER.search(line)):
            return False
        effect = _EFFECTS.get(order["verb"][:3], "changed")
        entity, names, accounts = _targets(order["rest"])
        key, name = self.key, self.key.name.lower()
        if key.kind == "reservation":  # scontrol takes its words in any order.
            entity, names = "res", set(_RESERVATION.findall(order["rest"]))
        if entity == "coo":
            return "Coordinators" in self.changed and name in accounts
        # Adding an association is also how its user gets another default account.
        if effect != self._what and not (key.kind == "user" and self.changed and effect == "new"):
            return False
        if key.user and entity == "use":
            return key.user.lower() in names and (name in accounts or not accounts)
        if key.user and effect != "gone":  # Users go with their account.
            return False
        kind = {"association": "account", "share": "resource"}.get(key.kind, key.kind)
        return kind.startswith(entity) and name in names


def _targets(text: str) -> tuple[str, set[str], set[str]]:
    """The start of the kind of record that an order is for, their names, and any accounts."""
    first, *words = re.sub(r"[\"']", "", text.partition(" set ")[0]).split() or [""]
    entity, _, own = first.partition("=")
    names, accounts = set(_WORD.findall(own)), set()
    for word in words:
        setting, equals, value = word.rpartition("=")
        if not equals or setting.startswith(("name", "reserv", entity[:3])):
            names.update(_WORD.findall(value))
        if setting.startswith(("acc", "defaultacc")):
            accounts.update(_WORD.findall(value))
    return entity[:3] or "none", names, accounts


def compare(was: Records, now: Records) -> Iterator[Difference]:
    for key in {**was, **now}:
        old, new = was.get(key), now.get(key)
        if old is None or new is None:
            yield Difference(key, old, new)
        elif changed := tuple(name for name in {**old, **new} if old.get(name) != new.get(name)):
            yield Difference(key, old, new, changed)


def _lines(commands: Sequence[str], key: Key) -> Iterator[str]:
    program = "scontrol" if key.kind == "reservation" else "sacctmgr"
    for command in commands:
        if program in command:
            yield from _SEPARATOR.split(command.lower().replace("\\\n", " "))


def _plain(setting: str) -> str:
    name = _RESOURCE.sub("tres", setting.lower()).removeprefix("percent")
    return _SYNONYMS.get(name, re.sub("per([ua])(ser|cc.*)$", r"p\1", name))


def _is_among(setting: str, given: set[str]) -> bool:
    return any(setting.startswith(word) or word.startswith(setting) for word in given)
