"""The files that test modules need, found without importing them."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from atf._report.redaction import names_key_file

#: Like key files, never taken unasked: a site's hosts, and what Python leaves lying about.
_PRIVATE = ("atf.yaml", "id_*", "*.pyc", "__pycache__", ".*")
_LONGEST_NAME = 200
#: A folder with more files has its name in common with a word like "build" by chance.
_LARGEST_FOLDER = 200


def needed_by(modules: Iterable[Path], top: Path, import_path: Sequence[Path]) -> set[Path]:
    """The modules, their conftest files from ``top`` down, and all that those import or name.

    A name is any text in the code that is the relative path of a file or folder beside that code.
    """
    pending = list(modules)
    folders = {folder for module in pending for folder in module.parents}
    folders = {folder for folder in folders if folder.is_relative_to(top)}
    pending += [folder / name for folder in folders for name in ("conftest.py", "__init__.py")]
    search = [*sorted(folders), *import_path]
    found: set[Path] = set()
    while pending:
        file = pending.pop()
        if file not in found and file.is_file():
            found.add(file)
            if file.suffix == ".py":
                pending += _mentioned(file, search)
    return found


def of_checkout(suite: Path) -> set[Path]:
    """What the flat functions and fixtures read from a Slurm checkout. Never upstream's harness."""
    places = (suite / "scripts", suite / "lib", suite.parent.parent / "META")
    return {file for place in places for file in files_under(place)} - {suite / "lib/atf.py"}


def files_under(path: Path, *, private: bool = False) -> Iterator[Path]:
    """A file, or the regular files in a folder. Links to folders are not followed."""

    def wanted(name: str) -> bool:
        is_private = names_key_file(name) or any(map(Path(name).match, _PRIVATE))
        return name != "__pycache__" if private else not is_private

    if os.path.isfile(path) and wanted(path.name):
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = filter(wanted, folders)
        files = (Path(folder, name) for name in names if wanted(name))
        yield from filter(Path.is_file, files)


def _mentioned(file: Path, search: Sequence[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _imported(alias.name, [file.parent, *search])
        elif isinstance(node, ast.ImportFrom):
            places = file.parents[node.level - 1 : node.level] if node.level else None
            for alias in node.names:
                name = ".".join(filter(None, (node.module, alias.name)))
                yield from _imported(name, places or [file.parent, *search])
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from _named(node.value, file, search)


def _imported(name: str, places: Iterable[Path]) -> Iterator[Path]:
    """Every file that importing a dotted name might load."""
    parts = name.split(".")
    if parts[0] == "atf":  # That is us, even where upstream's lib/atf.py is at hand.
        return
    for place in places:
        for length in range(1, len(parts) + 1):
            *packages, last = parts[:length]
            yield place.joinpath(*packages, f"{last}.py")
            yield place.joinpath(*packages, last, "__init__.py")


def _named(text: str, file: Path, search: Sequence[Path]) -> Iterator[Path]:
    """A data file, or a module as ``pytest_plugins`` names one."""
    if not 0 < len(text) <= _LONGEST_NAME or not text.isprintable():
        return
    if all(map(str.isidentifier, text.split("."))):
        yield from _imported(text, search)
    parts = Path(text).parts  # f"{here}/lua/switch.lua" has a piece that starts with a slash.
    parts = parts[1:] if text.startswith("/") else parts
    if parts and not any(part.startswith(".") for part in parts):
        files = list(islice(files_under(file.parent.joinpath(*parts)), _LARGEST_FOLDER + 1))
        if len(files) <= _LARGEST_FOLDER:
            yield from files
