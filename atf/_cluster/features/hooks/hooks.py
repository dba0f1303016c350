"""``Hooks``: add a Prolog, an Epilog or one of their slurmctld twins."""

from __future__ import annotations

import secrets
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.base import Consent
from atf._cluster.core.scripts import run_script
from atf._cluster.features.hooks import script as hooks_script
from atf._cluster.features.hooks.recorder import HookRecorder
from atf._cluster.features.hooks.script import FAILURES, LAUNCHER, RUNS, SCRIPT, USERS
from atf._cluster.features.hooks.undo import HookFilesAdded, HookMayDrain
from atf._errors import UsageError
from atf._formats.config_keys import accumulates
from atf._hosts.base import HostUnreachable

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

_ON_NODES = ("Prolog", "Epilog")
_KINDS = (*_ON_NODES, "PrologSlurmctld", "EpilogSlurmctld")

# Arguments: the hook's directory, the user who runs it, the launcher, and the ids of the run's
# users. The script is on stdin.
_DEPLOY = f"""
set -e; umask 022
mkdir -p -- "$1"; cd -- "$1"
install -d -m 700 -o "$2" {RUNS} {FAILURES}
mkdir -p {USERS}; for uid in $4; do : > {USERS}/$uid; done
printf %s "$3" > {LAUNCHER}; cat > {SCRIPT}; chmod 755 {LAUNCHER} {SCRIPT}
[ -x {LAUNCHER} ] || {{ echo "$1 is on a file system mounted noexec" >&2; exit 1; }}
"""


class Hooks:
    """Scripts that Slurm runs before and after each job, until the current scope ends.

    ``kind`` is Prolog, Epilog, PrologSlurmctld or EpilogSlurmctld. A new hook runs after those
    of its kind that the cluster has. A script is bash, unless it begins with a ``#!`` line.

    Unless the cluster is disposable, a hook runs for the run's own jobs only. A test that needs
    it to run for all says ``everyone=True``, and is skipped on such a cluster.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def install(self, kind: str, script: str, *, everyone: bool = False) -> None:
        """Add a hook. It is in force on return, or when an enclosing ``config.batch()`` ends."""
        self._add(_spelled(kind), script, recording=False, everyone=everyone)

    def record(self, kind: str, script: str = "", *, everyone: bool = False) -> HookRecorder:
        """Add a hook that stores the environment of each run, and then runs ``script``."""
        files = self._add(_spelled(kind), script, recording=True, everyone=everyone)
        runs = Path(files.directory, RUNS)
        return HookRecorder(self._cluster, files.kind, runs, files.daemons())

    def _add(self, kind: str, script: str, *, recording: bool, everyone: bool) -> HookFilesAdded:
        cluster, on_nodes = self._cluster, kind in _ON_NODES
        content = hooks_script.executable(script)
        session = cluster._session
        if everyone:
            session.permit(Consent.DISPOSABLE, f"Adding a hook as {kind} for everyone's jobs")
        session.permit(Consent.MODIFY, f"Adding a hook as {kind}")
        directory = cluster._backend.scratch_dir / f"{kind.lower()}-{secrets.token_hex(6)}"
        files = HookFilesAdded(kind, str(directory), self._nodes() if on_nodes else [])
        guard = ""
        if session.is_shared:
            guard = hooks_script.only_ours(
                directory, cluster._registry, session.backend.build.bin_dir
            )
            self._spare_cloud(files)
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
                guard=guard,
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
        is_shared = self._cluster._session.is_shared
        uids = " ".join(map(str, self._cluster._registry.uids if is_shared else ()))
        for host in files.hosts(self._cluster):
            action = f"install the {files.kind} on {host.name}"
            run_script(host, action, _DEPLOY, files.directory, user, launcher, uids, input=script)

    def _admit(self, uid: int) -> None:
        """Let the hooks know of a further user, as whom the run is about to submit a job."""
        for change in self._cluster._undo.in_force.values():
            if isinstance(change, HookFilesAdded):
                for host in change.hosts(self._cluster):
                    with suppress(HostUnreachable):
                        host.write(f"{change.directory}/{USERS}/{uid}", b"")

    def _spare_cloud(self, files: HookFilesAdded) -> None:
        """A node that comes up without the launcher fails the hook, for whoever's job it is."""
        backend, nodes = self._cluster._backend, self._cluster.config._saved().nodes()
        shared = backend.sharing().directory
        if files.nodes and not (shared and backend.scratch_dir.is_relative_to(shared)):
            for name, fields in nodes.items():
                if fields.get("state", "").upper() == "CLOUD" and name not in files.nodes:
                    action = (
                        f"With no directory that CLOUD node {name} shares, adding a {files.kind}"
                    )
                    self._cluster._session.permit(Consent.DISPOSABLE, action)

    def _nodes(self) -> list[str]:
        """FUTURE and CLOUD nodes may have no host to reach, so they count only if all are such."""
        select = self._cluster.daemons._select
        daemons = select("slurmd", None, dormant=False) or select("slurmd", None)
        return [daemon.node for daemon in daemons]


def _spelled(kind: str) -> str:
    for known in _KINDS:
        if str(kind).lower() == known.lower():
            return known
    raise UsageError(f"{kind!r} is not a kind of hook. Choose from: {', '.join(_KINDS)}.")
