"""A line of ``atf doctor``'s output."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

_WIDTH = 9


class Level(Enum):
    OK = "ok"
    #: Some tests will skip, but nothing is broken.
    NOTE = "note"
    HEALED = "healed"
    PROBLEM = "PROBLEM"


@dataclass(frozen=True)
class Finding:
    level: Level
    text: str
    remedy: str = ""

    def __str__(self) -> str:
        body = f"{self.text}\n{self.remedy}".strip().replace("\n", "\n" + " " * _WIDTH)
        return self.level.value.ljust(_WIDTH) + body
