"""``Editor``: gathering edits of config files into batches."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager

from atf._cluster.control.config.applier import Applier
from atf._cluster.core.undo import Scope, UndoStack
from atf._cluster.read.config_store import DBD_CONF, MAIN, ConfigStore, Edit
from atf._formats.config import ConfigFile


class Editor:
    """What it reads includes the edits of the open batch."""

    def __init__(self, undo: UndoStack, store: ConfigStore, applier: Applier) -> None:
        self._undo = undo
        self._store = store
        self._applier = applier
        #: The edits of the open batch, by path.
        self._draft: dict[str, Edit] | None = None
        #: The scope in which it was opened, and whether it will be applied.
        self._terms: tuple[Scope, bool] | None = None

    def read(self, file: str = MAIN) -> ConfigFile:
        return self._store.read(file, self._draft or {})

    def content(self, file: str) -> bytes | None:
        return self._store.content(self._store.path(file), file, self._draft or {})

    @contextmanager
    def edit(self, file: str = MAIN, *, apply: bool = True) -> Iterator[ConfigFile]:
        with self.batch(apply=apply) as draft:
            seen: dict[str, bytes | None] = {}
            config = self._store.read(file, draft, seen)
            yield config
            for path, data in config.changes().items():
                self._stage(draft, path, file, Edit(seen.get(path), data))

    def replace(
        self, file: str, content: bytes | None, *, mode: int | None = None, apply: bool = True
    ) -> None:
        """Give a file this content, or for ``None`` delete it."""
        with self.batch(apply=apply) as draft:
            self._stage(
                draft, self._store.path(file), file, Edit(None, content, whole=True, mode=mode)
            )

    @contextmanager
    def batch(self, *, apply: bool = True) -> Iterator[dict[str, Edit]]:
        """A batch. Unless the outermost is to ``apply``, the daemons are left alone.

        One that is for another scope than the open batch, or for writing only, does not wait.
        """
        outer, terms, scope = self._draft, self._terms, self._undo.current
        joins = outer is not None and terms in ((scope, apply), (scope, False))
        self._draft = draft = dict(outer) if outer and joins else {}
        self._terms = terms if joins else (scope, apply)
        try:
            yield draft
        finally:
            self._draft, self._terms = outer, terms
        if outer is not None and joins:
            outer.update(draft)
        elif edits := {path: edit for path, edit in draft.items() if _does_anything(edit)}:
            self._applier.commit(edits, apply=apply)
            for path in edits.keys() & (outer or {}):
                assert outer
                saved = edits[path].after
                outer[path] = outer[path]._replace(before=saved, after=outer[path].onto(saved))

    def _stage(self, draft: dict[str, Edit], path: str, file: str, edit: Edit) -> None:
        """Add an edit of ``file``, or of a ``path`` that it includes, to the batch."""
        path = posixpath.normpath(path)
        current = self._store.content(path, file, draft)
        earlier = draft.get(path, Edit(current, current))
        whole = edit.whole or earlier.whole
        mode = earlier.mode if edit.mode is None else edit.mode
        draft[path] = Edit(earlier.before, edit.onto(current), whole, file == DBD_CONF, mode)


def _does_anything(edit: Edit) -> bool:
    return edit.before != edit.after or (edit.after is not None and edit.mode is not None)
