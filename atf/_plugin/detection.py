"""Which test modules need a cluster. Every other module is left alone."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType

import pytest

import atf
from atf._plugin import internals

#: The fixture on which all of ours depend.
_BASE_FIXTURE = "_atf_module"
_CLUSTER_FIXTURE = "_atf_cluster"
_KEYWORDS = {
    "slurm": ("nodes", "gres", "version", "plugins", "accounting", "separate_hosts"),
    "ticket": ("fixed_in", "symptom"),
}
_IMPORT = re.compile(
    rb"^(?:\xef\xbb\xbf)?(?:[ \t]*import[ \t]+(?:\w+[ \t]*,[ \t]*)*atf\b"
    rb"|[ \t]*from[ \t]+atf[ \t]+import\b)",
    re.MULTILINE,
)
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_NO_TESTS = re.compile(r"\..*|__pycache__|node_modules|build|dist")
#: A suite whose first test files, this many, do not use a cluster is not searched further.
_PATIENCE = 200
#: Flat functions that never look at a cluster.
_PURE = {"node_range_to_list", "node_list_to_range", "range_to_list", "list_to_range"}


def imports_flat_interface(path: Path) -> bool:
    """Whether a file imports atf for more than its classes, judged without importing it."""
    try:
        return _imports_flat_interface(path.read_bytes())
    except OSError:
        return False


@cache  # For each file on its command line, pytest asks again about the file's whole folder.
def _imports_flat_interface(source: bytes) -> bool:
    if b"atf" not in source or not _IMPORT.search(source):
        return False
    # Parsing is slow, and the fixtures above a module's first test mostly settle the question.
    head = source.partition(b"\ndef test_")[0].rpartition(b"\n\n")[0]
    if _has_flat_name(_names_used(head) or set()):
        return True
    names = _names_used(source)
    return names is not None and (not names or _has_flat_name(names))


def _has_flat_name(names: set[str]) -> bool:
    if not names:
        return False
    from atf._api import CLASSES

    return any(n not in _PURE and n not in CLASSES and n[0] != "_" for n in names)


def likely_modules(paths: Iterable[Path], fixtures: Iterable[str]) -> list[Path]:
    """The test files that seem to use a cluster, for decisions that precede collection."""
    names = "|".join(name for name in fixtures if name.startswith("slurm"))
    as_argument = re.compile(rf"def \w+\([^)]*\b({names})\b".encode())
    found: list[Path] = []
    for count, file in enumerate(_test_files(paths)):
        if count == _PATIENCE and not found:
            break
        with suppress(OSError):
            source = file.read_bytes()
            if _IMPORT.search(source) or as_argument.search(source):
                found.append(file)
    return found


def modules_using_cluster(items: Iterable[pytest.Item]) -> set[Path]:
    """The files of tests that use our fixtures or flat functions, even by way of other code."""
    flat = {
        name
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and _is_flat_user(module)
    }
    found: set[Path] = set()
    examined: set[Path] = set()
    for item in items:
        if item.path in found:
            continue
        if _BASE_FIXTURE in getattr(item, "fixturenames", ()):
            found.add(item.path)
        elif flat and isinstance(item, pytest.Function):
            sources = set(_fixture_sources(item))
            if item.path not in examined:
                examined.add(item.path)
                sources.update(_import_sources(item.module))
            if sources & flat:
                found.add(item.path)
    return found


def uses_fixtures(item: pytest.Item) -> bool:
    """Whether a test has ``slurm``, or one of its parts, as a fixture."""
    return _CLUSTER_FIXTURE in getattr(item, "fixturenames", ())


def warn_of_idle_marks(items: Iterable[pytest.Item]) -> None:
    """For tests without a cluster. Another suite's marks of these names have other keywords."""
    for item in items:
        for mark in item.iter_markers():
            if mark.kwargs.keys() & _KEYWORDS.get(mark.name, ()):
                text = f"The {mark.name} mark does nothing here: no test in the module uses Slurm."
                item.warn(pytest.PytestWarning(f"{text} Add the `slurm` fixture."))


def _test_files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in dict.fromkeys(paths):
        if path.is_file():
            yield path
        for folder, folders, files in os.walk(path):
            is_venv = "pyvenv.cfg" in files
            folders[:] = [] if is_venv else [f for f in folders if not _NO_TESTS.fullmatch(f)]
            yield from (Path(folder, name) for name in files if _TEST_FILE.fullmatch(name))


def _names_used(source: bytes) -> set[str] | None:
    """The names taken from atf, or ``None`` if it is only mentioned in text."""
    import ast

    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return None  # pytest reports it.
    aliases, names, imported = set(), set(), False
    for node in nodes:
        if isinstance(node, ast.Import):
            aliases |= {alias.asname or "atf" for alias in node.names if alias.name == "atf"}
        elif isinstance(node, ast.ImportFrom) and node.module == "atf" and not node.level:
            names |= {alias.name for alias in node.names}
            imported = True
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in aliases:
            names.add(node.attr)
    return names if aliases or imported else None


def _is_flat_user(module: ModuleType) -> bool:
    namespace = vars(module)
    if namespace.get("atf") is not atf or module.__name__.startswith("atf."):
        return False
    return imports_flat_interface(Path(namespace.get("__file__") or ""))


def _fixture_sources(item: pytest.Function) -> Iterator[str]:
    for definitions in internals.fixture_definitions(item).values():
        yield from (getattr(definition.func, "__module__", "") for definition in definitions)


def _import_sources(module: ModuleType) -> Iterator[str]:
    yield module.__name__
    for value in vars(module).values():
        if isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, FunctionType | type):
            yield value.__module__
