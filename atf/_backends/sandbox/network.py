"""A network inside a sandbox: a bridge on its own host, and a cable to each further one."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping
from ipaddress import IPv4Network
from pathlib import Path

from atf._backends.sandbox import linux
from atf._errors import EnvironmentFailure, Unavailable

#: Set aside for tests of networks (RFC 2544). Nothing routes it out of the sandbox.
_SUBNET = IPv4Network("198.18.0.0/16")
#: That of the sandbox's own host, where the controller and the test run.
HOME_ADDRESS = str(_SUBNET[1])
#: The kernel keeps 1,024 neighbours for all its networks together.
MOST_HOSTS = 256
#: The name of a further host's loopback address, by which no other node is reached.
LONE_LOOPBACK = "lo:own"

_BRIDGE = "atf0"
_OWN_NETWORK = "/proc/self/ns/net"


def address(number: int) -> str:
    """That of a further host. They count from 0."""
    return str(_SUBNET[number + 2])


def connect(hosts: Mapping[Path, str], *, first: bool) -> None:
    """Make a network namespace at each path, with that address. For the sandbox's root."""
    if first:
        _ip(f"link add {_BRIDGE} type bridge", *_configure(_BRIDGE, HOME_ADDRESS))
    with open(_OWN_NETWORK) as home:
        for file, own in hosts.items():
            cable = f"to{own.partition('.')[2]}"
            linux.unshare(linux.NEW_NETWORK)
            file.touch()
            linux.bind(_OWN_NETWORK, file)
            peer = f"peer name {cable} netns /proc/{os.getpid()}/fd/{home.fileno()}"
            loopback = f"address add 127.0.0.1/8 dev lo label {LONE_LOOPBACK}", "link set lo up"
            _ip(*loopback, f"link add eth0 type veth {peer}", *_configure("eth0", own))
            linux.join(home.fileno())
            _ip(f"link set {cable} master {_BRIDGE} up")


def _configure(interface: str, own: str) -> list[str]:
    # A bridge would otherwise take the address of whichever port has the lowest.
    hardware = ":".join(["02:00", *(f"{int(part):02x}" for part in own.split("."))])
    return [
        f"link set {interface} address {hardware} up",
        f"address add {own}/{_SUBNET.prefixlen} dev {interface}",
    ]


def _ip(*commands: str) -> None:
    if not shutil.which("ip"):
        raise Unavailable("Separate hosts in a sandbox need `ip`. Install the package iproute2.")
    script = "".join(f"{command}\n" for command in commands)
    done = subprocess.run(
        ["ip", "-batch", "-"], input=script, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise EnvironmentFailure(
            f"Cannot make a network in the sandbox: {done.stderr.strip()}\n"
            "The kernel needs the modules bridge and veth, which only root can load."
        )
