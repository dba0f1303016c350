"""Telling a pending job that will start from one that never will."""

from __future__ import annotations

import re
from time import monotonic

#: It only waits its turn.
_WAITING = re.compile(r"None|Resources|Priority|Prolog|BeginTime|Cleaning|Nodes.required")
#: Its own request is at fault.
_FOR_GOOD = re.compile(r"^Partition|PerJob|PerNode|QOSMin|NotAllowed|BadConstraints|Held")
#: Seconds for any other reason to pass. A limit may still count a job that has just ended.
_GRACE = 10


class Wait:
    """That of one job."""

    def __init__(self) -> None:
        self._since = monotonic()

    def is_hopeless(self, reason: str, *, others_run: bool = False) -> bool:
        if _FOR_GOOD.search(reason):
            return True
        if others_run or _WAITING.match(reason):
            self._since = monotonic()
        return monotonic() - self._since > _GRACE
