"""How pytest is to treat atf's own modules: it rewrites none, and hides their frames.

pytest rewrites the assertions in the whole package of an installed plugin, and ignores the byte
code that pip made. Where it cannot store its own, as in a read-only installation, every run and
every xdist worker would compile all of atf again. ``PYTEST_DONT_REWRITE`` does not spare it that.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

import pytest

from atf._errors import AtfError


def _explains_itself(error: BaseException) -> bool:
    if members := getattr(error, "exceptions", None):
        return all(map(_explains_itself, members))
    outcomes = (pytest.fail.Exception, pytest.skip.Exception, pytest.exit.Exception)
    return isinstance(error, (AtfError, AssertionError, *outcomes))


def _hide_frames(module: ModuleType) -> None:
    """Our frames show only for an error that we did not mean to raise, which is a bug of ours."""
    vars(module)["__tracebackhide__"] = lambda info: not info or _explains_itself(info.value)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _hide_frames(module)
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None, /) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("atf.") else None
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder)
for _name, _module in list(sys.modules.items()):
    if _name.partition(".")[0] == "atf":
        _hide_frames(_module)
