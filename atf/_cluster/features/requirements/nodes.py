"""The nodes that a test asks for, and whether a given node will do."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from atf._errors import UsageError

_GRES = re.compile(
    r"""
    (?P<name>[A-Za-z][\w-]*)
    (?::(?!no_consume\b|\d+[KMGTP]?$)(?P<type>[\w.-]+))?
    (?::no_consume)?
    (?::(?P<count>\d{1,15})(?P<unit>[KMGTP]?))?
    """,
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)
_FEATURE = re.compile(r"[\w.=:-]+", re.ASCII)
_SOCKETS = re.compile(r"\(.*?\)")  # as in gpu:2(S:0,2)


class Gres(NamedTuple):
    name: str
    type: str
    amount: int


def parse_gres(text: str) -> list[Gres | None]:
    """The items of a node's ``Gres=``, with ``None`` for any that is malformed."""
    matches = map(_GRES.fullmatch, as_list(_SOCKETS.sub("", text)))
    return [Gres(m["name"], m["type"] or "", _amount(m)) if m else None for m in matches]


def as_list(value: str | Sequence[str] | None) -> list[str]:
    """The names in a comma list, or in several."""
    texts = [value] if isinstance(value, str) else value or ()
    return [name for text in texts for name in map(str.strip, text.split(",")) if name]


@dataclass(frozen=True)
class Wanted:
    """How many nodes are needed, and the least that each must have."""

    nodes: int | None = None
    gres: str = ""
    cpus: int | None = None
    memory: int | None = None
    features: tuple[str, ...] = ()
    separate_hosts: bool = False
    backup_controller: bool = False

    @classmethod
    def of(cls, requirements: Mapping[str, Any]) -> Wanted:
        gres = ",".join(as_list(requirements.get("gres")))
        if "(" in gres or not all(item and item.amount for item in parse_gres(gres)):
            raise UsageError(f"gres must be like 'gpu:2' or 'gpu:a100:2,shard:8', not {gres!r}.")
        features = tuple(as_list(requirements.get("features")))
        if bad := [name for name in features if not _FEATURE.fullmatch(name)]:
            raise UsageError(f"{bad[0]!r} is not a feature's name. List each that a node needs.")
        get = requirements.get
        hosts = bool(get("separate_hosts")), bool(get("backup_controller"))
        return cls(get("nodes"), gres, get("cpus"), get("memory"), features, *hosts)

    @property
    def count(self) -> int:
        return self.nodes or 1

    @property
    def resources(self) -> list[Gres]:
        return list(filter(None, parse_gres(self.gres)))

    def fits(self, fields: Mapping[str, str]) -> bool:
        """Whether a node will do, given its fields from slurm.conf in lower case."""
        features = as_list(fields.get("feature") or fields.get("features"))
        return (
            (not self.cpus or _cpus(fields) >= self.cpus)
            and (not self.memory or _number(fields, "realmemory") >= self.memory)
            and set(features).issuperset(self.features)
            and self._has_resources(list(filter(None, parse_gres(fields.get("gres", "")))))
        )

    def __str__(self) -> str:
        each = [
            *([f"gres {self.gres}"] if self.gres else ()),
            *([f"{self.cpus} CPUs"] if self.cpus else ()),
            *([f"{self.memory} MB of memory"] if self.memory else ()),
            *(f"the feature {name}" for name in self.features),
            *(["a separate host"] if self.separate_hosts else ()),
        ]
        nodes = "1 node" if self.count == 1 else f"{self.count} nodes"
        return f"{nodes} with {', '.join(each)}" if each else nodes

    def _has_resources(self, present: Sequence[Gres]) -> bool:
        return all(
            _total(present, item.name, kind) >= _total(self.resources, item.name, kind)
            for item in self.resources
            for kind in (item.type, "")
        )


def _total(items: Sequence[Gres], name: str, kind: str) -> int:
    """How many of one type there are, or of all types if ``kind`` is empty."""
    return sum(item.amount for item in items if item.name == name and kind in ("", item.type))


def _amount(match: re.Match[str]) -> int:
    power = " KMGTP".index((match["unit"] or " ").upper())
    return int(match["count"] or 1) << 10 * power


def _cpus(fields: Mapping[str, str]) -> int:
    if "cpus" in fields or "procs" in fields:
        return _number(fields, "cpus" if "cpus" in fields else "procs")
    sockets = ("boards", "socketsperboard") if "socketsperboard" in fields else ("sockets",)
    return prod(_number(fields, key) for key in (*sockets, "corespersocket", "threadspercore"))


def _number(fields: Mapping[str, str], key: str) -> int:
    text = fields.get(key, "")
    return int(text) if text.isdecimal() else 1
