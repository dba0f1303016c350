"""The C strings that are compiled into programs and libraries."""

from __future__ import annotations

import os
import re
from pathlib import Path

from atf._errors import EnvironmentFailure


def strings_ending(path: Path, suffix: str) -> list[str]:
    """The strings of a binary that end in ``suffix``; none if the file cannot be read."""
    try:
        data = path.read_bytes()
    except OSError:
        return []
    matches = re.finditer(re.escape(os.fsencode(suffix)) + b"\0", data)
    spans = ((data.rfind(b"\0", 0, match.start()) + 1, match.end() - 1) for match in matches)
    return [os.fsdecode(data[start:end]) for start, end in spans]


def paths_ending(path: Path, suffix: str) -> list[Path]:
    """Those of ``strings_ending`` that are absolute paths."""
    return [Path(text) for text in strings_ending(path, suffix) if text.startswith("/")]


def replace_string(path: Path, old: str, new: str) -> None:
    """Overwrite a string in place. ``new`` is padded with NULs, as offsets must not move."""
    before, after = os.fsencode(old) + b"\0", os.fsencode(new) + b"\0"
    if len(after) > len(before):
        raise EnvironmentFailure(f"Cannot relocate {path.name}: {new} is longer than {old}.")
    path.write_bytes(path.read_bytes().replace(before, after.ljust(len(before), b"\0")))
