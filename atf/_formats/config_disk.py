"""Reading config files from this machine's disk, and replacing them safely."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from atf._errors import EnvironmentFailure, UsageError
from atf._formats.config_document import Document
from atf._formats.config_tree import MAX_BYTES


def read(path: str) -> bytes:
    """A file's bytes, or just enough of them to show that it is over the limit."""
    # A pipe or a device could block or never end. /dev/null is a common way to include nothing.
    if not stat.S_ISREG(os.stat(path).st_mode) and os.path.realpath(path) != os.devnull:
        raise OSError(errno.EINVAL, "Not a regular file", path)
    with open(path, "rb") as file:
        return file.read(MAX_BYTES + 1)


def write(contents: Mapping[Document, bytes]) -> None:
    """Replace each file in one step. None is touched until all new copies are on disk."""
    with ExitStack() as cleanup:
        try:
            staged = {}
            for document, data in contents.items():
                _require_unchanged(document)
                staged[document] = _stage(os.path.realpath(document.path), data, cleanup)
            for document, copy in staged.items():
                os.replace(copy, os.path.realpath(document.path))
                document.saved = contents[document]
        except OSError as error:
            raise EnvironmentFailure(
                f"Cannot save {document.path}: {error.strerror or error}. Saving writes a copy "
                "with the same owner in the file's folder, so it needs the right to do that."
            ) from error


def _require_unchanged(document: Document) -> None:
    with suppress(FileNotFoundError):
        if read(document.path) == document.saved:
            return
    raise UsageError(
        f"{document.path} has changed on disk since it was read, so nothing was saved. "
        "Read it again, and repeat the edits."
    )


def _stage(target: str, data: bytes, cleanup: ExitStack) -> str:
    """Write a copy beside ``target``, with its owner, mode and extended attributes."""
    descriptor, copy = tempfile.mkstemp(prefix=".atf-", dir=os.path.dirname(target))
    cleanup.callback(_discard, copy)
    with open(descriptor, "wb") as file:
        original = os.stat(target)
        os.fchown(descriptor, original.st_uid, original.st_gid)
        shutil.copystat(target, copy)
        file.write(data)
        file.flush()
        os.utime(descriptor)
        os.fsync(descriptor)
    return copy


def _discard(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
