"""Run testsuite/ again and again with warp while every core is kept busy, and count failures.

Exits 0 if fewer than 1 in 1,000 test runs failed. Ctrl-C ends it with the count so far.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from benchmarks.bench import ATF_RUN, PROJECT
from conformance.outcomes import read_junit

#: It ends with its parent, however that ends.
_SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"
_AIM = 1 / 1000


class Round(NamedTuple):
    folder: Path
    slurm: str
    status: int
    seconds: float


class Tally:
    def __init__(self) -> None:
        self.rounds = self.runs = 0
        self.failures: Counter[str] = Counter()

    def add(self, slurm: str, junit: Path, status: int) -> list[str]:
        """Count a round, and return its failures. A test that skipped did not run."""
        outcomes = read_junit(junit) if junit.exists() else {}
        failed = [str(case) for case, o in outcomes.items() if o.kind in ("failed", "error")]
        if status and not failed:
            failed = [f"pytest exited {status}"]
        self.rounds += 1
        self.runs += sum(outcome.kind != "skipped" for outcome in outcomes.values())
        self.failures.update(f"{name} on {slurm}" for name in failed)
        return failed

    def __str__(self) -> str:
        total = f"{self.failures.total()} failures in {self.runs} test runs, {self.rounds} rounds."
        return "\n".join([total, *(f"{n} x {name}" for name, n in self.failures.most_common())])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.flakes", description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=100, metavar="N", help="default: 100")
    add("--at-once", type=int, default=1, metavar="N", help="rounds side by side (default: 1)")
    add("--slurm", action="append", metavar="SPEC", help="several take turns (default: 26.05)")
    add("--warp", type=float, default=10, metavar="N", help="default: 10")
    add("--output", type=Path, metavar="DIR", help="where to make the folder for failed rounds")
    add("tests", nargs="*", default=["testsuite"], help="default: testsuite")
    options = parser.parse_args()
    if min(options.rounds, options.at_once) < 1:
        parser.error("--rounds and --at-once must be at least 1.")
    if options.output and not options.output.is_dir():
        parser.error(f"--output {options.output} is no folder.")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    directory = Path(tempfile.mkdtemp(prefix="atf-flakes-", dir=options.output)).resolve()
    print(f"The output and evidence of each round that fails stay in {directory}", flush=True)
    tally, arguments = Tally(), [*options.tests, f"--atf-warp={options.warp:g}", "-n", "auto"]
    builds = enumerate(islice(cycle(options.slurm or ["26.05"]), options.rounds), start=1)
    with _every_core_busy(), ThreadPoolExecutor(options.at_once) as pool:
        rounds = [
            pool.submit(_run_round, directory / f"{number:03}", slurm, arguments)
            for number, slurm in builds
        ]
        with suppress(KeyboardInterrupt):
            for ended in as_completed(rounds):
                _count(ended.result(), tally)
        pool.shutdown(cancel_futures=True)
    print(tally)
    return int(tally.failures.total() >= _AIM * tally.runs)


def _run_round(folder: Path, slurm: str, arguments: Sequence[str]) -> Round:
    folder.mkdir()
    junit, start = folder / "junit.xml", monotonic()
    own = [f"--atf-slurm={slurm}", f"--junitxml={junit}", f"--atf-artifacts={folder / 'evidence'}"]
    with (folder / "output.txt").open("wb") as log:
        status = subprocess.call([*ATF_RUN, *arguments, *own], cwd=PROJECT, stdout=log, stderr=log)
    return Round(folder, slurm, status, monotonic() - start)


def _count(ended: Round, tally: Tally) -> None:
    failed = tally.add(ended.slurm, ended.folder / "junit.xml", ended.status)
    if not failed:
        shutil.rmtree(ended.folder)
    verdict = f"{', '.join(failed) or 'passed'} ({tally.runs} test runs so far)"
    print(f"{ended.folder.name} on {ended.slurm}, {ended.seconds:.0f} s: {verdict}", flush=True)


@contextmanager
def _every_core_busy() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN]))
            stack.callback(spinner.kill)
        yield


if __name__ == "__main__":
    sys.exit(main())
