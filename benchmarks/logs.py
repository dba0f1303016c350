"""Bookmarking and searching a 2 GB log.

python benchmarks/logs.py DIRECTORY

The log is written to DIRECTORY, and removed again.
"""

from __future__ import annotations

import resource
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from atf._backends.base import SLURMCTLD
from atf._clock import Clock
from atf._cluster.logs_bookmark import Bookmark
from atf._cluster.logs_files import LogFiles
from atf._cluster.logs_follow import Follower
from atf._hosts.local import LocalHost

LINE = b"[2025-01-31T09:00:00.123] sched: Allocate JobId=1234 NodeList=node[1-2] #CPUs=2\n"


def measure(directory: Path, size: int = 2 << 30) -> dict[str, float]:
    """The seconds to find a line with the bulk before the mark and after it, and the peak MB."""
    with tempfile.NamedTemporaryFile(dir=directory, suffix=".log", buffering=0) as log:
        early = _bookmark(log.name)
        block = LINE * 10_000
        for _ in range(size // len(block)):
            log.write(block)
        start = perf_counter()
        late = _bookmark(log.name)
        log.write(b"needle\n")
        late.wait_for("needle")
        middle = perf_counter()
        early.wait_for("needle")
        end = perf_counter()
    return {
        "seconds, 2 GB before the mark": middle - start,
        "seconds, 2 GB after the mark": end - middle,
        "peak MB of the process": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def _bookmark(path: str) -> Bookmark:
    host = LocalHost()
    host.admin = None
    return Bookmark(SLURMCTLD, Follower(LogFiles(host, path)), Clock())


if __name__ == "__main__":
    for name, figure in measure(Path(sys.argv[1])).items():
        print(f"{name:32}{figure:.2f}")
