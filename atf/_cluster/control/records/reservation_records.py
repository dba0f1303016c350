"""Reading reservations, and undoing differences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from atf._cluster.control.records.difference import Difference, Fields, Key, Records, compare
from atf._errors import Unavailable
from atf._hosts.base import CommandError

if TYPE_CHECKING:
    from atf._cluster.read.queries import Queries

#: scontrol takes these as it shows them.
_SETTINGS = """
    StartTime EndTime Nodes NodeCnt Features PartitionName Users Groups Accounts QOS Licenses
    BurstBuffer MaxStartDelay AllowedPartitions Comment
"""
#: Slurm sets these by itself, and takes none of them.
_DERIVED_FLAGS = ("SPEC_NODES", "ALL_NODES", "GRES_REQ")
#: With these, a reservation's times move on by themselves.
_MOVING_FLAGS = ("HOURLY", "DAILY", "WEEKDAY", "WEEKEND", "WEEKLY", "TIME_FLOAT")
#: What is kept only to make it again begins with this.
_REMARK = "#"


class ReservationRecords:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries

    def read(self) -> Records | None:
        """``None`` if the controller does not tell."""
        with suppress(CommandError, Unavailable):
            shown = self._queries.show("reservation")
            return {Key("reservation", each["ReservationName"]): _fields(each) for each in shown}
        return None

    def differences(self, was: Records, now: Records) -> Iterator[Difference]:
        """Less what comes with time: a reservation begins, recurs, changes nodes and ends."""
        for each in compare(was, now):
            if each.was is None:
                yield each
            elif each.now is None:
                if not self._has_run_out(each.was):
                    yield each
            else:
                both = each.was.keys() & each.now.keys()
                settings = tuple(
                    name
                    for name in each.changed
                    if not name.startswith(_REMARK)
                    and (name in both or _REMARK + name not in {**each.was, **each.now})
                )
                if settings:
                    yield Difference(each.key, each.was, each.now, settings)

    def undo(self, differences: Sequence[Difference]) -> None:
        """Raises ``CommandError`` for the first step that failed, once all have been tried."""
        # New ones go first, since they may hold the nodes of the others.
        ordered = sorted(differences, key=lambda each: each.was is not None)
        results = [self._queries.ask("scontrol", *self._undoing(each)) for each in ordered]
        for result in results:
            result.check()

    def _undoing(self, difference: Difference) -> list[str]:
        name, was, now = f"ReservationName={difference.key.name}", difference.was, difference.now
        if was is None:
            return ["delete", name]
        if now is None:
            return ["create", name, *self._whole(was)]
        settings = [f"{key}={was.get(key, '')}" for key in difference.changed if key != "Flags"]
        old, new = (set(each.get("Flags", "").split(",")) - {""} for each in (was, now))
        if "Flags" in difference.changed:
            flags = [*(f"+{each}" for each in old - new), *(f"-{each}" for each in new - old)]
            settings.append(f"Flags={','.join(sorted(flags))}")
        return ["update", name, *settings]

    def _whole(self, was: Fields) -> list[str]:
        settings = {name.removeprefix(_REMARK): value for name, value in was.items()}
        if "Nodes" in was:
            settings.pop("NodeCnt", None)
        else:
            settings.pop("Nodes", None)
        if "TIME_FLOAT" in was.get("Flags", "") or settings["StartTime"] < self._now():
            settings["StartTime"] = "now"
        del settings["Duration" if "EndTime" in was else "EndTime"]
        return [f"{name}={value}" for name, value in settings.items()]

    def _has_run_out(self, was: Fields) -> bool:
        return "PURGE_COMP" in was.get("Flags", "") or was.get("EndTime", "~") <= self._now()

    def _now(self) -> str:
        """As scontrol prints times, which then sort as text."""
        return self._queries.ask("date", "+%FT%T").check().stdout.strip()


def _fields(shown: dict[str, str]) -> Fields:
    flags = shown.get("Flags", "").split(",")
    fields = {name: shown.get(name, "") for name in (*_SETTINGS.split(), "Duration")}
    fields["Flags"] = ",".join(flag for flag in flags if flag not in _DERIVED_FLAGS)
    if "CoreIDs" in shown:
        fields[_REMARK + "CoreCnt"] = shown["CoreCnt"]
    remarks = ["Duration"]
    if not {*flags}.isdisjoint(_MOVING_FLAGS):
        remarks = ["StartTime", "EndTime"]
    elif shown.get("State") == "ACTIVE":
        remarks.append("StartTime")
    remarks.append("Nodes" if {*flags}.isdisjoint(_DERIVED_FLAGS[:2]) else "NodeCnt")
    return {
        _REMARK * (name in remarks) + name: value
        for name, value in fields.items()
        if value not in ("", "(null)") and (name, value) != ("NodeCnt", "0")
    }
