"""One pytest run that uses atf: its settings, its cluster, and where each module runs."""

from __future__ import annotations

import sys
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from atf._backends.base import Backend, Consent, Daemon
from atf._backends.choice import SANDBOX, open_backend
from atf._backends.sandbox.twins import twin_of
from atf._cluster.engine import Engine
from atf._compat.context import Context
from atf._plugin.fatal import ending_run_on_error
from atf._plugin.options import Settings
from atf._runtimes import Runtime, resolve
from atf._site.folder import SiteFolder
from atf._site.twin import Twin

if TYPE_CHECKING:
    from atf._cluster.recovery.access import ClusterAccess


class Run:
    """Created when the first sign of atf is seen.

    With a sandbox, this process stays on the host and a fork of it, the worker, lives in each
    module's sandbox. With any other cluster, modules run in this process.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.settings = Settings(config)
        #: Lines for the summary that no report has carried yet.
        self.notes: list[str] = []
        #: That of the module which is running.
        self.module_context: Context | None = None
        #: The files of the modules that use the cluster.
        self.modules: set[Path] = set()
        #: In a worker, the backend of the sandbox around it.
        self.inside: Backend | None = None
        #: Elsewhere, our hold on the cluster once it has been opened.
        self.access: ClusterAccess | None = None
        #: pytest's own. While a module runs, a cluster's shared directory may stand in for it.
        self.basetemp: Path | None = None
        #: The daemons on hosts that have not let us in, which are not tried again and again.
        self.out_of_reach: set[Daemon] = set()
        self._collection_context: Context | None = None
        self._twins: dict[Path, Twin] = {}

    @cached_property
    def runtime(self) -> Runtime:
        return resolve(self.settings.slurm)

    def twin(self, site: Path | None) -> Twin | None:
        if site and site not in self._twins:
            self._twins[site] = twin_of(SiteFolder.read(site), self.runtime)
        return self._twins[site] if site else None

    @property
    def delegates(self) -> bool:
        """Whether this process hands its atf modules to workers."""
        return self.settings.cluster == SANDBOX and self.inside is None

    def runs_here(self, module: Path) -> bool:
        return module in self.modules and not self.delegates

    def prepare(self, session: pytest.Session) -> None:
        """Get Slurm or reach the cluster now, or end the run saying why not."""
        _ = self.settings.warp, self.settings.auto_config()  # They refuse what is wrong.
        if sys.flags.optimize:
            raise pytest.UsageError(
                "Python's -O turns off the asserts in helpers, so a test could pass unchecked. "
                "Leave it out, and unset PYTHONOPTIMIZE."
            )
        with ending_run_on_error(session):
            if self.delegates:
                _ = self.runtime, self.twin(self.settings.site)
            elif not (self.inside or self.config.getoption("collectonly")):
                self._open()

    def adopt(self, modules: set[Path]) -> None:
        """Note modules that turned out to use the cluster."""
        self.modules |= modules

    def context(self) -> Context:
        """What flat functions act on at this moment."""
        if self.module_context:
            return self.module_context
        if self._collection_context is None:
            self._collection_context = self.new_context(None)
        return self._collection_context

    def new_context(self, module: Path | None) -> Context:
        build = partial(Engine, self.inside) if self.inside else self._open().engine
        engine = build(ignore_version=self.settings.ignore_version)
        auto = self.settings.auto_config(is_twin=bool(self.inside and self.inside.twin))
        old = self.settings.upgrade_from
        return Context(engine, self.config, auto, module, upgrade_from=old)

    def move_into(self, backend: Backend) -> None:
        """Become the run of a worker."""
        self.inside = backend
        self.access = self._collection_context = None

    def describe(self, engine: Engine) -> str:
        backend = engine.backend
        build = f"Slurm {engine.version} ({backend.build.origin})"
        twin = f" (twin of {backend.twin.folder.root.name})" if backend.twin else ""
        return f"{build} on cluster {backend.name}{twin}, warp {backend.clock.rate:g}"

    def close(self) -> None:
        """Leave the cluster. Raises ``EnvironmentFailure`` if it is not as we found it."""
        access, self.access, self._collection_context = self.access, None, None
        if access:
            access.close()

    def _open(self) -> ClusterAccess:
        if self.access is None:
            from atf._cluster.recovery.access import ClusterAccess

            settings, root = self.settings, self.config.rootpath
            backend = open_backend(settings.cluster, slurm=settings.slurm, directory=root)
            if self.config.getoption("collectonly") and not backend.throwaway:
                backend.consent = Consent.READ_ONLY  # So it needs no lock.
            access = ClusterAccess(backend)
            self.notes += access.begin("pytest")
            self.access = access
        return self.access
