"""Unpack Debian's packages into a folder with mmdebstrap, which checks their signatures."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import unquote

from atf._errors import EnvironmentFailure, UsageError
from atf._runtimes.progress import Display

# Ends the command and all its children when our end of the pipe closes, even if we are killed.
# Each fetch gets a session of its own, so process group 0 holds nothing else.
_TETHER = 'exec 3<&0; (read _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_GET_KEYS = (
    "Install a current debian-archive-keyring, or set ATF_DEBIAN_KEYRING to a file with "
    "Debian's archive keys."
)
_STEPS = {
    "I: running apt-get update": "reading the index of {}",
    "I: downloading packages": "downloading from {}",
    "I: extracting archives": "unpacking",
}
_REMEDIES = (
    (
        r"NO_PUBKEY|Missing key|is not signed|signatures? (couldn't|were invalid)|BADSIG",
        f"The index's signature could not be verified. {_GET_KEYS}",
    ),
    (r"No space left", "Free 1 GB, or set ATF_CACHE_DIR to a folder on another disk."),
    (
        r"does not have a Release file|\b404\b|Unable to locate package",
        "Check the suite's name, and that the mirror (ATF_DEBIAN_MIRROR) carries it.",
    ),
    ("", "Check the network and http_proxy, or set ATF_DEBIAN_MIRROR to a mirror within reach."),
)
_QUOTED_LINES = 12


def require_programs(*names: str) -> None:
    """Fail with the remedy unless these programs are installed."""
    if missing := " ".join(name for name in names if not shutil.which(name)):
        raise EnvironmentFailure(
            f"Fetching Debian's packages needs programs that are not on PATH: {missing}.\n"
            f"  On Debian or Ubuntu: sudo apt-get install {missing} debian-archive-keyring\n"
            "  Elsewhere: copy the cache from such a machine, or test a Slurm that is installed "
            "here (--atf-slurm system, or its prefix)."
        )


def optional(package: str) -> str:
    """An apt pattern for a package that not every suite has."""
    return f"?exact-name({package})"


def unpack(suite: str, packages: Sequence[str], target: Path, display: Display) -> Path:
    """Unpack ``packages`` and their dependencies into the new folder ``target``.

    No maintainer script runs, and nothing is mounted.
    """
    output = []
    with subprocess.Popen(
        ["/bin/sh", "-c", _TETHER, "sh", *_command(suite, packages, target)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "TMPDIR": str(target.parent), "LC_ALL": "C.UTF-8"},
        errors="replace",
        start_new_session=True,
        umask=0o022,
    ) as process:
        assert process.stdout
        for line in process.stdout:
            output.append(line.rstrip())
            for marker, step in _STEPS.items():
                if line.startswith(marker):
                    display.step(step.format(suite))
        process.wait()  # before the pipe closes, or the tether would take its exit status
    if process.returncode:
        raise _failure(suite, output)
    if expiry := min(expired_indexes(target), default=None):
        display.note(
            f"warning: the mirror's index of {suite} expired on {expiry:%Y-%m-%d}, so newer "
            "packages may exist. Its signature is good."
        )
    return target


def versions_in(tree: Path) -> dict[str, str]:
    """The version of each package that a tree was unpacked from."""
    files = tree.glob("var/cache/apt/archives/*.deb")
    return {name: unquote(version) for name, version, _ in (f.name.split("_") for f in files)}


def expired_indexes(tree: Path) -> Iterator[datetime]:
    """The Valid-Until dates that have passed, of the indexes that a tree was unpacked from."""
    for index in tree.glob("var/lib/apt/lists/*Release"):
        if match := re.search(r"^Valid-Until: (.+)", index.read_text(errors="replace"), re.M):
            expiry = parsedate_to_datetime(match[1]).astimezone(timezone.utc)
            if expiry < datetime.now(timezone.utc):
                yield expiry


def _command(suite: str, packages: Sequence[str], target: Path) -> list[str]:
    command = [
        "mmdebstrap",
        "--variant=extract",
        "--format=directory",
        # The mode that an ordinary user gets by default leaves files that they cannot delete.
        f"--mode={'root' if os.geteuid() == 0 else 'chrootless'}",
        "--skip=chroot/mount",
        "--skip=cleanup",
        '--aptopt=Acquire::Check-Valid-Until "false"',
        '--aptopt=Acquire::Retries "3"',
        # Left to guess, mmdebstrap finds no keys on Ubuntu for a suite that is newer than itself.
        f"--keyring={_key_dir(target.parent)}",
        "--skip=check/signed-by",
        f"--include={','.join(packages)}",
        suite,
        str(target),
    ]
    if mirror := os.environ.get("ATF_DEBIAN_MIRROR", "").strip():
        # mmdebstrap would also take a sources.list line, which can switch signatures off.
        if not re.fullmatch(r"(https?|file|copy)://\S+", mirror):
            raise UsageError(f"ATF_DEBIAN_MIRROR must be one URL of a mirror, not {mirror!r}.")
        command.append(mirror)
    return command


def _key_dir(staging: Path) -> Path:
    """A folder with Debian's archive keys alone, named as every version of apt expects."""
    keyring = Path(os.environ.get("ATF_DEBIAN_KEYRING") or _KEYRING)
    try:
        keys = keyring.read_bytes()
    except OSError as error:
        raise EnvironmentFailure(f"Cannot read {keyring}: {error.strerror}.\n{_GET_KEYS}") from None
    copy = staging / "keys" / ("debian.asc" if b"-----BEGIN PGP" in keys else "debian.gpg")
    copy.parent.mkdir(exist_ok=True)
    copy.write_bytes(keys)
    for path in copy.parent, copy:
        path.chmod(0o755)  # apt reads it as a user of its own
    return copy.parent


def _failure(suite: str, output: list[str]) -> EnvironmentFailure:
    text = "\n".join(output)
    remedy = next(remedy for pattern, remedy in _REMEDIES if re.search(pattern, text))
    telling = [line for line in output if not line.startswith("I: ")][-_QUOTED_LINES:]
    quoted = "".join(f"  {line[:300]}\n" for line in telling)
    return EnvironmentFailure(f"mmdebstrap could not fetch from Debian {suite}:\n{quoted}{remedy}")
