"""Which versions of Slurm a test really ran on."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from atf._backends.sandbox.backend import SandboxBackend

if TYPE_CHECKING:
    from atf._cluster.engine import Engine


class Versions:
    """A test may install and upgrade Slurm in its sandbox, or never start it at all."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        backend = engine.backend
        self._builds = backend.builds if isinstance(backend, SandboxBackend) else None
        self._at_first: list[str] = []
        self._mark = 0

    def begin(self) -> None:
        """The body of a test begins."""
        if self._builds:
            versions = sorted({build.version for build in self._builds.sources.values()})
            self._at_first, self._mark = list(map(str, versions)), len(self._builds.history)

    def used(self) -> list[str]:
        """Since ``begin``, in order. The end of a scope may bring an earlier one back."""
        if self._builds is None:
            return [str(self._engine.version)]
        if not self._has_run_slurm():
            return []
        later = (str(build.version) for build in self._builds.history[self._mark :])
        return list(dict.fromkeys([*self._at_first, *later]))

    def _has_run_slurm(self) -> bool:
        events, programs = self._engine.session.events, self._engine.backend.build.programs
        words = (word for text in events.commands_since(0) for word in re.findall(r"\w+", text))
        return events.has_any("daemon") or any(word in programs for word in words)
