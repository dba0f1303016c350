"""``Logs``: where each daemon logs, and the ways to read it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from atf._backends.base import Consent, Daemon
from atf._cluster.core.scripts import run_script
from atf._cluster.parts.logs import rotation as logs_rotation
from atf._cluster.read.logs.bookmark import MAX_TEXT, Bookmark, Pattern, compiled, shortened
from atf._cluster.read.logs.files import LogFiles
from atf._cluster.read.logs.follow import Follower
from atf._cluster.read.node import Node, name_of
from atf._errors import AtfError, Unavailable, UsageError

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

#: The file and the key that name each program's log.
_SETTINGS = {
    "slurmctld": ("slurm.conf", "SlurmctldLogFile"),
    "slurmd": ("slurm.conf", "SlurmdLogFile"),
    "slurmdbd": ("slurmdbd.conf", "LogFile"),
}
#: These have no such key. In a sandbox, their standard error is kept beside slurmctld's log.
_SERVICES = ("slurmrestd", "sackd")
#: How far back an error message looks for related lines.
_RECENT_BYTES = 256 << 10
_TAIL = """
[ -f "$1" ] && [ -r "$1" ] || { echo "it is missing, unreadable or not a file" >&2; exit 1; }
tail -c "$2" -- "$1" | tail -n "$3"
"""


class Logs:
    """The logs of slurmctld, slurmdbd and each node's slurmd."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def bookmark(self, program: str = "slurmctld", node: str | Node | None = None) -> Bookmark:
        """Mark the present end of a log, which need not exist yet."""
        daemon = _daemon(program, node)
        path = self._path(daemon)
        files = LogFiles(self._cluster._backend.host_of(daemon), path)
        return Bookmark(daemon, Follower(files), self._cluster._clock)

    def path(self, program: str = "slurmctld", node: str | Node | None = None) -> Path:
        """The log file, on the daemon's own host. ``Unavailable`` if none is configured."""
        return self._path(_daemon(program, node))

    def tail(
        self, program: str = "slurmctld", node: str | Node | None = None, lines: int = 20
    ) -> list[str]:
        """The last lines of the current log file, from within its last 16 MiB."""
        if not isinstance(lines, int) or lines < 0:
            raise UsageError(f"lines must be a whole number, 0 or more, not {lines!r}.")
        return self._tail(_daemon(program, node), MAX_TEXT, lines)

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
        self._cluster._session.permit(Consent.MODIFY, f"Rotating the log of {daemon}")
        path = self._path(daemon)
        return logs_rotation.rotate(self._cluster, self._writers(daemon), path, how)

    def _recent(self, daemon: Daemon, pattern: Pattern = "", lines: int = 10) -> list[str]:
        """The last lines that match, for an error message. Empty if the log is unreadable."""
        try:
            regex = compiled(pattern)
            matching = list(filter(regex.search, self._tail(daemon, _RECENT_BYTES, _RECENT_BYTES)))
        except (AtfError, OSError):
            return []
        return [shortened(line) for line in matching[-lines:]]

    def _tail(self, daemon: Daemon, size: int, lines: int) -> list[str]:
        path = self._path(daemon)
        host = self._cluster._backend.host_of(daemon)
        action = f"read {path} on {host.name}"
        data = run_script(host, action, _TAIL, str(path), str(size), str(lines))
        return data.decode(errors="replace").removesuffix("\n").split("\n") if data else []

    def _path(self, daemon: Daemon) -> Path:
        if daemon.program in _SERVICES:
            return self._path(Daemon("slurmctld")).with_name(f"{daemon.program}.log")
        file, key = _SETTINGS[daemon.program]
        config = self._cluster.config._saved(file)
        template = config.get(key, "")
        if not template.startswith("/"):
            raise Unavailable(
                f"{daemon} has no log file that can be read. Set {key} in {file} to a full path."
            )
        if not daemon.node:
            return Path(template)
        self._cluster._queries.node_name(daemon.node)
        # slurmd replaces only the first %h and the first %n.
        return Path(self._on_host(template, daemon).replace("%n", daemon.node, 1))

    def _on_host(self, template: str, daemon: Daemon) -> str:
        """Fill in ``%h``, for which slurmd takes its machine's short name and not NodeHostname."""
        if "%h" not in template:
            return template
        host = self._cluster._backend.host_of(daemon)
        name = run_script(host, f"get the name of {host.name}", "uname -n").decode().strip()
        return template.replace("%h", name.partition(".")[0], 1)

    def _writers(self, daemon: Daemon) -> list[Daemon]:
        """The daemon, and the slurmds on its host that share its log."""
        if not daemon.node:
            return [daemon]
        config, host_of = self._cluster.config._saved(), self._cluster._backend.host_of
        if "%n" in config.get("SlurmdLogFile", ""):
            return [daemon]
        others = [Daemon("slurmd", node) for node in config.nodes() if node != daemon.node]
        return [daemon, *(other for other in others if host_of(other) is host_of(daemon))]


def _daemon(program: str, node: str | Node | None) -> Daemon:
    if program not in _SETTINGS:
        raise UsageError(f"There is no log of {program!r}. Choose from: {', '.join(_SETTINGS)}.")
    if program == "slurmd" and not (node and isinstance(node, str | Node)):
        raise UsageError('Each node has a slurmd. Name one, as in ("slurmd", "node1").')
    if program != "slurmd" and node is not None:
        raise UsageError(
            f'{program} has no node. For a node\'s log, pass ("slurmd", {str(node)!r}).'
        )
    return Daemon(program, "" if node is None else name_of(node))
