"""``Logs``: where each daemon logs, and the ways to read it."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from atf._backends.base import Consent, Daemon
from atf._cluster.core.session import Session
from atf._cluster.parts.logs import rotation as logs_rotation
from atf._cluster.read.logs.bookmark import MAX_TEXT, Bookmark
from atf._cluster.read.logs.reader import SETTINGS, LogReader
from atf._cluster.read.node import Node, name_of
from atf._errors import UsageError


class Logs:
    """The logs of slurmctld, slurmdbd and each node's slurmd."""

    def __init__(self, session: Session, reader: LogReader) -> None:
        self._session = session
        self._reader = reader

    def bookmark(self, program: str = "slurmctld", node: str | Node | None = None) -> Bookmark:
        """Mark the present end of a log, which need not exist yet."""
        return self._reader.bookmark(_daemon(program, node))

    def path(self, program: str = "slurmctld", node: str | Node | None = None) -> Path:
        """The log file, on the daemon's own host. ``Unavailable`` if none is configured."""
        return self._reader.path(_daemon(program, node))

    def tail(
        self, program: str = "slurmctld", node: str | Node | None = None, lines: int = 20
    ) -> list[str]:
        """The last lines of the current log file, from within its last 16 MiB."""
        if not isinstance(lines, int) or lines < 0:
            raise UsageError(f"lines must be a whole number, 0 or more, not {lines!r}.")
        return self._reader.tail(_daemon(program, node), MAX_TEXT, lines)

    def rotate(
        self,
        program: str = "slurmctld",
        node: str | Node | None = None,
        *,
        how: Literal["rename", "copytruncate"] = "rename",
    ) -> Path:
        """Rotate a log as logrotate would, and return the file that has its earlier lines.

        After a rename, the daemon has been sent SIGUSR2 and writes to a new file. The parts are
        joined again when the cluster is closed.
        """
        daemon = _daemon(program, node)
        if how not in logs_rotation.METHODS:
            raise UsageError(f"how must be {' or '.join(logs_rotation.METHODS)}, not {how!r}.")
        self._session.permit(Consent.MODIFY, f"Rotating the log of {daemon}")
        path = self._reader.path(daemon)
        return logs_rotation.rotate(self._session, self._reader.writers(daemon), path, how)


def _daemon(program: str, node: str | Node | None) -> Daemon:
    if program not in SETTINGS:
        raise UsageError(f"There is no log of {program!r}. Choose from: {', '.join(SETTINGS)}.")
    if program == "slurmd" and not (node and isinstance(node, str | Node)):
        raise UsageError('Each node has a slurmd. Name one, as in ("slurmd", "node1").')
    if program != "slurmd" and node is not None:
        raise UsageError(
            f'{program} has no node. For a node\'s log, pass ("slurmd", {str(node)!r}).'
        )
    return Daemon(program, "" if node is None else name_of(node))
