"""Keeping a sandbox from changing the host."""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from atf._backends.sandbox import linux

#: Folders that hold everybody's things, and so are nobody's project.
_COMMON = """
    /boot /dev /dev/shm /etc /home /media /mnt /opt /root /run /srv /tmp /usr /usr/local /var
    /var/lib /var/tmp
"""
#: These set the kernel's state, and ask for no more than the owner that root's sandbox has.
_KERNEL_CONTROLS = "acpi asound bus driver dynamic_debug fs irq mtrr scsi sys sysrq-trigger"
_CGROUPS = Path("/sys/fs/cgroup")


def is_too_wide(folder: Path) -> bool:
    """Whether it is or holds a home folder or one of the system's, which no project may open."""
    homes = [os.path.expanduser("~")]
    for uid in (os.geteuid(), folder.stat().st_uid):
        with suppress(KeyError):
            homes.append(pwd.getpwuid(uid).pw_dir)
    return folder.parent == Path("/home").resolve() or any(
        os.path.commonpath([os.path.realpath(place), folder]) == str(folder)
        for place in (*_COMMON.split(), *homes)
        if os.path.isabs(place)
    )


def listening_sockets() -> set[Path]:
    """The paths of the sockets in this process's network namespace."""
    rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
    return {Path(os.fsdecode(row[7])) for row in rows if row[7:] and row[7].startswith(b"/")}


def protect(writable: Iterable[Path], spared: Path, sockets: Iterable[Path]) -> None:
    """Make every mount read-only, and cut the way to the host's servers.

    A ``writable`` folder stays as it is, less any mount inside it and the folder ``spared``.
    """
    # The cgroups get a cover, which only the making of a delegated subtree lifts.
    own = [Path("/proc"), *filter(os.path.ismount, [_CGROUPS])]
    flags = {path: os.statvfs(path).f_flag for path in (*writable, *own)}
    for path in sorted({*flags, *filter(os.path.isdir, [spared])} - {*own}):
        linux.bind(path, path)
    linux.make_read_only(Path("/"))
    for path, former in flags.items():
        linux.remount(path, former)
    for name in _KERNEL_CONTROLS.split():
        if (path := Path("/proc", name)).exists():
            linux.bind(path, path)
            linux.make_read_only(path)
    for path in sockets:  # A read-only mount does not keep anyone from connecting.
        with suppress(OSError):
            if path.is_socket() and flags.keys().isdisjoint(path.resolve().parents):
                linux.bind(os.devnull, path)
