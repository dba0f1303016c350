"""Finding atf.yaml, and a cluster in it."""

from __future__ import annotations

import os
from pathlib import Path

from atf._backends.settings import document, schema
from atf._backends.settings.model import Attached, Owned
from atf._errors import UsageError

FILE_NAME = "atf.yaml"
LOCAL = "local"


def find_file(directory: Path) -> Path | None:
    """The file that ATF_CONFIG names, or else the nearest from ``directory`` upwards."""
    if chosen := os.environ.get("ATF_CONFIG"):
        file = Path(os.path.abspath(os.path.expanduser(chosen)))
        if not os.path.exists(file):
            raise UsageError(f"ATF_CONFIG names {file}, which does not exist.")
        return file
    start = Path(os.path.abspath(directory))
    for folder in (start, *start.parents):
        if os.path.lexists(file := folder / FILE_NAME):
            _refuse_if_planted(file)
            return file
    return None


def clusters(directory: Path) -> dict[str, Attached | Owned]:
    """The clusters of the project in ``directory``, ``local`` among them."""
    file = find_file(directory)
    return {LOCAL: Attached(LOCAL, LOCAL), **(schema.load(file) if file else {})}


def cluster(name: str, directory: Path) -> Attached | Owned:
    """The settings of one cluster."""
    known = clusters(directory)
    if name in known:
        return known[name]
    names = ["sandbox", *known]
    file = find_file(directory)
    where = f"in {file}" if file else f"built in, and no {FILE_NAME} in or above {directory}"
    raise UsageError(
        f"There is no cluster named {name!r} {where}.{document.nearest(name, names)} "
        f"Choose from {', '.join(names)}."
    )


def _refuse_if_planted(file: Path) -> None:
    """The file can name commands and grant consent, and anyone can put one in /tmp."""
    if file.parent.stat().st_mode & 0o002 and file.lstat().st_uid not in (0, os.geteuid()):
        raise UsageError(
            f"{file} belongs to someone else, in a folder that everyone can write to. "
            "If you trust it, name it in ATF_CONFIG."
        )
