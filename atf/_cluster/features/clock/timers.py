"""The settings of the controller's timers, as it reports them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

_DURATION = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")
_COUNTED = re.compile(r"(\d+)(?: (sec|min))?")


def seconds(text: str | None, unit: int = 1) -> int:
    """Of ``1-00:00:00``, ``5 min`` or a number of ``unit`` seconds. 0 for none, and for ever."""
    if found := _DURATION.fullmatch(text or ""):
        days, hours, minutes, rest = (int(part or 0) for part in found.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + rest
    if found := _COUNTED.fullmatch(text or ""):
        return int(found[1]) * {"sec": 1, "min": 60, None: unit}[found[2]]
    return 0


def moments(text: str | None) -> list[float]:
    """The one time in a field that was asked for with ``epoch``, or none for ``Unknown``."""
    epoch = (text or "").rpartition("@")[2]
    return [int(epoch)] if epoch.isdecimal() else []


class Timers:
    """From ``scontrol show config`` and the partitions' records. Durations are in seconds."""

    def __init__(self, config: Mapping[str, str], partitions: Sequence[Mapping[str, str]]) -> None:
        def anywhere(key: str, unit: int = 1) -> set[int]:
            return {seconds(fields.get(key), unit) for fields in (config, *partitions)}

        def mentions(word: str, *keys: str) -> bool:
            return any(word in config.get(key, "").lower() for key in keys)

        self.overtimes = anywhere("OverTimeLimit", 60) | {0}
        self.suspend_times = anywhere("SuspendTime") - {0}
        self.reservation_overrun = seconds(config.get("ResvOverRun"))
        #: How long the controller keeps a job that has ended.
        self.job_age = seconds(config.get("MinJobAge")) or float("inf")
        self.ping_period = seconds(config.get("SlurmdTimeout")) / 3
        self.usage_period = seconds(config.get("PriorityCalcPeriod"))
        has_usage = mentions("slurmdbd", "AccountingStorageType")
        self.half_life = seconds(config.get("PriorityDecayHalfLife")) * has_usage
        self.resets_usage = config.get("PriorityUsageResetPeriod", "NONE") not in ("NONE", "NOW")
        self.enforces_budgets = mentions("limits", "AccountingStorageEnforce")
        self.priorities_drift = any(
            config.get(f"PriorityWeight{factor}", "0") != "0" for factor in ("Age", "FairShare")
        )
        has_check = config.get("HealthCheckProgram", "(null)") != "(null)"
        self.health_period = seconds(config.get("HealthCheckInterval")) * has_check
        is_gang = mentions("gang", "PreemptMode")
        self.time_slice = seconds(config.get("SchedulerTimeSlice")) * is_gang
