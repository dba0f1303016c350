"""``atf doctor``: check this machine or a cluster, give remedies, and heal on request."""

from __future__ import annotations

import argparse
import math
import signal
import sys
from collections.abc import Iterator
from datetime import datetime
from textwrap import indent
from typing import NoReturn

from atf._cli import target
from atf._cli.findings import Finding, Level
from atf._clock import Clock
from atf._errors import AtfError, UsageError

_LONGEST_INTERVAL = 7 * 24 * 3600


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("doctor", help="check this machine or a cluster, and heal it")
    target.add_option(parser, "this machine, by starting a sandbox")
    parser.add_argument("--atf-slurm", "--slurm", metavar="SPEC", help="as for pytest")
    parser.add_argument("--heal", action="store_true", help="repair what consent allows")
    parser.add_argument(
        "--watch", type=_interval, metavar="SECONDS", help="check again at this interval, for ever"
    )
    parser.set_defaults(handler=_doctor)


def _interval(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= _LONGEST_INTERVAL:
        raise argparse.ArgumentTypeError(f"give seconds, up to a week's, such as 60, not {text!r}")
    return seconds


def _doctor(options: argparse.Namespace) -> int:
    if options.watch:
        return _watch(options)
    problems = 0
    for finding in _examine(options):
        print(finding, flush=True)
        problems += finding.level is Level.PROBLEM
    print(f"{problems} problem{'s' * (problems > 1)} found." if problems else "No problem found.")
    return target.PROBLEMS if problems else target.FINE


def _watch(options: argparse.Namespace) -> NoReturn:
    """Print a round only if it has news. Once it has begun, only a signal ends it."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(target.FINE))
    previous = None
    while True:
        try:
            news = [finding for finding in _examine(options) if finding.level is not Level.OK]
        except AtfError as error:
            if isinstance(error, UsageError) and previous is None:
                raise
            news = [Finding(Level.PROBLEM, str(error))]
        if news != previous or any(finding.level is Level.HEALED for finding in news):
            text = "\n".join(map(str, news)) or "No problem found."
            print(f"{datetime.now():%F %T}\n{indent(text, '  ')}", flush=True)
        previous = news
        Clock().sleep(options.watch)


def _examine(options: argparse.Namespace) -> Iterator[Finding]:
    from atf._cli import doctor_cluster, doctor_host

    name = options.atf_cluster or "sandbox"
    if not target.is_attached(name):
        yield from doctor_host.examine(name, options.atf_slurm, heal=options.heal)
        return
    with target.visiting(name, options.atf_slurm) as access:
        yield from doctor_cluster.examine(access, heal=options.heal)
