"""``LogReader``: where each daemon logs, and its latest lines."""

from __future__ import annotations

from pathlib import Path

from atf._backends.base import Backend, Daemon
from atf._cluster.core.scripts import run_script
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.logs.bookmark import Bookmark, Pattern, compiled, shortened
from atf._cluster.read.logs.files import LogFiles
from atf._cluster.read.logs.follow import Follower
from atf._cluster.read.queries import Queries
from atf._errors import AtfError, Unavailable

#: The file and the key that name each program's log.
SETTINGS = {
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


class LogReader:
    def __init__(self, backend: Backend, store: ConfigStore, queries: Queries) -> None:
        self._backend = backend
        self._store = store
        self._queries = queries

    def bookmark(self, daemon: Daemon) -> Bookmark:
        path = self.path(daemon)
        files = LogFiles(self._backend.host_of(daemon), path)
        return Bookmark(daemon, Follower(files), self._backend.clock)

    def recent(self, daemon: Daemon, pattern: Pattern = "", lines: int = 10) -> list[str]:
        """The last lines that match, for an error message. Empty if the log is unreadable."""
        try:
            regex = compiled(pattern)
            matching = list(filter(regex.search, self.tail(daemon, _RECENT_BYTES, _RECENT_BYTES)))
        except (AtfError, OSError):
            return []
        return [shortened(line) for line in matching[-lines:]]

    def tail(self, daemon: Daemon, size: int, lines: int) -> list[str]:
        path = self.path(daemon)
        host = self._backend.host_of(daemon)
        action = f"read {path} on {host.name}"
        data = run_script(host, action, _TAIL, str(path), str(size), str(lines))
        return data.decode(errors="replace").removesuffix("\n").split("\n") if data else []

    def path(self, daemon: Daemon) -> Path:
        if daemon.program in _SERVICES:
            return self.path(Daemon("slurmctld")).with_name(f"{daemon.program}.log")
        file, key = SETTINGS[daemon.program]
        config = self._store.read(file)
        template = config.get(key, "")
        if not template.startswith("/"):
            raise Unavailable(
                f"{daemon} has no log file that can be read. Set {key} in {file} to a full path."
            )
        if not daemon.node:
            return Path(template)
        self._queries.node_name(daemon.node)
        # slurmd replaces only the first %h and the first %n.
        return Path(self._on_host(template, daemon).replace("%n", daemon.node, 1))

    def _on_host(self, template: str, daemon: Daemon) -> str:
        """Fill in ``%h``, for which slurmd takes its machine's short name and not NodeHostname."""
        if "%h" not in template:
            return template
        host = self._backend.host_of(daemon)
        name = run_script(host, f"get the name of {host.name}", "uname -n").decode().strip()
        return template.replace("%h", name.partition(".")[0], 1)

    def writers(self, daemon: Daemon) -> list[Daemon]:
        """The daemon, and the slurmds on its host that share its log."""
        if not daemon.node:
            return [daemon]
        config, host_of = self._store.read(), self._backend.host_of
        if "%n" in config.get("SlurmdLogFile", ""):
            return [daemon]
        others = [Daemon("slurmd", node) for node in config.nodes() if node != daemon.node]
        return [daemon, *(other for other in others if host_of(other) is host_of(daemon))]
