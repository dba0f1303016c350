"""The rows whose figures come from a test in ``probes.py``."""

from __future__ import annotations

from statistics import median
from xml.etree import ElementTree

from benchmarks.bench import PYTEST, Bench, Figure

#: The plugin's own properties that are not numbers.
_LABELS = ("slurm_version", "backend", "cluster")


def latency(bench: Bench) -> Figure:
    found = _probe(bench, "test_latency")
    events = {name: found[name] for name in ("job state", "node state", "log line")}
    measured = ", ".join(f"{name} {seconds * 1000:.0f} ms" for name, seconds in events.items())
    return Figure(measured, max(events.values()) <= 0.05)


def overhead(bench: Bench) -> Figure:
    found = _probe(bench, "test_overhead")
    plain, user = found["plain"] * 1000, found["user"] * 1000
    return Figure(f"{plain:.1f} ms; {user:.1f} ms with `user=`", max(plain, user) <= 5)


def nodes(bench: Bench) -> Figure:
    rounds = [[_probe(bench, f"test_nodes[{count}]") for count in (145, 1000)] for _ in range(3)]
    few, many = (median(run["seconds"] for run in runs) for runs in zip(*rounds, strict=True))
    megabytes = max(large["megabytes"] for _, large in rounds)
    return Figure(
        f"{few:.1f} s; {many:.1f} s ({many / few:.1f} times), {megabytes:.1f} MB a node",
        few <= 4 and many <= 10 * few and megabytes < 5,
    )


def accounting(bench: Bench) -> Figure:
    _probe(bench, "test_accounting")  # This one may have to fetch MariaDB.
    seconds = _probe(bench, "test_accounting")["seconds"]
    return Figure(f"{seconds:.1f} s", seconds <= 3)


def quiet_days(bench: Bench) -> Figure:
    seconds = median(_probe(bench, "test_quiet_days")["seconds"] for _ in range(3))
    return Figure(f"{seconds:.1f} s", seconds < 3)


def busy_week(bench: Bench) -> Figure:
    found = _probe(bench, "test_busy_week")
    measured = (
        f"{found['seconds']:.0f} s; each job's time in sacct is within {found['error']:.0f} s"
    )
    return Figure(measured, found["seconds"] < 60 and found["error"] <= 120)


def _probe(bench: Bench, test: str) -> dict[str, float]:
    command = [*PYTEST, f"benchmarks/probes.py::{test}", "-o", "junit_family=xunit1"]
    report = ElementTree.parse(bench.pytest(test, command).check().junit)
    values = {entry.attrib["name"]: entry.attrib["value"] for entry in report.iter("property")}
    return {name: float(value) for name, value in values.items() if name not in _LABELS}
