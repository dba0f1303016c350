"""Keeps pytest from rewriting the assertions in atf's own modules.

pytest does that to the whole package of an installed plugin, and ignores the byte code that pip
made. Where it cannot store its own, as in a read-only installation, every run and every xdist
worker would compile all of atf again. ``PYTEST_DONT_REWRITE`` does not spare it that.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None, /) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("atf.") else None


sys.meta_path.insert(0, _Finder)
