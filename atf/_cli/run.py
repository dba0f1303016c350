"""``atf run``: pytest with the recommended options."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

_RECOMMENDED = ("-ra", "-o", "xfail_strict=true")


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    commands.add_parser("run", help="run pytest, also on the suite in a Slurm checkout")


def run_pytest(arguments: Sequence[str]) -> int:
    """Become pytest. The user's options come last, and so win."""
    options = list(_RECOMMENDED)
    if suite := _upstream_suite(arguments):
        # Upstream's conftest.py would load upstream's atf. Those further down are the user's.
        options += ["--confcutdir", str(suite / "tests")]
    # `-m pytest` would put the current directory, perhaps with upstream's atf.py, on the path.
    script = "import sys; del sys.path[0]; import pytest; sys.exit(pytest.console_main())"
    os.execv(sys.executable, [sys.executable, "-c", script, *options, *arguments])


def _upstream_suite(arguments: Sequence[str]) -> Path | None:
    """The ``testsuite/python`` of the Slurm checkout that the tests are in, if any."""
    named = [Path(word.partition("::")[0]) for word in arguments if not word.startswith("-")]
    for path in [*filter(os.path.exists, named), Path()]:
        start = path.resolve()
        for folder in (start / "testsuite/python", start / "python", start, *start.parents):
            if folder.parts[-2:] == ("testsuite", "python") and (folder / "tests").is_dir():
                return folder
    return None
