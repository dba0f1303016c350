"""The rows that time whole runs of pytest."""

from __future__ import annotations

import os
import subprocess
from dataclasses import replace
from functools import partial
from statistics import median

from benchmarks import bare, cpu_shares
from benchmarks.bench import PYTEST, Bench, Figure, Timed
from benchmarks.timing import excess
from conformance.comparison import compare
from conformance.outcomes import Outcome, read_junit

_ONE_SRUN = """\
import atf

def test_srun():
    atf.require_slurm_running()
    assert atf.run_command_output("srun echo ran", fatal=True) == "ran\\n"
"""
_PLAIN_MODULE = "".join(f"def test_{number}(): pass\n" for number in range(10))
_ABSENT = Outcome("absent")


def one_srun(bench: Bench) -> Figure:
    module = ["test_one_srun"]
    (bench.suite / "tests/test_one_srun.py").write_text(_ONE_SRUN)
    rounds = [
        (
            bench.upstream("srun-upstream", module).check().seconds,
            bench.ours("srun", module).check().seconds,
            bare.one_srun(bench.runtime),
        )
        for _ in range(6)
    ][1:]  # The first fills caches.
    theirs, ours, floor = map(median, zip(*rounds, strict=True))
    return Figure(
        f"{theirs / ours:.1f} times: {ours:.2f} s against {theirs:.2f} s",
        theirs >= 4 * ours,
        [f"The floor is {floor:.2f} s, which would be {theirs / floor:.1f} times."],
    )


def serial(bench: Bench) -> Figure:
    return _beside_upstream(bench, bench.ours("sample", bench.sample.modules), 1.5)


def warp(bench: Bench) -> Figure:
    ours = bench.ours("sample-warped", bench.sample.modules, *bench.warped)
    figure = _beside_upstream(bench, ours, 6)
    module, seconds = ours.longest_module
    floor = f"{module} took {seconds:.1f} s."
    if module == "test_116_23":
        floor += f" Its floor is {bare.many_sruns(bench.runtime, bench.warp):.1f} s."
    return replace(figure, notes=[*figure.notes, floor])


def parallel(bench: Bench) -> Figure:
    estimate, ours = bench.upstream_sample.seconds * bench.sample.scale, bench.all_warped
    (module, seconds), cores = ours.longest_module, len(os.sched_getaffinity(0))
    servers, commands = ours.total(cpu_shares.SERVERS), ours.total(cpu_shares.COMMANDS)
    return Figure(
        f"{estimate / ours.seconds:.1f} times: {ours.seconds:.0f} s ({ours.cpu_seconds:.0f} "
        f"CPU-seconds) against an estimated {estimate:.0f} s",
        estimate >= 20 * ours.seconds,
        [
            f"{ours.passes} tests passed in {len(bench.modules)} modules. The estimate is "
            f"upstream's time for the sample, times {bench.sample.scale:.1f}.",
            f"The target allows {estimate / 20:.0f} s. {module} took {seconds:.0f} s, and the "
            f"CPU-seconds would fill {cores} cores for {ours.cpu_seconds / cores:.0f} s.",
            f"The floor is {servers / cores:.0f} s, for the {servers:.0f} CPU-seconds of the "
            f"servers and jobs. Commands took {commands:.0f}, and Python the rest.",
        ],
    )


def outcomes(bench: Bench) -> Figure:
    if bench.normal_junit:
        normal = read_junit(bench.normal_junit)
    else:
        normal = bench.everything("all").outcomes
    warped = bench.all_warped.outcomes
    pairs = {
        case: (normal.get(case, _ABSENT), warped.get(case, _ABSENT))
        for case in {**normal, **warped}
        if case.module in bench.modules
    }
    differences = [
        f"`{case}`: {without} at normal speed; {with_warp} with warp"
        for case, (without, with_warp) in sorted(pairs.items(), key=lambda pair: pair[0])
        if without.kind != with_warp.kind
    ]
    same = len(pairs) - len(differences)
    share = same / len(pairs)
    return Figure(
        f"{share:.1%}: {same} of {len(pairs)} tests", round(share, 3) >= 0.998, differences
    )


def testsuite(bench: Bench) -> Figure:
    run = bench.pytest("testsuite", [*PYTEST, "testsuite", *bench.warped, "-n", "auto"])
    broken = [f"`{c}` {o}" for c, o in run.outcomes.items() if o.kind in ("failed", "error")]
    measured = f"{run.seconds:.0f} s for {len(run.outcomes)} tests"
    return Figure(measured, run.seconds < 90 and not broken, broken)


def bystander(bench: Bench) -> Figure:
    suite = bench.directory / "bystander"
    suite.mkdir()
    (suite / "pytest.ini").touch()
    for number in range(10):
        (suite / f"test_{number}.py").write_text(_PLAIN_MODULE)

    run = partial(subprocess.run, cwd=suite, check=True, capture_output=True)
    cost = excess(partial(run, PYTEST), partial(run, [*PYTEST, "-p", "no:atf"]), rounds=101)
    return Figure(f"{cost * 1000:.0f} ms", cost <= 0.03)


def _beside_upstream(bench: Bench, ours: Timed, target: float) -> Figure:
    """A run that passes fewer tests than upstream's has missed, however fast it was."""
    theirs = bench.upstream_sample
    misses = compare(theirs.outcomes, ours.outcomes).misses
    ratio = theirs.seconds / ours.seconds
    return Figure(
        f"{ratio:.1f} times: {ours.seconds:.1f} s against {theirs.seconds:.1f} s",
        ratio >= target and not misses,
        [
            f"{ours.passes} tests passed, and {theirs.passes} under upstream's harness, in "
            f"{', '.join(bench.sample.modules)}.",
            *(f"`{case}` passed only under upstream's harness ({o})" for case, o in misses.items()),
        ],
    )
