"""Slurm's version numbers, and the questions that tests ask about them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from atf._errors import FormatError

_VERSION = re.compile(
    r"""
    (?:[A-Za-z][\w-]*\s+)?          # the product, as in "slurm-wlm 26.05.5"
    (?:\d+:)?                       # Debian's epoch
    (\d{1,4})\.(\d{1,2})(?:\.(\d{1,4}))?
    (?:[-+~][\w.+~-]*|rc\d+)?       # a pre-release tag, or the packager's revision
    """,
    re.VERBOSE | re.ASCII,
)
_CLAUSE = re.compile(
    r"\s*(==|!=|<=|>=|<|>)?\s*(\d{1,4})\.(\d{1,2})(?:\.(\d{1,4})|\.\*)?\s*", re.ASCII
)


class Version(NamedTuple):
    """A release of Slurm. It compares as a tuple: ``version >= (24, 11)``."""

    major: int
    minor: int
    micro: int = 0

    @classmethod
    def parse(cls, text: str) -> Version:
        """Read ``24.11``, ``slurm-wlm 26.05.5`` or ``22.05.8-4+deb12u3``.

        A release candidate counts as the release that it leads to.
        """
        match = _VERSION.fullmatch(_require_text(text).strip())
        if not match:
            raise FormatError(
                f"{text!r} is not a Slurm version. Write a series such as '24.11', "
                "or a release such as '24.11.5'."
            )
        return cls(*map(int, match.groups("0")))

    def __str__(self) -> str:
        return f"{self.series}.{self.micro}"

    @property
    def series(self) -> str:
        """The release branch, such as ``26.05``."""
        return f"{self.major}.{self.minor:02d}"

    def satisfies(self, spec: str) -> bool:
        """Whether this release meets every clause of a spec such as ``>=24.11,<26.05``.

        A series stands for all its releases: 24.11.5 meets ``24.11`` and ``<=24.11``,
        and does not meet ``>24.11``.
        """
        from packaging.specifiers import SpecifierSet

        clauses = [_pep440_clause(clause, spec) for clause in _require_text(spec).split(",")]
        return SpecifierSet(",".join(clauses)).contains(str(self))

    def has_fix(self, fixed_in: str | Sequence[str] | None) -> bool:
        """Whether this release holds a fix, given the first fixed release of each branch.

        A branch newer than all those listed has the fix, and any other unlisted branch
        lacks it. ``None`` means that no release has it yet.
        """
        if fixed_in is None:
            return False
        texts = [fixed_in] if isinstance(fixed_in, str | int | float) else fixed_in
        fixes = [Version.parse(text) for text in texts]
        if not fixes:
            raise FormatError("fixed_in names no version. Pass None for an open ticket.")
        return self >= max(fixes) or any(self.series == fix.series and self >= fix for fix in fixes)


def _require_text(value: object) -> str:
    if isinstance(value, str):
        return value
    # As numbers, 24.10 and 24.1 are the same, and so are 23.02 and 23.020.
    raise FormatError(
        f"A Slurm version must be text, not the {type(value).__name__} {value!r}. "
        'Put it in quotes, as in "24.11".'
    )


def _pep440_clause(clause: str, spec: str) -> str:
    """Translate one clause. PEP 440 would take the series 24.11 for the release 24.11.0."""
    match = _CLAUSE.fullmatch(clause)
    if not match:
        raise FormatError(
            f"{spec!r} is not a version requirement. Write comparisons (==, !=, <, <=, >, >=) "
            "with a series or a release, separated by commas, as in '>=24.11,<26.05.6'."
        )
    operator, major, minor, micro = match[1] or "==", int(match[2]), int(match[3]), match[4]
    if micro is not None:
        return f"{operator}{major}.{minor}.{micro}"
    if operator in ("==", "!="):
        return f"{operator}{major}.{minor}.*"
    if operator in ("<=", ">"):
        return f"{'<' if operator == '<=' else '>='}{major}.{minor + 1}"
    return f"{operator}{major}.{minor}"
