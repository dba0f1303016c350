"""The ``atf`` command."""

from __future__ import annotations

import argparse
import signal
import sys
from collections.abc import Sequence

from atf._cli import doctor, recovery, run, shell, slurm
from atf._errors import AtfError, UsageError

_USAGE = 2
_ENVIRONMENT = 3


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Our own errors exit 2 for wrong usage and 3 for anything else."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    parser = argparse.ArgumentParser(prog="atf", description="Integration tests of Slurm clusters.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (run, shell, slurm, doctor, recovery):
        module.register(commands)
    try:
        if arguments[:1] == ["run"]:  # All that follows is pytest's, --help included.
            return run.run_pytest(arguments[1:])
        options = parser.parse_args(arguments)
        status: int = options.handler(options)
    except AtfError as error:
        print(f"atf: {error}", file=sys.stderr)
        return _USAGE if isinstance(error, UsageError) else _ENVIRONMENT
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status
