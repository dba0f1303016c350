"""Removing the containers, networks, snapshots and directories of dead runs."""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from atf._backends.attached.manifest import owner_of
from atf._backends.containers.engine import OWNER_LABEL, Engine
from atf._backends.containers.image import IMAGE_LABEL
from atf._backends.owner import Owner
from atf._errors import EnvironmentFailure

#: Ends the name of the directory that a cluster's containers mount.
DIRECTORY_SUFFIX = "-containers"


def sweep_engine(engine: Engine, dry_run: bool = False) -> list[str]:
    """Remove what this user's dead runs left, and describe each thing in a line."""
    lines = []
    for kind in ("container", "network", "image"):  # Each keeps the next in use.
        found = list(_abandoned(engine, kind))
        ids = [identity for identity, _, _ in found]
        if ids and not dry_run:
            _remove(engine, kind, ids)
        lines += [f"{kind} {name}, left by {owner}" for _, name, owner in found]
    for directory in sorted(Path(tempfile.gettempdir()).glob(f"atf-*{DIRECTORY_SUFFIX}")):
        owner = owner_of(directory.name.removesuffix(DIRECTORY_SUFFIX))
        if owner and owner.is_abandoned() and _is_own_directory(directory):
            if not dry_run:
                remove_directory(engine, directory)
            lines.append(f"directory {directory}, left by {owner}")
    return lines


def remove_directory(engine: Engine, directory: Path) -> None:
    """Delete a directory in which the users of containers have made files."""
    shutil.rmtree(directory, ignore_errors=True)
    if directory.exists() and (images := engine.labelled("image", IMAGE_LABEL)):
        name = f"atf-sweeper-{secrets.token_hex(6)}"
        options = ["--network=none", "--security-opt=label=disable", f"--volume={directory}:/swept"]
        try:
            engine.launch(name, options, images[0], "find", "/swept", "-mindepth", "1", "-delete")
            engine.attempt("wait", "--", name)
        finally:
            engine.remove([name])
        shutil.rmtree(directory, ignore_errors=True)
    if directory.exists():
        raise EnvironmentFailure(f"Cannot delete {directory}. Delete it as root.")


def _abandoned(engine: Engine, kind: str) -> Iterator[tuple[str, str, Owner]]:
    """The id, name and owner of each."""
    for data in engine.inspect(kind, engine.labelled(kind, OWNER_LABEL)):
        fields = {key.lower(): value for key, value in data.items()}
        name = (fields.get("name") or (fields.get("repotags") or [""])[0]).lstrip("/")
        owner = Owner.parse(_labels(fields).get(OWNER_LABEL, ""))
        # Labels pass to whatever someone makes from a container of ours, but names do not.
        if owner and owner.is_abandoned() and name.removeprefix("localhost/").startswith("atf-"):
            yield name if kind == "image" else fields["id"], name, owner


def _labels(fields: Mapping[str, Any]) -> Mapping[str, str]:
    return fields.get("labels") or (fields.get("config") or {}).get("Labels") or {}


def _remove(engine: Engine, kind: str, ids: list[str]) -> None:
    if kind == "container":
        engine.remove(ids)
    elif not engine.attempt(kind, "rm", "--", *ids).ok:
        for identity in ids:  # Another run may be sweeping too.
            if engine.inspect(kind, [identity]):
                engine.run(kind, "rm", "--", identity)


def _is_own_directory(path: Path) -> bool:
    try:
        return not path.is_symlink() and path.stat().st_uid == os.getuid()
    except FileNotFoundError:
        return False
