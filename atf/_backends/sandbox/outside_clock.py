"""A sandbox's own clock, for the script that drives it from outside."""

from __future__ import annotations

import mmap
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from atf._backends.sandbox import init
from atf._backends.sandbox.clock import SandboxClock
from atf._backends.sandbox.warp import jumps, page
from atf._clock import Clock
from atf._errors import AtfError, EnvironmentFailure


class OutsideClock(Clock):
    """``root`` is where this process finds the sandbox's files. ``link`` leads to ``serve``."""

    def __init__(self, root: Path, link: Connection | None) -> None:
        super().__init__()
        file = root / page.PATH.relative_to("/")
        self._page = page.Page(path=file) if file.exists() else None
        self.rate = self._page.rate if self._page else 1.0
        self.jumps = self._jumps = _RemoteJumps(root, link) if link else None

    def skew(self) -> float:
        warped = self._page.skew_ns() if self._page else 0
        return (warped + (self._jumps.total_ns() if self._jumps else 0)) / 1e9


def serve(link: Connection) -> int:
    """Jump as told. Only a process inside the sandbox can tell when that is at rest."""
    init.detach("atf-clock", keep=link.fileno())
    own = SandboxClock().jumps
    with suppress(EOFError):
        while True:
            method, arguments = link.recv()
            try:
                link.send(getattr(own, method)(*arguments))
            except AtfError as error:
                link.send(error)
    return 0


class _RemoteJumps:
    def __init__(self, root: Path, link: Connection) -> None:
        with (root / jumps.PATH.relative_to("/")).open("rb") as file:
            self._jumped = memoryview(mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)).cast(
                "q"
            )
        self._link = link
        self._turn = threading.Lock()
        #: Answers that are yet to be read. Ctrl-C leaves one behind.
        self._owed = 0

    def total_ns(self) -> int:
        return self._jumped[0]

    def settle(self) -> None:
        self._call("settle")

    def step(self, most: float) -> bool:
        return bool(self._call("step", most))

    def _call(self, method: str, *arguments: object) -> Any:
        with self._turn:
            try:
                self._link.send((method, arguments))
                self._owed += 1
                while self._owed:
                    answer = self._link.recv()
                    self._owed -= 1
            except (EOFError, OSError):
                raise EnvironmentFailure("The sandbox has ended.") from None
        if isinstance(answer, AtfError):
            raise answer
        return answer
