"""Folders that are slow to make and can always be made again, kept as archives in the cache.

Keeping one is a favour: a cache that is read-only, full or damaged only costs time.
"""

from __future__ import annotations

import fcntl
import gzip
import hashlib
import os
import zlib
from contextlib import suppress
from pathlib import Path

from atf._runtimes.cache import cache_dir

#: The format's version is in the folder's name.
_FOLDER = "derived-1"


def name_for(kind: str, *ingredients: str) -> str:
    """A file name that changes with anything that the content depends on."""
    digest = hashlib.sha256("\0".join(ingredients).encode()).hexdigest()
    return f"{kind}-{digest[:20]}.tar.gz"


def load(name: str) -> bytes | None:
    """The gzipped archive, or ``None`` unless it is there and intact."""
    try:
        archive = _path(name).read_bytes()
        return archive if gzip.decompress(archive) else None
    except (OSError, EOFError, zlib.error):
        return None


def store(name: str, archive: bytes) -> None:
    """Keep an archive, so that a reader gets all of it or nothing."""
    with suppress(OSError):
        _path(name).parent.mkdir(parents=True, exist_ok=True)
        with _path(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # There is only one draft, so that the next writer takes what a killed one left.
            _path(".draft").write_bytes(archive)
            os.replace(_path(".draft"), _path(name))


def _path(name: str) -> Path:
    return cache_dir() / _FOLDER / name
