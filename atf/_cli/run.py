"""``atf run``: pytest with the recommended options."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from atf._checkout import existing_targets, find_suite

_RECOMMENDED = ("-ra", "-o", "xfail_strict=true")
_FOLDER_OPTIONS = (
    "--atf-slurm",
    "--atf-upgrade-from",
    "--atf-artifacts",
    "--atf-writable",
    "--atf-site",
)


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    commands.add_parser(
        "run",
        help="run pytest, also on the suite in a Slurm checkout",
        usage="%(prog)s [PATH...] [pytest options]",
        description="Run pytest with -ra and strict xfails. In a Slurm checkout, SchedMD's own "
        "harness is kept from loading.",
        add_help=False,
    )


def run_pytest(arguments: Sequence[str]) -> int:
    """Become pytest. The user's options come last, and so win."""
    sys.argv[:] = ["pytest", *_RECOMMENDED, *_checkout_options(arguments), *arguments]
    if sys.path[0] in ("", os.getcwd()):  # `python -m` put it there. It may hold upstream's atf.py.
        del sys.path[0]
    gc.disable()  # Importing makes no garbage, and looking for some takes a tenth of its time.
    import pytest

    gc.freeze()
    gc.enable()
    return pytest.console_main()


def _checkout_options(arguments: Sequence[str]) -> list[str]:
    words = [word for before, word in pairwise(["", *arguments]) if before not in _FOLDER_OPTIONS]
    suite = find_suite([*existing_targets(words), Path()])
    if not suite:
        return []
    # Upstream's conftest.py would load upstream's atf. Those further down are the user's.
    options = [f"--confcutdir={suite / 'tests'}"]
    if Path.cwd() in suite.parents and not any(map(_may_be_target, words)):
        options.append(str(suite))  # From above, pytest would miss the suite's tox.ini.
    return options


def _may_be_target(word: str) -> bool:
    """A mistyped path counts too, and so does a file of arguments."""
    return bool(existing_targets([word])) or word.startswith("@") or ".py" in word
