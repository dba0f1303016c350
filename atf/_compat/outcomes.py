"""The one place where our exceptions become pytest's outcomes.

Existing tests wrap calls in ``except Exception``, and rely on failures and skips passing through.
The exception that was translated stays reachable as the outcome's ``__context__``.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import pytest

from atf._compat.logger import TRACE, log
from atf._errors import AtfError, SlurmError, Unavailable
from atf._providers import PROVIDERS

P = ParamSpec("P")
T = TypeVar("T")


def flat(function: Callable[P, T]) -> Callable[P, T]:
    """Make ``Unavailable`` skip, even during import, and any other ``AtfError`` fail."""

    @wraps(function)
    def translating(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except AtfError as error:
            if not PROVIDERS:  # No pytest is there to take an outcome.
                raise
            if isinstance(error, Unavailable):
                # Reports then give the test's line for the skip, and not this one.
                raise pytest.skip.Exception(
                    str(error), allow_module_level=True, _use_item_location=True
                ) from None
            raise pytest.fail.Exception(str(error)) from None

    return translating


@flat
def unexpected(error: AtfError, *, fatal: bool, quiet: bool = False) -> None:
    """Fail the test if ``fatal``, and otherwise log a warning."""
    if fatal:
        raise error
    if quiet:
        log.log(TRACE, "%s", error)
    else:
        log.warning("%s", error)


def problems_of(step: Callable[[], object]) -> list[str]:
    """What went wrong with Slurm in a step that must not fail the test."""
    try:
        step()
    except SlurmError as error:
        return [str(error)]
    return []
