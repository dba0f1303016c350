"""What the flat interface does around each module and each test."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from atf._compat.context import Context


@contextmanager
def around_module(context: Context, module: pytest.Module) -> Iterator[None]:
    yield


@contextmanager
def around_test(context: Context, item: pytest.Item) -> Iterator[None]:
    yield
