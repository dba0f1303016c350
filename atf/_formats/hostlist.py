"""Slurm's hostlists (``node[1-3,7]``) and number lists (``1-3,7``).

python-hostlist sorts. This module adds what is particular to Slurm: its order of expansion,
whitespace as a separator, its limits, and folding into a form that 22.05 can read.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby, product

import hostlist as _library

from atf._errors import FormatError
from atf._formats.text import brief

MAX_RANGE = 65_536  # Slurm's own limit for one "low-high"
MAX_HOSTS = 100_000  # in a whole list
MAX_NAME = 255  # characters, as for any host name

_DIGITS = "0123456789"
_MAX_DIGITS = 18  # Slurm keeps a host's number in an unsigned long
_PLAIN_NAME = re.compile(rf"[^\s,\[\]]{{1,{MAX_NAME}}}")
_ITEM = re.compile(r"(?:[^\s,\[\]]+|\[[^\[\]]*\])+|[\[\]]")
_ODD_SPACE = re.compile(r"[^\S \t\r\n]")
_BRACKET = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(rf"([0-9]{{1,{_MAX_DIGITS}}})(?:-([0-9]{{1,{_MAX_DIGITS}}}))?")


def expand(text: str) -> list[str]:
    """The names in a hostlist, in its order and with its duplicates.

    Raises ``FormatError`` for a malformed or oversized list, before expanding any of it.
    """
    if _PLAIN_NAME.fullmatch(text):
        return [text]
    count(text)
    return [name for item in _ITEM.findall(text) for name in _expand_item(item)]


def count(text: str) -> int:
    """How many names ``expand`` would give. It makes the same checks, and expands nothing."""
    if _PLAIN_NAME.fullmatch(text):
        return 1
    total = 0
    try:
        if odd := _ODD_SPACE.search(text):
            raise FormatError(f"{odd[0]!r} looks like a space, but not to Slurm. Retype it.")
        for item in _ITEM.finditer(text):
            total += _count_item(item[0])
            _check_total(total)
    except FormatError as error:
        raise FormatError(f"Bad hostlist {brief(text)}: {error}") from None
    return total


def compress(names: Iterable[str]) -> str:
    """The hostlist of these names, sorted naturally and without duplicates.

    Like Slurm, it folds only trailing digits: text after a bracket needs 23.11.
    """
    if isinstance(names, str):
        raise FormatError(f"Expected a list of host names, not the text {brief(names)}.")
    unique = set(names)
    for name in unique:
        if not _PLAIN_NAME.fullmatch(name):
            raise FormatError(
                f"{brief(name)} is not one host name. A name has 1 to {MAX_NAME} characters, "
                "and no whitespace, comma or bracket."
            )
    return fold(sorted(unique, key=_natural_order))


def fold(names: Iterable[str]) -> str:
    """A hostlist that expands to exactly these names, in this order and with duplicates."""
    items: list[str] = []
    for (stem, numbered), group in groupby(names, key=_stem):
        numbers = [name[len(stem) :] for name in group]
        if numbered and len(numbers) > 1:
            items.append(f"{stem}[{_fold_numbers(numbers)}]")
        else:
            items.extend(stem + number for number in numbers)
    return ",".join(items)


def expand_numbers(text: str) -> list[int]:
    """The numbers in a list such as ``1,3-4``, which may be empty or stand in brackets."""
    body = text.strip()
    if body.startswith("[") and body.endswith("]"):
        body = body[1:-1]
    try:
        ranges = _ranges(body) if body else []
        _check_total(sum(len(numbers) for numbers, _ in ranges))
    except FormatError as error:
        raise FormatError(f"Bad number list {brief(text)}: {error}") from None
    return [number for numbers, _ in ranges for number in numbers]


def compress_numbers(numbers: Iterable[int]) -> str:
    """The list ``1,3-4`` for these numbers, sorted and without duplicates."""
    ordered = sorted(set(numbers))
    if ordered and ordered[0] < 0:
        raise FormatError(f"A number list cannot hold the negative number {ordered[0]}.")
    return _fold_numbers(map(str, ordered))


def _expand_item(item: str) -> list[str]:
    """The last bracket changes fastest. Of the others, Slurm changes the first fastest."""
    first, *rest = _BRACKET.split(item)
    parts = [
        [f"{number:0{width}}{after}" for numbers, width in _ranges(body) for number in numbers]
        for body, after in zip(rest[::2], rest[1::2], strict=True)
    ]
    *leading, last = parts or [[""]]
    stems = (first + "".join(reversed(chosen)) for chosen in product(*reversed(leading)))
    return [stem + end for stem in stems for end in last]


def _count_item(item: str) -> int:
    if item in ("[", "]"):
        raise FormatError("its brackets are nested or do not pair up.")
    total, length = 1, len(_BRACKET.sub("", item))
    for bracket in _BRACKET.finditer(item):
        ranges = _ranges(bracket[1])
        total *= sum(len(numbers) for numbers, _ in ranges)
        length += max(max(width, len(str(numbers[-1]))) for numbers, width in ranges)
        _check_total(total)
    if length > MAX_NAME:
        raise FormatError(f"a name is longer than {MAX_NAME} characters.")
    return total


def _ranges(body: str) -> list[tuple[range, int]]:
    """Each range in ``1-3,07``, with the width to which its numbers are padded."""
    ranges = []
    for piece in body.split(",", MAX_HOSTS):
        match = _RANGE.fullmatch(piece)
        if not match:
            raise FormatError(f"{brief(piece)} is neither a number nor a range such as 1-8.")
        low, high = match[1], match[2] or match[1]
        numbers = range(int(low), int(high) + 1)
        if not numbers:
            raise FormatError(f"the range {piece} descends. Write {high}-{low}.")
        if len(numbers) > MAX_RANGE:
            raise FormatError(f"the range {piece} is too large. The limit is {MAX_RANGE:,}.")
        ranges.append((numbers, len(low)))
    return ranges


def _check_total(total: int) -> None:
    if total > MAX_HOSTS:
        raise FormatError(f"it is too large. The limit is {MAX_HOSTS:,} entries.")


def _stem(name: str) -> tuple[str, bool]:
    """The name without its trailing number, and whether that number can go in a bracket."""
    stem = name.rstrip(_DIGITS)
    return stem, 0 < len(name) - len(stem) <= _MAX_DIGITS


def _fold_numbers(numbers: Iterable[str]) -> str:
    """``08-10,3`` for 08, 09, 10, 3. A range pads its numbers to the width of its first."""
    runs: list[list[str]] = []
    for number in numbers:
        run = runs[-1] if runs else []
        if 0 < len(run) < MAX_RANGE and number == str(int(run[-1]) + 1).zfill(len(run[0])):
            run.append(number)
        else:
            runs.append([number])
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _natural_order(name: str) -> tuple[list[str | int], str, int, str]:
    """Names with one stem stay together, and so do numbers padded to one width."""
    stem = name.rstrip(_DIGITS)
    return _library.numeric_sort_key(stem), stem, len(name), name
