"""``Hooks``: add a Prolog, an Epilog or one of their slurmctld twins."""

from __future__ import annotations

import secrets
from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.base import Consent
from atf._cluster.hooks import script as hooks_script
from atf._cluster.hooks.recorder import HookRecorder
from atf._cluster.hooks.script import FAILURES, LAUNCHER, RUNS, SCRIPT
from atf._cluster.hooks.undo import HookFilesAdded, HookMayDrain
from atf._cluster.scripts import run_script
from atf._errors import UsageError
from atf._formats.config_keys import accumulates

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

_ON_NODES = ("Prolog", "Epilog")
_KINDS = (*_ON_NODES, "PrologSlurmctld", "EpilogSlurmctld")

# Arguments: the hook's directory, the user who runs it, and the launcher. The script is on stdin.
_DEPLOY = f"""
set -e; umask 022
mkdir -p -- "$1"; cd -- "$1"
install -d -m 700 -o "$2" {RUNS} {FAILURES}
printf %s "$3" > {LAUNCHER}; cat > {SCRIPT}; chmod 755 {LAUNCHER} {SCRIPT}
[ -x {LAUNCHER} ] || {{ echo "$1 is on a file system mounted noexec" >&2; exit 1; }}
"""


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
        runs = Path(files.directory, RUNS)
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
                directory,
                on_nodes=on_nodes,
                earlier=earlier,
                recording=recording,
                scripted=bool(script),
            )
            user = "SlurmdUser" if on_nodes else "SlurmUser"
            self._deploy(files, config.get(user, "root"), launcher, content)
            if on_nodes and script:
                cluster._undo.record(HookMayDrain(kind, files.directory, files.nodes))
            launch = str(directory / LAUNCHER)
            config.set(kind, [*paths, launch] if paths else launch)
        return files

    def _deploy(self, files: HookFilesAdded, user: str, launcher: str, script: bytes) -> None:
        self._cluster._undo.record(files)
        for host in files.hosts(self._cluster):
            action = f"install the {files.kind} on {host.name}"
            run_script(host, action, _DEPLOY, files.directory, user, launcher, input=script)

    def _nodes(self) -> list[str]:
        """FUTURE and CLOUD nodes may have no host to reach, so they count only if all are such."""
        select = self._cluster.daemons._select
        daemons = select("slurmd", None, dormant=False) or select("slurmd", None)
        return [daemon.node for daemon in daemons]


def _spelled(kind: str) -> str:
    __tracebackhide__ = True
    for known in _KINDS:
        if str(kind).lower() == known.lower():
            return known
    raise UsageError(f"{kind!r} is not a kind of hook. Choose from: {', '.join(_KINDS)}.")
