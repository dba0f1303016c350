"""``Hooks``: add a Prolog, an Epilog or one of their slurmctld twins."""

from __future__ import annotations

import secrets

from atf._backends.base import Consent
from atf._cluster.control.config.editor import Editor
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.control.roster import Roster
from atf._cluster.core.session import Session
from atf._cluster.features.hooks import script as hooks_script
from atf._cluster.features.hooks.files import HookFiles, HookFilesAdded, HookMayDrain
from atf._cluster.features.hooks.recorder import HookRecorder, HookRuns
from atf._cluster.features.hooks.script import LAUNCHER
from atf._cluster.read.logs.reader import LogReader
from atf._cluster.read.queries import Queries
from atf._errors import UsageError
from atf._formats.config_keys import accumulates

_ON_NODES = ("Prolog", "Epilog")
_KINDS = (*_ON_NODES, "PrologSlurmctld", "EpilogSlurmctld")


class Hooks:
    """Scripts that Slurm runs before and after each job, until the current scope ends.

    ``kind`` is Prolog, Epilog, PrologSlurmctld or EpilogSlurmctld. A new hook runs after those
    of its kind that the cluster has. A script is bash, unless it begins with a ``#!`` line.

    Unless the cluster is disposable, a hook runs for the run's own jobs only. A test that needs
    it to run for all says ``everyone=True``, and is skipped on such a cluster.
    """

    def __init__(
        self,
        session: Session,
        queries: Queries,
        logs: LogReader,
        roster: Roster,
        registry: JobRegistry,
        editor: Editor,
        files: HookFiles,
    ) -> None:
        self._session = session
        self._queries = queries
        self._logs = logs
        self._roster = roster
        self._registry = registry
        self._editor = editor
        self._files = files

    def install(self, kind: str, script: str, *, everyone: bool = False) -> None:
        """Add a hook. It is in force on return, or when an enclosing ``config.batch()`` ends."""
        self._add(_spelled(kind), script, recording=False, everyone=everyone)

    def record(self, kind: str, script: str = "", *, everyone: bool = False) -> HookRecorder:
        """Add a hook that stores the environment of each run, and then runs ``script``."""
        files = self._add(_spelled(kind), script, recording=True, everyone=everyone)
        return HookRecorder(
            self._session.clock, self._queries, self._logs, HookRuns(self._session.backend, files)
        )

    def _add(self, kind: str, script: str, *, recording: bool, everyone: bool) -> HookFilesAdded:
        session, on_nodes = self._session, kind in _ON_NODES
        content = hooks_script.executable(script)
        if everyone:
            session.permit(Consent.DISPOSABLE, f"Adding a hook as {kind} for everyone's jobs")
        session.permit(Consent.MODIFY, f"Adding a hook as {kind}")
        directory = session.backend.scratch_dir / f"{kind.lower()}-{secrets.token_hex(6)}"
        files = HookFilesAdded(kind, str(directory), self._nodes() if on_nodes else [])
        guard = ""
        if session.is_shared:
            guard = hooks_script.only_ours(directory, self._registry, session.backend.build.bin_dir)
            self._spare_cloud(files)
        with self._editor.edit() as config:
            paths = [path for path in config.get_all(kind) if path]
            # From 24.05 slurmctld takes several lines too, but it runs them side by side and lets
            # the job go on as soon as one has ended.
            own_line = on_nodes and accumulates(kind.lower(), session.version)
            earlier = None if own_line or not paths else session.backend.config_dir / paths.pop()
            launcher = hooks_script.launcher(
                directory,
                on_nodes=on_nodes,
                earlier=earlier,
                recording=recording,
                scripted=bool(script),
                guard=guard,
            )
            user = "SlurmdUser" if on_nodes else "SlurmUser"
            uids = self._registry.uids if session.is_shared else ()
            self._files.deploy(files, config.get(user, "root"), launcher, content, uids)
            if on_nodes and script:
                session.undo.record(HookMayDrain(kind, files.directory, files.nodes))
            launch = str(directory / LAUNCHER)
            config.set(kind, [*paths, launch] if paths else launch)
        return files

    def _spare_cloud(self, files: HookFilesAdded) -> None:
        """A node that comes up without the launcher fails the hook, for whoever's job it is."""
        backend, nodes = self._session.backend, self._editor.read().nodes()
        shared = backend.sharing().directory
        if files.nodes and not (shared and backend.scratch_dir.is_relative_to(shared)):
            for name, fields in nodes.items():
                if fields.get("state", "").upper() == "CLOUD" and name not in files.nodes:
                    action = (
                        f"With no directory that CLOUD node {name} shares, adding a {files.kind}"
                    )
                    self._session.permit(Consent.DISPOSABLE, action)

    def _nodes(self) -> list[str]:
        """FUTURE and CLOUD nodes may have no host to reach, so they count only if all are such."""
        select = self._roster.select
        daemons = select("slurmd", None, dormant=False) or select("slurmd", None)
        return [daemon.node for daemon in daemons]


def _spelled(kind: str) -> str:
    for known in _KINDS:
        if str(kind).lower() == known.lower():
            return known
    raise UsageError(f"{kind!r} is not a kind of hook. Choose from: {', '.join(_KINDS)}.")
