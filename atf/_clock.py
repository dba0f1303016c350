"""The clock that every deadline and pause is measured on."""

from __future__ import annotations

from dataclasses import dataclass

# Bound now, so that a test which patches ``time`` cannot move our deadlines.
from time import monotonic, sleep


@dataclass(frozen=True)
class Clock:
    """A cluster's time, which passes ``rate`` times faster than real time."""

    rate: float = 1.0
    #: The longest pause between two polls, in real seconds.
    max_pause: float = 0.5

    def now(self) -> float:
        """Cluster seconds since an arbitrary moment."""
        return monotonic() * self.rate

    def sleep(self, seconds: float) -> None:
        """Let that many cluster seconds pass."""
        sleep(max(seconds, 0) / self.rate)

    def limit(self, timeout: float) -> float:
        """The real seconds to allow for a time-out given in cluster seconds."""
        return timeout / self.rate
