"""What the command lines of ``atf gate`` and ``atf repro`` have in common."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from atf._errors import AtfError, UsageError

FORMATS = ("text", "json", "junit", "markdown")

_ARTIFACTS, _JUNIT = ("--atf-artifacts",), ("--junitxml", "--junit-xml")
_DEFAULT_ARTIFACTS = Path("atf-artifacts")


class BaselineInTheWay(UsageError):
    """The baseline is the record that this run would replace."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"This run would overwrite its baseline {path}, and the next would be compared with "
            "whatever it leaves. Name a gate-N/run.json or a copy, or give another --atf-artifacts."
        )
        self.path = path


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
        *_ARTIFACTS,
        type=Path,
        default=_DEFAULT_ARTIFACTS,
        metavar="DIR",
        help="for the report, the verdict in each format and the evidence (default: %(default)s)",
    )
    output.add_argument(
        "--format", choices=FORMATS, default="text", help="of standard output (default: text)"
    )
    output.add_argument(*_JUNIT, type=Path, metavar="FILE", help="also write JUnit XML there")
    parser.set_defaults(pytest_arguments=[])
    return parser


def judge(arguments: Sequence[str], command: Callable[[], int]) -> int:
    """Run a whole command line. However that ends, no earlier verdict is left to stand for it."""
    from atf._cli.artifacts import STATUS, Artifacts

    places = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flags in (_ARTIFACTS, _JUNIT, ("--baseline",)):
        places.add_argument(*flags, type=Path, nargs="?", action="append", default=[])
    places.add_argument("--merge", type=Path, nargs="*", action="extend", default=[])
    found = vars(places.parse_known_args(arguments)[0])
    given = {key: [path for path in paths if path] for key, paths in found.items()}
    folders = [
        Artifacts(directory, junit)
        for directory in given["atf_artifacts"] or [_DEFAULT_ARTIFACTS]
        for junit in given["junitxml"] or [None]
    ]
    earlier = [folder.stamp() for folder in folders]
    reason = "The command was refused, or ended before it ran a test."
    inputs = [*given["baseline"], *given["merge"]]
    try:
        return command()
    except AtfError as error:
        reason = f"Nothing ran. {error}"
        inputs += [error.path] if isinstance(error, BaselineInTheWay) else []
        raise
    except Exception:  # Python would exit 1, which here is a verdict on Slurm.
        sys.excepthook(*sys.exc_info())
        return STATUS["doubtful"]
    finally:
        for folder, stamp in zip(folders, earlier, strict=True):
            if folder.stamp() == stamp and not {"-h", "--help"}.intersection(arguments):
                folder.withdraw(reason, inputs)


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not re.fullmatch("[0-9]{1,9}", text.strip()) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"give a whole number from {least} to {most}")
        return int(text)

    return convert
