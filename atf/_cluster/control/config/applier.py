"""Bringing running daemons up to date with their files, by the cheapest means that works."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, SLURMDBD, Consent, Daemon
from atf._backends.devices import provide_devices
from atf._cluster.control.config.files import DBD_CONF, ConfigChanged, Edit, Files
from atf._cluster.core.undo import Change, Stage
from atf._cluster.read.settings import Settings, dormant_nodes, needs_restart
from atf._errors import ConfigRejected, DaemonError, FormatError
from atf._formats import hostlist
from atf._formats.config_places import DEFAULT_STATE_DIR
from atf._formats.output import parse_records

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._formats.config import ConfigFile

_TRY_DRAFT = """
draft=$(mktemp); trap 'rm -f -- "$draft"' EXIT
cat >"$draft"; SLURM_CONF=$draft scontrol show hostnames any
"""


@dataclass(frozen=True)
class NodesOutdated(Change):
    """Nodes were away when a change to the config was undone. Their slurmds may still have it."""

    stage = Stage.CONFIG

    names: Sequence[str]
    #: The programs that the change named.
    programs: Sequence[str]

    def describe(self) -> str:
        return f"the config of slurmd on {hostlist.compress(self.names)}"

    def names_path(self, path: str) -> bool:
        return any(program.startswith(path) for program in self.programs)

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[NodesOutdated]) -> None:
        control = cluster.daemons._control
        slurmds = sorted({Daemon("slurmd", name) for change in changes for name in change.names})
        running = control.running(slurmds)
        control.note_interruption(running)
        control.halt(running)
        control.launch(running)
        control.require_reach(slurmds)


class Applier:
    """Writes edits and undoes them, and brings the running daemons up to date."""

    def __init__(
        self, cluster: Cluster, files: Files, load: Callable[[str, Mapping[str, Edit]], ConfigFile]
    ) -> None:
        self._cluster = cluster
        self._session = cluster._session
        self._files = files
        self._load = load
        #: An undo that was interrupted, and the files that it has yet to apply.
        self._unfinished: Rollout | None = None
        self._unapplied: set[str] = set()

    def commit(self, edits: Mapping[str, Edit], *, apply: bool) -> None:
        """Write the edits. Unless they are to ``apply``, no daemon is told."""
        action = f"Changing {', '.join(map(posixpath.basename, edits))}"
        self._session.permit(Consent.MODIFY, action)
        if apply:  # Slurm would hang on a missing Include, or run out of memory on a huge range.
            names = (posixpath.basename(path) for path in edits if path.endswith(".conf"))
            for name in {"slurm.conf", *names}:
                for key, value, _ in self._load(name, edits).statements():
                    if key.lower() == "nodename":
                        hostlist.count(value)
        rollout = Rollout(self._cluster)
        if self._session.is_shared:
            self._spare_others(action, rollout, edits)
        touches_gres = any(path in rollout.old.gres_paths for path in edits)
        gres = self._load("gres.conf", {}) if touches_gres else None
        records = self._files.write(edits, f"{rollout.old.last('SlurmUser', 'root')}:")
        if gres:
            with suppress(FormatError):  # Slurm will say what is wrong with it.
                provide_devices(self._session.backend, gres, self._load("gres.conf", {}))
        if apply:
            rollout.apply(edits, lambda: self._files.roll_back(records))

    def undo(self, changes: Sequence[ConfigChanged]) -> list[Exception]:
        """Undo changes, newest first, and return why that was not possible for some copies."""
        control, inherited = self._cluster.daemons._control, self._files.inherited(changes)
        self._files.remove_drafts(inherited)
        doubts = self._versions(inherited)
        rollout = self._unfinished = self._unfinished or Rollout(self._cluster, doubts)
        try:
            plans, problems = self._files.plan(changes)
            if self._session.is_shared:
                draft = {p.records[0].path: Edit(None, p.target) for p in plans}
                control.guard.check_undo(rollout.old, self._settings(draft))
                control.overrides.note_edit([rollout.old, *doubts])
            self._unapplied.update(p.records[0].path for p in plans if p.target != p.current)
            problems += self._files.carry_out(plans)
            # An undo that was cut short may have restored a file without applying it.
            planned = {id(record) for p in plans if not p.conflicts for record in p.records}
            self._unapplied.update(change.path for change in inherited if id(change) in planned)
            rollout.apply_undo(self._unapplied)
        except Exception:
            self._unfinished = None
            raise
        self._unfinished, self._unapplied = None, set()
        self._files.forget(changes)
        return problems

    def _spare_others(self, action: str, rollout: Rollout, edits: Mapping[str, Edit]) -> None:
        control, new = self._cluster.daemons._control, self._settings(edits)
        # For as long as it was in place, it would break everyone's commands and job steps.
        trial = self._session.backend.login.run(
            self._cluster._queries.isolated(["sh", "-c", _TRY_DRAFT]),
            user=self._session.backend.login.admin,
            cwd="/",
            input=self._load("slurm.conf", edits)._flattened(),
        )
        if not (trial.ok and new.config):
            why = trial.stderr.strip() or "Its nodes or GRES cannot be read."
            raise ConfigRejected(f"Slurm rejected the change to {_names(edits)}.\n{why}")
        control.guard.check_edit(rollout.old, new, edits, self._dbd_keys(edits))
        if not all(edit.private for edit in edits.values()):
            answers = control.controller_answers()
            restart = needs_restart(rollout.old, new, edits, self._cluster.version) or not answers
            control.overrides.check(action, answers=answers, restart=restart, new=new)
        control.overrides.note_edit([rollout.old], asked_for=new)

    def _dbd_keys(self, edits: Mapping[str, Edit]) -> set[str]:
        if not any(edit.private for edit in edits.values()):
            return set()
        versions = (self._load(DBD_CONF, draft).statements() for draft in ({}, edits))
        old, new = ({(key, value) for key, value, _ in lines} for lines in versions)
        return {key for key, _ in old ^ new}

    def _settings(self, draft: Mapping[str, Edit]) -> Settings:
        return Settings.read(lambda file: self._load(file, draft))

    def _versions(self, changes: Sequence[ConfigChanged]) -> list[Settings]:
        """The settings after each of these changes. The daemons may be running with any."""
        drafts: list[dict[str, Edit]] = [{}]
        for path, content in dict.fromkeys((c.path, c.content) for c in reversed(changes)):
            drafts.append({**drafts[-1], path: Edit(None, content)})
        return list(map(self._settings, drafts[1:]))


class Rollout:
    """One change of files, from before they are written until the daemons have it.

    ``doubts`` are other settings than those on disk that the daemons may be running with.
    """

    def __init__(self, cluster: Cluster, doubts: Sequence[Settings] = ()) -> None:
        self._cluster = cluster
        self._control = cluster.daemons._control
        self.old = Settings.read(cluster.config._saved)
        self._doubts = [settings for settings in doubts if settings.values]
        known = [SLURMCTLD, *self._control.arguments]
        known += [daemon for settings in self._doubts for daemon in settings.daemons]
        known += cluster.daemons._select(None, None) if self.old.values else []
        #: The daemons that run now, and so must run afterwards.
        self._running = self._control.responsive(known)

    def apply(self, paths: Collection[str], revoke: Callable[[], None]) -> None:
        """Apply what was written. If Slurm refuses it, ``revoke`` it and raise ConfigRejected."""
        if not self._running:
            return
        mark = self._control.crashes.mark()
        new = Settings.read(self._cluster.config._saved)
        self._control.ever_seen.update(self.old.daemons, new.daemons)
        touched = False
        try:
            self._cluster._backend.provide_hosts(self._cluster.config._saved())
            self._try_on_a_client()
            touched = True
            self._switch(self.old, new, paths)
        except Exception as error:
            revoke()
            if touched:
                self._recover(new, paths, error)
            self._control.crashes.excuse(mark)
            if isinstance(error, DaemonError):
                raise ConfigRejected(_rejection(paths, error)) from None
            raise

    def apply_undo(self, paths: Collection[str]) -> None:
        """Apply restored files, for which there is no way back."""
        if not (self._running and paths):
            return
        new, invalid = Settings.read(self._cluster.config._saved), []
        if new.nodes != self.old.nodes or any(path not in new.paths for path in paths):
            invalid = self._invalid_nodes()
        self._switch_somehow(self.old, new, paths)
        self._note_absentees()
        # Slurm drains a node that does not match its configuration, and leaves it so.
        if invalid and (mended := set(invalid).intersection(new.nodes) - {*self._invalid_nodes()}):
            self._cluster._as_admin(
                "scontrol", "update", f"NodeName={','.join(mended)}", "State=RESUME", check=False
            )

    def _note_absentees(self) -> None:
        """A slurmd whose host was lost on the way may not have heard of the undo."""
        backend, undo = self._cluster._backend, self._cluster._undo
        if names := sorted(daemon.node for daemon in backend.unreachable):
            programs = [
                text for key in ("prolog", "epilog") for text in self.old.values.get(key, ())
            ]
            if (change := NodesOutdated(names, programs)) not in undo.postponed:
                undo.record(change, scope=undo.outermost)
                undo.postponed.append(change)

    def _try_on_a_client(self) -> None:
        """Spare the daemons a file that does not even parse. Before 23.11 it would kill them."""
        result = self._cluster._as_admin("scontrol", "show", "hostnames", "any", check=False)
        if not result.ok:
            raise DaemonError(result.stderr.strip() or str(result))

    def _recover(self, rejected: Settings, paths: Collection[str], cause: Exception) -> None:
        try:
            self._switch_somehow(rejected, self.old, paths)
        except DaemonError as error:
            raise DaemonError(
                f"{cause}\nThe previous files are back, but Slurm does not run with them.\n{error}"
            ) from cause

    def _switch_somehow(self, old: Settings, new: Settings, paths: Collection[str]) -> None:
        if self._control.running(self._running) == self._running:
            with suppress(DaemonError):
                return self._switch(old, new, paths)
        return self._switch(old, new, paths, restart=True)

    def _switch(
        self, old: Settings, new: Settings, paths: Collection[str], *, restart: bool = False
    ) -> None:
        control = self._control
        dbd_paths = self._dbd_paths(paths)
        paths = [path for path in paths if path not in dbd_paths]
        gone = sorted({daemon for each in (old, *self._doubts) for daemon in _retired(each, new)})
        kept = [daemon for daemon in self._running if daemon not in gone]
        slurmds = [daemon for daemon in kept if daemon.node]
        cycled = [SLURMDBD] if dbd_paths and SLURMDBD in kept else []
        if paths:
            control.outdated.update(daemon for daemon in control.frozen if daemon.node)
        if not paths or SLURMCTLD not in kept:
            control.outdated.update(slurmds if paths else ())
            control.note_interruption(cycled)
            control.halt([*gone, *cycled])
            control.launch(cycled)
            return
        version, olds = self._cluster.version, (old, *self._doubts)
        restart = restart or any(needs_restart(each, new, paths, version) for each in olds)
        cycled += [SLURMCTLD, *slurmds] if restart else []
        added = {d for each in olds if each.values for d in new.daemons if d not in each.daemons}
        added -= control.stopped
        control.note_interruption(cycled)
        control.halt([*gone, *cycled])
        if restart:
            self._forget_cluster_name(old, new)
        else:
            control.launch(cycled)
            control.reload([d for d in slurmds if d not in added], dormant_nodes(new.nodes))
        control.launch([*cycled, *added])

    def _dbd_paths(self, paths: Collection[str]) -> list[str]:
        """Those of the paths that are slurmdbd's."""
        own = [str(self._cluster._backend.config_dir / DBD_CONF)]
        if SLURMDBD in self._running:
            with suppress(FormatError):
                own = self._cluster.config._saved(DBD_CONF)._paths()
        return [path for path in paths if path in own]

    def _forget_cluster_name(self, old: Settings, new: Settings) -> None:
        """slurmctld refuses state that it saved under another name."""
        backend = self._cluster._backend
        renamed = old.last("ClusterName").lower() != new.last("ClusterName").lower()
        if renamed and new.values and backend.consent >= Consent.DISPOSABLE:
            state = new.last("StateSaveLocation", DEFAULT_STATE_DIR)
            backend.host_of(SLURMCTLD).remove(f"{state}/clustername")

    def _invalid_nodes(self) -> list[str]:
        if SLURMCTLD not in self._running:
            return []
        listing = self._control.readiness.ask("scontrol", "show", "nodes").stdout
        return [n["NodeName"] for n in parse_records(listing) if "INVALID_REG" in n["State"]]


def _retired(old: Settings, new: Settings) -> list[Daemon]:
    """The daemons that the new settings have no use for."""
    if not new.values:
        return []
    removed = {Daemon("slurmd", node) for node in old.nodes if node not in new.nodes}
    return sorted(removed.union(old.daemons).difference(new.daemons))


def _names(paths: Collection[str]) -> str:
    return ", ".join(sorted(map(posixpath.basename, paths)))


def _rejection(paths: Collection[str], error: Exception) -> str:
    return f"Slurm rejected the change to {_names(paths)}, which has been rolled back.\n{error}"
