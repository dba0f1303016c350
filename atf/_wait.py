"""The one polling loop, and the two kinds of wait that are built on it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from time import monotonic, sleep
from typing import TypeVar

from atf._clock import Clock
from atf._errors import WaitError

T = TypeVar("T")

#: Cluster seconds that a wait lasts unless told otherwise.
DEFAULT_TIMEOUT = 45.0

_FIRST_PAUSE = 0.005
_GROWTH = 1.5
# However many signs of change there are, a wait spends at most this share of its time asking,
# once it has used up an allowance of real seconds.
_MOST_ASKING = 0.15
_ALLOWANCE = 0.1
_HISTORY = 8


def polls(clock: Clock, timeout: float, interval: float | None = None) -> Iterator[float]:
    """Yield the cluster seconds elapsed: at once, after each pause, and last at the deadline.

    ``interval`` fixes the pause. Otherwise it grows, up to a multiple of what a poll costs, so
    that cheap polls stay frequent and a slow controller is asked less often.
    """
    start, real_start = clock.now(), monotonic()
    pause = asking = 0.0
    while True:
        elapsed, asked = clock.now() - start, monotonic()
        yield elapsed
        if elapsed >= timeout:
            return
        left = max(start + timeout - clock.now(), 0)
        if interval is not None:
            clock.sleep(min(interval, left))
            continue
        cost = monotonic() - asked
        asking += cost
        longest = min(clock.max_pause, max(left / clock.rate, min(left, cost)))
        debt = (asking - _ALLOWANCE) / _MOST_ASKING - (monotonic() - real_start)
        pause = max(min(max(pause * _GROWTH, cost), cost / clock.polling_share), _FIRST_PAUSE)
        if debt > 0:
            sleep(min(max(debt, pause), longest))
        elif clock.pause(min(pause, longest)):
            pause = 0


def wait_until(
    clock: Clock,
    probe: Callable[[], T],
    done: Callable[[T], object] = bool,
    *,
    wanted: str,
    timeout: float = DEFAULT_TIMEOUT,
    interval: float | None = None,
    describe: Callable[[T], str] = str,
    hopeless: Callable[[T], str | None] | None = None,
    context: Callable[[], str] | None = None,
) -> T:
    """Return the first value of ``probe`` that is ``done``, or raise ``WaitError``.

    ``wanted`` completes "Gave up waiting for ...". ``hopeless`` ends the wait early by returning
    why the outcome can no longer come. ``context`` adds lines to the error.
    """
    history = _History()
    for elapsed in polls(clock, timeout, interval):
        value = probe()
        if done(value):
            return value
        history.add(elapsed, describe(value))
        if hopeless and (why := hopeless(value)):
            raise history.error(f"Gave up waiting for {wanted}: {why}.", context)
    raise history.error(f"Gave up waiting for {wanted} after {timeout:g} s.", context)


def hold(
    clock: Clock,
    probe: Callable[[], T],
    good: Callable[[T], object] = bool,
    *,
    wanted: str,
    seconds: float,
    describe: Callable[[T], str] = str,
    context: Callable[[], str] | None = None,
) -> None:
    """Raise ``WaitError`` unless ``probe`` stays ``good`` for ``seconds``.

    ``wanted`` completes "Expected ... for 5 s".
    """
    history = _History()
    for elapsed in polls(clock, seconds):
        value = probe()
        history.add(elapsed, describe(value))
        if not good(value):
            headline = f"Expected {wanted} for {seconds:g} s, but that ended after {elapsed:.1f} s."
            raise history.error(headline, context)


def describe_function(function: object) -> str:
    """Such as ``the condition at test_x.py:12``."""
    if code := getattr(function, "__code__", None):
        return f"the condition at {os.path.basename(code.co_filename)}:{code.co_firstlineno}"
    return f"the condition {function!r}"


class _History:
    """What a wait saw, and from when."""

    def __init__(self) -> None:
        self._changes: list[tuple[float, str]] = []

    def add(self, elapsed: float, seen: str) -> None:
        if not self._changes or self._changes[-1][1] != seen:
            self._changes = [*self._changes[1 - _HISTORY :], (elapsed, seen)]

    def error(self, headline: str, context: Callable[[], str] | None) -> WaitError:
        lines = [headline]
        lines += [f"  from {elapsed:.1f} s: {seen}" for elapsed, seen in self._changes]
        if context:
            lines += [f"  {line}" for line in context().splitlines()]
        return WaitError("\n".join(lines))
