"""All that is set on a file, as data from which the file can be made again.

GNU tar is the one common program that both reads and writes extended attributes, which hold ACLs
and SELinux labels too.
"""

from __future__ import annotations

import io
import json
import os
from dataclasses import asdict, dataclass

_XATTR = "SCHILY.xattr."
_ACL = "system.posix_acl_access"
_TAR = "tar --xattrs --xattrs-include='*' --numeric-owner"

# Another hard link is looked for nearby first, and then ever further up its file system.
READ = f"""
set -e
real=$(realpath -- "$1")
links=$(stat -c %h -- "$real")
printf '%s\\0' "$(readlink -- "$1")" "$links" "$(stat -c %i -- "$real")"
[ "$links" = 1 ] || [ -L "$1" ] || timeout 20 sh -c '
    d=$0 top=$(stat -c %m -- "$0")
    own=$(printf %s "$0" | sed "s/[][*?\\\\]/\\\\\\\\&/g")
    while [ "$d" != "$top" ] && [ "$d" != / ]; do
        d=$(dirname -- "$d")
        twin=$(find "$d" -xdev -samefile "$0" ! -path "$own" -print -quit 2>/dev/null)
        [ -z "$twin" ] || exec printf %s "$twin"
    done' "$real" || :
printf '\\0'
exec {_TAR} --format=pax -cPf - -- "$real"
"""
RECREATE = f"""
set -e
if [ -n "$2" ]; then
    ln -sfT -- "$2" "$1"
    [ ! -e "$1" ] || exit 0
elif [ -n "$3" ] && [ "$(stat -c %i -- "$3" 2>/dev/null)" = "$4" ]; then
    [ "$3" -ef "$1" ] || ln -fT -- "$3" "$1"
    exit
fi
target=$(realpath -m -- "$1")
draft=${{target%/*}}/$5
trap 'rm -f -- "$draft"' EXIT
{_TAR} $6 --warning=no-timestamp -xpf - -C "${{target%/*}}/"
mv -fT -- "$draft" "$target"
"""


@dataclass(frozen=True)
class Attributes:
    """Of a symbolic link, all but ``symlink`` are those of the file behind it."""

    mode: int
    uid: int
    gid: int
    #: In nanoseconds since 1970.
    modified: int
    #: Each value is in hexadecimal.
    extended: dict[str, str]
    #: What the path points to, if it is a symbolic link.
    symlink: str
    inode: int
    links: int
    #: One of its other hard links, if it has any and one was found.
    twin: str

    @property
    def complete(self) -> bool:
        """False for a file whose other hard links were not found, and would be parted from it."""
        return bool(self.links == 1 or self.twin or self.symlink)

    def encode(self) -> str:
        """As ASCII text, for a journal."""
        return json.dumps(asdict(self))

    @classmethod
    def decode(cls, text: str) -> Attributes:
        return cls(**json.loads(text))


def seconds(nanoseconds: int) -> str:
    """A time as tar and touch take it."""
    return "{}.{:09}".format(*divmod(nanoseconds, 10**9))


def parse(output: bytes) -> Attributes:
    """Read what ``READ`` printed."""
    import tarfile

    symlink, links, inode, twin, archive = output.split(b"\0", 4)
    with tarfile.open(fileobj=io.BytesIO(archive), encoding="utf-8") as tar:
        (entry,) = tar.getmembers()
    whole, _, fraction = entry.pax_headers.get("mtime", str(entry.mtime)).partition(".")
    extended = {
        name.removeprefix(_XATTR): value.encode(errors="surrogateescape").hex()
        for name, value in entry.pax_headers.items()
        if name.startswith(_XATTR)
    }
    return Attributes(
        entry.mode,
        entry.uid,
        entry.gid,
        int(whole + fraction.ljust(9, "0")),
        extended,
        os.fsdecode(symlink),
        int(inode),
        int(links),
        os.fsdecode(twin),
    )


def recreation(was: Attributes, data: bytes) -> tuple[list[str], bytes]:
    """The further arguments of ``RECREATE``, and its input."""
    import tarfile

    entry = tarfile.TarInfo(f".atf-{os.urandom(3).hex()}")
    entry.size, entry.mode, entry.uid, entry.gid = len(data), was.mode, was.uid, was.gid
    entry.pax_headers = {"mtime": seconds(was.modified)} | {
        _XATTR + name: bytes.fromhex(value).decode(errors="surrogateescape")
        for name, value in was.extended.items()
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", encoding="utf-8") as tar:
        tar.addfile(entry, io.BytesIO(data))
    # Given no ACL to set, --acls takes away the one that a new file inherits from its directory.
    option = "" if _ACL in was.extended else "--acls"
    return [was.symlink, was.twin, str(was.inode), entry.name, option], archive.getvalue()
