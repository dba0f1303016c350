"""What a job holds on each node, from the detail lines of ``scontrol -d show job``."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from atf._errors import FormatError
from atf._formats import hostlist
from atf._formats.output import rows
from atf._formats.text import brief

_GRES_ITEM = re.compile(r"(?:[^,(]+|\([^)]*\)?)+")
_GRES = re.compile(r"([^()]+)(?:\(([^()]*)\))?")


@dataclass(frozen=True)
class Gres:
    """A job's share of one generic resource on one node."""

    name: str
    type: str | None
    count: int
    indices: tuple[int, ...]  # empty for a resource that has no device files


class NodeAllocation(NamedTuple):
    """A job's share of one node, less its CPU_IDs, which scontrol may cut short."""

    memory_mb: int
    gres: tuple[Gres, ...]

    def gres_indices(self, name: str = "gpu") -> list[int]:
        """The sorted device indices of ``gpu``, or of one type such as ``gpu:a100``."""
        matching = (gres for gres in self.gres if name in (gres.name, f"{gres.name}:{gres.type}"))
        return sorted({index for gres in matching for index in gres.indices})


def parse_allocation_groups(record: str) -> list[tuple[list[str], NodeAllocation]]:
    """Each ``Nodes=`` line of one job's record: its nodes, and what the job has on each."""
    details = (row.fields for row in rows(record) if row.detail and "CPU_IDs" in row.fields)
    return [
        (
            hostlist.expand(fields["Nodes"]),
            NodeAllocation(
                memory_mb=int(fields["Mem"]),
                gres=parse_gres(fields["GRES"]),
            ),
        )
        for fields in details
    ]


def parse_job_allocations(record: str) -> dict[str, NodeAllocation]:
    """What one job has on each of its nodes. Empty for a job that holds none."""
    return {node: share for nodes, share in parse_allocation_groups(record) for node in nodes}


def parse_gres(text: str) -> tuple[Gres, ...]:
    """Read a list such as ``gpu:a100:2(IDX:0,3),nic(CNT:1),shard:2(0/4,2/4)``."""
    return () if text == "(null)" else tuple(map(_parse_one, _GRES_ITEM.findall(text)))


def _parse_one(item: str) -> Gres:
    try:
        match = _GRES.fullmatch(item)
        if not match:
            raise ValueError("its parentheses do not pair up")
        label, detail = match[1], match[2] or ""
        if detail.startswith("CNT:"):
            count, indices = detail.removeprefix("CNT:"), []
        else:
            label, _, count = label.rpartition(":")
            indices = _indices(detail)
        name, _, kind = label.partition(":")
        return Gres(name, kind or None, int(count), tuple(indices))
    except ValueError as error:
        raise FormatError(f"Cannot read the allocated GRES {brief(item)}: {error}") from None


def _indices(detail: str) -> list[int]:
    if detail in ("", "IDX:N/A"):
        return []
    if detail.startswith("IDX:"):
        return hostlist.expand_numbers(detail.removeprefix("IDX:"))
    # From 23.11, a shared GRES shows "taken/total" for every device of the node.
    shares = (int(share.partition("/")[0]) for share in detail.split(","))
    return [index for index, taken in enumerate(shares) if taken]
