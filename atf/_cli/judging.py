"""What the command lines of ``atf gate`` and ``atf repro`` have in common."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path

from atf._errors import AtfError, UsageError

_Handler = Callable[[argparse.Namespace], int]

FORMATS = ("text", "json", "junit", "markdown")
#: By the tone of the verdict.
STATUS = {"good": 0, "bad": 1, "doubtful": 3}


def add_command(
    commands: argparse._SubParsersAction[argparse.ArgumentParser],
    name: str,
    summary: str,
    usage: str,
    statuses: str,
) -> argparse.ArgumentParser:
    """Add a command whose unknown arguments, test paths among them, are ``pytest_arguments``."""
    parser = commands.add_parser(
        name,
        help=summary,
        usage=usage,
        description=f"{summary.capitalize()}. Other options, such as -k, -m, -n and --atf-warp, "
        "go to pytest.",
        epilog=statuses,
        allow_abbrev=False,  # Or pytest's --co and --f... would be taken for ours.
    )
    output = parser.add_argument_group("output")
    output.add_argument(
        "--atf-artifacts",
        type=Path,
        default=Path("atf-artifacts"),
        metavar="DIR",
        help="for the report, the verdict in each format and the evidence (default: %(default)s)",
    )
    output.add_argument(
        "--format", choices=FORMATS, default="text", help="of standard output (default: text)"
    )
    output.add_argument(
        "--junitxml", "--junit-xml", type=Path, metavar="FILE", help="also write JUnit XML there"
    )
    parser.set_defaults(pytest_arguments=[])
    return parser


def never_failing_by_accident(handler: _Handler) -> _Handler:
    """Python exits 1 for a stray exception, which here would be a verdict on Slurm."""

    def guarded(options: argparse.Namespace) -> int:
        earlier = _last_verdict(options.atf_artifacts)
        try:
            return handler(options)
        except UsageError as error:
            if earlier and earlier == _last_verdict(options.atf_artifacts):
                stale = f"Nothing ran. The verdict in {options.atf_artifacts} is an earlier run's."
                raise UsageError(f"{error}\n{stale}") from None
            raise
        except AtfError:
            raise
        except Exception:
            sys.excepthook(*sys.exc_info())
            return STATUS["doubtful"]

    return guarded


def _last_verdict(artifacts: Path) -> int | None:
    """When it was written."""
    try:
        return (artifacts / "verdict.json").stat().st_mtime_ns
    except OSError:
        return None


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not re.fullmatch("[0-9]{1,9}", text.strip()) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"give a whole number from {least} to {most}")
        return int(text)

    return convert
