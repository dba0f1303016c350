"""What the user asked for: a version, a Debian suite, the installed Slurm or a folder."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from atf._errors import UsageError
from atf._formats.version import Version

DEFAULT_SERIES = "24.11"

#: The suites that carry each series, in the order to try them. forky and sid move on.
SUITES = {"22.05": ("bookworm",), "24.11": ("trixie",), "26.05": ("forky", "sid")}

SUITE_NAME = r"[a-z][a-z0-9-]{0,39}"
CHOICES = (
    f"{', '.join(SUITES)}, an exact version such as 24.11.5, debian:SUITE, system, "
    "a folder of .deb files, or the prefix of your own build"
)


class DebianSpec(NamedTuple):
    """A request for one of Debian's builds."""

    text: str
    suites: tuple[str, ...]
    #: A series or an exact release. ``None`` takes whatever the suite has.
    wanted: str | None = None

    def accepts(self, version: str) -> bool:
        """Whether the release ``version`` is what was asked for."""
        return self.wanted is None or f"{version}.".startswith(f"{self.wanted}.")


def parse(text: str) -> DebianSpec | Path | Literal["system"]:
    """Read a SPEC. A folder whose name is also a version must be written as ``./NAME``."""
    if not isinstance(text, str):
        raise UsageError(f'A Slurm spec must be text, not {text!r}. Quote it, as in "24.11".')
    word = text.strip().lower()
    if word == "system":
        return "system"
    if re.fullmatch(r"[0-9]{2}\.[0-9]{1,2}(\.[0-9]{1,3})?", word):
        version = Version.parse(word)
        wanted = str(version) if word.count(".") == 2 else version.series
        return DebianSpec(wanted, SUITES.get(version.series, ()), wanted)
    if word.startswith("debian:"):
        suite = word.removeprefix("debian:")
        if not re.fullmatch(SUITE_NAME, suite):
            raise UsageError(f"{text!r} names no Debian suite. Write, for example, debian:trixie.")
        return DebianSpec(word, (suite,))
    path = os.path.expanduser(text) if "\0" not in text else ""
    if "/" in path or os.path.isdir(path):
        return Path(os.path.abspath(path))
    raise UsageError(f"{text!r} is not a Slurm to test. Give {CHOICES}.")
