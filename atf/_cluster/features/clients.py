"""Slurm's clients on this process's ``PATH``, for code that knows nothing of a ``Cluster``."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from atf._backends.base import Backend
from atf._errors import EnvironmentFailure
from atf._runtimes.installed import PROGRAMS

#: Those that the build lacks get a stand-in too, or this machine's own would be found.
_CLIENTS = [name for name in PROGRAMS if not name.startswith("slurm") and name != "sackd"]


@contextmanager
def on_path(backend: Backend) -> Iterator[None]:
    route = backend.client_route()
    with tempfile.TemporaryDirectory(prefix="atf-clients-", dir=route.temp_dir) as folder:
        os.chmod(folder, 0o755)
        for name in _CLIENTS:
            script = Path(folder, name)
            program = shlex.quote(str(backend.build.bin_dir / name))
            script.write_bytes(os.fsencode(f'#!/bin/bash\n{route.launch} {program} "$@"\n'))
            script.chmod(0o755)
        if not os.access(script, os.X_OK):
            raise EnvironmentFailure(f"No program can run from {folder}. Set TMPDIR to another.")
        changes: dict[str, str | None] = {**dict.fromkeys(route.stale), **route.variables}
        first = filter(None, (folder, changes.get("PATH")))
        changes["PATH"] = os.pathsep.join([*first, *os.get_exec_path()])
        earlier = tempfile.tempdir
        if route.temp_dir:
            tempfile.tempdir = changes["TMPDIR"] = str(route.temp_dir)
        originals = _set(changes)
        try:
            yield
        finally:
            _set(originals)
            tempfile.tempdir = earlier


def _set(variables: Mapping[str, str | None]) -> dict[str, str | None]:
    """``None`` unsets one. Returns what they were."""
    originals = {name: os.environ.pop(name, None) for name in variables}
    os.environ.update({name: value for name, value in variables.items() if value is not None})
    return originals
