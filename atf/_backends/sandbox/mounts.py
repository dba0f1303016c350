"""Moves that reshape the view of the host's files, inside a mount namespace of our own."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from atf._backends.sandbox import linux

_NEXT_ROOT = Path("/run/next-root")


class View:
    """The file tree as the sandbox will see it. Nothing done here reaches the host."""

    def __init__(self) -> None:
        self._own_devices: set[int] = set()

    @classmethod
    def resumed(cls) -> View:
        """The view of a running sandbox, in which no file system of the host's belongs to root."""
        view = cls()
        for mount in linux.mounts():
            with suppress(OSError):
                if mount.kind == "tmpfs" and (info := mount.point.stat()).st_uid == 0:
                    view._own_devices.add(info.st_dev)
        return view

    def blank(self, directory: Path, mode: int = 0o755) -> None:
        """Cover a directory with an empty one that lives in memory."""
        linux.mount("tmpfs", directory, f"mode={mode:o},uid=0,gid=0")
        self._own_devices.add(directory.stat().st_dev)
        if directory == Path("/tmp"):
            # findmnt names a bind mount's source by its path within the file system. As on a
            # host whose /tmp is on the root disk, that should begin with /tmp.
            self.directory(directory / directory.name, mode)
            linux.bind(directory / directory.name, directory)

    def take_over(
        self, directory: Path, keep: Callable[[str], bool] = lambda _: True, mode: int = 0o755
    ) -> None:
        """Make a directory ours to add to, while it still shows the host's entries."""
        if self.owns(directory):
            return
        with held(directory) as original:
            entries = [entry for entry in os.scandir(original) if keep(entry.name)]
            # What covers the root shows only once it has been made the root.
            cover = _NEXT_ROOT if directory == Path("/") else directory
            cover.mkdir(exist_ok=True)
            self.blank(cover, mode)
            for entry in entries:
                target = f"{cover}/{entry.name}"
                # An entry may vanish meanwhile, or be another user's FUSE mount.
                with suppress(OSError):
                    if entry.is_symlink():
                        os.symlink(os.readlink(entry), target)
                    else:
                        (os.mkdir if entry.is_dir() else os.mknod)(target)
                        linux.bind(entry, target)
            if cover != directory:
                linux.replace_root(cover)
                linux.unmount(cover)
                cover.rmdir()

    def directory(self, path: Path, mode: int = 0o755, owner: int = 0) -> None:
        """Provide an empty directory of our own, whatever the host has there."""
        if not path.exists():
            self._prepare_parent(path)
            path.mkdir()
        elif not self.owns(path):
            self.blank(path)
        os.chown(path, owner, owner)
        path.chmod(mode)

    def file(self, path: Path, content: bytes, mode: int = 0o644, owner: int = 0) -> None:
        """Provide a file in a place where the host's, if any, was left out."""
        self._prepare_parent(path)
        with path.open("xb") as file:
            file.write(content)
        os.chown(path, owner, owner)
        path.chmod(mode)

    def replace(self, path: Path, content: bytes, mode: int = 0o644, owner: int = 0) -> None:
        """Provide a file, in place of whatever the host has there."""
        self._prepare_parent(path)
        if os.path.lexists(path):
            linux.unmount(path)
            path.unlink()
        self.file(path, content, mode, owner)

    def show(self, source: Path, target: Path) -> None:
        """Show a file or directory at another path."""
        if not target.exists():
            self._prepare_parent(target)
            target.unlink(missing_ok=True)  # A dangling link.
            (os.mkdir if source.is_dir() else os.mknod)(target)
        linux.bind(source, target)

    def link(self, path: Path, target: Path) -> None:
        """Provide a symbolic link, in place of whatever the host has there."""
        self.links(path.parent, {path.name: str(target)})

    def links(self, directory: Path, targets: Mapping[str, str]) -> None:
        """The same for several in one directory, by name."""
        self.take_over(directory, lambda name: name not in targets)
        for name in targets.keys() & os.listdir(directory):
            linux.unmount(directory / name)
            (directory / name).unlink()
        for name, target in targets.items():
            os.symlink(target, f"{directory}/{name}")

    def _prepare_parent(self, path: Path) -> None:
        if path.parent.exists():
            self.take_over(path.parent)
        else:
            self.directory(path.parent)

    def owns(self, path: Path) -> bool:
        """Whether it lives in the sandbox's memory."""
        return path.stat().st_dev in self._own_devices


@contextmanager
def held(path: Path) -> Iterator[Path]:
    """A path that still leads to this file after a mount has covered it."""
    descriptor = os.open(path, os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)
