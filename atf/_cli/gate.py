"""``atf gate``: may this build ship?"""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from atf._cli import judging
from atf._errors import UsageError

if TYPE_CHECKING:
    from atf._report.record import Run

_NEXT = {
    "good": "{record} can serve as a baseline. The report is {report}.",
    "bad": "Read the failures in {report}. Accept one under known_failures in a --policy.",
    "doubtful": "Mend what is listed above, and run the gate again. The report is {report}.",
}


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = judging.add_command(
        commands,
        "gate",
        "say whether one or more builds may ship",
        "%(prog)s PATH... [--policy FILE] [options] [pytest options]\n"
        "       %(prog)s --merge DIR... [--policy FILE] [options]",
        "Exits 0 for pass, 1 for fail, 2 for wrong usage and 3 for inconclusive.",
    )
    parser.add_argument(
        "--policy", type=Path, metavar="FILE", help="required tests, known failures, allowed skips"
    )
    for flag, value_name in (("--atf-slurm", "SPEC"), ("--atf-cluster", "NAME")):
        parser.add_argument(
            flag, action="append", default=[], metavar=value_name, help="repeat it for a matrix"
        )
    parser.add_argument(
        "--baseline", type=Path, metavar="PATH", help="an earlier run.json to compare with"
    )
    parser.add_argument(
        "--reruns",
        type=judging.whole_number(0, 10),
        metavar="N",
        help="run failed tests again on a fresh cluster, up to N times (default: 0)",
    )
    parser.add_argument(
        "--merge",
        type=Path,
        nargs="+",
        action="extend",
        metavar="DIR",
        help="run nothing, and judge the --atf-artifacts of each --atf-shard as one suite",
    )
    parser.set_defaults(handler=_gate)


def _gate(options: argparse.Namespace) -> int:
    from atf._cli.builds import Chooser
    from atf._cli.merge import merge
    from atf._cli.series import Series
    from atf._report import gate, policy

    rules = policy.load(options.policy) if options.policy else policy.Policy()
    reruns = rules.reruns if options.reruns is None else options.reruns
    rules = replace(rules, baseline=options.baseline or rules.baseline, reruns=reruns)
    baseline = _baseline(rules.baseline, options.atf_artifacts)
    if options.merge:
        return merge(options, rules, baseline, _NEXT)
    choices = Chooser(options.pytest_arguments).matrix(options.atf_slurm, options.atf_cluster)
    series = Series("gate", options, choices, lambda run: gate.judge(run, rules, baseline))
    with series.running():
        for index in range(len(choices)):
            build = series.test(index, "--continue-on-collection-errors")
            for _ in range(reruns):
                if failed := gate.worth_rerunning(build, rules):
                    build = series.test(index, "--continue-on-collection-errors", only=failed)
    return series.announce(_NEXT)


def _baseline(path: Path | None, artifacts: Path) -> Run | None:
    from atf._report import storage

    if path is None:
        return None
    if path.resolve() in (artifacts.resolve(), artifacts.resolve() / storage.RECORD):
        raise judging.BaselineInTheWay(path)
    run = storage.read(path)
    outcomes = {case.outcome for build in run.builds for case in build.tests}
    if run.interrupted or "passed" not in outcomes:
        flaw = "was cancelled" if run.interrupted else "has no test that passed"
        raise UsageError(f"The baseline {path} {flaw}. Use the record of a finished, good run.")
    return run
