"""Public names that are imported on first use. Importing all would take as long as pytest does."""

from __future__ import annotations

import ast
import sys
from functools import cache
from importlib import import_module
from pathlib import Path


def load(module: str, name: str) -> object:
    """What ``module`` imports as ``name`` under ``if TYPE_CHECKING``."""
    if name not in origins(module):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    value = getattr(import_module(origins(module)[name]), name)
    setattr(sys.modules[module], name, value)
    return value


def load_all(module: str) -> None:
    for name in origins(module):
        load(module, name)


@cache
def origins(module: str) -> dict[str, str]:
    """The module that each such name comes from."""
    source = Path(import_module(module).__file__ or "").read_bytes()
    blocks = (node.body for node in ast.parse(source).body if isinstance(node, ast.If))
    imports = (node for block in blocks for node in block if isinstance(node, ast.ImportFrom))
    return {alias.name: node.module or "" for node in imports for alias in node.names}
