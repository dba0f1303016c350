"""The ``atf`` command."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from atf._cli import run
from atf._cli.parser import Parser
from atf._errors import AtfError, UsageError

_USAGE = 2
_ENVIRONMENT = 3


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Our own errors exit 2 for wrong usage and 3 for anything else."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    status = _dispatch(arguments)
    if arguments[:1] == ["repro"] and "--bisect" in arguments:
        from atf._cli.repro import for_git

        return for_git(status)
    return status


def _dispatch(arguments: list[str]) -> int:
    try:
        if arguments[:1] == ["run"]:  # All that follows is pytest's, --help included.
            return run.run_pytest(arguments[1:])
        with _unwinding_on_signals():
            if arguments[:1] in (["gate"], ["repro"]):
                from atf._cli.judging import judge

                return judge(arguments, partial(_handle, arguments))
            return _handle(arguments)
    except AtfError as error:
        print(f"atf: {error}", file=sys.stderr)
        return _USAGE if isinstance(error, UsageError) else _ENVIRONMENT
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _handle(arguments: list[str]) -> int:
    try:
        options = _parse(arguments)
    except SystemExit as end:  # argparse has printed the help, or the mistake.
        if end.code not in (0, _USAGE):
            raise
        return _USAGE if end.code else 0
    status: int = options.handler(options)
    return status


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Have SIGTERM and SIGHUP end the command as Ctrl-C does, so that it cleans up."""
    pid = os.getpid()

    def end(number: int, _: object) -> None:
        if os.getpid() != pid:  # A fork must not clean up what is ours.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            return
        for each in endings:  # `timeout` sends two.
            signal.signal(each, lambda *_: None)
        raise SystemExit(128 + number)

    endings = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in endings:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in endings:
            signal.signal(number, signal.SIG_DFL)


def parser_of_commands() -> argparse.ArgumentParser:
    """The whole command line, from which the manual's reference is made too."""
    from atf._cli import (  # Not for `atf run`.
        doctor,
        gate,
        new,
        recovery,
        repro,
        shell,
        site,
        slurm,
    )

    parser: argparse.ArgumentParser = Parser(
        prog="atf", description="Integration tests of Slurm clusters."
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (run, gate, repro, site, new, shell, slurm, doctor, recovery):
        module.register(commands)
    return parser


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = parser_of_commands()
    options, rest = parser.parse_known_args(arguments, argparse.Namespace(words=arguments))
    if "pytest_arguments" in options:
        options.pytest_arguments = rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return options


class _ShowVersion(argparse.Action):
    """Unlike argparse's own, this looks the version up only when it is asked for."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"slurm-atf {version('slurm-atf')}")
        parser.exit()
