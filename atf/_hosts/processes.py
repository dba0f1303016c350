"""A snapshot of a process table, read from procfs without starting a command."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple


class ProcessInfo(NamedTuple):
    pid: int
    name: str
    parent: int
    session: int


def live_processes(proc: Path = Path("/proc")) -> dict[int, ProcessInfo]:
    """Every process that is not a zombie, by id."""
    table = {}
    for entry in filter(str.isdigit, os.listdir(proc)):
        try:
            with open(f"{proc}/{entry}/stat", "rb", buffering=0) as file:
                head, _, tail = file.read(1024).rpartition(b") ")
        except OSError:  # It ended since the listing.
            continue
        state, parent, _, session = tail.split(maxsplit=4)[:4]
        if state != b"Z":
            name = os.fsdecode(head.partition(b"(")[2])
            table[int(entry)] = ProcessInfo(int(entry), name, int(parent), int(session))
    return table


def family_of(leader: int) -> list[int]:
    """A session's members and their descendants. A daemon has left both behind."""
    table = live_processes().values()
    family = [process.pid for process in table if process.session == leader]
    for member in family:
        family += [p.pid for p in table if p.parent == member and p.session != leader]
    return family
