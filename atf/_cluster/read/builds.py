"""Which build a program comes from, where a sandbox has several."""

from __future__ import annotations

from pathlib import Path

from atf._backends.base import Backend
from atf._backends.sandbox.backend import SandboxBackend
from atf._backends.sandbox.builds import Builds
from atf._errors import Unavailable
from atf._hosts.base import StrPath
from atf._runtimes import Runtime


def builds_of(backend: Backend) -> Builds:
    """A sandbox's builds. Any other cluster has only what is installed on it."""
    if not isinstance(backend, SandboxBackend):
        raise Unavailable(
            f"Changing the version of Slurm needs a sandbox, not cluster {backend.name}."
        )
    return backend.builds


def source_of(backend: Backend, program: str, prefix: StrPath = "") -> Runtime | None:
    """The build that has the program in use, or in ``prefix``."""
    if not isinstance(backend, SandboxBackend):
        return None
    builds = backend.builds
    candidates = builds.having(program)
    if prefix:
        return {builds.pristine_prefix(each): each for each in candidates}.get(Path(prefix))
    return builds.source_of(program) if builds.source_of(program) in candidates else None


def twins(backend: Backend, program: str) -> list[Path]:
    """The program in each build."""
    return backend.builds.twins(program) if isinstance(backend, SandboxBackend) else []
