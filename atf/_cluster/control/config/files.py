"""Every copy of the config files: writing them, and undoing one scope's edits among many."""

from __future__ import annotations

import difflib
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from atf._cluster.control.host_files import HostFiles
from atf._cluster.core.scripts import run_script
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Disputed, Postponed, Stage
from atf._cluster.read.config_store import DBD_CONF, ConfigStore, Edit, read_if_there
from atf._errors import EnvironmentFailure, Unavailable
from atf._formats.config_merge import replay, take_out
from atf._hosts.base import Host, HostUnreachable
from atf._hosts.file_attributes import Attributes

_PASSWORD = re.compile(r"(?i)(?<=Pass=).*")
_REMOVE_DRAFTS = 'rm -f -- "$(dirname -- "$(realpath -m -- "$1")")"/.atf-??????'


@dataclass(frozen=True)
class ConfigChanged(Change):
    """One copy of a config file is about to be written or deleted."""

    stage = Stage.CONFIG

    host: str
    path: str
    #: The file as it was before all changes that are yet to be undone, in whichever scope.
    original: bytes | None
    mode: int
    owner: str
    #: What we leave in it. Anything else is someone else's work.
    content: bytes | None
    #: When the original was last changed, in nanoseconds since 1970.
    modified: int | None = None
    #: Of a file that is to be deleted, all else that was set on it, as encoded ``Attributes``.
    attributes: str = ""

    def describe(self) -> str:
        return f"the change to {self.path} on {self.host}"

    def names_path(self, path: str) -> bool:
        return path.encode() in (self.content or b"")


@dataclass
class _History:
    """The edits that lead from a copy's original to its content. Only ours have a record."""

    first: ConfigChanged
    content: bytes | None
    steps: list[tuple[ConfigChanged | None, Edit]] = field(default_factory=list)
    #: What a write that was interrupted may have left.
    writing: tuple[bytes | None, ...] = ()

    def replayed(self, without: Sequence[ConfigChanged]) -> bytes | None:
        content, left_out = self.first.original, set(map(id, without))
        for record, edit in self.steps:
            content = content if id(record) in left_out else edit.onto(content)
        return content

    def strike(self, records: Sequence[ConfigChanged]) -> None:
        """Make these steps do nothing. They stay known as ours."""
        undone, nothing = set(map(id, records)), Edit(None, None)
        self.steps = [(r, nothing if id(r) in undone else edit) for r, edit in self.steps]

    def rebase(self, current: bytes | None) -> bool:
        """Go on as if someone else's edit had been made before ours, unless they conflict."""
        is_conf = self.first.path.endswith(".conf")
        original, conflicts = take_out(self.first.original, self.content, current, is_conf=is_conf)
        if conflicts:
            return False

        def with_theirs(version: bytes | None) -> bytes | None:
            if version is not None and version in (self.first.original, self.content):
                return current if version == self.content else original
            return version and replay(self.content or b"", current or b"", version)

        self.steps = [
            (record, edit._replace(before=with_theirs(edit.before), after=with_theirs(edit.after)))
            for record, edit in self.steps
        ]
        self.first = replace(self.first, original=original, modified=None)
        self.content = current
        return True


class Undoing(NamedTuple):
    """What undoing some changes makes of one copy of a file."""

    #: Newest first.
    records: Sequence[ConfigChanged]
    current: bytes | None
    target: bytes | None
    #: Whether someone else has changed the same lines, or built on them.
    conflicts: bool = False


class Files:
    """Writes config files, and knows which scope made each edit.

    Scopes do not end in the order of their edits: a flat function's change outlasts the test
    around it. So undoing replays the edits that stay on the original.
    """

    def __init__(self, session: Session, store: ConfigStore, host_files: HostFiles) -> None:
        self._host_files = host_files
        self._hosts = store.hosts
        self._session = session
        self._backend = session.backend
        self._histories: dict[tuple[str, str], _History] = {}

    def write(self, edits: Mapping[str, Edit], owner: str) -> list[ConfigChanged]:
        """Make the edits in every copy within reach, or in none. ``owner`` is for a new file."""
        records: list[ConfigChanged] = []
        try:
            for path, edit in edits.items():
                model = None
                for host, before in self._copies(path, edit.private).items():
                    after = edit.after if before is None else edit.onto(before)
                    if after is not None and (before is None or edit.mode is not None):
                        self._host_files.prepare(f"@{self._backend.label(host)}", path, edit.mode)
                    if after != before:
                        model = self._record(host, path, before, after, model or owner, edit.mode)
                        own = edit._replace(before=before, after=after)
                        self._histories[model.host, path].steps.append((model, own))
                        records.append(model)
                        self._store(model, before, after)
        except BaseException:
            self.roll_back(records)
            raise
        return records

    def roll_back(self, records: Sequence[ConfigChanged]) -> None:
        """Undo a ``write`` ahead of its scope, which still holds the records."""
        self.carry_out(self.plan(records)[0])

    def inherited(self, changes: Sequence[ConfigChanged]) -> list[ConfigChanged]:
        """Those of the changes that come from a journal, and so may have been left half made."""
        own = {id(record) for history in self._histories.values() for record, _ in history.steps}
        return [change for change in changes if id(change) not in own]

    def remove_drafts(self, changes: Sequence[ConfigChanged]) -> None:
        """Remove what a write leaves when it is killed."""
        for name, path in dict.fromkeys((change.host, change.path) for change in changes):
            with suppress(EnvironmentFailure):  # Undoing the change reports a host that is down.
                run_script(self._host(name), "remove drafts", _REMOVE_DRAFTS, path)

    def plan(self, changes: Sequence[ConfigChanged]) -> tuple[list[Undoing], list[Exception]]:
        """How to undo changes, which come newest first, and why that cannot be done for some."""
        by_copy: dict[tuple[str, str], list[ConfigChanged]] = {}
        for change in changes:
            by_copy.setdefault((change.host, change.path), []).append(change)
        plans, problems = [], []
        for records in by_copy.values():
            try:
                plans.append(self._plan(records))
            except EnvironmentFailure as error:
                problems.append(self._problem(error, records))
        return plans, problems

    def carry_out(self, plans: Sequence[Undoing]) -> list[Exception]:
        """Write the files, and return what was left undone. It is safe to repeat."""
        problems: list[Exception] = []
        for plan in plans:
            try:
                self._record_mixture(plan)
                deleting = next((r for r in plan.records if r.attributes), plan.records[-1])
                self._store(deleting, plan.current, plan.target)
                if history := self._histories.get((deleting.host, deleting.path)):
                    history.strike(plan.records)
                problems += [self._dispute(plan.records)] if plan.conflicts else []
            except EnvironmentFailure as error:
                problems.append(self._problem(error, plan.records))
        return problems

    def forget(self, changes: Sequence[ConfigChanged]) -> None:
        """These changes are done with."""
        gone = set(map(id, changes))
        for key, history in list(self._histories.items()):
            history.steps = [step for step in history.steps if id(step[0]) not in gone]
            if not history.steps:
                del self._histories[key]

    def _plan(self, records: Sequence[ConfigChanged]) -> Undoing:
        name, path = records[0].host, records[0].path
        current = target = read_if_there(self._host(name), path)
        history = self._history(name, path, current)
        known = {id(record) for record, _ in history.steps} if history else set()
        if history and known.intersection(map(id, records)):
            target = history.replayed(without=records)
        # The rest were made by another process, or are in conflict. Any may not have been made.
        rest = [record for record in records if id(record) not in known]
        if exact := [record for record in rest if record.content == target]:
            target = exact[0].original
        conflicts, is_conf = False, path.endswith(".conf")
        for _ in range(2):  # What looks like a conflict to one record may be an older one's line.
            conflicts = False
            for record in rest:
                target, clash = take_out(record.original, record.content, target, is_conf=is_conf)
                conflicts |= clash
        return Undoing(records, current, target, conflicts)

    def _record_mixture(self, plan: Undoing) -> None:
        """Whoever restores from a journal must know a mixture of the edits that stay as ours."""
        history = self._histories.get((plan.records[0].host, plan.records[0].path))
        if history and plan.target not in (
            history.first.original,
            *(edit.after for _, edit in history.steps),
        ):
            mixture, undo = replace(history.first, content=plan.target), self._session.undo
            undo.record(mixture, scope=undo.outermost)
            history.steps.append((mixture, Edit(plan.target, plan.target)))

    def _problem(self, error: EnvironmentFailure, records: Sequence[ConfigChanged]) -> Exception:
        if isinstance(error, HostUnreachable) and self._backend.can_spare(error.host):
            return Postponed(f"{error}\nUndoing {records[0].describe()} waits.", records)
        return error

    def _dispute(self, records: Sequence[ConfigChanged]) -> Disputed:
        name, original = posixpath.basename(records[-1].path), records[-1].original
        kept = None if original is None else self._session.undo.keep(name, original)
        return Disputed(_conflict(records, kept), records)

    def _history(self, host: str, path: str, current: bytes | None) -> _History | None:
        """A copy's history, brought up to date with any edit that bypassed us."""
        history = self._histories.get((host, path))
        if history and current in history.writing:
            history.content = current
        if history is None or history.content == current:
            return history
        if not self._backend.throwaway:
            if not history.rebase(current):
                del self._histories[host, path]
            return self._histories.get((host, path))
        # Here it was the test's own command. Its lines stay, in a file that was there anyway.
        if path.endswith(".conf") and None not in (current, history.first.original):
            history.steps.append((None, Edit(history.content, current)))
            history.first = replace(history.first, modified=None)
        history.content = current
        return history

    def _record(
        self,
        host: Host,
        path: str,
        before: bytes | None,
        after: bytes | None,
        like: ConfigChanged | str,
        new_mode: int | None,
    ) -> ConfigChanged:
        """Record a change. A new file is ``like`` another copy, or belongs to that owner."""
        name = self._backend.label(host)
        if not (history := self._history(name, path, before)):
            if info := host.stat(path):
                mode, owner = info.mode, info.owner
            elif isinstance(like, str):
                usual = 0o600 if posixpath.basename(path) == DBD_CONF else 0o644
                mode, owner = usual if new_mode is None else new_mode, like
            else:
                mode, owner = like.mode, like.owner
            modified = info.modified if info and not self._backend.throwaway else None
            history = _History(
                ConfigChanged(name, path, before, mode, owner, after, modified), before
            )
        if after is None and history.first.original is not None and not history.first.attributes:
            was = host.attributes(path)
            if not was.complete and self._session.is_shared:
                raise Unavailable(
                    f"Deleting {path} on {name} would part it from its other hard links for good. "
                    "Empty it instead."
                )
            was = replace(was, modified=history.first.modified or was.modified)
            history.first = replace(history.first, attributes=was.encode())
        record = replace(history.first, content=after)
        self._session.undo.record(record)
        self._histories[name, path] = history
        return record

    def _store(self, record: ConfigChanged, current: bytes | None, content: bytes | None) -> None:
        host, history = self._host(record.host), self._histories.get((record.host, record.path))
        first = history.first if history else record
        if content == current:
            return
        modified = first.modified if content == first.original else None
        if history:
            history.writing = (content,)
        if content is None:
            host.remove(first.path)
        elif current is None and first.attributes:
            host.recreate(first.path, content, Attributes.decode(first.attributes))
            if read_if_there(host, first.path) != content:  # It has lived on under another name.
                host.write(first.path, content, modified=modified)
        elif current is None or (self._backend.throwaway and content == first.original):
            host.write(first.path, content, mode=first.mode, owner=first.owner, modified=modified)
        else:
            host.write(first.path, content, modified=modified)
        if history:
            history.content, history.writing = content, ()
        what = "deleted" if content is None else "created" if current is None else "changed"
        diff = "\n".join(_difference(current, content))
        self._session.events.add("config", first.path, f"{what} on {host.name}", diff)

    def _copies(self, path: str, private: bool) -> dict[Host, bytes | None]:
        """What each host has. One that is away is passed over, if the cluster can do without."""
        first, *others = self._hosts(private=private)
        copies = {first: read_if_there(first, path)}
        for host in others:
            try:
                copies[host] = read_if_there(host, path)
            except HostUnreachable as error:
                if not self._backend.can_spare(error.host):
                    raise
        return copies

    def _host(self, name: str) -> Host:
        return self._backend.host_labelled(name)


def _difference(before: bytes | None, after: bytes | None) -> list[str]:
    old, new = ((data or b"").decode(errors="replace").splitlines() for data in (before, after))
    return list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]


def _conflict(records: Sequence[ConfigChanged], kept: str | None) -> str:
    newest, oldest = records[0], records[-1]
    difference = _difference(oldest.original, newest.content)
    return "\n".join(
        [
            f"Someone else has changed {newest.path} on {newest.host} where we had, and their "
            "lines were left. See that nothing remains of our change:",
            *(f"    {_PASSWORD.sub('...', line)}" for line in difference),
            *([f"The file as it was before is kept as {kept}."] if kept else []),
        ]
    )
