"""A pytest plugin that notes, on each module's last test, who used its sandbox's CPU time."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import pytest

#: Slurm's daemons with their jobs, munged and MariaDB.
SERVERS = "cpu_of_servers"
#: What the tests and the harness ran and waited for, such as clients and shells.
COMMANDS = "cpu_of_commands"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item, nextitem: pytest.Item | None) -> Generator[None]:
    try:
        return (yield)
    finally:
        if nextitem is None and item.config.pluginmanager.hasplugin("atf-worker"):
            others = {int(entry.name) for entry in Path("/proc").glob("[0-9]*")} - {1, os.getpid()}
            # Daemons detach, so init has the time of those that have ended.
            servers = _seconds(1)[1] + sum(sum(_seconds(pid)) for pid in others)
            item.user_properties += [(SERVERS, servers), (COMMANDS, _seconds(os.getpid())[1])]


def _seconds(pid: int) -> tuple[float, float]:
    """A process's own, and those of the children that it has waited for."""
    with suppress(OSError):  # It has just ended.
        ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[11:15]
        user, system, *children = (int(each) / os.sysconf("SC_CLK_TCK") for each in ticks)
        return user + system, sum(children)
    return 0, 0
