"""Where a test begins in a cluster's history. Every test pays for this, so it runs no command."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from atf._cluster.engine import Engine


class Window:
    """Opens now. A sandbox must be the one that this process lives in."""

    def __init__(self, engine: Engine) -> None:
        self.began = engine.clock.time()
        #: The inode and size of each log, by path. Any other log is cut by its time stamps.
        self.log_ends: dict[str, tuple[int, int]] = {}
        if directory := engine.backend.log_dir:
            with suppress(OSError), os.scandir(directory) as entries:
                self.log_ends = {e.path: (e.inode(), e.stat().st_size) for e in entries}
