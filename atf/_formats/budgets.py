"""The limits on accumulated usage in ``scontrol -o show assoc_mgr``."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_AMOUNT = re.compile(r"([^=,]+)=(N|\d+)\((\d+)\)")
_WALL = re.compile(r" GrpJobs=\w+\((\d+)\).* GrpWall=(\d+)\(([\d.]+)\)")
_TRES = re.compile(r" GrpTRES=(\S*) GrpTRESMins=(\S*)")


class Budget(NamedTuple):
    """One ``GrpWall`` or ``GrpTRESMins`` of an association or a QOS."""

    minutes_left: float
    #: What running jobs hold of its resource, and so spend each minute.
    in_use: int


def parse_budgets(text: str) -> Iterator[Budget]:
    for line in text.splitlines():
        if wall := _WALL.search(line):
            yield Budget(int(wall[2]) - float(wall[3]), int(wall[1]))
        if tres := _TRES.search(line):
            in_use = {name: int(used) for name, _, used in _AMOUNT.findall(tres[1])}
            for name, limit, used in _AMOUNT.findall(tres[2]):
                if limit != "N":
                    yield Budget(int(limit) - int(used), in_use.get(name, 0))
