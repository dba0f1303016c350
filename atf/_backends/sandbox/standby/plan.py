"""What the server is told, and the files through which it and the backend agree on each node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

DIRECTORY = Path("/run/atf/standby")
#: Has an empty file for each node that is past resting, whether or not its slurmd still runs.
AWAKE = DIRECTORY / "awake"
#: Likewise for each node that is powered down.
OFF = DIRECTORY / "off"
#: Each server takes orders at a port from here on.
FIRST_CONTROL_PORT = 6700


class Node(NamedTuple):
    address: tuple[str, int]
    #: Empty if it keeps the sandbox's.
    host_name: str
    #: Nodes with the same number send the same registration, but for their names.
    shape: int
    #: What starts its slurmd, less ``-N``.
    command: tuple[str, ...]
    #: FUTURE and CLOUD nodes are neither registered nor answered for.
    is_dormant: bool


class Plan(NamedTuple):
    nodes: Mapping[str, Node]
    controller_ports: Sequence[int]
    controller_pid_file: str
    #: A change to one of these, or to the pid file, calls for new registrations.
    config_files: Sequence[str]
    #: With ``%n``.
    pid_file: str
    spool_dir: str
    message_timeout: int
    munge: str
    #: Of slurmd. A new one calls for new registrations too.
    version: str


def slurmd_command(command: Sequence[str], node: str, host_name: str) -> list[str]:
    """The whole command, with a host name of its own where the node has one."""
    renamed = ["unshare", "--uts", "sh", "-c", 'hostname -- "$0"; exec "$@"', host_name]
    return [*(renamed if host_name else ()), *command, "-N", node]
