"""``HostFiles``: files, modes and folders on any host, which no daemon is told of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from atf._cluster.core.scripts import run_script
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Disputed, Stage
from atf._cluster.read.config_store import read_if_there
from atf._cluster.read.queries import Queries
from atf._errors import UsageError
from atf._hosts.base import Host

#: The journal holds a file's content before and after.
LARGEST_FILE = 16 << 20


@dataclass(frozen=True)
class PathChange(Change):
    #: A node, ``controller``, nothing for the login host, or ``@`` and a config host's label.
    place: str
    path: str

    def describe(self) -> str:
        return f"the change to {self.path} on {self.place.lstrip('@') or 'the login host'}"


@dataclass(frozen=True)
class FolderMade(PathChange):
    stage = Stage.FOLDERS


@dataclass(frozen=True)
class ModeChanged(PathChange):
    stage = Stage.FILES
    mode: int


@dataclass(frozen=True)
class FileWritten(PathChange):
    stage = Stage.FILES
    #: ``None`` if there was no file.
    original: bytes | None
    content: bytes
    #: When the original was last changed, in nanoseconds since 1970.
    modified: int | None


class HostFiles:
    def __init__(self, session: Session, queries: Queries) -> None:
        self._session = session
        self._queries = queries

    def write(self, place: str, path: str, content: bytes, mode: int | None) -> None:
        host = self._host(place)
        info = host.stat(path)
        if info and info.is_dir:
            raise UsageError(f"{path} on {host.name} is a folder. Name a file.")
        if max(len(content), info.size if info else 0) > LARGEST_FILE:
            raise UsageError(f"{path} cannot have over {LARGEST_FILE >> 20} MiB, before or after.")
        if info and not host.run(["test", "-f", path], user=host.admin, cwd="/").ok:
            raise UsageError(f"{path} on {host.name} is no regular file, so it cannot be undone.")
        self.prepare(place, path, mode)
        original, modified = (host.read(path), info.modified) if info else (None, None)
        self._session.undo.record(FileWritten(place, path, original, content, modified))
        host.write(path, content, mode=mode)

    def prepare(self, place: str, path: str, mode: int | None) -> None:
        """Make the folders for a file that is about to be written, or give it its new mode."""
        host, undo = self._host(place), self._session.undo
        if info := host.stat(path):
            if mode not in (None, info.mode):
                undo.record(ModeChanged(place, path, info.mode))
                _chmod(host, path, mode or 0)
            return
        missing: list[str] = []
        for folder in map(str, PurePosixPath(path).parents):
            if host.stat(folder):
                break
            missing.insert(0, folder)
        undo.record(*(FolderMade(place, folder) for folder in missing))
        host.mkdir(*missing)

    def undo_writes(self, changes: Sequence[FileWritten]) -> list[Exception]:
        problems: list[Exception] = []
        for change in changes:
            host = self._host(change.place)
            current = read_if_there(host, change.path)
            if current == change.original:
                continue
            if current != change.content and self._session.is_shared:
                problem = (
                    f"Someone else has changed {change.path} on {host.name} since we wrote it."
                )
                problems.append(Disputed(f"{problem} See that nothing of ours remains.", [change]))
            elif change.original is None:
                host.remove(change.path)
            else:
                host.write(change.path, change.original, modified=change.modified)
        return problems

    def undo_modes(self, changes: Sequence[ModeChanged]) -> None:
        for change in changes:
            _chmod(self._host(change.place), change.path, change.mode)

    def undo_folders(self, changes: Sequence[FolderMade]) -> None:
        """One that has got other files stays."""
        for change in changes:
            script = '[ ! -d "$1" ] || rmdir --ignore-fail-on-non-empty -- "$1"'
            run_script(self._host(change.place), f"remove {change.path}", script, change.path)

    def _host(self, place: str) -> Host:
        if place.startswith("@"):
            return self._session.backend.host_labelled(place[1:])
        return self._queries.host(place or None)


def checked_mode(mode: int | None) -> int | None:
    if mode is not None and not (isinstance(mode, int) and 0 <= mode <= 0o7777):
        raise UsageError(f"A mode is a number such as 0o755, not {mode!r}.")
    return mode


def _chmod(host: Host, path: str, mode: int) -> None:
    script = '[ ! -e "$1" ] || chmod -- "$2" "$1"'
    run_script(host, f"set the mode of {path} on {host.name}", script, path, f"{mode:05o}")
