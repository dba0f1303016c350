"""``atf repro``: does this build still have that bug?"""

from __future__ import annotations

import argparse
import re
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from atf._cli import judging
from atf._errors import UsageError

if TYPE_CHECKING:
    from atf._cli.builds import Choice

_UNTESTABLE = 125
_MOST_REPEATS = 1000
#: Whatever version a test asks for and whatever failure it expects, it is to run and fail.
_UNGUARDED = ("--atf-ignore-version", "--runxfail")
_NEXT = {
    "good": "Attach {report} to the ticket, or add --bundle FILE.tar.gz for one that runs again.",
    "bad": "Check the test and the builds against {report}. For a race, add --repeat N.",
    "doubtful": "Mend what is listed above, or narrow the tests with -k. The report is {report}.",
}


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = judging.add_command(
        commands,
        "repro",
        "say on which builds a test shows a bug",
        "%(prog)s PATH... --bad BUILD [--good BUILD] [options] [pytest options]\n"
        "       %(prog)s PATH... --atf-slurm SPEC [--bisect] [options] [pytest options]",
        "Exits 0 for reproduced, 1 for not reproduced or not fixed, 2 for wrong usage and 3 for "
        "inconclusive. With --bisect: 0 for bug absent, 1 for present and 125 for untestable.",
    )
    add = parser.add_argument
    several = partial(add, action="append", default=[])
    several("--bad", metavar="BUILD", help="has the bug: a SPEC or a cluster's name; repeat it")
    several("--good", metavar="BUILD", help="has the fix; repeat it, or leave it out")
    several("--atf-slurm", metavar="SPEC", help="a build of which nothing is expected; repeat it")
    several("--atf-cluster", metavar="NAME", help="where each SPEC runs (default: sandbox)")
    add("--bisect", action="store_true", help="test one build, for `git bisect run`")
    add("--expect", type=_expression, metavar="REGEX", help="the symptom; replaces the mark's")
    add(
        "--repeat",
        type=judging.whole_number(1, _MOST_REPEATS),
        default=1,
        metavar="N",
        help="run N times on each build, for the rate of a race",
    )
    add("--bundle", type=Path, metavar="PATH", help="a new folder, .tar.gz or .zip for the ticket")
    add(
        "--bundle-add",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="another file or folder that the test needs",
    )
    parser.set_defaults(handler=_repro)


def for_git(status: int) -> int:
    """``git bisect run`` would take the status for wrong usage or inconclusive as "bad"."""
    return _UNTESTABLE if 1 < status < 128 else status


def _expression(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty, and so would match every failure")
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"this is not a regular expression: {error}") from None
    return text


def _repro(options: argparse.Namespace) -> int:
    from atf._cli import bundle
    from atf._cli.series import Series
    from atf._report import ticket, validity

    choices, roles = _choices(options)
    bundle.check(options)
    judge = ticket.examine if options.bisect else partial(ticket.compare, roles=roles)
    series = Series(
        "repro", options, choices, lambda run: judge(run, options.expect, options.repeat), roles
    )
    with series.running():
        for index in range(len(choices)):
            for _ in range(options.repeat):
                build = series.test(index, *_UNGUARDED)
                if validity.troubles(build) or build.uncollected:
                    break
    status = series.announce({} if options.bisect or options.bundle else _NEXT)
    if options.bundle and not series.cancelled_by:
        print(bundle.write(series, options), file=sys.stderr)
    # Only a status from 128 on makes git stop.
    return 128 + series.cancelled_by if options.bisect and series.cancelled_by else status


def _choices(options: argparse.Namespace) -> tuple[list[Choice], list[str]]:
    """The builds, and what is expected of each: ``bad`` or ``good``, or nothing of any."""
    from atf._cli.builds import Chooser

    chooser = Chooser(options.pytest_arguments)
    slurms, clusters = options.atf_slurm, options.atf_cluster
    if not (options.bad or options.good):
        choices = chooser.matrix(slurms, clusters)
        if options.bisect and choices[1:]:
            raise UsageError("--bisect tests one build. Give one --atf-slurm and --atf-cluster.")
        if not (options.bisect or slurms or clusters):
            raise UsageError("Give --bad BUILD, or --atf-slurm SPEC for each build to try.")
        return choices, []
    if options.bisect:
        raise UsageError("--bisect tests one build. Give it as --atf-slurm, not --bad or --good.")
    if not options.bad:
        raise UsageError("A pass on a good build proves nothing by itself. Give --bad BUILD too.")
    for flag, values in (("--atf-slurm", slurms), ("--atf-cluster", clusters)):
        if len(set(values)) > 1:
            raise UsageError(f"Beside --bad, {flag} takes one value. Repeat --bad or --good.")
    slurm, cluster = next(iter(slurms), None), next(iter(clusters), None)
    words = [(role, word) for role in ("bad", "good") for word in vars(options)[role]]
    builds = dict.fromkeys((role, chooser.one(word, slurm, cluster)) for role, word in words)
    if cluster is not None and all(choice.cluster != cluster for _, choice in builds):
        raise UsageError(f"The builds are clusters already. Leave out --atf-cluster {cluster}.")
    return [choice for _, choice in builds], [role for role, _ in builds]
