"""The verdict on what went wrong at the end of a module."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pytest

from atf._errors import AtfError, EnvironmentFailure


def classify_teardown_failure(
    message: str,
    xfail_teardowns: Sequence[Mapping[str, Any]] | None,
    failures: list[str],
    xfailures: list[str],
) -> None:
    """Add the reason of the first marker that applies to ``xfailures``, or else the message."""
    for marker in xfail_teardowns or ():
        known = marker.get("known_fail_msg")
        if marker.get("condition", True) and known and known in message:
            xfailures.append(marker.get("reason") or message)
            return
    failures.append(message)


class Verdict:
    """Gathers the failures of a module's teardown, as its ``xfail_teardown`` marks see them."""

    def __init__(self, module: pytest.Module) -> None:
        self.markers = [mark.kwargs for mark in module.iter_markers("xfail_teardown")]
        self.failures: list[str] = []
        self.xfailures: list[str] = []
        self._broken: list[EnvironmentFailure] = []

    @contextmanager
    def step(self, headline: str) -> Iterator[None]:
        """Note a failure in the block under ``headline``, so that the next step still runs."""
        try:
            yield
        except (AtfError, pytest.fail.Exception) as problem:
            message = f"{headline}. {problem}"
            classify_teardown_failure(message, self.markers, self.failures, self.xfailures)
            causes = (problem, problem.__context__)
            self._broken += [each for each in causes if isinstance(each, EnvironmentFailure)]

    def report(self) -> None:
        """Make the failures, or else the first expected one, the outcome of the teardown."""
        if self._broken:  # No mark speaks for that.
            raise EnvironmentFailure("\n".join([*map(str, self._broken), *self.failures]))
        if self.failures:
            pytest.fail("\n".join(self.failures), pytrace=False)
        if self.xfailures:
            pytest.xfail(self.xfailures[0])
