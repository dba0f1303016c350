"""The user's cache of fetched trees, which stays sound under concurrent and killed runs.

An entry is built in a staging folder and renamed into place, so it is whole or absent. Changes
are made under one lock. Readers take no part in that: they hold a shared lock on the entry's
metadata file, which works in a read-only cache too, and keeps the entry from being taken away.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from atf._errors import EnvironmentFailure
from atf._runtimes.spec import SUITE_NAME

FORMAT = 1
METADATA = "atf-runtime.json"

_ENTRY_NAME = re.compile(rf"(debian|tool)-{SUITE_NAME}|packages-[0-9a-f]+")
_STAGING = ".staging-"
_METADATA_LIMIT = 1 << 20

# The metadata files that this process keeps open and locked, by device and inode.
_held: dict[tuple[int, int], int] = {}


class DamagedEntry(EnvironmentFailure):
    """A cache entry cannot be used as it is."""


class Entry(NamedTuple):
    """A fetched tree, as its metadata describes it."""

    root: Path
    #: What to call it on the command line: ``debian:trixie``, ``packages:SUM`` or ``mariadb``.
    label: str
    prefix: Path
    fetched: str
    #: What its recipe noted, such as the version.
    facts: Mapping[str, str]
    #: The size of each file and link.
    files: Mapping[str, int]

    def verify(self) -> None:
        """Raise ``DamagedEntry`` if a file is missing or has changed in size."""
        for name, size in self.files.items():
            try:
                found = os.lstat(os.path.join(self.root, name)).st_size
            except (OSError, ValueError):
                raise damaged(self.root, f"{name} is missing or cannot be read") from None
            if found != size:
                raise damaged(self.root, f"{name} has {found} bytes, not {size}")


def cache_dir() -> Path:
    """The folder for all that slurm-atf keeps between runs. It may not exist yet."""
    if chosen := os.environ.get("ATF_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    base = os.environ.get("XDG_CACHE_HOME", "")
    # The XDG specification has relative values ignored.
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "slurm-atf")


def entries_dir() -> Path:
    """Where the entries are. Machines of different kinds may share a home folder."""
    return cache_dir() / f"runtimes-{os.uname().machine}"


def location(label: str) -> Path:
    """Where the entry for ``debian:SUITE``, ``packages:SUM`` or a tool belongs."""
    name = label.replace(":", "-") if ":" in label else f"tool-{label}"
    if not _ENTRY_NAME.fullmatch(name):
        raise ValueError(f"not the label of a cache entry: {label!r}")
    return entries_dir() / name


def labels() -> list[str]:
    """The labels of the entries that are present, sound or not."""
    try:
        names = sorted(os.listdir(entries_dir()))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise _unusable(error) from error
    return [_label(name) for name in names if _ENTRY_NAME.fullmatch(name)]


def read(root: Path) -> Entry:
    """Read the metadata of the tree at ``root``, or raise ``DamagedEntry``."""
    try:
        with (root / METADATA).open("rb") as file:
            data = json.loads(file.read(_METADATA_LIMIT))
        if data["format"] != FORMAT:
            raise damaged(root, f"it has format {data['format']!r}, and this atf reads {FORMAT}")
        facts = {name: str(value) for name, value in data["facts"].items()}
        files = {name: int(size) for name, size in data["files"].items()}
        label, fetched = str(data["label"]), str(data["fetched"])
        return Entry(root, label, Path(data["prefix"]), fetched, facts, files)
    except OSError as error:
        raise damaged(root, f"{METADATA}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise damaged(root, f"{METADATA} is garbled") from None


def hold(root: Path) -> Entry | None:
    """Keep an entry in place until this process ends. ``None`` if it has just been taken away."""
    try:
        descriptor = os.open(root / METADATA, os.O_RDONLY)
    except OSError as error:
        if not os.path.lexists(root):
            return None
        raise damaged(root, f"{METADATA}: {error.strerror}") from None
    keep = False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        status = os.fstat(descriptor)
        if not os.path.samestat(status, os.stat(root / METADATA)):
            return None
        entry = read(root)
        entry.verify()
        if os.statvfs(root).f_flag & os.ST_NOEXEC:
            raise EnvironmentFailure(
                f"Programs cannot run from {root}, which is mounted noexec. "
                "Set ATF_CACHE_DIR to a folder on another file system."
            )
        keep = _held.setdefault((status.st_dev, status.st_ino), descriptor) == descriptor
        return entry
    except FileNotFoundError:
        return None
    finally:
        if not keep:
            os.close(descriptor)


@contextmanager
def writing() -> Iterator[Path]:
    """Take the right to change the cache, and yield a staging folder that is deleted afterwards."""
    try:
        _make_public_dir(entries_dir())
        with (entries_dir() / ".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"atf: waiting for another fetch into {cache_dir()}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            for abandoned in entries_dir().glob(f"{_STAGING}*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=entries_dir()))
            try:
                staging.chmod(0o755)  # apt drops root for its downloads
                yield staging
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise _unusable(error) from error


def install(tree: Path, label: str, prefix: Path, facts: Mapping[str, str]) -> None:
    """Make a finished tree in the staging folder the entry for ``label``, in place of any other."""
    files = [path for path in sorted(tree.rglob("*")) if path.is_symlink() or not path.is_dir()]
    metadata = {
        "format": FORMAT,
        "label": label,
        "prefix": str(prefix),
        "fetched": time.strftime("%Y-%m-%d"),
        "facts": facts,
        "files": {str(path.relative_to(tree)): path.lstat().st_size for path in files},
    }
    (tree / METADATA).write_text(json.dumps(metadata, indent=1))
    # Daemons and jobs run as other users.
    for path in (tree, *tree.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    evict(label, tree.parent)
    tree.rename(location(label))


def evict(label: str, staging: Path) -> None:
    """Move the entry for ``label``, if any, to the staging folder, where it will be deleted."""
    with unused(label) as present:
        if present:
            location(label).rename(staging / f"old-{location(label).name}")


@contextmanager
def unused(label: str) -> Iterator[bool]:
    """Keep runs off an entry and yield whether it exists. Refuses one in use, or not ours."""
    root = location(label)
    if not os.path.lexists(root):
        yield False
        return
    if not _is_ours(root):
        raise EnvironmentFailure(
            f"{root} is not a cache entry that atf made, so it is left alone. Move it away."
        )
    with (root / METADATA).open("r+") as lock:  # NFS wants write access for an exclusive lock
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EnvironmentFailure(
                f"{label} is in use by a run. Try again when that run has ended."
            ) from None
        yield True


def damaged(root: Path, reason: str) -> DamagedEntry:
    """The error for a tree that cannot be used, with its remedy."""
    if root.parent == entries_dir() and _is_ours(root):
        label = _label(root.name)
        remedy = f"Fetch it again with: atf slurm fetch --refresh {label}"
        if label.startswith("packages:"):
            remedy = f"Run `atf slurm remove {label}`. The next run unpacks its packages again."
    else:
        remedy = "Delete that folder, and fetch or copy it again."
    return DamagedEntry(f"The cached tree in {root} is damaged ({reason}).\n{remedy}")


def _is_ours(root: Path) -> bool:
    return not root.is_symlink() and os.path.isfile(root / METADATA)


def _label(name: str) -> str:
    kind, _, rest = name.partition("-")
    return rest if kind == "tool" else f"{kind}:{rest}"


def _make_public_dir(path: Path) -> None:
    if not path.is_dir():
        _make_public_dir(path.parent)
        path.mkdir(exist_ok=True)
        if path.is_relative_to(cache_dir()):
            path.chmod(0o755)


def _unusable(error: OSError) -> EnvironmentFailure:
    return EnvironmentFailure(
        f"Cannot use the cache in {cache_dir()}: {error}.\n"
        "Set ATF_CACHE_DIR to a folder that you can write to, with 1 GB free."
    )
