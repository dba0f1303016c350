"""``Programs``: putting a script of ours behind one of slurm.conf's keys."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from pathlib import Path

from atf._backends.base import Consent
from atf._cluster.control.config.editor import Editor
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.control.roster import Roster, nodes_of
from atf._cluster.core.session import Session
from atf._cluster.features.hooks import script as scripts
from atf._cluster.features.hooks.files import HookFiles, HookFilesAdded, HookMayDrain
from atf._cluster.features.hooks.kinds import DRAINING, KINDS, places_of
from atf._cluster.read.queries import Queries
from atf._errors import Unavailable
from atf._formats.config import ConfigFile
from atf._formats.config_keys import accumulates
from atf._formats.output import parse_show_config

_POWER_SCRIPTS = {
    "SuspendProgram": 'exec {switch} halt <<<"$1"',
    "ResumeProgram": 'exec {switch} boot <<<"$1"',
    "RebootProgram": scripts.FIND_NODE.replace("{", "{{").replace("}", "}}")
    + 'exec {switch} reboot <<<"$node"',
}
#: Seconds. Slurm powers no node down or up without a ``SuspendTime``.
_TEN_YEARS = 10 * 365 * 86400


class Programs:
    def __init__(
        self,
        session: Session,
        queries: Queries,
        roster: Roster,
        registry: JobRegistry,
        editor: Editor,
        files: HookFiles,
    ) -> None:
        self._session = session
        self._backend = session.backend
        self._queries = queries
        self._roster = roster
        self._registry = registry
        self._editor = editor
        self._files = files

    def add(self, kind: str, script: str, *, recording: bool, everyone: bool) -> HookFilesAdded:
        session, about, drains = self._session, KINDS[kind], kind in DRAINING
        content = scripts.executable(script)
        if everyone or not about.can_spare_others:
            session.permit(Consent.DISPOSABLE, f"Adding a hook as {kind} for everyone's jobs")
        session.permit(Consent.MODIFY, f"Adding a hook as {kind}")
        files, guard = self.new_files(kind), ""
        directory = Path(files.directory)
        if session.is_shared:
            guard = scripts.only_ours(directory, self._registry, self._backend.build.bin_dir)
            self._spare_cloud(files)
        with self._editor.edit() as config:
            paths = self._present(kind, config)
            # From 24.05 slurmctld takes several lines too, but it runs them side by side and lets
            # the job go on as soon as one has ended.
            own_line = drains and accumulates(kind.lower(), session.version)
            launcher = scripts.launcher(
                directory,
                drains=drains,
                on_nodes=bool(files.nodes),
                earlier=None if own_line or not paths else self._backend.config_dir / paths.pop(),
                recording=recording,
                scripted=bool(script),
                guard=guard,
            )
            user = about.user_key and config.get(about.user_key, "root")
            uids = self._registry.uids if session.is_shared else ()
            self._files.deploy(files, user, launcher, content, uids)
            if drains and script:
                session.undo.record(HookMayDrain(kind, files.directory, files.nodes))
            launch = str(directory / scripts.LAUNCHER)
            config.set(kind, [*paths, launch] if paths else launch)
            for key, value in about.needs.items():
                if kind == "JobCompLoc" or config.get(key, "0") == "0":
                    config.set(key, value)
        return files

    def new_files(self, kind: str) -> HookFilesAdded:
        """FUTURE and CLOUD nodes may have no host to reach, so they count only if all are such."""
        select = self._roster.select
        on_nodes = "nodes" in places_of(kind)
        slurmds = (select("slurmd", dormant=False) or select("slurmd")) if on_nodes else []
        directory = self._backend.scratch_dir / f"{kind.lower()}-{secrets.token_hex(6)}"
        return HookFilesAdded(kind, str(directory), nodes_of(slurmds))

    def provide_power(self, kinds: Sequence[str], nodes: Sequence[str]) -> None:
        """See that Slurm can switch these nodes. A sandbox gets the programs that it lacks."""
        with self._editor.batch():
            config = self._editor.read()
            if missing := [kind for kind in kinds if not config.get(kind)]:
                if not (switch := self._backend.power_switch(nodes, config)):
                    raise Unavailable(f"Needs a {missing[0]}. Add one with slurm.hooks.install().")
                for kind in missing:
                    script = _POWER_SCRIPTS[kind].format(switch=switch)
                    self.add(kind, script, recording=False, everyone=True)
            if "SuspendProgram" in kinds and not _saves_power(config):
                with self._editor.edit() as main:
                    main.set("SuspendTime", _TEN_YEARS)

    def _present(self, kind: str, config: ConfigFile) -> list[str]:
        """The programs of this kind that the cluster has."""
        if kind == "JobCompLoc" and not config.get("JobCompType", "").endswith("script"):
            return []
        if kind == "MailProg" and self._session.is_shared and not config.get(kind):
            shown = self._queries.ask("scontrol", "show", "config").check().stdout
            return [parse_show_config(shown)[kind]]  # Slurm's default, which others' mail needs.
        return [path for path in config.get_all(kind) if path]

    def _spare_cloud(self, files: HookFilesAdded) -> None:
        """A node that comes up without the launcher fails the hook, for whoever's job it is."""
        shared = self._backend.sharing().directory
        if files.nodes and not (shared and self._backend.scratch_dir.is_relative_to(shared)):
            for name, fields in self._editor.read().nodes().items():
                if fields.get("state", "").upper() == "CLOUD" and name not in files.nodes:
                    action = (
                        f"With no directory that CLOUD node {name} shares, adding a {files.kind}"
                    )
                    self._session.permit(Consent.DISPOSABLE, action)


def _saves_power(config: ConfigFile) -> bool:
    records = (*config.partitions().values(), *config.nodes().values())
    times = {config.get("SuspendTime", ""), *(fields.get("suspendtime", "") for fields in records)}
    return any(text.isdecimal() for text in times)
