"""What every kind of host offers, built on the one thing each must supply: ``spawn``."""

from __future__ import annotations

import shlex
import stat
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from textwrap import indent
from typing import NamedTuple

from atf._errors import EnvironmentFailure, SlurmError
from atf._hosts import file_attributes
from atf._hosts.file_attributes import Attributes

#: Text is run by bash. A sequence is a program and its arguments, which no shell interprets.
Command = str | Sequence[str]
StrPath = str | PathLike[str]

#: Seconds for one file operation.
_FILE_TIMEOUT = 120.0
#: The exit status with which the scripts below say "no such file".
_MISSING = 44
_QUOTED_CHARACTERS = 4000

# `test -e` is also false for a file behind a directory that may not be entered. Only an
# enterable nearest ancestor proves that the file is absent.
_REQUIRE_FILE = f"""
if [ ! -e "$1" ]; then
    d=$(dirname -- "$1")
    while [ ! -e "$d" ]; do d=$(dirname -- "$d"); done
    [ -x "$d" ] && exit {_MISSING}
fi
"""
_READ = (
    _REQUIRE_FILE
    + 'exec dd if="$1" iflag=skip_bytes,count_bytes skip="$2" ${3:+count="$3"} bs=64K status=none'
)
_STAT = _REQUIRE_FILE + 'exec stat -L -c "%d:%i:%s:%f:%u:%g:%U:%G:%.9Y" -- "$1"'
_LIST = _REQUIRE_FILE + 'exec find -H "$1" -mindepth 1 -maxdepth 1 -printf "%f\\0"'
# A draft takes the file's place in one step. Where it cannot be all that the file was (a mount of
# its own, one of several hard links, attributes or ACLs that cp cannot copy), the file is
# overwritten.
_WRITE = """
set -e
target=$(realpath -m -- "$1") mode=$2 owner=$3 modified=$5
draft=$(mktemp -- "${target%/*}/.atf-XXXXXX")
trap 'rm -f -- "$draft"' EXIT
cat > "$draft"
[ "$(stat -c %s -- "$draft")" = "$4" ] || { echo "the content arrived incomplete" >&2; exit 1; }
adjust() {
    [ -z "$owner" ] || chown -- "$owner" "$1"
    [ -z "$mode" ] || chmod -- "$mode" "$1"
    [ -z "$modified" ] || touch -m -d "@$modified" -- "$1"
}
if [ ! -e "$target" ]; then
    mode=${mode:-644}
    adjust "$draft"
    mv -fT -- "$draft" "$target"
    trap - EXIT
    exit
fi
case $(stat -f -c %T -- "$target") in nfs* | gpfs) own_acls=yes ;; *) own_acls= ;; esac
if [ "$(stat -c %h -- "$target")" = 1 ] && [ -z "$own_acls" ] &&
    cp --attributes-only --preserve=mode,ownership,xattr -- "$target" "$draft" 2>/dev/null &&
    [ "$(stat -c %u:%g -- "$target")" = "$(stat -c %u:%g -- "$draft")" ]
then
    adjust "$draft"
    mv -fT -- "$draft" "$target" 2>/dev/null && trap - EXIT && exit
fi
dd if="$draft" of="$target" bs=16M conv=notrunc status=none
dd if=/dev/null of="$target" bs=1 seek="$4" status=none
adjust "$target"
"""


class CommandError(SlurmError):
    """A command failed or ran out of time. ``result`` holds its status and output."""

    def __init__(self, result: Result) -> None:
        super().__init__(str(result))
        self.result = result


class HostUnreachable(EnvironmentFailure):
    """A host is down, does not let us in, or was lost during a command."""

    def __init__(self, host: str, cause: str) -> None:
        super().__init__(host, cause)
        #: Its ``Host.name``.
        self.host = host
        self.cause = cause

    def __str__(self) -> str:
        return f"Cannot reach {self.host}: {self.cause}"


@dataclass(frozen=True)
class Result:
    """What a finished command did. Bytes that are not UTF-8 appear as U+FFFD in the text."""

    command: str
    #: The exit status, or 128 plus the number of the signal that ended it.
    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    #: Seconds.
    duration: float
    timed_out: bool = False

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    def check(self) -> Result:
        """Return this result, or raise ``CommandError`` if the command failed."""
        if not self.ok:
            raise CommandError(self)
        return self

    def __str__(self) -> str:
        outcome = "was killed at its deadline" if self.timed_out else f"exited {self.exit_code}"
        lines = [f"`{self.command}` {outcome} after {self.duration:.2f} s."]
        for name, text in (("stdout", self.stdout), ("stderr", self.stderr)):
            if text.strip():
                lines += [f"  {name}:", indent(text[-_QUOTED_CHARACTERS:].rstrip(), "    ")]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Result: {self}>"


class FileInfo(NamedTuple):
    """A file's identity and attributes, with symbolic links followed."""

    device: int
    inode: int
    size: int
    #: Permission bits, as for chmod.
    mode: int
    #: ``user:group``, as for chown.
    owner: str
    is_dir: bool
    #: When its content last changed, in nanoseconds since 1970.
    modified: int


class Process(ABC):
    """A running command. Both of its output streams are drained, so it never blocks on them."""

    @abstractmethod
    def output(self) -> tuple[bytes, bytes]:
        """All of stdout and of stderr so far."""

    @abstractmethod
    def poll(self) -> int | None:
        """The exit status, or ``None`` while it runs."""

    def has_ended(self, patience: float) -> bool:
        """Whether it has. A host that can notice the end at once waits up to that long for it."""
        return self.poll() is not None

    @abstractmethod
    def signal(self, number: int) -> None:
        """Signal the command and what it started. Does nothing once it has ended."""

    @abstractmethod
    def wait(self, timeout: float | None = None) -> Result:
        """Wait for the end. After ``timeout`` seconds, kill it and all that it started.

        A daemon that the command left behind neither delays the return nor is killed.
        """


class Host(ABC):
    """One machine, real or not.

    Times are on the host's own clock, which in a sandbox may be warped.

    File operations act as ``admin``. They raise ``FileNotFoundError`` for a file that is known
    to be absent, and ``EnvironmentFailure`` for any other problem. Whatever is asked of a host
    that cannot be reached raises ``HostUnreachable``, which is one of those.
    """

    #: For messages.
    name: str
    #: The most privileged user that commands can run as; ``None`` is the default user.
    admin: str | None = "root"

    @abstractmethod
    def spawn(
        self,
        command: Command,
        *,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: bytes | None = None,
    ) -> Process:
        """Start a command. ``env`` adds variables; without ``input``, stdin is empty."""

    def close(self) -> None:  # noqa: B027 (most hosts hold nothing)
        """Release connections."""

    def retry(self) -> None:  # noqa: B027
        """Let the next command wait for a full new attempt, if the host was unreachable.

        Until then its commands fail promptly, while it is tried again in the background.
        """

    def run(
        self,
        command: Command,
        *,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: bytes | None = None,
        timeout: float | None = 60,
    ) -> Result:
        """Run a command to its end, or for ``timeout`` seconds. Never checks the status."""
        return self.spawn(command, user=user, cwd=cwd, env=env, input=input).wait(timeout)

    def read(self, path: StrPath, offset: int = 0, limit: int | None = None) -> bytes:
        """At most ``limit`` bytes from ``offset`` on."""
        count = "" if limit is None else str(limit)
        return self.operate_on("read", _READ, path, str(offset), count).stdout_bytes

    def stat(self, path: StrPath) -> FileInfo | None:
        """The file's attributes, or ``None`` if it does not exist."""
        try:
            fields = self.operate_on("examine", _STAT, path).stdout.rstrip("\n").split(":")
        except FileNotFoundError:
            return None
        device, inode, size = map(int, fields[:3])
        mode = int(fields[3], 16)
        # An id may have no name, as in a folder that is mounted into a container.
        named = zip(fields[4:6], fields[6:8], strict=True)
        owner = ":".join(number if name == "UNKNOWN" else name for number, name in named)
        is_dir, modified = stat.S_ISDIR(mode), int(fields[8].replace(",", "").replace(".", ""))
        return FileInfo(device, inode, size, stat.S_IMODE(mode), owner, is_dir, modified)

    def listdir(self, path: StrPath) -> list[str]:
        """The sorted names in a directory."""
        return sorted(self.operate_on("list", _LIST, path).stdout.split("\0")[:-1])

    def write(
        self,
        path: StrPath,
        data: bytes,
        *,
        mode: int | None = None,
        owner: str | None = None,
        modified: int | None = None,
    ) -> None:
        """Replace or create a file, through any symbolic link, and atomically if that can be.

        An existing file keeps its hard links, ACL and extended attributes, and its mode and owner
        unless they are given. A new one gets 0644. ``modified`` is as in ``FileInfo``.
        """
        octal = "" if mode is None else f"{mode:o}"
        time = "" if modified is None else file_attributes.seconds(modified)
        self.operate_on("write", _WRITE, path, octal, owner or "", str(len(data)), time, input=data)

    def attributes(self, path: StrPath) -> Attributes:
        """What ``recreate`` needs once the file has been removed. The host must have GNU tar."""
        answer = self.operate_on("examine", _REQUIRE_FILE + file_attributes.READ, path)
        return file_attributes.parse(answer.stdout_bytes)

    def recreate(self, path: StrPath, data: bytes, was: Attributes) -> None:
        """Bring a removed file back as it was.

        A file that has lived on, behind a symbolic link or under another name, is linked to again
        and keeps the content that it has now. ``data`` is for any other.
        """
        arguments, archive = file_attributes.recreation(was, data)
        self.operate_on("create", file_attributes.RECREATE, path, *arguments, input=archive)

    def mkdir(self, *paths: StrPath, mode: int = 0o755, owner: str | None = None) -> None:
        """Create directories with their parents. Those that exist are left as they are."""
        script = """
        set -e; mode=$2 owner=$3; shift 3
        for d; do shift; [ -d "$d" ] || set -- "$@" "$d"; done
        [ $# -gt 0 ] || exit 0
        umask 022; mkdir -p -m "$mode" -- "$@"
        [ -z "$owner" ] || chown -- "$owner" "$@"
        """
        if names := [fspath(path) for path in paths]:
            self.operate_on("create", script, names[0], f"{mode:o}", owner or "", *names)

    def remove(self, path: StrPath, *, tree: bool = False) -> None:
        """Delete a file if it exists, or with ``tree`` a directory and all below it."""
        flags = "-rf --one-file-system" if tree else "-f"
        self.operate_on("remove", f'exec rm {flags} -- "$1"', path)

    def operate_on(
        self, verb: str, script: str, path: StrPath, *arguments: str, input: bytes | None = None
    ) -> Result:
        """Run the script of a file operation, whose first argument is the path."""
        command = ["sh", "-c", script, "sh", fspath(path), *arguments]
        result = self.run(command, user=self.admin, input=input, timeout=_FILE_TIMEOUT)
        if result.exit_code == _MISSING:
            raise FileNotFoundError(f"{fspath(path)} does not exist on {self.name}.")
        if not result.ok:
            cause = "it timed out" if result.timed_out else result.stderr.strip()
            raise EnvironmentFailure(f"Cannot {verb} {fspath(path)} on {self.name}: {cause}")
        return result


def command_line(command: Command) -> str:
    """The command as shell text."""
    return command if isinstance(command, str) else shlex.join(map(str, command))


def argv(command: Command) -> list[str]:
    """The command as a program and its arguments."""
    return ["bash", "-c", command] if isinstance(command, str) else list(map(str, command))
