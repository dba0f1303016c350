"""Bringing running daemons up to date with their files, by the cheapest means that works."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from atf._backends.base import SLURMCTLD, SLURMDBD, Backend, Consent, Daemon
from atf._cluster.control.daemons.crashes import Crashes
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.control.roster import Mark, Roster, nodes_of, slurmds_of
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Stage
from atf._cluster.read.config_store import DBD_CONF, ConfigStore
from atf._cluster.read.settings import Settings, needs_restart
from atf._errors import ConfigRejected, DaemonError, FormatError
from atf._formats import hostlist
from atf._formats.config_places import DEFAULT_STATE_DIR
from atf._formats.output import parse_records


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


class Transition:
    """One change of files, from before they are written until the daemons have it.

    ``doubts`` are other settings than those on disk that the daemons may be running with.
    """

    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        roster: Roster,
        launcher: Launcher,
        crashes: Crashes,
        doubts: Sequence[Settings] = (),
    ) -> None:
        self._session = session
        self._store = store
        self._roster = roster
        self._launcher = launcher
        self._crashes = crashes
        self.old = store.settings()
        self._doubts = [settings for settings in doubts if settings.values]
        known = [SLURMCTLD, *roster.launched()]
        known += [daemon for settings in self._doubts for daemon in settings.daemons]
        known += roster.select() if self.old.values else []
        #: The daemons that run now, and so must run afterwards.
        self._running = roster.responsive(known)

    def apply(self, paths: Collection[str], roll_back: Callable[[], None]) -> None:
        """Apply what was written. If Slurm refuses it, roll back and raise ``ConfigRejected``."""
        if not self._running:
            return
        mark = self._crashes.mark()
        new = self._store.settings()
        self._roster.mark([*self.old.daemons, *new.daemons], Mark.SEEN)
        touched = False
        try:
            self._session.backend.provide_hosts(self._store.read())
            self._try_on_a_client()
            touched = True
            self._switch(self.old, new, paths)
        except Exception as error:
            roll_back()
            if touched:
                self._recover(new, paths, error)
            self._crashes.excuse(mark)
            if isinstance(error, DaemonError):
                raise ConfigRejected(_rejection(paths, error)) from None
            raise

    def apply_undo(self, paths: Collection[str]) -> None:
        """Apply restored files, for which there is no way back."""
        if not (self._running and paths):
            return
        new, invalid = self._store.settings(), []
        if new.nodes != self.old.nodes or any(path not in new.paths for path in paths):
            invalid = self._invalid_nodes()
        self._switch_somehow(self.old, new, paths)
        self._note_absentees()
        # Slurm drains a node that does not match its configuration, and leaves it so.
        if invalid and (valid := set(invalid).intersection(new.nodes) - {*self._invalid_nodes()}):
            self._session.admin(
                "scontrol", "update", f"NodeName={','.join(valid)}", "State=RESUME", check=False
            )

    def _note_absentees(self) -> None:
        """A slurmd whose host was lost on the way may not have heard of the undo."""
        backend, undo = self._session.backend, self._session.undo
        if names := sorted(daemon.node for daemon in backend.unreachable):
            programs = [
                text for key in ("prolog", "epilog") for text in self.old.values.get(key, ())
            ]
            if (change := NodesOutdated(names, programs)) not in undo.postponed:
                undo.record(change, scope=undo.outermost)
                undo.postponed.append(change)

    def _try_on_a_client(self) -> None:
        """Spare the daemons a file that does not even parse. Before 23.11 it would kill them."""
        result = self._session.admin("scontrol", "show", "hostnames", "any", check=False)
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
        if self._roster.running(self._running) == self._running:
            with suppress(DaemonError):
                return self._switch(old, new, paths)
        return self._switch(old, new, paths, restart=True)

    def _switch(
        self, old: Settings, new: Settings, paths: Collection[str], *, restart: bool = False
    ) -> None:
        roster, launcher = self._roster, self._launcher
        dbd_paths = self._dbd_paths(paths)
        paths = [path for path in paths if path not in dbd_paths]
        gone = sorted({daemon for each in (old, *self._doubts) for daemon in _retired(each, new)})
        kept = [daemon for daemon in self._running if daemon not in gone]
        slurmds = [daemon for daemon in kept if daemon.node]
        cycled = [SLURMDBD] if dbd_paths and SLURMDBD in kept else []
        if paths:
            roster.mark([d for d in roster.marked(Mark.FROZEN) if d.node], Mark.OUTDATED)
        if not paths or SLURMCTLD not in kept:
            roster.mark(slurmds if paths else (), Mark.OUTDATED)
            launcher.note_interruption(cycled)
            launcher.halt([*gone, *cycled])
            launcher.launch(cycled)
            return
        version, olds = self._session.version, (old, *self._doubts)
        restart = restart or any(needs_restart(each, new, paths, version) for each in olds)
        cycled += [SLURMCTLD, *slurmds] if restart else []
        added = {d for each in olds if each.values for d in new.daemons if d not in each.daemons}
        added -= roster.marked(Mark.STOPPED)
        added -= {*slurmds_of(self._session.backend.resting_nodes(nodes_of(added)))}
        launcher.note_interruption(cycled)
        launcher.halt([*gone, *cycled])
        if restart:
            forget_cluster_name(self._session.backend, old, new)
        else:
            launcher.launch(cycled)
            launcher.reload([d for d in slurmds if d not in added])
        launcher.launch([*cycled, *added])

    def _dbd_paths(self, paths: Collection[str]) -> list[str]:
        """Those of the paths that are slurmdbd's."""
        own = [str(self._session.backend.config_dir / DBD_CONF)]
        if SLURMDBD in self._running:
            with suppress(FormatError):
                own = self._store.read(DBD_CONF).paths()
        return [path for path in paths if path in own]

    def _invalid_nodes(self) -> list[str]:
        if SLURMCTLD not in self._running:
            return []
        listing = self._roster.ask("scontrol", "show", "nodes").stdout
        return [n["NodeName"] for n in parse_records(listing) if "INVALID_REG" in n["State"]]


def forget_cluster_name(backend: Backend, old: Settings, new: Settings) -> None:
    """slurmctld refuses state that it saved under another name."""
    renamed = old.last("ClusterName").lower() != new.last("ClusterName").lower()
    if renamed and new.values and backend.consent >= Consent.DISPOSABLE:
        state = new.last("StateSaveLocation", DEFAULT_STATE_DIR)
        backend.host_of(SLURMCTLD).remove(f"{state}/clustername")


def _retired(old: Settings, new: Settings) -> list[Daemon]:
    """The daemons that the new settings have no use for."""
    if not new.values:
        return []
    removed = {Daemon("slurmd", node) for node in old.nodes if node not in new.nodes}
    return sorted(removed.union(old.daemons).difference(new.daemons))


def file_names(paths: Collection[str]) -> str:
    return ", ".join(sorted(map(posixpath.basename, paths)))


def _rejection(paths: Collection[str], error: Exception) -> str:
    return f"Slurm rejected the change to {file_names(paths)}, which has been rolled back.\n{error}"
