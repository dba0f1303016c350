"""Nodes that stand in for those of a module which is only ever imported inside a sandbox.

Such a module may look up users, read slurm.conf or run a client while it is being imported. The
host's pytest gets an outline of it, with all that selection, ordering and reporting need.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import fspath
from pathlib import PurePath
from typing import Any

import pytest

#: The marks that a stand-in has from its outline.
_ORIGINAL = pytest.StashKey[Sequence[pytest.Mark]]()


@dataclass
class Outline:
    """A module, class or test, as plain data."""

    name: str
    marks: list[tuple[str, tuple[Any, ...], dict[str, Any]]]
    keywords: set[str]
    #: Among all of the module's tests as collected, and in the order that pytest would run them.
    position: int = 0
    rank: int = 0
    location: tuple[str, int | None, str] = ("", None, "")
    fixtures: list[str] = field(default_factory=list)
    #: ``None`` for a test.
    children: list[Outline] | None = None

    @classmethod
    def of(cls, node: pytest.Item | pytest.Collector) -> Outline:
        marks = [(m.name, plain(m.args), plain(dict(m.kwargs))) for m in node.own_markers]
        outline = cls(node.name, marks, set(node.extra_keyword_matches))
        if isinstance(node, pytest.Item):
            path, line, title = node.reportinfo()
            outline.location = (fspath(path), line, title)
            outline.fixtures = list(getattr(node, "fixturenames", ()))
        return outline


class Module(pytest.File):
    #: Set before collection, by importing the module inside a sandbox.
    outline: Outline

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        _decorate(self, self.outline)
        return _children(self, self.outline)


class Class(pytest.Collector):
    def __init__(self, *, outline: Outline, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._outline = outline
        _decorate(self, outline)

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        return _children(self, self._outline)


class Function(pytest.Item):
    def __init__(self, *, outline: Outline, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.outline = outline
        self.originalname = self.name.partition("[")[0]
        self.fixturenames = outline.fixtures
        _decorate(self, outline)

    def runtest(self) -> None:
        raise NotImplementedError("Another plugin took over a test that must run in a sandbox.")

    def reportinfo(self) -> tuple[str, int | None, str]:
        return self.outline.location


def restore_order(items: list[pytest.Item]) -> None:
    """Group tests by their fixtures' parameters, as pytest does for tests that it can see into."""
    slots: dict[object, list[tuple[int, Function]]] = {}
    for index, item in enumerate(items):
        if isinstance(item, Function):
            slots.setdefault(item.path, []).append((index, item))
    for group in slots.values():
        positions = [item.outline.position for _, item in group]
        if positions == sorted(positions):  # Otherwise the command line chose the order.
            ranked = sorted((item for _, item in group), key=lambda item: item.outline.rank)
            for (index, _), item in zip(group, ranked, strict=True):
                items[index] = item


def pass_on_additions(proxy: Function, real: pytest.Item) -> None:
    """Give the real test the marks and properties that plugins gave to its stand-in."""
    for node in proxy.listchain():
        originals = node.stash.get(_ORIGINAL, node.own_markers)
        for mark in node.own_markers:
            if not any(mark is original for original in originals):
                real.add_marker(_decorator(mark.name, mark.args, dict(mark.kwargs)))
    real.user_properties += proxy.user_properties


def _children(
    parent: pytest.Collector, outline: Outline
) -> Iterator[pytest.Item | pytest.Collector]:
    for child in outline.children or ():
        kind = Function if child.children is None else Class
        yield kind.from_parent(parent, name=child.name, outline=child)


def _decorate(node: pytest.Item | pytest.Collector, outline: Outline) -> None:
    for mark in outline.marks:
        node.add_marker(_decorator(*mark))
    node.stash[_ORIGINAL] = list(node.own_markers)
    node.extra_keyword_matches |= outline.keywords


def _decorator(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> pytest.MarkDecorator:
    with warnings.catch_warnings():  # The import has already warned of an unknown mark.
        warnings.simplefilter("ignore", pytest.PytestUnknownMarkWarning)
        decorator: pytest.MarkDecorator = getattr(pytest.mark, name)
    return decorator.with_args(*args, **kwargs)


def plain(value: Any) -> Any:
    """A copy that can be unpickled without importing the test module."""
    if type(value) in (tuple, list, set):
        return type(value)(map(plain, value))
    if type(value) is dict:
        return {plain(key): plain(member) for key, member in value.items()}
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, PurePath):
        return fspath(value)
    return value.pattern if isinstance(value, re.Pattern) else repr(value)
