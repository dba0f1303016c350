"""The shared page from which every process of a sandbox computes the time."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path
from time import monotonic_ns

#: preload.c knows this path and this layout.
PATH = Path("/run/atf/clock")
# The rate; the monotonic nanoseconds at which the milliseconds below start; one word with the
# fast milliseconds granted so far in its upper half and the end of the last lease in its lower;
# and one with the milliseconds of slack.
_HEADER = struct.Struct("=dq")
_MILLISECOND = 1_000_000
_HALF = 32


def initial_content(rate: float) -> bytes:
    return _HEADER.pack(rate, monotonic_ns()) + bytes(16)


class Page:
    """A view of the page. Only init may write."""

    def __init__(self, *, writable: bool = False, path: Path = PATH) -> None:
        with path.open("r+b" if writable else "rb") as file:
            access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=access))
        self.rate: float
        self._origin: int
        self.rate, self._origin = _HEADER.unpack_from(memory)
        # Aligned, so that no reader sees half of an update.
        self._words = memory[_HEADER.size :].cast("Q")

    def skew_ns(self) -> int:
        """How far the sandbox is ahead of the host."""
        granted, end = divmod(self._words[0], 1 << _HALF)
        unused = max(end * _MILLISECOND - (monotonic_ns() - self._origin), 0)
        return int((self.rate - 1) * (granted * _MILLISECOND - unused))

    def lease(self, milliseconds: int) -> None:
        """Let the clock run fast from now for that long."""
        granted, end = divmod(self._words[0], 1 << _HALF)
        now = (monotonic_ns() - self._origin) // _MILLISECOND
        if (added := now + milliseconds - max(end, now)) > 0:
            self._words[0] = (granted + added) << _HALF | now + milliseconds

    def allow_slack(self, milliseconds: int) -> None:
        """Let a program's wait end up to that much real time late."""
        self._words[1] = milliseconds
