"""``python -m conformance CHECKOUT REFERENCE.tsv [options] [pytest options]``."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pytest import ExitCode

from atf._errors import AtfError, EnvironmentFailure, UsageError
from conformance import edition, running
from conformance.comparison import compare
from conformance.outcomes import Outcomes, format_reference, read_junit, read_reference

_MISSED, _USAGE, _ENVIRONMENT = 1, 2, 3
_COMPLETE = (ExitCode.OK, ExitCode.TESTS_FAILED, ExitCode.NO_TESTS_COLLECTED)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit 1 for too many misses, 2 for wrong usage, and 3 if the run could not be completed."""
    options, for_pytest = _parser().parse_known_args(arguments)
    try:
        reference = read_reference(options.reference)
        if not options.compare_only:
            outcomes = _run(options, reference, [word for word in for_pytest if word != "--"])
        elif options.junit:
            outcomes = read_junit(options.junit)
        else:
            raise UsageError("--compare-only needs the report of a run: add --junit FILE.")
        comparison = compare(reference, outcomes)
        print(comparison)
        if options.record:
            options.record.write_text(format_reference(outcomes), encoding="utf-8")
    except (AtfError, OSError) as error:
        print(f"conformance: {error}", file=sys.stderr)
        return _USAGE if isinstance(error, UsageError) else _ENVIRONMENT
    return _MISSED if len(comparison.misses) > options.allow_misses else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m conformance",
        description="Run the modules that a reference file names, and compare their outcomes.",
        epilog="Other options, given after the reference, go to pytest.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("checkout", help="a Slurm checkout, or debian:SUITE for the one in its source package")
    add("reference", type=Path, help="tab-separated columns module, test and outcome")
    add("--junit", type=Path, metavar="FILE", help="keep pytest's JUnit report there")
    add("--compare-only", action="store_true", help="run nothing, and read the --junit file")
    add("--allow-misses", type=_count, default=0, metavar="N", help="succeed with up to N misses")
    add("--record", type=Path, metavar="FILE", help="write the run's outcomes as a reference file")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected 0 or more, not {text!r}")
    return int(text)


def _run(options: argparse.Namespace, reference: Outcomes, for_pytest: list[str]) -> Outcomes:
    if options.checkout.startswith("debian:"):
        checkout = edition.checkout(options.checkout.removeprefix("debian:"))
        if not any(word.partition("=")[0] == "--atf-slurm" for word in for_pytest):
            for_pytest = [f"--atf-slurm={options.checkout}", *for_pytest]
    else:
        checkout = Path(options.checkout)
    files = running.module_files(checkout, (case.module for case in reference))
    with tempfile.TemporaryDirectory(prefix="conformance-") as scratch:
        junit = options.junit or Path(scratch, "junit.xml")
        junit.unlink(missing_ok=True)  # An earlier report must not pass for this run's.
        status = running.run_modules(files, junit, for_pytest)
        if status not in _COMPLETE:
            kind = UsageError if status == ExitCode.USAGE_ERROR else EnvironmentFailure
            raise kind(f"pytest stopped with status {status}, so nothing was compared.")
        return read_junit(junit)


if __name__ == "__main__":
    sys.exit(main())
