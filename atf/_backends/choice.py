"""From the name of a cluster to its backend."""

from __future__ import annotations

from pathlib import Path

from atf._backends.base import Backend
from atf._errors import UsageError

SANDBOX = "sandbox"


def open_backend(name: str, *, slurm: str | None, directory: Path) -> Backend:
    """Create or attach to a cluster. ``directory`` is the project's."""
    if name == SANDBOX:
        from atf._backends.runtimes import resolve
        from atf._backends.sandbox.backend import SandboxBackend
        from atf._backends.sandbox.machine import Machine

        return SandboxBackend.launch(Machine(resolve(slurm), [directory]))
    raise UsageError(f"There is no cluster named {name!r}. Use {SANDBOX!r}.")
