"""Small helpers. Those that only convert text work without a cluster."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Callable, Iterable
from typing import Any

from atf._compat import state
from atf._compat.commands import execute
from atf._compat.outcomes import flat
from atf._errors import FormatError
from atf._formats import hostlist
from atf._formats.text import brief
from atf._hosts.base import StrPath


@flat
def node_range_to_list(node_expression: str) -> list[str]:
    """``["n1", "n3", "n4"]`` for ``"n[1,3-4]"``."""
    if not isinstance(node_expression, str):
        raise FormatError(f"A hostlist is text such as 'node[1-2]', not {node_expression!r}.")
    return hostlist.expand(node_expression)


@flat
def node_list_to_range(node_list: Iterable[str]) -> str:
    """``"n[1,3-4]"`` for ``["n4", "n1", "n3"]``."""
    items = [node_list] if isinstance(node_list, str) else node_list
    return hostlist.compress(name for item in items for name in hostlist.expand(item))


@flat
def range_to_list(range_expression: str | int) -> list[int]:
    """``[1, 3, 4]`` for ``"1,3-4"``."""
    return hostlist.expand_numbers(str(range_expression))


@flat
def list_to_range(numeric_list: Iterable[int]) -> str:
    """``"1,3-4"`` for ``[4, 1, 3]``."""
    return hostlist.compress_numbers(map(int, numeric_list))


def mask_to_list(mask: int) -> list[int]:
    """The positions of the bits that are set: ``[0, 2]`` for 5."""
    return [position for position in range(mask.bit_length()) if mask >> position & 1]


def is_integer(value: Any) -> bool:
    """Whether ``int()`` accepts the text."""
    return _converts(int, value)


def is_float(value: Any) -> bool:
    """Whether ``float()`` accepts the text."""
    return _converts(float, value)


@flat
def parse_taskget(output: str) -> list[dict[str, Any]]:
    """One dict for each line that the taskget program printed, with ``mask`` as a number."""
    return _json_lines(output, ["mask"])


@flat
def parse_numaget(output: str) -> list[dict[str, Any]]:
    """One dict for each line that the numaget program printed, with its masks as numbers."""
    return _json_lines(output, ["mem_mask", "allowed_mask", "policy_mask"])


def get_data_parser_number(value: Any) -> Any:
    """The number in Slurm's ``{set, infinite, number}``, or ``None``. Other values pass through."""
    if isinstance(value, dict) and "set" in value:
        return value.get("number") if value["set"] else None
    return value


def get_data_parser_flag(value: Any) -> Any:
    """The first item of a list, or ``None`` if it is empty. Other values pass through."""
    return next(iter(value), None) if isinstance(value, list) else value


@flat
def get_user_name() -> str:
    """Who pytest is on the cluster, whatever ``SlurmTestUser`` says."""
    return state.engine().backend.test_user


@flat
def is_super_user() -> bool:
    """Whether that user is root or SlurmUser."""
    return state.engine().backend.test_user in ("root", state.current().properties["slurm-user"])


@flat
def is_tool(tool: str) -> bool:
    """Whether a program is on the login host's ``PATH``."""
    return state.engine().session.run(["bash", "-c", 'type -P -- "$0"', tool]).ok


def get_open_port() -> int:
    """A TCP port that is free now on the machine where pytest runs."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


@flat
def pids_from_exe(executable: StrPath) -> list[int]:
    """The processes, of any user, that run this program."""
    script = 'for p in /proc/[0-9]*; do [ "$p/exe" -ef "$0" ] && echo "${p#/proc/}"; done; true'
    admin = state.engine().backend.login.admin
    found = execute(["bash", "-c", script, os.fspath(executable)], user=admin, quiet=True)
    return sorted(map(int, found.stdout.split()))


def _converts(kind: Callable[[Any], object], value: object) -> bool:
    try:
        kind(value)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def _json_lines(output: str, masks: list[str]) -> list[dict[str, Any]]:
    records = []
    for line in filter(str.strip, output.splitlines()):
        try:
            record = json.loads(line)
            records.append(record | {key: int(record[key], 16) for key in masks if key in record})
        except (TypeError, ValueError) as error:
            raise FormatError(f"Cannot read the output line {brief(line)}: {error}") from None
    return records
