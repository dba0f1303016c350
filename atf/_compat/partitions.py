"""Partitions, reservations and licences, as the controller has them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from atf._compat.commands import OptionsButQuiet, RunOptions, query
from atf._compat.outcomes import flat, unexpected
from atf._compat.records import Record, by_name, json_list
from atf._errors import SlurmError

if TYPE_CHECKING:
    from typing_extensions import Unpack


@flat
def get_partitions(**run_command_kwargs: Unpack[RunOptions]) -> dict[str, Record]:
    """The fields of each partition, by name."""
    result = query(["scontrol", "show", "partitions"], run_command_kwargs)
    return by_name(result.stdout, "PartitionName")


@flat
def get_partition_parameter(partition_name: str, parameter_name: str, default: Any = None) -> Any:
    """One field of a partition, or ``default``. An unknown partition fails the test."""
    partitions = get_partitions(fatal=True)
    return _named("partition", partition_name, partitions).get(parameter_name, default)


def default_partition() -> str | None:
    """The name of the default partition, if there is one."""
    partitions = get_partitions(fatal=True).items()
    return next((name for name, fields in partitions if fields["Default"] == "YES"), None)


@flat
def get_reservations(
    quiet: bool = False, **run_command_kwargs: Unpack[OptionsButQuiet]
) -> dict[str, Record]:
    """The fields of each reservation, by name."""
    result = query(["scontrol", "show", "reservations"], {**run_command_kwargs, "quiet": quiet})
    return by_name(result.stdout, "ReservationName")


@flat
def get_reservation_parameter(resv_name: str, parameter_name: str, default: Any = None) -> Any:
    """One field of a reservation, or ``default``. An unknown reservation fails the test."""
    reservations = get_reservations(fatal=True)
    return _named("reservation", resv_name, reservations).get(parameter_name, default)


@flat
def get_licenses(**run_command_kwargs: Unpack[RunOptions]) -> dict[str, Record]:
    """The JSON record of each licence, under ``"name"`` or ``"name(layer)"``."""
    fatal = run_command_kwargs.get("fatal", False)
    result = query(["scontrol", "--json", "show", "licenses"], run_command_kwargs)
    licenses: dict[str, Record] = {}
    for record in json_list(result, "licenses", fatal=fatal):
        layer = record.get("LayerName")
        key = record["LicenseName"] + (f"({layer})" if layer else "")
        if licenses.setdefault(key, record) is not record:
            unexpected(SlurmError(f"scontrol lists the licence {key} twice."), fatal=fatal)
            return {}
    return licenses


def _named(kind: str, name: str, records: Mapping[str, Record]) -> Record:
    if str(name) not in records:
        raise SlurmError(f"There is no {kind} {name!r}. There are: {', '.join(records) or 'none'}.")
    return records[str(name)]
