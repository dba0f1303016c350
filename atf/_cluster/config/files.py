"""Every copy of the config files: writing them, and taking back one scope's edits among many."""

from __future__ import annotations

import difflib
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from atf._backends.base import SLURMDBD
from atf._cluster.config.merge import replay
from atf._cluster.scripts import run_script
from atf._cluster.undo import Change, Disputed, Stage
from atf._errors import EnvironmentFailure

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._hosts.base import Host

DBD_CONF = "slurmdbd.conf"

_PASSWORD = re.compile(r"(?i)(?<=Pass=).*")
_REMOVE_DRAFTS = 'rm -f -- "$(dirname -- "$(realpath -m -- "$1")")"/.atf-??????'


@dataclass(frozen=True)
class Edit:
    """A file's content before and after. ``None`` stands for no file."""

    before: bytes | None
    after: bytes | None
    #: Whether the new content owes nothing to the old.
    whole: bool = False
    #: Whether it is slurmdbd's. That has a password, and so only one copy.
    private: bool = False

    def onto(self, content: bytes | None) -> bytes | None:
        """What the edit makes of some other content."""
        if self.whole or content == self.before:
            return self.after
        if self.before == self.after:
            return content
        return replay(self.before or b"", self.after or b"", content or b"")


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

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[ConfigChanged]) -> None:
        cluster.config._take_back(changes)

    def describe(self) -> str:
        return f"the change to {self.path} on {self.host}"


@dataclass
class _History:
    """The edits that lead from a copy's original to its content. Only ours have a record."""

    first: ConfigChanged
    content: bytes | None
    steps: list[tuple[ConfigChanged | None, Edit]] = field(default_factory=list)

    def replayed(self) -> bytes | None:
        content = self.first.original
        for _, edit in self.steps:
            content = edit.onto(content)
        return content


class Files:
    """Reads and writes config files, and knows which scope made each edit.

    Scopes do not end in the order of their edits: a flat function's change outlasts the test
    around it. So undoing replays the edits that stay on the original.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._backend = cluster._backend
        self._histories: dict[tuple[str, str], _History] = {}

    def read(self, path: str, *, private: bool = False) -> bytes | None:
        """The controller's copy, or slurmdbd's."""
        return _read(self._hosts(private)[0], path)

    def write(self, edits: Mapping[str, Edit], owner: str) -> list[ConfigChanged]:
        """Make the edits in every copy, or in none. A new file belongs to ``owner``."""
        records: list[ConfigChanged] = []
        try:
            for path, edit in edits.items():
                model = None
                for host in self._hosts(edit.private):
                    before = _read(host, path)
                    after = edit.after if before is None else edit.onto(before)
                    if after != before:
                        model = self._record(host, path, before, after, model or owner)
                        own = replace(edit, before=before, after=after)
                        self._histories[model.host, path].steps.append((model, own))
                        records.append(model)
                        self._store(model, before, after)
        except BaseException:
            self.revoke(records)
            raise
        return records

    def revoke(self, records: Sequence[ConfigChanged]) -> None:
        """Take back the last ``write``."""
        for record in reversed(records):
            steps = self._histories[record.host, record.path].steps
            before = steps[-1][1].before
            steps[-1] = (record, Edit(before, before))  # Its scope still holds the record.
            self._store(record, _read(self._host(record.host), record.path), before)

    def inherited(self, changes: Sequence[ConfigChanged]) -> list[ConfigChanged]:
        """Those of the changes that come from a journal, and so may have been left half made."""
        own = {id(record) for history in self._histories.values() for record, _ in history.steps}
        return [change for change in changes if id(change) not in own]

    def remove_drafts(self, changes: Sequence[ConfigChanged]) -> None:
        """Remove what a write leaves when it is killed."""
        for name, path in dict.fromkeys((change.host, change.path) for change in changes):
            with suppress(EnvironmentFailure):  # Restoring the file reports a host that is down.
                run_script(self._host(name), "remove drafts", _REMOVE_DRAFTS, path)

    def restore(
        self, changes: Sequence[ConfigChanged]
    ) -> tuple[list[str], list[EnvironmentFailure]]:
        """Undo changes, newest first. Returns the paths that changed, and what was left undone."""
        by_copy: dict[tuple[str, str], list[ConfigChanged]] = {}
        for change in changes:
            by_copy.setdefault((change.host, change.path), []).append(change)
        paths, problems = list[str](), list[EnvironmentFailure]()
        for records in by_copy.values():
            try:
                changed, contested = self._restore_copy(records)
                paths += [records[0].path] * changed
                if contested:
                    problems.append(self._dispute(contested))
            except EnvironmentFailure as problem:
                problems.append(problem)
        return paths, problems

    def _restore_copy(self, records: Sequence[ConfigChanged]) -> tuple[bool, list[ConfigChanged]]:
        """Whether the copy changed, and the records that someone else's edit lies on top of."""
        oldest = records[-1]
        current = target = _read(self._host(oldest.host), oldest.path)
        history = self._history(oldest.host, oldest.path, current)
        undone = {id(record) for record in records}
        replayed = {id(record) for record, _ in history.steps} if history else set()
        if history and undone & replayed:
            history.steps = [step for step in history.steps if id(step[0]) not in undone]
            target = history.replayed()
            if target not in (history.first.original, *(e.after for _, e in history.steps)):
                # Whoever restores from a journal must know this mixture as ours.
                with self._cluster._undo.recording_in(self._cluster._undo.outermost):
                    witness = replace(history.first, content=target)
                    self._cluster._undo.record(witness)
                history.steps.append((witness, Edit(target, target)))
        # The rest were made by another process, or before someone else's edit.
        rest = [record for record in records if id(record) not in replayed]
        for record in rest:
            if target == record.content:
                target = record.original
        self._store(oldest, current, target)
        if history and not history.steps:
            del self._histories[oldest.host, oldest.path]
        contested = [record for record in rest if record.original != target]
        return target != current, contested if target != oldest.original else []

    def _dispute(self, records: Sequence[ConfigChanged]) -> Disputed:
        name, original = posixpath.basename(records[-1].path), records[-1].original
        kept = None if original is None else self._cluster._undo.keep(name, original)
        return Disputed(_conflict(records, kept), records)

    def _history(self, host: str, path: str, current: bytes | None) -> _History | None:
        """A copy's history, brought up to date with any edit that bypassed us."""
        history = self._histories.get((host, path))
        if history is None or history.content == current:
            return history
        if not self._backend.throwaway:
            del self._histories[host, path]
            return None
        # Here it was the test's own command. Its lines stay, in a file that was there anyway.
        if path.endswith(".conf") and None not in (current, history.first.original):
            history.steps.append((None, Edit(history.content, current)))
        history.content = current
        return history

    def _record(
        self,
        host: Host,
        path: str,
        before: bytes | None,
        after: bytes | None,
        like: ConfigChanged | str,
    ) -> ConfigChanged:
        """Record a change. A new file is ``like`` another copy, or belongs to that owner."""
        name = self._backend.label(host)
        if history := self._history(name, path, before):
            record = replace(history.first, content=after)
        else:
            if info := host.stat(path):
                mode, owner = info.mode, info.owner
            elif isinstance(like, str):
                mode, owner = 0o600 if posixpath.basename(path) == DBD_CONF else 0o644, like
            else:
                mode, owner = like.mode, like.owner
            record = ConfigChanged(name, path, before, mode, owner, after)
            self._histories[name, path] = _History(record, before)
        self._cluster._undo.record(record)
        return record

    def _store(self, record: ConfigChanged, current: bytes | None, content: bytes | None) -> None:
        host = self._host(record.host)
        if content == current:
            return
        if content is None:
            host.remove(record.path)
        elif current is None or (self._backend.throwaway and content == record.original):
            host.write(record.path, content, mode=record.mode, owner=record.owner)
        else:
            host.write(record.path, content)
        what = "deleted" if content is None else "created" if current is None else "changed"
        diff = "\n".join(_difference(current, content))
        self._cluster._events.add("config", record.path, f"{what} on {host.name}", diff)
        if history := self._histories.get((record.host, record.path)):
            history.content = content

    def _hosts(self, private: bool) -> Sequence[Host]:
        return [self._backend.host_of(SLURMDBD)] if private else self._backend.config_hosts()

    def _host(self, name: str) -> Host:
        return self._backend.host_labelled(name)


def _read(host: Host, path: str) -> bytes | None:
    try:
        return host.read(path)
    except FileNotFoundError:
        return None


def _difference(before: bytes | None, after: bytes | None) -> list[str]:
    old, new = ((data or b"").decode(errors="replace").splitlines() for data in (before, after))
    return list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]


def _conflict(records: Sequence[ConfigChanged], kept: str | None) -> str:
    newest, oldest = records[0], records[-1]
    difference = _difference(oldest.original, newest.content)
    return "\n".join(
        [
            f"Someone else has changed {newest.path} on {newest.host}, so it was left as it is. "
            "Take our change back by hand:",
            *(f"    {_PASSWORD.sub('...', line)}" for line in difference),
            *([f"The file as it was before is kept as {kept}."] if kept else []),
        ]
    )
