"""``Daemons``: start, stop and signal Slurm's daemons."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Daemon
from atf._errors import DaemonError
from atf._formats import hostlist
from atf._formats.output import parse_records
from atf._wait import wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

NodeNames = str | Iterable[str] | None


class Daemons:
    """The daemons of a cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._backend = cluster._backend

    def start(
        self,
        program: str | None = None,
        nodes: NodeNames = None,
        *,
        clean: bool = False,
        arguments: Sequence[str] = (),
        wait: bool = True,
    ) -> None:
        found = self._backend.pids(self._select(program, nodes))
        down = [daemon for daemon, pids in found.items() if not pids]
        config = self._cluster.config.read()
        for name in ("slurmdbd", "slurmctld", "slurmd"):
            group = [daemon for daemon in down if daemon.program == name]
            if not group:
                continue
            options = ["-c"] * (clean and name != "slurmdbd") + list(arguments)
            for daemon, result in self._backend.start(group, config, options).items():
                if not result.ok:
                    raise DaemonError(f"{daemon} did not start. {result}")
            if wait and name != "slurmdbd":
                wait_until(self._cluster._clock, lambda g=group: self._ready(g), wanted=name)

    def stop(
        self, program: str | None = None, nodes: NodeNames = None, *, signal: str | None = None
    ) -> None:
        daemons = self._select(program, nodes)
        self._backend.signal(daemons, signal or "TERM")
        wait_until(
            self._cluster._clock,
            lambda: not any(self._backend.pids(daemons).values()),
            wanted="daemons to end",
        )

    def restart(
        self, program: str | None = None, nodes: NodeNames = None, *, clean: bool = False
    ) -> None:
        self.stop(program, nodes)
        self.start(program, nodes, clean=clean)

    def signal(self, name: str, program: str, nodes: NodeNames = None) -> None:
        self._backend.signal(self._select(program, nodes), name)

    def reconfigure(self) -> None:
        self._cluster._as_admin("scontrol", "reconfigure")

    def pids(self, program: str, nodes: NodeNames = None) -> list[int]:
        found = self._backend.pids(self._select(program, nodes))
        return [pid for pids in found.values() for pid in pids]

    def is_running(self, program: str, nodes: NodeNames = None) -> bool:
        return all(self._backend.pids(self._select(program, nodes)).values())

    def _crashes(self) -> list[str]:
        return []

    def _select(self, program: str | None, nodes: NodeNames) -> list[Daemon]:
        if program not in (None, "slurmd"):
            return [Daemon(str(program))]
        names = self._cluster.config.read().nodes() if nodes is None else nodes
        names = hostlist.expand(names) if isinstance(names, str) else names
        return [SLURMCTLD] * (program is None) + [Daemon("slurmd", name) for name in names]

    def _ready(self, daemons: Sequence[Daemon]) -> bool:
        if daemons == [SLURMCTLD]:
            return self._cluster._as_admin("scontrol", "ping", check=False).ok
        records = parse_records(self._cluster._as_admin("scontrol", "show", "nodes").stdout)
        known = {node["NodeName"] for node in records if node["SlurmdStartTime"] != "None"}
        return all(daemon.node in known for daemon in daemons)
