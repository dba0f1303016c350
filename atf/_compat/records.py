"""Slurm's answers, in the shapes that the flat getters return."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from atf._compat.outcomes import unexpected
from atf._errors import SlurmError
from atf._formats.output import coerce, parse_records
from atf._hosts.base import Result

Record = dict[str, Any]


def coerced(fields: Mapping[str, str]) -> Record:
    """The fields, with numbers as numbers and ``(null)`` as ``None``."""
    return {key: coerce(value) for key, value in fields.items()}


def by_name(text: str, key: str) -> dict[str, Record]:
    """The records that ``scontrol show`` printed, by their ``key``, which stays text."""
    return {
        fields[key]: coerced(fields) | {key: fields[key]} for fields in parse_records(text, key)
    }


def json_list(result: Result, key: str, *, fatal: bool) -> list[Record]:
    """One list from a ``--json`` answer. If there is none, fail or warn as ``fatal`` says."""
    try:
        text = re.sub(r"(?sm)\A.*?^(?={)", "", result.stdout)  # A site may print a banner.
        return list(json.JSONDecoder().raw_decode(text)[0][key])
    except (ValueError, KeyError, TypeError):
        unexpected(SlurmError(f"Expected JSON with a list of {key}, but {result}"), fatal=fatal)
        return []
