"""Find SchedMD's test suite, whose own harness must stay out of a run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path


def find_suite(targets: Iterable[Path]) -> Path | None:
    """The ``testsuite/python``, or renamed copy of it, that holds a target or lies below one."""
    for target in targets:
        start = Path(os.path.realpath(target))
        for folder in (start / "testsuite/python", start / "python", start, *start.parents):
            usual = folder.parts[-2:] == ("testsuite", "python")
            if os.path.isdir(folder / "tests") and (usual or has_harness(folder)):
                return folder
    return None


def has_harness(suite: Path) -> bool:
    """Whether upstream's library is there, and the conftest.py that depends on it."""
    return os.path.isfile(suite / "lib/atf.py") and os.path.isfile(suite / "conftest.py")


def existing_targets(words: Iterable[str]) -> list[Path]:
    """The folders and Python files that pytest's arguments name."""
    paths = (word.partition("::")[0] for word in words if word and not word.startswith("-"))
    return [
        Path(path)
        for path in paths
        if os.path.isdir(path) or (path.endswith(".py") and os.path.isfile(path))
    ]
