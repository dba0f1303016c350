"""The clock that every deadline and pause is measured on."""

from __future__ import annotations

from collections.abc import Callable

# Bound now, so that a test which patches ``time`` cannot move our deadlines.
from time import monotonic, sleep, time
from typing import Protocol

#: Real seconds. Keeps a slowed clock from nearing a deadline in ever smaller steps.
_SHORTEST_BLOCK = 0.002
#: Real seconds. Another thread may advance a clock that can jump.
_LONGEST_BLOCK = 0.05


class Jumping(Protocol):
    """Moves a clock forward, and knows what the cluster's processes wait for."""

    def settle(self) -> None:
        """Return once all that is due by now has been done."""

    def step(self, most: float) -> bool:
        """Go forward by up to ``most`` seconds, and settle. True if that set off some work."""


class Clock:
    """A cluster's time. This one is real; a warped one runs up to ``rate`` times faster."""

    rate = 1.0
    jumps: Jumping | None = None
    #: The share of its time that a long wait may spend asking, to notice its event sooner.
    polling_share = 0.005

    def __init__(self, max_pause: float = 0.5) -> None:
        #: The longest pause between two polls, in real seconds.
        self.max_pause = max_pause

    def skew(self) -> float:
        """The seconds by which the cluster is ahead of this machine."""
        return 0.0

    def now(self) -> float:
        """Cluster seconds since an arbitrary moment."""
        return self.skew() + monotonic()

    def time(self) -> float:
        """Cluster seconds since the epoch."""
        return self.skew() + time()

    def sleep(self, seconds: float) -> None:
        """Let that many cluster seconds pass."""
        self.wait(lambda real: sleep(real or 0), seconds)

    def wait(self, block: Callable[[float | None], object], timeout: float | None) -> bool:
        """Whether ``block``, which takes a real time-out, succeeds within that cluster time."""
        if timeout is None:
            return bool(block(None))
        end, left = self.now() + timeout, max(timeout, 0)
        longest = _LONGEST_BLOCK if self.jumps else left
        while not block(min(max(left / self.rate, min(left, _SHORTEST_BLOCK)), longest)):
            if (left := end - self.now()) <= 0:
                return False
        return True

    def pause(self, seconds: float) -> bool:
        """Rest for real seconds between two polls. True if a sign of change cut that short."""
        sleep(seconds)
        return False
