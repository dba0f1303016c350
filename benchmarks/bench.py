"""What the rows share: the options, scratch space, and timed runs of pytest."""

from __future__ import annotations

import re
import resource
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from time import perf_counter
from xml.etree import ElementTree

from atf._errors import EnvironmentFailure, UsageError
from atf._runtimes import Runtime
from benchmarks import cpu_shares, peer
from benchmarks.sample import Sample, read_seconds, stratified
from conformance.outcomes import Outcomes, read_junit, read_reference

PROJECT = Path(__file__).parents[1]
PYTEST = (sys.executable, "-m", "pytest")
ATF_RUN = (sys.executable, "-m", "atf", "run")

#: pytest's exit statuses for a run that reached its end.
_COMPLETE = (0, 1)


@dataclass(frozen=True)
class Figure:
    """A row's result."""

    measured: str
    met: bool
    #: Lines to print under the table.
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Timed:
    """One whole pytest process."""

    seconds: float
    junit: Path
    cpu_seconds: float = 0

    @cached_property
    def outcomes(self) -> Outcomes:
        return read_junit(self.junit)

    @property
    def passes(self) -> int:
        return sum(outcome.passed for outcome in self.outcomes.values())

    @property
    def longest_module(self) -> tuple[str, float]:
        """Its name, and the seconds of its tests."""
        seconds: Counter[str] = Counter()
        for case in ElementTree.parse(self.junit).iter("testcase"):
            for module in re.findall(r"\btest_\w+", case.attrib["classname"])[:1]:
                seconds[module] += float(case.attrib["time"])
        return seconds.most_common(1)[0]

    def total(self, name: str) -> float:
        """The sum of a property over all tests."""
        found = ElementTree.parse(self.junit).iterfind(f".//property[@name='{name}']")
        return sum(float(each.attrib["value"]) for each in found)

    def check(self) -> Timed:
        """Raise unless every test passed."""
        for case, outcome in self.outcomes.items():
            if not outcome.passed:
                raise EnvironmentFailure(f"{case} {outcome} (see {self.junit})")
        return self


@dataclass
class Bench:
    """Runs that several rows need are made once."""

    checkout: Path
    slurm: str
    runtime: Runtime
    warp: float
    strata: int
    #: For scratch copies, and each run's output and JUnit report.
    directory: Path
    reference_file: Path | None = None
    seconds_file: Path | None = None
    normal_junit: Path | None = None
    _numbers: count[int] = field(default_factory=count)

    @property
    def warped(self) -> list[str]:
        return [f"--atf-warp={self.warp:g}"]

    @cached_property
    def suite(self) -> Path:
        """A scratch copy of the checkout's ``testsuite/python``, which both harnesses run from."""
        copy = self.directory / "checkout"
        shutil.copytree(
            self.checkout / "testsuite",
            copy / "testsuite",
            ignore=shutil.ignore_patterns(".pytest_cache", "__pycache__"),
        )
        for entry in self.checkout.iterdir():  # Some tests compile against the source.
            if entry.name != "testsuite":
                (copy / entry.name).symlink_to(entry)
        return copy / "testsuite/python"

    @cached_property
    def modules(self) -> list[str]:
        """The reference modules. No other module of the checkout is ever run."""
        if not self.reference_file:
            raise UsageError("This row needs --reference.")
        return sorted({case.module for case in read_reference(self.reference_file)})

    @cached_property
    def sample(self) -> Sample:
        modules = self.modules
        assert self.reference_file
        path = self.seconds_file or self.reference_file.with_name("seconds.tsv")
        return stratified(read_seconds(path, modules), self.strata)

    @cached_property
    def upstream_sample(self) -> Timed:
        return self.upstream("sample-upstream", self.sample.modules)

    @cached_property
    def all_warped(self) -> Timed:
        return self.everything("all-warped", *self.warped)

    def upstream(self, name: str, modules: Sequence[str]) -> Timed:
        junit = self._report(name)
        arguments = [f"--junitxml={junit}", *_files(modules)]
        result = peer.run(self.runtime, self.checkout, self.suite, arguments)
        junit.with_suffix(".log").write_bytes(result.stdout_bytes + result.stderr_bytes)
        _require_complete(result.exit_code, junit)
        return Timed(result.duration, junit)

    def ours(self, name: str, modules: Sequence[str], *options: str) -> Timed:
        command = [*ATF_RUN, "--continue-on-collection-errors", *options, *_files(modules)]
        return self.pytest(name, command, self.suite)

    def everything(self, name: str, *options: str) -> Timed:
        """Run all reference modules side by side.

        They are given as their folder, since pytest lists that anew for each file it is given.
        """
        for file in (self.suite / "tests").glob("test_*.py"):
            if file.stem not in self.modules:
                file.unlink()
        plugin = ["-o", f"pythonpath={shlex.quote(str(PROJECT))}", "-p", cpu_shares.__name__]
        return self.ours(name, [], "tests", "-n", "auto", *plugin, *options)

    def pytest(self, name: str, command: Sequence[str], cwd: Path = PROJECT) -> Timed:
        """Time a run on the chosen Slurm. It has no cache, and so no earlier run's durations."""
        junit = self._report(name)
        options = [f"--atf-slurm={self.slurm}", f"--junitxml={junit}", "-p", "no:cacheprovider"]
        with junit.with_suffix(".log").open("wb") as log:
            start, cpu = perf_counter(), _cpu_of_children()
            status = subprocess.call([*command, *options], cwd=cwd, stdout=log, stderr=log)
            timed = Timed(perf_counter() - start, junit, _cpu_of_children() - cpu)
        _require_complete(status, junit)
        return timed

    def _report(self, name: str) -> Path:
        return self.directory / f"{next(self._numbers):02}-{name}.xml"


def _files(modules: Sequence[str]) -> list[str]:
    return [f"tests/{module}.py" for module in modules]


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _require_complete(status: int, junit: Path) -> None:
    if status not in _COMPLETE or not junit.exists():
        raise EnvironmentFailure(f"pytest exited {status} (see {junit.with_suffix('.log')})")
