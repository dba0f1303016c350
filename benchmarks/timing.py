"""Timing short actions against each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import median
from timeit import Timer


def medians(actions: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """The median seconds of each action, after one round to fill caches.

    They take turns, so that other load on the machine hits all alike.
    """
    timers = [Timer(action, setup="gc.enable()") for action in actions]
    samples = [[timer.timeit(1) for timer in timers] for _ in range(1 + rounds)]
    return list(map(median, zip(*samples[1:], strict=True)))
