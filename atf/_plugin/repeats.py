"""Refusing an option that is given twice, of which pytest would silently keep the last."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Iterable, Iterator

import pytest


def refuse(config: pytest.Config, flags: Collection[str]) -> None:
    """Each source is judged alone, since the command line is meant to replace the others."""
    sources = (
        config.getini("addopts"),
        shlex.split(os.environ.get("PYTEST_ADDOPTS", "")),
        map(str, config.invocation_params.args),
    )
    for words in sources:
        given: dict[str, str] = {}
        for flag, value in _values(words, flags):
            if given.setdefault(flag, value) != value:
                is_build = flag in ("--atf-slurm", "--atf-cluster")
                remedy = "To test several, use `atf gate`." if is_build else "Give one."
                raise pytest.UsageError(
                    f"{flag} takes one value, not {given[flag]!r} and {value!r}. {remedy}"
                )


def _values(words: Iterable[str], flags: Collection[str]) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        flag, _, value = word.partition("=")
        if word in flags:
            yield word, next(rest, "")
        elif flag in flags:
            yield flag, value
        elif word[:2] in flags:  # As in -kname.
            yield word[:2], word[2:]
