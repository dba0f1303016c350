"""The durable list of changes that have yet to be undone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import RLock

from atf._backends.owner import Owner
from atf._cluster.safety.claim import Claim
from atf._cluster.safety.journal_format import HEADER, Entry, encode
from atf._cluster.undo import Change
from atf._errors import AtfError


class Journal:
    """A slot's journal, which may begin with the ``entries`` of earlier holders.

    ``claim`` may be a function, which is called once there is something to write.
    """

    def __init__(self, claim: Claim | Callable[[], Claim], entries: Sequence[Entry] = ()) -> None:
        self._claim = claim
        self._owner = Owner.current().token
        self._lock = RLock()
        self.entries = list(entries)
        #: Of the stored file. ``None`` if it may be missing, torn or out of date.
        self._size: int | None = None

    @property
    def claim(self) -> Claim:
        with self._lock:
            if not isinstance(self._claim, Claim):
                self._claim = self._claim()
            return self._claim

    def add(self, changes: Sequence[Change]) -> None:
        """Return once the changes are on disk."""
        __tracebackhide__ = True
        new = [Entry(self._owner, change) for change in changes]
        with self._lock:
            size, self._size = self._size, None
            if size:
                data = encode(new)
                self.claim.append(data, size)
                self._size = size + len(data)
            else:
                self._store([*self.entries, *new])
            self.entries += new

    def settle(self, changes: Sequence[Change]) -> None:
        """Drop changes that need no undoing any more."""
        gone = set(map(id, changes))
        with self._lock:
            self.entries = [entry for entry in self.entries if id(entry.change) not in gone]
            self._store(self.entries)

    def confirm(self) -> None:
        """Raise ``ClaimLost`` if the journal has passed to another run."""
        __tracebackhide__ = True
        if isinstance(self._claim, Claim):
            self._claim.confirm()

    def close(self) -> None:
        """Make up for any write that did not get through, and give up the claim."""
        if isinstance(self._claim, Claim):
            with self._lock, suppress(AtfError):  # Undoing twice does no harm.
                if self._size is None:
                    self._store(self.entries)
            self._claim.release()

    def _store(self, entries: Sequence[Entry]) -> None:
        __tracebackhide__ = True
        self._size = None
        data = HEADER + encode(entries) if entries else b""
        self.claim.replace(data)
        self._size = len(data)
