"""The logs and config that go with a failed test's report."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pytest

from atf._backends.base import SLURMCTLD, SLURMDBD, Daemon
from atf._cluster.cluster import Cluster
from atf._errors import AtfError
from atf._hosts.base import Host
from atf._plugin.summary import notes_of

_QUOTED_LINES = 15
_MOST_NODES = 16
#: Of a larger file, the end is saved.
_MOST_BYTES = 2 << 20
#: Not slurmdbd.conf, which holds a password.
_CONFIG_FILES = ("slurm.conf", "gres.conf", "cgroup.conf", "topology.conf", "topology.yaml")


def attach(report: pytest.TestReport, cluster: Cluster, *, files: bool) -> None:
    """Add the end of the controller's log, and whole files if asked. What is missing is skipped."""
    with suppress(AtfError, OSError):
        text = _end_of(cluster._backend.host_of(SLURMCTLD), cluster.logs.path("slurmctld"), 1 << 13)
        if lines := text.splitlines()[-_QUOTED_LINES:]:
            report.sections.append(("End of slurmctld's log", "\n".join(lines)))
    if files:
        notes_of(report)["evidence"] = dict(_files(cluster))


def _files(cluster: Cluster) -> Iterator[tuple[str, str]]:
    backend = cluster._backend
    daemons = [SLURMCTLD, SLURMDBD]
    with suppress(AtfError, OSError):
        daemons += [Daemon("slurmd", n) for n in islice(cluster.config.read().nodes(), _MOST_NODES)]
    for daemon in daemons:
        with suppress(AtfError, OSError):
            path = cluster.logs.path(daemon.program, daemon.node or None)
            name = ".".join(filter(None, (daemon.program, daemon.node, "log")))
            yield name, _end_of(backend.host_of(daemon), path, _MOST_BYTES)
    for name in _CONFIG_FILES:
        with suppress(AtfError, OSError):
            yield name, _end_of(backend.config_hosts()[0], backend.config_dir / name, _MOST_BYTES)


def _end_of(host: Host, path: Path | str, size: int) -> str:
    info = host.stat(path)
    return host.read(path, max(info.size - size, 0) if info else 0, size).decode(errors="replace")
