"""Measure the speed targets beside SchedMD's harness, and print a Markdown table.

Exits 0 if every chosen row met its target, and 1 if not.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from atf._errors import AtfError, UsageError
from atf._runtimes import resolve
from benchmarks import files, sandbox, ssh, suites
from benchmarks.bench import Bench, Figure


class Row(NamedTuple):
    title: str
    target: str
    measure: Callable[[Bench], Figure]


ROWS = {
    "srun": Row(
        "A module with one `srun`, whole process", "4 times faster than upstream", suites.one_srun
    ),
    "serial": Row(
        "A sample of the reference, serial, normal clock", "1.5 times faster", suites.serial
    ),
    "warp": Row("The same with warp", "6 times faster", suites.warp),
    "parallel": Row(
        "All reference modules with warp and `-n auto`",
        "20 times faster than upstream's estimated serial time",
        suites.parallel,
    ),
    "outcomes": Row("Outcomes with warp against those without", "99.8% the same", suites.outcomes),
    "testsuite": Row("`testsuite/` with warp and `-n auto`", "under 90 s", suites.testsuite),
    "latency": Row("From an event to its wait returning, median", "50 ms", sandbox.latency),
    "overhead": Row("`run_command`'s cost over a bare subprocess", "5 ms", sandbox.overhead),
    "ssh": Row("One command over SSH", "no slower than OpenSSH with ControlMaster", ssh.ssh),
    "nodes": Row(
        "145 nodes idle; 1,000 nodes idle",
        "4 s; at most 10 times that, under 5 MB a node",
        sandbox.nodes,
    ),
    "log": Row(
        "Bookmark and search in a 2 GB log",
        "3 times the time of `grep -c`; under 100 MB",
        files.log,
    ),
    "config": Row(
        "Read and edit a config of 50,000 node lines", "1 s, linear in size", files.config
    ),
    "bystander": Row(
        "The plugin's cost to a suite that does not use it", "30 ms", suites.bystander
    ),
    "accounting": Row("Starting a cluster with accounting", "3 s", sandbox.accounting),
    "days": Row("Advancing the clock by 14 quiet days", "3 s", sandbox.quiet_days),
    "week": Row("Advancing it by a week of 200 jobs on 16 nodes", "60 s", sandbox.busy_week),
}
_VERDICTS = {True: "met", False: "missed"}


def main() -> int:
    parser = _parser()
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"There is no row {unknown[0]!r}. Choose from: {', '.join(ROWS)}")
    try:
        bench = _bench(options)
    except (AtfError, OSError) as error:
        parser.error(str(error))
    # Both harnesses get to keep their byte code, as on a developer's machine.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    _say(f"Output and reports of each run go to {bench.directory}")
    figures: dict[str, Figure | Exception] = {}
    try:
        for name in dict.fromkeys(options.rows or ROWS):
            figures[name] = _measure(name, bench)
    finally:
        print(_table(figures), _machine(bench), sep="\n\n")
    return int(any(isinstance(f, Exception) or f.met is False for f in figures.values()))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("checkout", type=_path, help="a checkout of Slurm's master branch")
    add("rows", nargs="*", default=[], metavar="row", help=f"default: all of {', '.join(ROWS)}")
    add("--reference", type=_path, metavar="TSV", help="names the modules that may be run")
    add("--seconds", type=_path, metavar="TSV", help="default: seconds.tsv beside the reference")
    add("--normal-junit", type=_path, metavar="XML", help="of all those modules, without warp")
    add("--slurm", default="26.05", metavar="SPEC", help="as for --atf-slurm (default: 26.05)")
    add("--warp", type=float, default=10, metavar="N", help="default: 10")
    add("--strata", type=int, default=8, metavar="N", help="modules in the sample (default: 8)")
    add("--output", type=_path, metavar="DIR", help="where to make the folder for runs' output")
    return parser


def _path(text: str) -> Path:
    if not os.path.exists(text):
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def _bench(options: argparse.Namespace) -> Bench:
    if not (options.checkout / "testsuite/python/tests").is_dir():
        raise UsageError(f"{options.checkout} is no Slurm checkout: it lacks testsuite/python.")
    if options.strata < 1:
        raise UsageError("--strata must be at least 1.")
    runtime = resolve(options.slurm)
    directory = Path(tempfile.mkdtemp(prefix="atf-benchmarks-", dir=options.output))
    directory.chmod(0o755)  # SlurmUser and jobs run the suite's scripts from there.
    return Bench(
        checkout=options.checkout,
        slurm=options.slurm,
        runtime=runtime,
        warp=options.warp,
        strata=options.strata,
        directory=directory,
        reference_file=options.reference,
        seconds_file=options.seconds,
        normal_junit=options.normal_junit,
    )


def _measure(name: str, bench: Bench) -> Figure | Exception:
    _say(f"{name} ...")
    start = perf_counter()
    try:
        figure = ROWS[name].measure(bench)
    except Exception as error:  # The other rows are still worth having.
        _say(f"{name}: not measured: {type(error).__name__}: {error}")
        return error
    _say(f"{name}: {figure.measured}: {_VERDICTS[figure.met]} [{perf_counter() - start:.0f} s]")
    for note in figure.notes:
        _say(f"  {note}")
    return figure


def _table(figures: dict[str, Figure | Exception]) -> str:
    lines, notes = ["| Benchmark | Measured | Target | Result |", "|---|---|---|---|"], [""]
    for name, figure in figures.items():
        title, target, _ = ROWS[name]
        if isinstance(figure, Exception):
            lines.append(f"| {title} | | {target} | not measured |")
            notes.append(f"- {name}: {' '.join(str(figure).split())}")
        else:
            lines.append(f"| {title} | {figure.measured} | {target} | {_VERDICTS[figure.met]} |")
            notes += [f"- {name}: {note}" for note in figure.notes]
    return "\n".join(lines + notes).rstrip()


def _machine(bench: Bench) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores ({next(iter(models), platform.machine())}), "
        f"{memory:.0f} GB, Linux {platform.release()}, Python {platform.python_version()}, "
        f"pytest {version('pytest')}, slurm-atf {version('slurm-atf')}, {bench.runtime}, "
        f"warp {bench.warp:g}."
    )


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
