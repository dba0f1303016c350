"""``Bookmark``: what a daemon has logged since a moment."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from copy import copy
from typing import TYPE_CHECKING, Any

from atf._errors import UsageError, WaitError
from atf._formats.line_filter import line_filter
from atf._formats.text import brief
from atf._wait import DEFAULT_TIMEOUT, hold, wait_until

if TYPE_CHECKING:
    from atf._backends.base import Daemon
    from atf._clock import Clock
    from atf._cluster.read.logs.follow import Follower

Pattern = str | re.Pattern[str]

#: The most bytes that a bookmark keeps, and that ``text`` or ``findall`` returns.
MAX_TEXT = 16 << 20
#: Roughly what Python needs for a match besides its characters.
_MATCH_OVERHEAD = 64
#: Lines are split off this many bytes at a time, as each costs far more than its length.
_BATCH = 1 << 16
_QUOTED_LINES = 10
_QUOTED_WIDTH = 300
_CLASS_OR_ESCAPE = re.compile(r"\[\^?\]?(?:\\.|[^\]\\])*\]|\\[^n\n]")


class Bookmark:
    """A place in a daemon's log. Every method looks at all the lines after it.

    A pattern is a regular expression, searched for in one line at a time. A line counts once its
    newline is written, and bytes that are not UTF-8 read as U+FFFD. Where lines may be missing,
    ``EnvironmentFailure`` takes the place of any answer but a match.
    """

    def __init__(self, daemon: Daemon, follower: Follower, clock: Clock) -> None:
        self._daemon = daemon
        self._clock = clock
        self._kept = _Kept(follower)

    def __repr__(self) -> str:
        return f"<Bookmark in the log of {self._daemon}>"

    @property
    def text(self) -> str:
        """The lines since the mark. More than 16 MiB of them is a ``UsageError``."""
        scan, data = _Scan(self._kept), bytearray()
        for block in scan.blocks():
            if len(data) + len(block) > MAX_TEXT:
                raise self._too_much("text", "Use search() or wait_for(), or a later bookmark.")
            data += block
        scan.require_complete()
        return data.decode(errors="replace")

    def search(self, pattern: Pattern) -> re.Match[str] | None:
        """The first match so far, if any. Its ``string`` is the whole line."""
        scan = _Scan(self._kept)
        match = scan.search(compiled(pattern))
        if match is None:
            scan.require_complete()
        return match

    def findall(self, pattern: Pattern) -> list[Any]:
        """Every match so far, in the form that ``re.findall`` gives."""
        regex, scan, found, size = compiled(pattern), _Scan(self._kept), [], 0
        for lines in scan.batches(regex):
            for matches in filter(None, map(regex.findall, lines)):
                found += matches
                size += len(str(matches)) + len(matches) * _MATCH_OVERHEAD * max(regex.groups, 1)
                if size > MAX_TEXT:
                    raise self._too_much("matches", "Use a narrower pattern, or a later bookmark.")
        scan.require_complete()
        return found

    def wait_for(self, pattern: Pattern, *, timeout: float = DEFAULT_TIMEOUT) -> re.Match[str]:
        """Return the first match, waiting for it if need be, or raise ``WaitError``."""
        regex, scan = compiled(pattern), _Scan(self._kept)
        try:
            match = wait_until(
                self._clock,
                lambda: scan.search(regex),
                wanted=f"/{regex.pattern}/ in the log of {self._daemon}",
                timeout=timeout,
                describe=lambda _: "no match",
                context=scan.last_lines,
            )
        except WaitError:
            scan.require_complete()
            raise
        assert match is not None
        return match

    def assert_absent(self, pattern: Pattern, *, seconds: float = 0) -> None:
        """Raise ``WaitError`` if a line matches already, or within the next ``seconds``."""
        regex, scan = compiled(pattern), _Scan(self._kept)
        hold(
            self._clock,
            lambda: scan.search(regex),
            lambda match: match is None,
            wanted=f"no /{regex.pattern}/ in the log of {self._daemon}",
            seconds=seconds,
            describe=lambda match: shortened(match.string) if match else "no match",
        )
        scan.require_complete()

    def _too_much(self, what: str, remedy: str) -> UsageError:
        return UsageError(
            f"The log of {self._daemon} has over {MAX_TEXT >> 20} MiB of {what} "
            f"since the bookmark. {remedy}"
        )


class _Kept:
    """The first lines after a bookmark, so that a later look fetches only what comes after them."""

    def __init__(self, follower: Follower) -> None:
        self.blocks: list[bytes] = []
        self.rest = follower
        self._room = MAX_TEXT

    @property
    def is_full(self) -> bool:
        return self._room < 0

    def add(self, block: bytes, follower: Follower) -> None:
        self._room -= len(block)
        if self._room >= 0:
            self.blocks += [block] if block else []
            self.rest = copy(follower)


class _Scan:
    """One pass over the lines after a bookmark. Each call goes on where the last one ended."""

    def __init__(self, kept: _Kept) -> None:
        self._kept = kept
        self._first = iter(tuple(kept.blocks))
        self._follower = copy(kept.rest)
        self._last: deque[str] = deque(maxlen=_QUOTED_LINES)
        self.require_complete = self._follower.require_complete

    def blocks(self, wanted: re.Pattern[str] | None = None) -> Iterator[bytes]:
        """Far into a large log, it passes over stretches in which ``wanted`` cannot match."""
        yield from self._first
        next_try = 1
        for count, block in enumerate(self._follower.read(), 1):
            self._kept.add(block, self._follower)
            yield block
            if wanted and self._kept.is_full and count >= next_try:
                pattern = line_filter(wanted)
                # Where the filter lets lines through all the time, it is tried ever less often.
                next_try = count + 1 if pattern and self._follower.skip(pattern) else 2 * count
        self._kept.add(b"", self._follower)

    def batches(self, wanted: re.Pattern[str]) -> Iterator[list[str]]:
        for block in self.blocks(wanted):
            start = 0
            while start < len(block):
                end = block.index(b"\n", min(start + _BATCH, len(block) - 1))
                lines = block[start:end].decode(errors="replace").split("\n")
                self._last.extend(map(shortened, lines[-_QUOTED_LINES:]))
                yield lines
                start = end + 1

    def search(self, regex: re.Pattern[str]) -> re.Match[str] | None:
        for lines in self.batches(regex):
            if match := next(filter(None, map(regex.search, lines)), None):
                return match
        return None

    def last_lines(self) -> str:
        if not self._last:
            return "Nothing was logged since the bookmark."
        return "\n  ".join(["The last lines since the bookmark:", *self._last])


def compiled(pattern: Pattern) -> re.Pattern[str]:
    """The pattern as a regular expression that a line could match."""
    text = getattr(pattern, "pattern", pattern)
    if not isinstance(text, str):
        raise UsageError(f"A log pattern is text or a compiled text pattern, not {pattern!r}.")
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise UsageError(
            f"{brief(text)} is not a regular expression: {error}. For plain text use re.escape()."
        ) from None
    bare = _CLASS_OR_ESCAPE.sub("", text)
    if "\\n" in bare or ("\n" in bare and not regex.flags & re.VERBOSE):
        raise UsageError(
            f"{brief(text)} has a newline, but a pattern sees one line at a time. "
            "Use $ for the end of a line, or search the bookmark's text."
        )
    return regex


def shortened(line: str) -> str:
    """A log line that is fit for an error message."""
    return line if len(line) <= _QUOTED_WIDTH else f"{line[:_QUOTED_WIDTH]}..."
