"""``Hooks``: add a Prolog, an Epilog or one of their slurmctld twins."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._cluster import hooks_script
from atf._cluster.hooks_recorder import HookRecorder
from atf._cluster.scripts import run_script
from atf._cluster.undo import Change, Stage
from atf._errors import EnvironmentFailure, UsageError
from atf._formats.config_keys import accumulates

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._hosts.base import Host

_ON_NODES = ("Prolog", "Epilog")
_KINDS = (*_ON_NODES, "PrologSlurmctld", "EpilogSlurmctld")

# Arguments: the hook's directory, the user who runs it, and the launcher. The script is on stdin.
_DEPLOY = """
set -e; umask 022
mkdir -p -- "$1/runs"; cd -- "$1"
chown -- "$2" runs; chmod 700 runs
printf %s "$3" > launch; cat > script; chmod 755 launch script
[ -x launch ] || { echo "$1 is on a file system mounted noexec" >&2; exit 1; }
"""


@dataclass(frozen=True)
class HookFilesAdded(Change):
    """A hook's directory, on the host of each daemon that runs it."""

    stage = Stage.FILES

    kind: str
    directory: str
    #: Empty for a hook that slurmctld runs.
    nodes: Sequence[str]

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[HookFilesAdded]) -> None:
        config = cluster.config.read()
        for change in changes:  # Newest first, since a hook may be what runs an older one.
            if any(path.startswith(change.directory) for path in config.get_all(change.kind)):
                raise EnvironmentFailure(
                    f"{change.directory} was kept, because slurm.conf's {change.kind} names it."
                )
            for host in change.hosts(cluster):
                host.remove(change.directory, tree=True)

    def daemons(self) -> list[Daemon]:
        return [Daemon("slurmd", node) for node in self.nodes] or [SLURMCTLD]

    def hosts(self, cluster: Cluster) -> list[Host]:
        return list(dict.fromkeys(map(cluster._backend.host_of, self.daemons())))


class Hooks:
    """Scripts that Slurm runs before and after each job, until the current scope ends.

    ``kind`` is Prolog, Epilog, PrologSlurmctld or EpilogSlurmctld. A new hook runs after those
    of its kind that the cluster has. A script is bash, unless it begins with a ``#!`` line.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def install(self, kind: str, script: str) -> None:
        """Add a hook. It is in force on return, or when an enclosing ``config.batch()`` ends."""
        __tracebackhide__ = True
        self._add(_spelled(kind), script, recording=False)

    def record(self, kind: str, script: str = "") -> HookRecorder:
        """Add a hook that stores the environment of each run, and then runs ``script``."""
        __tracebackhide__ = True
        files = self._add(_spelled(kind), script, recording=True)
        runs = Path(files.directory, "runs")
        return HookRecorder(self._cluster, files.kind, runs, files.daemons())

    def _add(self, kind: str, script: str, *, recording: bool) -> HookFilesAdded:
        __tracebackhide__ = True
        cluster, on_nodes = self._cluster, kind in _ON_NODES
        content = hooks_script.executable(script)
        cluster._require_consent(Consent.MODIFY, f"Adding a hook as {kind}")
        directory = cluster._backend.scratch_dir / f"{kind.lower()}-{secrets.token_hex(6)}"
        files = HookFilesAdded(kind, str(directory), self._nodes() if on_nodes else [])
        with cluster.config.edit() as config:
            paths = [path for path in config.get_all(kind) if path]
            # From 24.05 slurmctld takes several lines too, but it runs them side by side and lets
            # the job go on as soon as one has ended.
            own_line = on_nodes and accumulates(kind.lower(), cluster.version)
            earlier = None if own_line or not paths else cluster._backend.config_dir / paths.pop()
            launcher = hooks_script.launcher(
                on_nodes=on_nodes,
                earlier=earlier,
                runs=directory / "runs" if recording else None,
                script=directory / "script" if script else None,
            )
            user = "SlurmdUser" if on_nodes else "SlurmUser"
            self._deploy(files, config.get(user, "root"), launcher, content)
            launch = str(directory / "launch")
            config.set(kind, [*paths, launch] if paths else launch)
        return files

    def _deploy(self, files: HookFilesAdded, user: str, launcher: str, script: bytes) -> None:
        self._cluster._undo.record(files)
        for host in files.hosts(self._cluster):
            action = f"install the {files.kind} on {host.name}"
            run_script(host, action, _DEPLOY, files.directory, user, launcher, input=script)

    def _nodes(self) -> list[str]:
        return [daemon.node for daemon in self._cluster.daemons._select("slurmd", None)]


def _spelled(kind: str) -> str:
    __tracebackhide__ = True
    for known in _KINDS:
        if str(kind).lower() == known.lower():
            return known
    raise UsageError(f"{kind!r} is not a kind of hook. Choose from: {', '.join(_KINDS)}.")
