"""The part of a daemon's log that lies in a test's window."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from atf._cluster.core.scripts import run_script
from atf._cluster.read.logs.files import File, LogFiles, Span
from atf._cluster.recovery.evidence.findings import MOST_FILE_BYTES, Findings, Log
from atf._formats.log_time import Stamp, stamp_of, utc_offset

if TYPE_CHECKING:
    from atf._backends.base import Daemon
    from atf._cluster.engine import Engine
    from atf._cluster.recovery.evidence.window import Window
    from atf._hosts.base import Host

#: Seconds by which a file's time of change may be rounded down, as on NFS.
_COARSE = 2


class LogExcerpts:
    def __init__(self, engine: Engine, window: Window, findings: Findings) -> None:
        self._engine = engine
        self._window = window
        self._findings = findings
        self._readers: dict[tuple[Host, Path], Daemon] = {}

    def read(self, daemon: Daemon, *, required: bool = True) -> None:
        """Add the daemon's log, unless it shares one that has been added."""
        host, path = self._engine.backend.host_of(daemon), self._engine.log_reader.path(daemon)
        if self._readers.setdefault((host, path), daemon) != daemon:
            return
        files = LogFiles(host, path)
        listing = files.look()[1]
        if not listing:
            if required:
                raise FileNotFoundError(f"{files} does not exist.")
            return
        zone, ahead = self._clock_of(host)
        began = self._window.began + ahead
        # Rotation may have moved a part of the window. A warped clock is ahead of files' times.
        changed_since = began - self._engine.clock.skew() - _COARSE
        recent = [f for f in listing.values() if f.name == files.live or f.modified > changed_since]
        recent.sort(key=lambda file: (file.name == files.live, file.modified))
        start = self._exact_start(path, recent)
        lines, whole = _lines(files, recent, start or 0)
        stamps = [stamp_of(line, zone) for line in lines]
        first = _first_after(stamps, began) if start is None else 0
        name = ".".join(filter(None, (daemon.program, daemon.node, "log")))
        if start is None and lines and not any(stamps):
            self._findings.gaps.append(f"{name} has no dates, so it begins before the test.")
        if not whole and first == 0:
            self._findings.gaps.append(f"{name} holds only its last {MOST_FILE_BYTES >> 20} MiB.")
        times = [stamp.earliest - ahead if stamp else None for stamp in stamps[first:]]
        self._findings.logs[name] = Log(daemon, lines[first:], times)

    def _exact_start(self, path: Path, recent: list[File]) -> int | None:
        if len(recent) != 1 or str(path) not in self._window.log_ends:
            return None
        inode, size = self._window.log_ends[str(path)]
        return size if recent[0].inode == inode and recent[0].size >= size else None

    def _clock_of(self, host: Host) -> tuple[int, float]:
        """The offset of the host's time zone, and the seconds by which it is surely ahead of us."""
        clock = self._engine.clock
        before = clock.time()
        time, zone = run_script(host, f"get the time of {host.name}", "date '+%s.%N %z'").split()
        after, theirs = clock.time(), float(time)
        agrees = before <= theirs <= after or self._engine.backend.at_hand
        return utc_offset(zone.decode()), 0 if agrees else theirs - after


def _lines(files: LogFiles, recent: list[File], start: int) -> tuple[list[str], bool]:
    """The last lines from ``start`` on, and whether they are all."""
    spans, room = list[Span](), MOST_FILE_BYTES
    for file in reversed(recent):
        length = min(file.size - start, room)
        spans.insert(0, Span(file.name, file.size - length, length))
        room -= length
    text = b"".join(files.look(spans)[0]).decode(errors="replace")
    lines = text.removesuffix("\n").split("\n") if text else []
    return (lines, True) if room else (lines[1:], False)


def _first_after(stamps: list[Stamp | None], began: float) -> int:
    """The position after the last line whose own stamp is from before ``began``."""
    earlier = (n for n, stamp in enumerate(stamps, 1) if stamp and stamp.latest < began)
    return max(earlier, default=0)
