"""The clock of a process that lives in a sandbox."""

from __future__ import annotations

import os
from time import monotonic, sleep

from atf._backends.sandbox.slurm_files import LOG_DIR
from atf._backends.sandbox.warp import jumps, page
from atf._clock import Clock

_GLANCE = 0.01
_CONTROLLER_LOG = str(LOG_DIR / "slurmctld.log")


class SandboxClock(Clock):
    """Follows the warp, if any, and ends a pause when the controller has something to say."""

    #: Nobody else uses this controller.
    polling_share = 0.05

    def __init__(self) -> None:
        super().__init__()
        self._page = page.Page() if page.PATH.exists() else None
        self.rate = self._page.rate if self._page else 1.0
        self.jumps = self._jumps = jumps.Jumps(self.now) if jumps.PATH.exists() else None

    def skew(self) -> float:
        warped = self._page.skew_ns() if self._page else 0
        return (warped + (self._jumps.total_ns() if self._jumps else 0)) / 1e9

    def pause(self, seconds: float) -> bool:
        end, size = monotonic() + seconds, _log_size()
        while (left := end - monotonic()) > 0:
            sleep(min(left, _GLANCE))
            if _log_size() != size:
                return True
        return False


def _log_size() -> int | None:
    try:
        return os.stat(_CONTROLLER_LOG).st_size
    except OSError:
        return None
