"""The system calls that Python 3.10 does not wrap."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import re
import socket
import struct
from os import PathLike
from pathlib import Path
from typing import NamedTuple

NEW_MOUNTS = 0x00020000
NEW_CGROUPS = 0x02000000
NEW_HOST_NAME = 0x04000000
NEW_IPC = 0x08000000
NEW_USERS = 0x10000000
NEW_PIDS = 0x20000000
NEW_NETWORK = 0x40000000

_MS_RDONLY = 0x1
_MS_REMOUNT = 0x20
_MS_BIND = 0x1000
_MS_MOVE = 0x2000
_MS_REC = 0x4000
_MS_PRIVATE = 0x40000
_MS_SHARED = 0x100000
_MNT_DETACH = 0x2
_UMOUNT_NOFOLLOW = 0x8
#: A remount in a user namespace must repeat these. statvfs and mount number them alike.
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
#: A mount that is covered, closed to us or dead.
_OUT_OF_REACH = (
    *(errno.EACCES, errno.EINVAL, errno.ENOENT, errno.ENOTDIR, errno.ELOOP),
    *(errno.ESTALE, errno.ENOTCONN, errno.EIO),
)
_MOUNT_SETATTR = 442
_AT_FDCWD = -100
_AT_RECURSIVE = 0x8000

_PR_SET_DUMPABLE = 4
_PR_SET_NAME = 15
_SIOCSIFFLAGS = 0x8914
_SIOCSIFADDR = 0x8916
_SIOCSIFNETMASK = 0x891C
_IFF_UP = 0x1

_libc = ctypes.CDLL(None, use_errno=True)
_Path = str | PathLike[str]


class Mount(NamedTuple):
    #: The directory of its file system that it shows.
    root: Path
    point: Path
    kind: str


def unshare(namespaces: int) -> None:
    _check(_libc.unshare(namespaces), "unshare")


def join(namespace: int) -> None:
    """Enter the namespace that a file descriptor stands for."""
    _check(_libc.setns(namespace, 0), "setns")


def mounts() -> list[Mount]:
    """This process's mounts, covered ones included."""
    found = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        unescaped = (
            re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), x) for x in line.split(b" ")
        )
        _, _, _, root, point, *_, kind, _, _ = map(os.fsdecode, unescaped)
        found.append(Mount(Path(root), Path(point), kind))
    return found


def mount(kind: str, target: _Path, options: str = "") -> None:
    """Mount a new file system."""
    _mount(kind, target, kind, _LOCKED_FLAGS if kind == "proc" else 0, options)


def bind(source: _Path, target: _Path) -> None:
    """Show ``source``, with the mounts below it, at ``target``."""
    _mount(source, target, None, _MS_BIND | _MS_REC)


def replace_root(directory: _Path) -> None:
    """Make a mount the root, of this process and of those that enter its mount namespace."""
    os.chdir(directory)
    _mount(".", "/", None, _MS_MOVE)
    os.chroot(".")


def unmount(path: _Path) -> None:
    """Detach what is mounted at ``path``, if anything."""
    _libc.umount2(os.fsencode(path), _MNT_DETACH | _UMOUNT_NOFOLLOW)


def make_read_only(top: Path) -> None:
    """Refuse writes through a mount and all those below it."""
    # The host's root may be our test user, to whom mount(8)'s setuid bit would demote our root.
    flags = _MS_RDONLY | os.ST_NOSUID
    if not _set_below(top, flags):  # Before Linux 5.12.
        for point in {mount.point for mount in mounts() if mount.point.is_relative_to(top)}:
            try:
                remount(point, os.statvfs(point).f_flag | flags)
            except OSError as error:
                if point == top or error.errno not in _OUT_OF_REACH:
                    raise


def _set_below(top: Path, flags: int) -> bool:
    """mount_setattr(2), which touches no file system and so cannot hang on a dead server."""
    attributes, word = struct.pack("4Q", flags, 0, 0, 0), ctypes.c_long
    place = word(_AT_FDCWD), bytes(top), word(_AT_RECURSIVE)
    return not _libc.syscall(word(_MOUNT_SETATTR), *place, attributes, word(len(attributes)))


def remount(point: _Path, flags: int) -> None:
    """Give one mount the flags that statvfs(3) once reported for it."""
    _mount("none", point, None, _MS_REMOUNT | _MS_BIND | flags & (_LOCKED_FLAGS | _MS_RDONLY))


def stop_propagating_mounts() -> None:
    """Keep our mounts from the host, and its later ones from us, as they would be writable."""
    _mount("none", "/", None, _MS_REC | _MS_PRIVATE)


def share_mounts() -> None:
    """Pass later mounts on to the mount namespaces that are made from ours. None reach the host."""
    _mount("none", "/", None, _MS_REC | _MS_SHARED)


def become(uid: int, gid: int) -> None:
    """Change identity. Leaving uid 0 for another drops every capability."""
    os.setresgid(gid, gid, gid)
    os.setresuid(0, 0, 0)
    os.setresuid(uid, uid, uid)
    # The change made /proc/PID private, even from the user who owns the namespaces.
    _check(_libc.prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(1)), "prctl")


def name_process(name: str) -> None:
    _check(_libc.prctl(_PR_SET_NAME, name.encode()), "prctl")


def start_loopback(*further: str) -> None:
    """Bring up the only interface, perhaps with further addresses."""
    with socket.socket() as control:

        def configure(name: bytes, request: int, value: str) -> None:
            fields = name, socket.AF_INET, socket.inet_aton(value)
            fcntl.ioctl(control, request, struct.pack("16sH2x4s16x", *fields))

        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        # Slurm resolves with AI_ADDRCONFIG, which finds nothing if 127.0.0.1 is the only address.
        # Open MPI 4 connects from an interface's first address and accepts only its last, so
        # 127.0.0.1 is both. The kernel allows that if the two have different masks.
        configure(b"lo", _SIOCSIFNETMASK, "255.255.255.255")
        for number, address in enumerate(("127.0.0.2", *further)):
            configure(b"lo:%d" % number, _SIOCSIFADDR, address)
            mask = "255.255.255.255" if number else "255.0.0.0"
            configure(b"lo:%d" % number, _SIOCSIFNETMASK, mask)
        configure(b"lo:last", _SIOCSIFADDR, "127.0.0.1")


def _mount(source: _Path, target: _Path, kind: str | None, flags: int, options: str = "") -> None:
    status = _libc.mount(
        os.fsencode(source),
        os.fsencode(target),
        kind and kind.encode(),
        ctypes.c_ulong(flags),
        options.encode() or None,
    )
    _check(status, f"mount on {os.fspath(target)}")


def _check(status: int, action: str) -> None:
    if status != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{action}: {os.strerror(number)}")
