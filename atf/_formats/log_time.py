"""The time stamps of Slurm's log lines."""

from __future__ import annotations

import calendar
import re
from typing import NamedTuple

#: Every LogTimeFormat that has a year: iso8601, rfc5424, rfc3339, and their forms with ``_ms``.
_STAMP = re.compile(
    r"\[?(\d{4})-(0[1-9]|1[0-2])-(\d\d)T(\d\d):(\d\d):(\d\d)(\.\d+)?(Z|[+-]\d\d:?\d\d)?"
)


class Stamp(NamedTuple):
    """The moment lies between these, in seconds since the epoch."""

    earliest: float
    latest: float


def utc_offset(zone: str) -> int:
    """Seconds, from ``+0530``, ``-08:00`` or ``Z``."""
    if zone == "Z":
        return 0
    seconds = int(zone[1:3]) * 3600 + int(zone[-2:]) * 60
    return -seconds if zone[0] == "-" else seconds


def stamp_of(line: str, offset: float = 0) -> Stamp | None:
    """When a line was written. ``offset`` is that from UTC of a stamp which states none."""
    if not (match := _STAMP.match(line)) or match[1] == "0000":
        return None
    *fields, fraction, zone = match.groups()
    time = calendar.timegm(tuple(map(int, fields))) - (utc_offset(zone) if zone else offset)
    time += float(fraction or 0)
    return Stamp(time, time + (10 ** (1 - len(fraction)) if fraction else 1))
