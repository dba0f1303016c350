"""Stand in for the conftest.py of a Slurm checkout."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

import pytest

from atf._checkout import existing_targets, find_suite, has_harness


def prepare(config: pytest.Config) -> None:
    """Make the suite's ``lib`` importable, or refuse a run that would load upstream's harness."""
    given = config.known_args_namespace.file_or_dir or config.getini("testpaths")
    suite = find_suite(existing_targets(given) or [Path()])
    if not suite:
        return
    if has_harness(suite) and _loads_conftest(config, suite):
        command = shlex.join(["atf", "run", *config.invocation_params.args])
        raise pytest.UsageError(
            f"{suite / 'conftest.py'} belongs to Slurm's own harness, which slurm-atf replaces.\n"
            f"Leave it out by running: {command}"
        )
    # Our atf is imported by now. Coming last, lib/atf.py loses in spawned processes too.
    sys.path.append(str(suite / "lib"))


def _loads_conftest(config: pytest.Config, folder: Path) -> bool:
    options = config.known_args_namespace
    return not options.noconftest and folder not in Path(options.confcutdir).resolve().parents
