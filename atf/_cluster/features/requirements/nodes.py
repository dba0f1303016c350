"""The nodes that a test asks for, and whether a given node will do."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from atf._errors import UsageError
from atf._formats import gres as gres_format
from atf._formats.gres import Gres

_FEATURE = re.compile(r"[\w.=:-]+", re.ASCII)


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
        if "(" in gres or not all(item and item.amount for item in gres_format.parse(gres)):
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
        return list(filter(None, gres_format.parse(self.gres)))

    def fits(self, fields: Mapping[str, str]) -> bool:
        """Whether a node will do, given its fields from slurm.conf in lower case."""
        features = as_list(fields.get("feature") or fields.get("features"))
        return (
            (not self.cpus or _cpus(fields) >= self.cpus)
            and (not self.memory or _number(fields, "realmemory") >= self.memory)
            and set(features).issuperset(self.features)
            and gres_format.counts(fields.get("gres", "")) >= gres_format.counts(self.gres)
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


@dataclass
class CreatedNodes:
    """The nodes that requirements have made so far, which later ones are free to replace."""

    #: What they were all made for, if they were made at once.
    wanted: Wanted | None = None
    nodes: dict[str, dict[str, str]] = field(default_factory=dict)
    gres_lines: list[str] = field(default_factory=list)


def _cpus(fields: Mapping[str, str]) -> int:
    if "cpus" in fields or "procs" in fields:
        return _number(fields, "cpus" if "cpus" in fields else "procs")
    sockets = ("boards", "socketsperboard") if "socketsperboard" in fields else ("sockets",)
    return prod(_number(fields, key) for key in (*sockets, "corespersocket", "threadspercore"))


def _number(fields: Mapping[str, str], key: str) -> int:
    text = fields.get(key, "")
    return int(text) if text.isdecimal() else 1
