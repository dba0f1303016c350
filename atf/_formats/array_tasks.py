"""The indices of an array's tasks, of which there may be four million."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

_RANGE = re.compile(r"(\d+)(?:-(\d+))?(?::(\d+))?")


class TaskIds:
    """Read from text such as ``1,3-4``, or ``[0-8:2%3]`` with a step and a limit."""

    def __init__(self, text: str = "") -> None:
        found = _RANGE.findall(text.partition("%")[0])
        self._ranges = [range(int(a), int(z or a) + 1, int(step or 1)) for a, z, step in found]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._ranges)

    def __len__(self) -> int:
        return sum(map(len, self._ranges))

    def __contains__(self, index: object) -> bool:
        return isinstance(index, int) and any(index in each for each in self._ranges)
