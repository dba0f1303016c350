"""A file that is replaced, or removed and brought back, keeps all that was set on it."""

import os
import struct
from pathlib import Path

import pytest

from atf._hosts.file_attributes import Attributes

LONG_AGO = 1_500_000_000_012_345_600


def acl(uid):
    """Lets one more user read."""
    entries = [(1, 6, -1), (2, 4, uid), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.fixture
def folder(host, request):
    """A new folder as the host names it, and as this process reaches it."""
    there = host.run("mktemp -d '/tmp/a [b]* é.XXXXXX'").check().stdout.rstrip("\n")
    root = "/"
    if host.name == "login":
        root = request.getfixturevalue("rig").root("login")
    elif host.name != "localhost":
        root = request.getfixturevalue("container_root")
    here = Path(f"{root}{there}")
    os.setxattr(here, "system.posix_acl_default", acl(777))
    yield there, here
    host.remove(there, tree=True)


def make(path, with_acl=True):
    path.write_bytes(b"the original text")
    os.chown(path, 4321, 4322)
    os.removexattr(path, "system.posix_acl_access")
    path.chmod(0o640)
    if with_acl:
        os.setxattr(path, "system.posix_acl_access", acl(1234))
    os.setxattr(path, "user.note", b"\xff\0\n=binary")
    os.setxattr(path, "security.selinux", b"system_u:object_r:etc_t:s0\0")
    os.utime(path, ns=(LONG_AGO, LONG_AGO))
    return look(path)


def look(path):
    info = path.stat()
    extended = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    identity = (info.st_mode, info.st_uid, info.st_gid, info.st_nlink, info.st_mtime_ns)
    return path.read_bytes(), identity, extended, sorted(os.listdir(path.parent))


@pytest.mark.parametrize("with_acl", [True, False])
def test_replaced_and_recreated(host, folder, with_acl):
    there, here = folder
    before, path = make(here / "file", with_acl), f"{there}/file"
    modified = host.stat(path).modified
    host.write(path, b"ours")
    assert host.stat(path).modified > modified
    host.write(path, before[0], modified=modified)
    assert look(here / "file") == before

    stored = host.attributes(path).encode()
    host.remove(path)
    host.recreate(path, before[0], Attributes.decode(stored))
    assert look(here / "file") == before


@pytest.mark.parametrize("kind", ["hard", "symbolic"])
def test_links_stay_links(host, folder, kind):
    there, here = folder
    for name in ("etc", "git"):
        (here / name).mkdir()
    real, link, path = here / "git/real", here / "etc/link", f"{there}/etc/link"
    make(real)
    os.link(real, link) if kind == "hard" else link.symlink_to("../git/real")
    before = look(link)
    host.write(path, b"ours")
    assert real.read_bytes() == b"ours"
    host.write(path, before[0], modified=LONG_AGO)
    assert look(link) == before

    was = host.attributes(path)
    assert was.complete
    host.remove(path)
    real.write_bytes(b"edited meanwhile")
    host.recreate(path, before[0], was)
    assert link.samefile(real)
    assert link.is_symlink() == (kind == "symbolic")
    assert link.read_bytes() == b"edited meanwhile"
