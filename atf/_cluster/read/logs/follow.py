"""Following a log from a point on, wherever rotation takes its bytes.

Slurm's time stamps can be switched off, so a place in a log is a file and an offset. Neither name
nor inode says which file: copytruncate moves the bytes to another inode, and a deleted file's
inode is soon reused. A file is therefore known by its first bytes and by those before the offset.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from atf._cluster.read.logs.files import File, Listing, LogFiles, Span
from atf._errors import EnvironmentFailure

T = TypeVar("T")

#: A longer line is broken after this many bytes.
MAX_LINE = 1 << 20
#: Bytes per round trip. Several copies of them are in memory at once.
_CHUNK = 2 << 20
_FINGERPRINT = 1024
#: Skipping stops about this many bytes short, at the start of a line.
_RUN_UP = 1 << 16
#: Looks in a row that may find the files rearranged before we give up.
_ATTEMPTS = 50


class _Cursor(NamedTuple):
    """How far one file has been read."""

    file: File
    offset: int = 0
    head: bytes = b""
    #: The bytes just before ``offset``.
    anchor: bytes = b""
    #: The start of a line whose newline has not come yet.
    partial: bytes = b""
    #: Whether nothing more is expected in it, so that its removal loses nothing.
    finished: bool = False

    def fingerprint(self, name: str, further: int = 0) -> list[Span]:
        """Where the file of that name would have our head, and our anchor with what follows."""
        start = self.offset - len(self.anchor)
        return [Span(name, 0, _FINGERPRINT), Span(name, start, len(self.anchor) + further)]

    def fits(self, head: bytes, anchor: bytes) -> bool:
        return head.startswith(self.head) and anchor.startswith(self.anchor)

    def may_be(self, file: File, head: bytes) -> bool:
        """Whether a file that begins with ``head`` could be ours, or a copy of it."""
        if file.inode == self.file.inode:
            return head.startswith(self.head)
        return bool(head and self.head) and head[: len(self.head)] == self.head[: len(head)]

    def holds(self, file: File, anchor: bytes) -> bool:
        """Whether a file that has ``anchor`` where we have ours is ours, or a copy of it."""
        if file.inode == self.file.inode:
            return anchor == self.anchor
        return self.anchor.startswith(anchor)

    def moved_to(self, file: File) -> _Cursor:
        if file.inode == self.file.inode or file.size >= self.offset:
            return self._replace(file=file)
        # We read on between the copy and the truncation, so we have all that the copy has.
        return _Cursor(file, file.size, self.head[: file.size], partial=self.partial)

    def after(self, data: bytes) -> _Cursor:
        anchor = (self.anchor + data[-_FINGERPRINT:])[-_FINGERPRINT:]
        head = self.head + data[: _FINGERPRINT - len(self.head)]
        return self._replace(offset=self.offset + len(data), head=head, anchor=anchor)


class Follower:
    """Starts at the present end of a log. ``copy.copy`` gives one that moves independently.

    Rotated files stay under watch, since a daemon writes to a renamed file until SIGUSR2.
    """

    def __init__(self, files: LogFiles) -> None:
        self._files = files
        self._lost = ""
        self._listing = files.look()[1]
        #: Oldest first.
        self._cursors = self._settled(self._at_the_ends)
        #: The arrangement of files that the cursors are for.
        self._located: dict[str, int] | None = _layout(self._listing)

    def read(self) -> Iterator[bytes]:
        """Yield whole lines, a few megabytes at a time, up to the present end."""
        while True:
            lines, more = self._settled(self._step)
            if lines:
                yield lines
            if not more:
                return

    def skip(self, pattern: str) -> bool:
        """Pass over the next lines, if there are many that do not fit a pattern for ``grep -E``."""
        cursor = next(filter(self._is_due, self._cursors), None)
        file = cursor and self._listing.get(cursor.file.name)
        if not (cursor and file and self._located == _layout(self._listing)):
            return False
        start = cursor.offset - len(cursor.partial)
        if file.size - start < 2 * _CHUNK:
            return False
        near = self._files.find(Span(file.name, start, file.size - start), pattern) - _RUN_UP
        if near - start < _CHUNK:
            return False
        run_up = Span(file.name, near - _FINGERPRINT, _FINGERPRINT + _RUN_UP)
        pieces = self._look([run_up, *cursor.fingerprint(file.name)])
        # What grep read was our file only if that is still in its place.
        if pieces is None or not cursor.fits(*pieces[1:]):
            return False
        end = pieces[0].find(b"\n", _FINGERPRINT) + 1
        if end:
            anchor = pieces[0][end - _FINGERPRINT : end]
            moved = _Cursor(cursor.file, run_up.offset + end, pieces[1], anchor)
            self._cursors = tuple(moved if each is cursor else each for each in self._cursors)
        return bool(end)

    def require_complete(self) -> None:
        """Raise ``EnvironmentFailure`` unless all that was logged could be read."""
        if self._lost:
            raise EnvironmentFailure(self._lost)
        if not self._cursors:
            raise EnvironmentFailure(f"{self._files} does not exist. Has its daemon been started?")

    def _settled(self, attempt: Callable[[], T | None]) -> T:
        """The result of the first attempt that no rotation gets in the way of."""
        for _ in range(_ATTEMPTS):
            if (result := attempt()) is not None:
                return result
        raise EnvironmentFailure(f"Cannot follow {self._files}: it is rotated without pause.")

    def _at_the_ends(self) -> tuple[_Cursor, ...] | None:
        files = self._oldest_first()
        spans = []
        for file in files:
            length = min(file.size, _FINGERPRINT)
            spans += [Span(file.name, 0, length), Span(file.name, file.size - length, length)]
        pieces = self._look(spans)
        if pieces is None or [*map(len, pieces)] != [span.length for span in spans]:
            return None
        return tuple(
            _Cursor(file, file.size, head, anchor, finished=file.name != self._files.live)
            for file, head, anchor in zip(files, pieces[::2], pieces[1::2], strict=True)
        )

    def _step(self) -> tuple[bytes, bool] | None:
        """The next lines, and whether there may be more."""
        if self._located != _layout(self._listing) and not self._relocate():
            return None
        cursor = next(filter(self._is_due, self._cursors), None)
        pieces = self._look(cursor.fingerprint(cursor.file.name, _CHUNK) if cursor else ())
        if pieces is None:
            return None
        if cursor is None:
            return b"", any(map(self._is_due, self._cursors))
        if not cursor.fits(*pieces):
            self._located = None
            return None
        return self._take(cursor, pieces[1][len(cursor.anchor) :])

    def _take(self, cursor: _Cursor, data: bytes) -> tuple[bytes, bool]:
        at_end = len(data) < _CHUNK
        live = self._listing.get(self._files.live)
        # Once the new file has lines, the daemon has let go of the old one.
        finished = at_end and not self._is_live(cursor) and bool(live and live.size)
        lines, partial = _whole_lines(cursor.partial + data, flush=finished)
        moved = cursor.after(data)._replace(partial=partial, finished=finished)
        self._cursors = tuple(moved if each is cursor else each for each in self._cursors)
        others = (each for each in self._cursors if not self._is_live(each))
        more = not at_end or not self._is_live(cursor) or any(map(self._is_due, others))
        return lines, more

    def _is_live(self, cursor: _Cursor) -> bool:
        return cursor.file.name == self._files.live

    def _is_due(self, cursor: _Cursor) -> bool:
        live = self._listing.get(self._files.live)
        listed = self._listing.get(cursor.file.name)
        grown = listed is not None and listed.size > cursor.offset
        return self._is_live(cursor) or grown or (not cursor.finished and bool(live and live.size))

    def _look(self, spans: Sequence[Span]) -> list[bytes] | None:
        """The spans' bytes, or ``None`` if files have come, gone or moved since the last look."""
        before = _layout(self._listing)
        pieces, self._listing = self._files.look(spans, before.values())
        return pieces if _layout(self._listing) == before else None

    def _relocate(self) -> bool:
        """Find each cursor's file again, and add cursors for new files. False if disturbed."""
        files = self._oldest_first()
        pieces = self._look([Span(file.name, 0, _FINGERPRINT) for file in files])
        if pieces is None:
            return False
        heads = dict(zip(files, pieces, strict=True))
        pairs = [(c, file) for c in self._cursors for file in files if c.may_be(file, heads[file])]
        pieces = self._look([cursor.fingerprint(file.name)[1] for cursor, file in pairs])
        if pieces is None:
            return False
        homes = [(c, f) for (c, f), anchor in zip(pairs, pieces, strict=True) if c.holds(f, anchor)]
        cursors = self._rehouse(homes)
        cursors += self._newcomers(heads, {cursor.file for cursor in cursors})
        # Files that we have begun keep their order, and the others follow by age.
        cursors.sort(key=lambda c: (self._is_live(c), -1 if c.offset else files.index(c.file)))
        self._cursors = tuple(cursors)
        # A file of which we have read nothing cannot show us that it was truncated. So while a
        # possible copy of it is about, every look starts here.
        blind = len(cursors) < len(files) and not all(cursor.head for cursor in cursors)
        self._located = None if blind else _layout(self._listing)
        if self._lost and self._files.live not in self._listing:
            raise EnvironmentFailure(f"{self._files} has vanished.")
        return True

    def _newcomers(self, heads: dict[File, bytes], followed: set[File]) -> list[_Cursor]:
        """Cursors for the files that began after the mark."""
        cursors, seen = [], [heads[file] for file in followed]
        for file, head in reversed(heads.items()):
            # One that begins as another does is a copy whose truncation is yet to come.
            is_copy = file.name != self._files.live and any(s.startswith(head) for s in seen)
            if file not in followed and self._files.is_generation(file.name) and not is_copy:
                cursors.append(_Cursor(file))
                seen.append(head)
        return cursors

    def _rehouse(self, homes: list[tuple[_Cursor, File]]) -> list[_Cursor]:
        """Move each cursor to its own inode if that still fits, or else to the fullest copy."""
        homes.sort(key=lambda home: (home[0].file.inode != home[1].inode, -home[1].size))
        chosen: dict[_Cursor, File] = {}
        for cursor, file in homes:
            if cursor not in chosen and file not in chosen.values():
                chosen[cursor] = file
        if any(cursor not in chosen and not cursor.finished for cursor in self._cursors):
            self._lost = (
                f"Lines of {self._files} may be missing: it was rotated or truncated, and its "
                f"former content is not beside it. Keep that as {self._files.live}.1 or the like, "
                "uncompressed (logrotate's delaycompress)."
            )
        return [cursor.moved_to(chosen[cursor]) for cursor in self._cursors if cursor in chosen]

    def _oldest_first(self) -> list[File]:
        # Times are only as fine as the kernel's tick. Within one, LOG.2 is older than LOG.1.
        files = sorted(self._listing.values(), key=lambda f: (len(f.name), f.name), reverse=True)
        return sorted(files, key=lambda file: (file.name == self._files.live, file.modified))


def _layout(listing: Listing) -> dict[str, int]:
    return {name: file.inode for name, file in listing.items()}


def _whole_lines(data: bytes, *, flush: bool) -> tuple[bytes, bytes]:
    """The lines in ``data``, none over ``MAX_LINE`` bytes, and what is left after them."""
    blocks, used = [], 0
    while used < len(data):
        end = data.rfind(b"\n", used, used + MAX_LINE + 1) + 1
        if end:
            blocks.append(data[used:end])
        elif flush or len(data) - used > MAX_LINE:
            end = min(used + MAX_LINE, len(data))
            blocks.append(data[used:end] + b"\n")
        else:
            break
        used = end
    return b"".join(blocks), data[used:]
