"""Errors that end the run, because they would otherwise fail every test."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from atf._errors import AtfError, UsageError


@contextmanager
def ending_run_on_error(session: pytest.Session) -> Iterator[None]:
    """Exit with status 4 for a wrong option, and 3 for a broken environment."""
    try:
        yield
    except AtfError as error:
        session.shouldstop = message = f"slurm-atf: {error}"  # How an xdist worker says why.
        if isinstance(error, UsageError):
            raise pytest.UsageError(message) from None
        pytest.exit(message, pytest.ExitCode.INTERNAL_ERROR)
