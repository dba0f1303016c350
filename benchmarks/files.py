"""The rows for a very large log and a very large config."""

from __future__ import annotations

import re
import subprocess
import tempfile
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

from atf import ConfigFile
from atf._backends.base import SLURMCTLD
from atf._clock import Clock
from atf._cluster.read.logs.bookmark import Bookmark
from atf._cluster.read.logs.files import LogFiles
from atf._cluster.read.logs.follow import Follower
from atf._hosts.local import LocalHost
from benchmarks.bench import Bench, Figure
from benchmarks.timing import medians

_LOG_BYTES = 2 << 30
_LOG_LINE = b"[2025-01-31T09:00:00.123] sched: Allocate JobId=1234 NodeList=node[1-2] #CPUs=2\n"
_NODE_LINES = 50_000


def log(bench: Bench) -> Figure:
    with get_context("spawn").Pool(1) as pool:  # A new process, whose peak is this row's alone.
        before, after, grep, peak = pool.apply(_search, [bench.directory])
    return Figure(
        f"{before * 1000:.0f} ms with the 2 GB before the mark; {after:.2f} s with them after it, "
        f"which is {after / grep:.1f} times grep's {grep:.2f} s; {peak:.0f} MB",
        before < after / 10 and after <= 3 * grep and peak < 100,
    )


def config(bench: Bench) -> Figure:
    files = [_write_config(bench.directory, size) for size in (_NODE_LINES, _NODE_LINES // 4)]
    whole, quarter = medians([partial(_edit, file) for file in files], rounds=3)
    growth = whole / quarter
    return Figure(f"{whole:.2f} s, {growth:.1f} times that of a quarter", whole <= 1 and growth < 6)


def _search(directory: Path) -> tuple[float, float, float, float]:
    """The seconds to find a line with the bulk before the mark, after it, and by grep; peak MB."""
    with tempfile.NamedTemporaryFile(dir=directory, suffix=".log", buffering=0) as file:
        early = [_bookmark(file.name) for _ in range(4)]
        block = _LOG_LINE * 10_000
        for _ in range(_LOG_BYTES // len(block)):
            file.write(block)
        start = perf_counter()
        late = _bookmark(file.name)
        file.write(b"needle\n")
        late.wait_for("needle")
        before = perf_counter() - start
        count = partial(subprocess.run, ["grep", "-c", "needle", file.name], capture_output=True)
        after, grep = medians([lambda: early.pop().wait_for("needle"), count], rounds=3)
    (peak,) = re.findall(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return before, after, grep, int(peak) / 1024


def _bookmark(path: str) -> Bookmark:
    host = LocalHost()
    host.admin = None
    return Bookmark(SLURMCTLD, Follower(LogFiles(host, path)), Clock())


def _write_config(directory: Path, size: int) -> Path:
    path = directory / f"slurm-{size}.conf"
    lines = (f"NodeName=node{n} CPUs=64 RealMemory=256000 Gres=gpu:8\n" for n in range(size))
    path.write_text(f"ClusterName=big\n{''.join(lines)}PartitionName=all Nodes=ALL\n")
    return path


def _edit(path: Path) -> None:
    file = ConfigFile(path)
    cpus = int(file.nodes()["node1000"]["cpus"])
    file.set("KillWait", cpus)
    file.set_node("node1000", CPUs=cpus + 1)
    file.save()
