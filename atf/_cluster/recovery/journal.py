"""The durable list of changes that have yet to be undone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import RLock

from atf._backends.owner import Owner
from atf._cluster.core.undo import Change
from atf._cluster.recovery.journal_format import HEADER, Entry, encode
from atf._cluster.recovery.lock import RunLock
from atf._errors import AtfError


class Journal:
    """A slot's journal, which may begin with the ``entries`` of earlier holders.

    ``lock`` may be a function, which is called once there is something to write.
    """

    def __init__(
        self, lock: RunLock | Callable[[], RunLock], entries: Sequence[Entry] = ()
    ) -> None:
        self._lock = lock
        self._owner = Owner.current().token
        self._mutex = RLock()
        self.entries = list(entries)
        #: Of the stored file. ``None`` if it may be missing, torn or out of date.
        self._size: int | None = None

    @property
    def lock(self) -> RunLock:
        with self._mutex:
            if not isinstance(self._lock, RunLock):
                self._lock = self._lock()
            return self._lock

    def add(self, changes: Sequence[Change]) -> None:
        """Return once the changes are on disk."""
        new = [Entry(self._owner, change) for change in changes]
        with self._mutex:
            size, self._size = self._size, None
            if size:
                data = encode(new)
                self.lock.append(data, size)
                self._size = size + len(data)
            else:
                self._store([*self.entries, *new])
            self.entries += new

    def settle(self, changes: Sequence[Change]) -> None:
        """Drop changes that need no undoing any more."""
        gone = set(map(id, changes))
        with self._mutex:
            self.entries = [entry for entry in self.entries if id(entry.change) not in gone]
            self._store(self.entries)

    def keep(self, name: str, content: bytes) -> str:
        """Store a file for the user beside the journal, and say where."""
        return self.lock.keep(name, content)

    def confirm(self) -> None:
        """Raise ``LockLost`` if the journal has passed to another run."""
        if isinstance(self._lock, RunLock):
            self._lock.confirm()

    def close(self) -> None:
        """Make up for any write that did not get through, and give up the lock."""
        if isinstance(self._lock, RunLock):
            with self._mutex, suppress(AtfError):  # Undoing twice does no harm.
                if self._size is None:
                    self._store(self.entries)
            self._lock.release()

    def _store(self, entries: Sequence[Entry]) -> None:
        self._size = None
        data = HEADER + encode(entries) if entries else b""
        self.lock.replace(data)
        self._size = len(data)
