"""Measurements that must be made from inside a test. ``sandbox.py`` runs each on its own."""

from __future__ import annotations

import os
import random
import re
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from time import perf_counter, sleep

import pytest

import atf
from benchmarks.timing import medians

Record = Callable[[str, object], None]

_EVENTS = 9
_HOUR, _WEEK = 3600, 7 * 86400


def test_latency(slurm: atf.Cluster, record_property: Record) -> None:
    delays = random.Random(0)
    node = slurm.nodes.names[0]

    def job_state() -> tuple[str, Callable[[], object]]:
        job = slurm.jobs.submit("true", hold=True)
        return f"scancel {job.id}", partial(job.wait_for, "CANCELLED")

    def node_state() -> tuple[str, Callable[[], object]]:
        drain = f"scontrol update nodename={node} state=drain reason=benchmark"
        return drain, partial(slurm.nodes.wait_for, node, "DRAIN")

    def log_line() -> tuple[str, Callable[[], object]]:
        return "scontrol setdebug info", partial(slurm.logs.bookmark().wait_for, "debug level")

    def latency(command: str, wait: Callable[[], object]) -> float:
        def cause() -> float:
            sleep(delays.uniform(0.2, 1))
            start = perf_counter()
            slurm.run(command.split(), user="root")
            return start

        with ThreadPoolExecutor() as pool:
            caused = pool.submit(cause)
            wait()
            noticed = perf_counter()
        slurm.run(f"scontrol update nodename={node} state=undrain", user="root", check=False)
        return noticed - caused.result()

    for event in (job_state, node_state, log_line):
        name = event.__name__.replace("_", " ")
        record_property(name, median(latency(*event()) for _ in range(_EVENTS)))


def test_overhead(record_property: Record) -> None:
    ways: list[Callable[[], object]] = [
        partial(subprocess.run, "/bin/true", shell=True, capture_output=True, check=True),
        partial(atf.run_command, "/bin/true", fatal=True),
        partial(atf.run_command, "/bin/true", fatal=True, user="slurm"),
    ]
    bare, plain, other_user = medians(ways, rounds=200)
    record_property("plain", plain - bare)
    record_property("user", other_user - bare)


@pytest.mark.parametrize("count", [145, 1000])
def test_nodes(count: int, record_property: Record) -> None:
    start = perf_counter()
    atf.require_nodes(count)
    atf.require_slurm_running()
    record_property("seconds", perf_counter() - start)
    assert atf.run_command_output("sinfo -h -t idle -o %D").split() == [str(count)]
    rollups = "for p in $(pgrep '^(slurm|munged)'); do cat /proc/$p/smaps_rollup; done"
    sizes = re.findall(r"^Pss: +(\d+) kB", atf.run_command_output(rollups, user="root"), re.M)
    assert len(sizes) > count
    record_property("megabytes", sum(map(int, sizes)) / 1024 / count)


def test_accounting(record_property: Record) -> None:
    start = perf_counter()
    atf.require_accounting()
    atf.require_slurm_running()
    assert "normal" in atf.get_qos()
    record_property("seconds", perf_counter() - start)


def _real_seconds() -> float:
    """In a module that advances the clock, ``time`` follows it."""
    return os.times().elapsed


@pytest.mark.slurm(nodes=2, accounting=True, clock=True)
def test_quiet_days(slurm: atf.Cluster, record_property: Record) -> None:
    job = slurm.jobs.submit("sleep infinity", time="14-0").wait_for("RUNNING")
    start = _real_seconds()
    slurm.clock.advance(days=14, minutes=1)
    job.wait_for("TIMEOUT")
    record_property("seconds", _real_seconds() - start)


@pytest.mark.slurm(nodes=16, accounting=True, clock=True)
def test_busy_week(slurm: atf.Cluster, record_property: Record) -> None:
    chance = random.Random(0)
    lengths = [chance.randrange(_HOUR, 10 * _HOUR) for _ in range(200)]
    jobs = [
        slurm.jobs.submit(f"sleep {n}", nodes=chance.randint(1, 3), exclusive=True, time=n // 50)
        for n in lengths
    ]
    start = _real_seconds()
    slurm.clock.advance(seconds=_WEEK)
    record_property("seconds", _real_seconds() - start)
    assert [job.state for job in jobs] == ["COMPLETED"] * len(jobs)
    took = (int(slurm.accounting.records(job, "ElapsedRaw")[0]["ElapsedRaw"]) for job in jobs)
    record_property("error", max(abs(a - b) for a, b in zip(took, lengths, strict=True)))
