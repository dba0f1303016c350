"""``run.json``: writing a record, and reading one that may have been through many hands."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import MISSING, asdict, fields, is_dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from atf._errors import FormatError, UsageError
from atf._formats.text import brief
from atf._formats.version import Version
from atf._report.record import Run

T = TypeVar("T")

FORMAT = 1
RECORD, REPORT = "run.json", "report.html"
MOST_BYTES = 128 << 20
#: What stands near the top of each of those files, and tells it from one of the user's.
SIGNATURES = {
    RECORD: r'^\{\s*"format": \d+,\s*"builds"',
    REPORT: '<meta name="generator" content="slurm-atf',
}

_HEAD = 2048
_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    NoneType: "null",
}


def write_record(run: Run, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    replace_file(directory / RECORD, dumps(run))


def read(path: Path) -> Run:
    """The record in a ``run.json``, or in the folder that holds one.

    Raises ``UsageError`` if there is none, and ``FormatError`` if it is damaged.
    """
    path = path / RECORD if path.is_dir() else path
    run = load(path, Run, "a run record")
    for build in run.builds:
        try:
            Version.parse(build.version or "0.0")
        except FormatError as error:
            raise FormatError(f"{path} is damaged: {error}") from None
        for case, attempt in build.attempts():
            folder = PurePosixPath(attempt.evidence or ".")
            if folder.is_absolute() or ".." in folder.parts or "\0" in str(folder):
                raise FormatError(f"{path}: the evidence of {case.id} is outside the run's folder.")
    return run


def dumps(value: Any) -> str:
    """A dataclass as a versioned JSON document."""
    return json.dumps({"format": FORMAT, **asdict(value)}, indent=1) + "\n"


def load(path: Path, kind: type[T], what: str) -> T:
    """The reverse of ``dumps``. Keys that a later release may have added are passed over."""
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. A run writes it under --atf-artifacts DIR."
        ) from None
    try:
        value: T = _decode(_document(content), kind, "")
    except ValueError as error:
        raise FormatError(
            f"{path} is not {what}: {error}. Use a file as a run with --atf-artifacts wrote it."
        ) from None
    return value


def replace_file(path: Path, text: str) -> None:
    """A reader, or a run that is killed meanwhile, finds the old content or the new."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def stranger_in(directory: Path, signatures: Mapping[str, str] = SIGNATURES) -> Path | None:
    """A file that has one of these names, but not its signature."""
    for name, signature in signatures.items():
        if (file := directory / name).is_file() and file.stat().st_size:
            with file.open(encoding="utf-8", errors="replace") as stream:
                if not re.search(signature, stream.read(_HEAD)):
                    return file
    return None


def _document(content: bytes) -> dict[str, object]:
    if len(content) > MOST_BYTES:
        raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB")
    if not content.strip():
        raise ValueError("it is empty")
    try:
        document = json.loads(content)  # It detects a BOM and UTF-16.
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON is broken at line {error.lineno}: {error.msg}") from None
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise ValueError('it has no "format" number')
    if document["format"] != FORMAT:
        raise ValueError(f"it has format {document['format']}, and this slurm-atf reads {FORMAT}")
    return document


def _decode(value: Any, kind: Any, where: str) -> Any:
    origin = get_origin(kind)
    choices = get_args(kind) if origin in (Union, UnionType) else (kind,)
    for choice in choices:
        if is_dataclass(choice) and isinstance(value, dict):
            return _decode_fields(value, choice, where)
        if get_origin(choice) is list and isinstance(value, list):
            (member,) = get_args(choice)
            return [_decode(item, member, f"{where}[{n}]") for n, item in enumerate(value)]
        if get_origin(choice) is Literal and value in get_args(choice):
            return value
        if choice is float and type(value) in (int, float):
            if abs(value) < 1e15 and math.isfinite(value):
                return float(value)
        elif type(value) is choice:
            return value
    wanted = " or ".join(map(_describe, choices))
    raise ValueError(f"{where.lstrip('.')} must be {wanted}, not {brief(json.dumps(value))}")


def _decode_fields(given: dict[str, object], kind: Any, where: str) -> Any:
    arguments = {}
    for name, (hint, required) in _fields_of(kind).items():
        if name in given:
            arguments[name] = _decode(given[name], hint, f"{where}.{name}")
        elif required:
            raise ValueError(f"{f'{where}.{name}'.lstrip('.')} is missing")
    return kind(**arguments)


@cache
def _fields_of(kind: Any) -> dict[str, tuple[Any, bool]]:
    hints = get_type_hints(kind)
    return {
        field.name: (hints[field.name], field.default is field.default_factory is MISSING)
        for field in fields(kind)
    }


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(get_args(kind))
    return _NAMES.get(get_origin(kind) or kind, "an object")
