"""How the machines of a cluster are reached, given the names that Slurm has for them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import RLock

from atf._errors import EnvironmentFailure
from atf._hosts.base import Host, Result
from atf._hosts.side_by_side import side_by_side


@dataclass(frozen=True)
class HostAddress:
    """What Slurm calls a machine."""

    hostname: str
    address: str


class Fleet(ABC):
    """Hands out one ``Host`` for each name. None is contacted before its first command."""

    #: Where clients run.
    login: Host

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = dict(environment)
        self._hosts: dict[str, Host] = {}
        self._lock = RLock()

    @abstractmethod
    def _create(self, name: str) -> Host:
        """A host whose ``name`` is that one, and whose commands get ``_environment``."""

    @abstractmethod
    def find(self, place: HostAddress) -> Host | None:
        """The host that goes by Slurm's names, if there is one."""

    def named(self, name: str) -> Host:
        """The host for an SSH destination, or a container."""
        with self._lock:
            if name not in self._hosts:
                self._hosts[name] = self._create(name)
            return self._hosts[name]

    def export(self, variables: Mapping[str, str]) -> None:
        """Give every later command these variables. ``PATH`` goes in front of a host's own."""
        self._environment |= variables
        for host in self._hosts.values():
            host.environment = self._environment  # type: ignore[attr-defined]

    def shared_candidates(self, home: Path) -> Sequence[Path]:
        """Directories that the hosts are likely to have in common."""
        return [home]

    def close(self) -> None:
        side_by_side(lambda host: host.close(), self._hosts.values())


class SwitchedHost(Host):
    """A host that can be off, and whose files can be reached all the same: a container."""

    @abstractmethod
    def is_on(self) -> bool:
        """Whether it runs now."""

    @abstractmethod
    def switch_on(self) -> Result:
        """Start it, and so its first process."""

    @abstractmethod
    def switch_off(self) -> None:
        """End its first process, in such a way that no restart policy brings it back."""

    @abstractmethod
    def signal_first_process(self, name: str) -> None:
        """From inside, process 1 can be sent only the signals that it has handlers for."""

    @abstractmethod
    def last_words(self) -> str:
        """The end of what its first process printed."""


def output_of(host: Host, script: str, *arguments: object, user: str | None = None) -> str:
    """Run bash text of ours, whose failure says nothing about Slurm."""
    command = ["bash", "-c", script, "bash", *map(str, arguments)]
    result = host.run(command, user=user, cwd="/", timeout=120)
    if not result.ok:
        cause = "it timed out" if result.timed_out else result.stderr.strip()
        raise EnvironmentFailure(f"A command failed on {host.name}: {cause or result.exit_code}")
    return result.stdout_bytes.decode(errors="surrogateescape")
