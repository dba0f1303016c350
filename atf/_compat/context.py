"""The cluster that flat functions act on, as they take none as an argument."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from atf._errors import UsageError

if TYPE_CHECKING:
    import pytest

    from atf._cluster.cluster import Cluster


@dataclass
class Context:
    """What the plugin tells the flat functions."""

    cluster: Cluster
    config: pytest.Config
    auto_config: bool
    #: The test module that is being imported or run, if any.
    module: Path | None = None
    #: Its directory. ``None`` during collection.
    module_tmp_path: Path | None = None


def _outside_pytest() -> Context:
    raise UsageError(
        "The flat atf functions need pytest with the slurm-atf plugin. "
        "In a script, use `with atf.Cluster.open() as slurm:`."
    )


_provider: Callable[[], Context] = _outside_pytest


def current() -> Context:
    """The context of the moment. The first call may open a cluster."""
    return _provider()


@contextmanager
def provided_by(provider: Callable[[], Context]) -> Iterator[None]:
    """Make ``current`` ask ``provider`` for a while."""
    global _provider  # noqa: PLW0603 (the flat interface is global by design)
    previous, _provider = _provider, provider
    try:
        yield
    finally:
        _provider = previous
