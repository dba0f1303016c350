"""A pattern for ``grep -E`` that lets through every line in which a Python pattern could match."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any

_PARSER = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_ANYTHING = ".*"
#: Without regard to case, Python takes letters outside ASCII for these.
_FOLDED_WIDELY = "iksIKS"


def line_filter(regex: re.Pattern[str]) -> str | None:
    """It keeps the plain text that a match must have, in order. ``None`` if there is none."""
    tree = _PARSER.parse(regex.pattern, regex.flags)
    return _sequence(tree, bool(regex.flags & re.IGNORECASE)) or None


def _sequence(nodes: Iterable[tuple[Any, Any]], any_case: bool) -> str:
    pieces: list[str] = []
    for operation, argument in nodes:
        piece = _piece(str(operation), argument, any_case)
        if str(operation) == "LITERAL" and piece:
            pieces.append(piece)
        else:  # Inner sequences are stripped of what may precede and follow them.
            pieces += [_ANYTHING, piece, _ANYTHING] if piece else [_ANYTHING]
    kept = [
        b for a, b in zip([_ANYTHING, *pieces], pieces, strict=False) if not a == b == _ANYTHING
    ]
    return "".join(kept[:-1] if kept[-1:] == [_ANYTHING] else kept)


def _piece(operation: str, argument: Any, any_case: bool) -> str:
    """Empty for what could be anything."""
    if operation == "LITERAL":
        return _character(chr(argument), any_case)
    if operation == "SUBPATTERN":
        return _sequence(argument[-1], any_case or bool(argument[1] & re.IGNORECASE))
    if operation in ("MAX_REPEAT", "MIN_REPEAT") and argument[0]:
        return _sequence(argument[-1], any_case)
    if operation == "BRANCH":
        choices = [_sequence(choice, any_case) for choice in argument[1]]
        return f"({'|'.join(choices)})" if all(choices) else ""
    return ""


def _character(character: str, any_case: bool) -> str:
    if not " " <= character <= "~" or (any_case and character in _FOLDED_WIDELY):
        return ""
    if any_case and character.isalpha():
        return f"[{character.lower()}{character.upper()}]"
    return f"\\{character}" if character in r".[\()*+?{|^$" else character
