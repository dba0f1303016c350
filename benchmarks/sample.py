"""Choosing the modules on which the two harnesses are compared."""

from __future__ import annotations

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from atf._errors import UsageError


@dataclass(frozen=True)
class Sample:
    modules: list[str]
    #: The listed seconds of all modules over those of the sample.
    scale: float


def stratified(seconds: Mapping[str, float], strata: int) -> Sample:
    """Rank the modules by their seconds, cut that into equal parts, and take each middle one."""
    ranked = sorted(seconds, key=lambda module: (seconds[module], module))
    middles = {len(ranked) * (2 * part + 1) // (2 * strata) for part in range(strata)}
    modules = [ranked[index] for index in sorted(middles)]
    return Sample(modules, sum(seconds.values()) / sum(seconds[module] for module in modules))


def read_seconds(path: Path, modules: Sequence[str]) -> dict[str, float]:
    """The time of each of ``modules``, from a tab-separated file."""
    try:
        lines = path.read_text(encoding="utf-8-sig").lower().splitlines()
        rows = csv.DictReader(filter(str.strip, lines), delimiter="\t")
        listed = {row["module"].strip(): float(row["seconds"]) for row in rows}
        seconds = {module: listed[module.lower()] for module in modules}
    except (OSError, KeyError, TypeError, ValueError, csv.Error) as error:
        raise UsageError(
            f"Cannot choose a sample from {path} ({error!r}). Give --seconds a tab-separated file "
            "with the columns module and seconds, and a line for each reference module."
        ) from None
    return {module: max(value, 0.1) for module, value in seconds.items()}
