"""What the plugin needs of pytest and cannot get from its public interface."""

# ruff: noqa: RUF100

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest


def tear_down(session: pytest.Session, up_to: pytest.Item | None = None) -> None:
    """Finish the fixtures that ``up_to`` does not share."""
    session._setupstate.teardown_exact(up_to)  # noqa: SLF001


def finalizers(session: pytest.Session) -> list[list[Callable[[], object]]]:
    """The live list of each node that is set up."""
    return [own for own, _ in session._setupstate.stack.values()]  # noqa: SLF001


def fixture_definitions(item: pytest.Function) -> Mapping[str, Sequence[pytest.FixtureDef[Any]]]:
    return item._fixtureinfo.name2fixturedefs  # noqa: SLF001


def group_by_parameters(session: pytest.Session, items: list[pytest.Item]) -> None:
    """Reorder tests as pytest does, so that a fixture is set up once for each parameter."""
    session._fixturemanager.pytest_collection_modifyitems(items)  # noqa: SLF001


def temporary_folders(config: pytest.Config) -> pytest.TempPathFactory:
    factory: pytest.TempPathFactory = config._tmp_path_factory  # type: ignore[attr-defined]  # noqa: SLF001
    return factory


def move_temporary_folders(config: pytest.Config, base: Path) -> None:
    temporary_folders(config)._basetemp = base  # noqa: SLF001


def unconfigure(config: pytest.Config) -> None:
    config._ensure_unconfigure()  # noqa: SLF001


def is_in_mid_line(reporter: Any) -> bool:
    """Whether the terminal reporter has written something since its last line break."""
    return bool(reporter._tw.width_of_current_line)  # noqa: SLF001
