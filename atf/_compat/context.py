"""The cluster that flat functions act on, as they take none as an argument."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from atf._errors import UsageError
from atf._providers import PROVIDERS

if TYPE_CHECKING:
    import pytest

    from atf._cluster.engine import Engine


@dataclass
class Context:
    """What the plugin tells the flat functions."""

    engine: Engine
    config: pytest.Config
    auto_config: bool
    #: The test module that is being imported or run, if any.
    module: Path | None = None
    #: Its directory. ``None`` during collection.
    module_tmp_path: Path | None = None
    #: The SPEC given to ``--atf-upgrade-from``.
    upgrade_from: str | None = None


def current() -> Context:
    """The context of the moment. The first call may open a cluster."""
    if PROVIDERS:
        context: Context = PROVIDERS[-1]()
        return context
    raise UsageError(
        "The flat atf functions need pytest with the slurm-atf plugin. "
        "In a script, use `with atf.Cluster.open() as slurm:`."
    )
