"""Timing short actions. They take turns, so that other load on the machine hits all alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import median
from timeit import Timer

Action = Callable[[], object]


def medians(actions: Sequence[Action], rounds: int) -> list[float]:
    """The median seconds of each action."""
    return list(map(median, zip(*_take_turns(actions, rounds), strict=True)))


def excess(action: Action, base: Action, rounds: int) -> float:
    """The median seconds by which ``action`` outlasts ``base`` within a round.

    That still shows a difference which is smaller than the machine's drift from round to round.
    """
    return median(own - other for own, other in _take_turns([action, base], rounds))


def _take_turns(actions: Sequence[Action], rounds: int) -> list[list[float]]:
    """The seconds of each action in each round, after one to fill caches."""
    timers = [Timer(action, setup="gc.enable()") for action in actions]
    return [[timer.timeit(1) for timer in timers] for _ in range(1 + rounds)][1:]
