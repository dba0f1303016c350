"""testsuite.conf, and the layout of the test suite that a module belongs to."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from atf._errors import UsageError

_VARIABLE = "SLURM_TESTSUITE_CONF"
_MAX_BYTES = 2**20
_SETTING = re.compile(r"^[ \t]*(\w+)[ \t]*=(.*?)(?:[ \t]#.*)?$", re.MULTILINE)


@dataclass(frozen=True)
class Suite:
    """Where a test suite keeps its files. None of them has to exist."""

    #: Holds ``tests``, ``scripts``, ``lib``, ``check`` and ``data``.
    python_dir: Path
    settings_file: Path
    #: From testsuite.conf, by lower-case key.
    settings: dict[str, str]

    @classmethod
    def of(cls, module: Path | None, root: Path) -> Suite:
        """The suite around ``module``, or else the one that would be in the project's ``root``."""
        above = module.parents if module else (root, *root.parents)
        python_dir = next(filter(_is_python_dir, above), root / "testsuite" / "python")
        if named := os.environ.get(_VARIABLE):
            file = root / named
        else:
            file = python_dir.parent / "testsuite.conf"
        return cls(python_dir, file, read_settings(file) if named or file.exists() else {})

    @cached_property
    def keeps_jobs(self) -> bool:
        """Whether it is part of Slurm 24.11 or older, where jobs lasted until a module's end."""
        try:
            meta = (self.python_dir.parent.parent / "META").read_text(errors="replace")
        except OSError:
            return False
        major = re.search(r"^\s*Major:\s*(\d+)", meta, re.MULTILINE)
        return bool(major and int(major[1]) <= 24)

    @cached_property
    def awaits_any_step(self) -> bool:
        """Whether it is from before ``wait_for_step`` had a ``state``, and any would do.

        No release marks that change, but the suites that have it no longer have this source.
        """
        return self.keeps_jobs or (self.python_dir / "scripts/spank_fail_test.c").exists()


def read_settings(path: Path) -> dict[str, str]:
    """The ``Key=value`` lines of a testsuite.conf, with ``${prefix}`` expanded."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. Correct or unset {_VARIABLE}."
        ) from None
    if len(data) > _MAX_BYTES or b"\0" in data:
        raise UsageError(f"{path} is no testsuite.conf, which is UTF-8 text of at most 1 MiB.")
    text = "\n".join(data.decode("utf-8-sig", "surrogateescape").splitlines())
    values = {key.lower(): value.strip().strip("\"'") for key, value in _SETTING.findall(text)}
    prefix = values.get("slurminstalldir", "/usr/local")
    return {key: value.replace("${prefix}", prefix) for key, value in values.items()}


def _is_python_dir(folder: Path) -> bool:
    if folder.parts[-2:] == ("testsuite", "python"):
        return True
    return all(os.path.isdir(folder / name) for name in ("tests", "scripts", "lib"))
