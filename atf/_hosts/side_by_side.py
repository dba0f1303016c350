"""Doing one thing on several hosts, or several things on one, at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from atf._errors import EnvironmentFailure, Unavailable

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")

#: Fewer than the ten unfinished logins beyond which sshd, on a jump host, starts to refuse.
_PARALLEL = 8


def side_by_side(
    action: Callable[[_Item], _Answer], items: Iterable[_Item]
) -> dict[_Item, _Answer]:
    """Call ``action`` for each distinct item. A failure is raised once all calls have ended."""
    distinct = list(dict.fromkeys(items))
    if len(distinct) <= 1:
        return {item: action(item) for item in distinct}
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(_PARALLEL)
    try:
        futures = {item: pool.submit(action, item) for item in distinct}
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # After Ctrl-C, begin no more.
    return {item: future.result() for item, future in futures.items()}


def where_reachable(
    action: Callable[[_Item], _Answer], items: Iterable[_Item]
) -> dict[_Item, _Answer]:
    """As ``side_by_side``, less the items whose host is down or closed to us."""

    def attempt(item: _Item) -> list[_Answer]:
        try:
            return [action(item)]
        except (EnvironmentFailure, Unavailable):
            return []

    return {item: found[0] for item, found in side_by_side(attempt, items).items() if found}
