"""The C strings that are compiled into programs and libraries."""

from __future__ import annotations

import os
import re
from pathlib import Path

from atf._errors import EnvironmentFailure


def is_elf(path: Path) -> bool:
    """Whether ``path`` is a compiled program or library."""
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def find_strings(path: Path, pattern: bytes) -> list[str]:
    """The strings of a binary that end as ``pattern`` does; none if the file cannot be read."""
    try:
        data = path.read_bytes()
    except OSError:
        return []
    return [os.fsdecode(found) for found in re.findall(rb"(%s)\0" % pattern, data)]


def replace_string(path: Path, old: str, new: str) -> None:
    """Overwrite a string in place. ``new`` is padded with NULs, as offsets must not move."""
    before, after = os.fsencode(old) + b"\0", os.fsencode(new) + b"\0"
    if len(after) > len(before):
        raise EnvironmentFailure(f"Cannot relocate {path.name}: {new} is longer than {old}.")
    path.write_bytes(path.read_bytes().replace(before, after.ljust(len(before), b"\0")))
