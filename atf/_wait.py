"""The one polling loop, and the two kinds of wait that are built on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from time import monotonic, sleep
from typing import TypeVar

from atf._clock import Clock
from atf._errors import WaitError

T = TypeVar("T")

#: Cluster seconds that a wait lasts unless told otherwise.
DEFAULT_TIMEOUT = 45.0

# A pause is this share of the time waited so far: an event is noticed at most a tenth late,
# and a long wait does not flood the controller.
_BACKOFF = 0.1
_MIN_PAUSE = 0.005
_HISTORY = 8


def polls(
    clock: Clock, timeout: float, interval: float | None = None, *, window: bool = False
) -> Iterator[float]:
    """Yield the cluster seconds elapsed: at once, after each pause, and last at the deadline.

    ``interval`` fixes the pause. A ``window`` is meant to run out, so unlike a time-out it gets
    no allowance for a slow machine.
    """
    start = monotonic()
    limit = timeout / clock.rate if window else clock.limit(timeout)
    while True:
        elapsed = monotonic() - start
        yield elapsed * clock.rate
        if elapsed >= limit:
            return
        if interval is None:
            pause = min(max(elapsed * _BACKOFF, _MIN_PAUSE), clock.max_pause)
        else:
            pause = interval / clock.rate
        sleep(max(min(pause, start + limit - monotonic()), 0))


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
    __tracebackhide__ = True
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
    __tracebackhide__ = True
    history = _History()
    for elapsed in polls(clock, seconds, window=True):
        value = probe()
        history.add(elapsed, describe(value))
        if not good(value):
            headline = f"Expected {wanted} for {seconds:g} s, but that ended after {elapsed:.1f} s."
            raise history.error(headline, context)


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
