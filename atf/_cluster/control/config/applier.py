"""``Applier``: the one way in which config files are changed, and those changes undone."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from atf._backends.base import Consent
from atf._backends.devices import provide_devices
from atf._cluster.control.config.files import ConfigChanged, Files
from atf._cluster.control.config.transition import (
    NodesOutdated,
    Transition,
    file_names,
    forget_cluster_name,
)
from atf._cluster.control.daemons.crashes import Crashes
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.control.guard import Guard
from atf._cluster.control.host_files import HostFiles
from atf._cluster.control.overrides import Overrides
from atf._cluster.control.roster import Roster, slurmds_of
from atf._cluster.core.session import Session
from atf._cluster.read.config_store import DBD_CONF, ConfigStore, Edit, Edits
from atf._cluster.read.queries import Queries
from atf._cluster.read.settings import Settings, needs_restart
from atf._errors import ConfigRejected, FormatError
from atf._formats import hostlist

_TRY_DRAFT = """
draft=$(mktemp); trap 'rm -f -- "$draft"' EXIT
cat >"$draft"; SLURM_CONF=$draft scontrol show hostnames any
"""


class Applier:
    """Writes edits and undoes them, and brings the running daemons up to date."""

    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        queries: Queries,
        roster: Roster,
        launcher: Launcher,
        crashes: Crashes,
        guard: Guard,
        overrides: Overrides,
        host_files: HostFiles,
    ) -> None:
        self._session = session
        self._store = store
        self._queries = queries
        self._roster = roster
        self._launcher = launcher
        self._guard = guard
        self._overrides = overrides
        self._files = Files(session, store, host_files)
        self._begin = partial(Transition, session, store, roster, launcher, crashes)
        #: An undo that was interrupted, and the files that it has yet to apply.
        self._unfinished: Transition | None = None
        self._unapplied: set[str] = set()

    def commit(self, edits: Edits, *, apply: bool) -> None:
        """Write the edits. Unless they are to ``apply``, no daemon is told."""
        action = f"Changing {', '.join(map(posixpath.basename, edits))}"
        self._session.permit(Consent.MODIFY, action)
        if apply:  # Slurm would hang on a missing Include, or run out of memory on a huge range.
            names = (posixpath.basename(path) for path in edits if path.endswith(".conf"))
            for name in {"slurm.conf", *names}:
                for key, value, _ in self._store.read(name, edits).statements():
                    if key.lower() == "nodename":
                        hostlist.count(value)
        transition = self._begin()
        if self._session.is_shared:
            self._spare_others(action, transition, edits)
        if self._overrides.is_active:
            self._overrides.note_edit([transition.old], asked_for=self._store.settings(edits))
        touches_gres = any(path in transition.old.gres_paths for path in edits)
        gres = self._store.read("gres.conf") if touches_gres else None
        records = self._files.write(edits, f"{transition.old.last('SlurmUser', 'root')}:")
        if gres:
            with suppress(FormatError):  # Slurm will say what is wrong with it.
                provide_devices(self._session.backend, gres, self._store.read("gres.conf"))
        if apply:
            transition.apply(edits, lambda: self._files.roll_back(records))
        else:
            forget_cluster_name(self._session.backend, transition.old, self._store.settings())

    @contextmanager
    def healing(self, paths: Collection[str]) -> Iterator[None]:
        """The block gives files their former content by itself, which is then applied."""
        transition = self._begin()
        self._overrides.note_edit([transition.old])
        yield
        transition.apply_undo(paths)

    def undo(self, changes: Sequence[ConfigChanged]) -> list[Exception]:
        """Undo changes, newest first, and return why that was not possible for some copies."""
        inherited = self._files.inherited(changes)
        self._files.remove_drafts(inherited)
        doubts = self._versions(inherited)
        transition = self._unfinished = self._unfinished or self._begin(doubts)
        try:
            plans, problems = self._files.plan(changes)
            if self._session.is_shared:
                draft = {p.records[0].path: Edit(None, p.target) for p in plans}
                self._guard.check_undo(transition.old, self._store.settings(draft))
            self._overrides.note_edit([transition.old, *doubts])
            self._unapplied.update(p.records[0].path for p in plans if p.target != p.current)
            problems += self._files.carry_out(plans)
            # An undo that was cut short may have restored a file without applying it.
            planned = {id(record) for p in plans if not p.conflicts for record in p.records}
            self._unapplied.update(change.path for change in inherited if id(change) in planned)
            transition.apply_undo(self._unapplied)
        except Exception:
            self._unfinished = None
            raise
        self._unfinished, self._unapplied = None, set()
        self._files.forget(changes)
        return problems

    def undo_outdated(self, changes: Sequence[NodesOutdated]) -> None:
        slurmds = slurmds_of(sorted({name for change in changes for name in change.names}))
        with self._launcher.halted(slurmds):
            pass
        self._roster.require_reach(slurmds)

    def _spare_others(self, action: str, transition: Transition, edits: Edits) -> None:
        new = self._store.settings(edits)
        # For as long as it was in place, it would break everyone's commands and job steps.
        trial = self._session.backend.login.run(
            self._queries.isolated(["sh", "-c", _TRY_DRAFT]),
            user=self._session.backend.login.admin,
            cwd="/",
            input=self._store.read("slurm.conf", edits).flattened(),
        )
        if not (trial.ok and new.config):
            why = trial.stderr.strip() or "Its nodes or GRES cannot be read."
            raise ConfigRejected(f"Slurm rejected the change to {file_names(edits)}.\n{why}")
        self._guard.check_edit(transition.old, new, edits, self._dbd_keys(edits))
        if not all(edit.private for edit in edits.values()):
            answers = self._roster.controller_answers()
            restart = (
                needs_restart(transition.old, new, edits, self._session.version) or not answers
            )
            self._overrides.check(action, answers=answers, restart=restart, new=new)

    def _dbd_keys(self, edits: Edits) -> set[str]:
        if not any(edit.private for edit in edits.values()):
            return set()
        versions = (self._store.read(DBD_CONF, draft).statements() for draft in ({}, edits))
        old, new = ({(key, value) for key, value, _ in lines} for lines in versions)
        return {key for key, _ in old ^ new}

    def _versions(self, changes: Sequence[ConfigChanged]) -> list[Settings]:
        """The settings after each of these changes. The daemons may be running with any."""
        drafts: list[dict[str, Edit]] = [{}]
        for path, content in dict.fromkeys((c.path, c.content) for c in reversed(changes)):
            drafts.append({**drafts[-1], path: Edit(None, content)})
        return list(map(self._store.settings, drafts[1:]))
