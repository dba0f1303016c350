"""A log and its rotated files on a host, read and listed in one round trip."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from atf._cluster.core.scripts import run_script
from atf._errors import EnvironmentFailure
from atf._hosts.base import Host, StrPath

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".Z")

# Arguments: the log, a separator, how many spans follow, the spans, and tests for find.
# The listing comes last, so that it shows any rotation that overlapped the reads.
_LOOK = """
log=$(realpath -m -- "$1") && cd -- "${log%/*}/" || exit
separator=$2 spans=$3; shift 3; export LC_ALL=C; exec 3>&1
while [ $((spans -= 1)) -ge 0 ]; do
    said=$(dd if="./$1" iflag=skip_bytes,count_bytes skip="$2" count="$3" bs=1M 2>&1 >&3) ||
        case $said in *"No such file or directory") ;; *) echo "$said" >&2; exit 1 ;; esac
    printf %s "$separator"; shift 3
done
printf '%s\\0' "$log"
exec find . -ignore_readdir_race -mindepth 1 -maxdepth 1 \\( "$@" \\) -printf '%y %i %s %T@ %f\\0'
"""

# Arguments: a file, an offset and a pattern. Prints how far on the first line that fits begins.
# grep holds a whole line in memory, and a damaged log may have no line break for gigabytes.
_FIND = """
ulimit -v 262144; export LC_ALL=C
{ dd iflag=skip_bytes skip="$2" count=0 || exit; grep -abE -m 1 -e "$3"; echo "exit $?"; } \\
    2>/dev/null <"$1" | head -c 30
"""


class Span(NamedTuple):
    """Some bytes of a file in the log's directory."""

    name: str
    offset: int
    length: int


class File(NamedTuple):
    """A file in the log's directory, as one listing found it."""

    name: str
    inode: int
    size: int
    modified: float


Listing = dict[str, File]


class LogFiles:
    """The live file of one log, and those that rotation made of it."""

    def __init__(self, host: Host, path: StrPath) -> None:
        self._host = host
        self._path = PurePosixPath(path)

    def __str__(self) -> str:
        return f"{self._path} on {self._host.name}"

    @property
    def live(self) -> str:
        """The name of the file that a daemon opens."""
        return self._path.name

    def is_generation(self, name: str) -> bool:
        """Whether a name is the log's, or a rotated one such as ``LOG.1`` or ``LOG-20250131``."""
        rotated = name.startswith(tuple(self.live + joint for joint in "._-"))
        return name == self.live or (rotated and not name.endswith(_COMPRESSED))

    def look(
        self, spans: Sequence[Span] = (), inodes: Iterable[int] = ()
    ) -> tuple[list[bytes], Listing]:
        """Read the spans, then list the log's files and any others with these inodes."""
        separator = secrets.token_hex(16)
        inodes = set(inodes)
        arguments = [str(self._path), separator, str(len(spans))]
        arguments += [str(field) for span in spans for field in span]
        arguments += ["-name", re.sub(r"[*?\[\\]", r"\\\g<0>", self.live) + "*"]
        arguments += [word for inode in inodes for word in ("-o", "-inum", str(inode))]
        output = run_script(self._host, f"read {self}", _LOOK, *arguments)
        *pieces, listing = output.split(separator.encode())
        target, *entries, _ = os.fsdecode(listing).split("\0")
        if PurePosixPath(target) != self._path:  # Rotation acts on a symbolic link's target.
            self._path = PurePosixPath(target)
            return self.look(spans, inodes)
        return pieces, self._parse(entries, inodes)

    def find(self, rest: Span, pattern: str) -> int:
        """The offset up to which no line of the span fits a pattern for ``grep -E``.

        The span must begin with a line. The search runs on the host, so nothing is transferred.
        """
        path = str(self._path.with_name(rest.name))
        said = run_script(self._host, f"search {self}", _FIND, path, str(rest.offset), pattern)
        if found := re.match(rb"(\d+):", said):
            return rest.offset + min(int(found[1]), rest.length)
        return rest.offset + (rest.length if said == b"exit 1\n" else 0)

    def _parse(self, entries: Iterable[str], inodes: set[int]) -> Listing:
        listing = {}
        for entry in entries:
            kind, inode, size, modified, name = entry.split(" ", 4)
            if kind != "f" and name == self.live:
                raise EnvironmentFailure(f"Cannot read {self}: it is not a regular file.")
            if kind == "f" and (self.is_generation(name) or int(inode) in inodes):
                listing[name] = File(name, int(inode), int(size), float(modified))
        return listing
