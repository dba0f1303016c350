"""One pytest run that uses atf: its settings, its cluster, and where each module runs."""

from __future__ import annotations

import gc
import json
import sys
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from atf import _api
from atf._backends.base import Backend, Consent, Daemon
from atf._backends.choice import SANDBOX, open_backend
from atf._backends.runtimes import Runtime, resolve
from atf._cluster.cluster import Cluster
from atf._compat.context import Context
from atf._plugin import marks, parallel, stand_ins
from atf._plugin.delegation import Delegation
from atf._plugin.fatal import ending_run_on_error
from atf._plugin.health import Ward
from atf._plugin.lifecycle import Lifecycle, add_backstop
from atf._plugin.options import Settings

if TYPE_CHECKING:
    from atf._cluster.safety.custody import Custody

_KEY = pytest.StashKey["Run"]()


class Run:
    """Created when the first sign of atf is seen.

    With a sandbox, this process stays on the host and a fork of it, the tenant, lives in each
    module's sandbox. With any other cluster, modules run in this process.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.settings = Settings(config)
        self.lifecycle = Lifecycle(self)
        self.ward = Ward(self)
        #: The files of the modules that use the cluster.
        self.modules: set[Path] = set()
        #: In a tenant, the backend of the sandbox around it.
        self.inside: Backend | None = None
        #: Elsewhere, our hold on the cluster once it has been opened.
        self.custody: Custody | None = None
        #: pytest's own. While a module runs, a cluster's shared directory may stand in for it.
        self.basetemp: Path | None = None
        #: The daemons on hosts that have not let us in, which are not tried again and again.
        self.out_of_reach: set[Daemon] = set()
        self._collection_context: Context | None = None

    @classmethod
    def of(cls, config: pytest.Config) -> Run:
        if _KEY not in config.stash:
            run = config.stash[_KEY] = cls(config)
            config.add_cleanup(run.close)
            config.pluginmanager.register(run, "atf-run")
            config.pluginmanager.register(run.lifecycle, "atf-lifecycle")
            config.pluginmanager.register(run.ward, "atf-health")
            config.pluginmanager.register(Delegation(run), "atf-delegation")
            # What is loaded by now stays. Sparing it every collection saves a tenth of a short run.
            gc.freeze()
        return config.stash[_KEY]

    @cached_property
    def runtime(self) -> Runtime:
        return resolve(self.settings.slurm)

    @property
    def delegates(self) -> bool:
        """Whether this process hands its atf modules to tenants."""
        return self.settings.cluster == SANDBOX and self.inside is None

    def runs_here(self, module: Path) -> bool:
        return module in self.modules and not self.delegates

    def prepare(self, session: pytest.Session) -> None:
        """Get Slurm or reach the cluster now, or end the run saying why not."""
        _ = self.settings.warp, self.settings.auto_config  # They refuse what is wrong.
        if sys.flags.optimize:
            raise pytest.UsageError(
                "Python's -O turns off the asserts in helpers, so a test could pass unchecked. "
                "Leave it out, and unset PYTHONOPTIMIZE."
            )
        with ending_run_on_error(session):
            if self.delegates:
                _ = self.runtime
            elif not (self.inside or self.config.getoption("collectonly")):
                self._open()

    def make_module(self, path: Path, parent: pytest.Collector) -> pytest.File | None:
        """Note a module that imports atf. One that needs a sandbox is not imported here."""
        self.modules.add(path)
        return stand_ins.Module.from_parent(parent, path=path) if self.delegates else None

    def adopt(self, modules: set[Path]) -> None:
        """Note modules that turned out to use the cluster."""
        self.modules |= modules

    def context(self) -> Context:
        """What flat functions act on at this moment."""
        if self.lifecycle.current:
            return self.lifecycle.current.context
        if self._collection_context is None:
            self._collection_context = self.new_context(None)
        return self._collection_context

    def new_context(self, module: Path | None) -> Context:
        cluster = Cluster(self.inside) if self.inside else self._open().cluster()
        cluster._ignore_version = self.settings.ignore_version
        auto, old = self.settings.auto_config, self.settings.upgrade_from
        return Context(cluster, self.config, auto, module, upgrade_from=old)

    def move_into(self, backend: Backend) -> None:
        """Become the run of a tenant."""
        self.inside = backend
        self.custody = self._collection_context = None

    def describe(self, cluster: Cluster) -> str:
        backend = cluster._backend
        build = f"Slurm {cluster.version} ({backend.build.origin})"
        return f"{build} on cluster {backend.name}, warp {backend.clock.rate:g}"

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if collector.path in self.modules:
            self.prepare(collector.session)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        items = [item for item in session.items if item.path in self.modules]
        for item in items:
            marks.validate(item)
            if not self.delegates:
                add_backstop(item)
        if self.delegates:
            self.close()
        if items:
            self.prepare(session)
        if self.delegates and len({item.path for item in items}) > 1:
            _api.load_all()  # Once, and not in each tenant.
        parallel.announce(self.config, self.modules, session.items)
        if target := self.config.getoption("collect_file", None):
            _write_module_list(items, self.config.invocation_params.dir / target)

    def close(self) -> None:
        """Leave the cluster. Raises ``EnvironmentFailure`` if it is not as we found it."""
        custody, self.custody, self._collection_context = self.custody, None, None
        if custody:
            custody.close()

    def _open(self) -> Custody:
        if self.custody is None:
            from atf._cluster.safety.custody import Custody

            settings, root = self.settings, self.config.rootpath
            backend = open_backend(settings.cluster, slurm=settings.slurm, directory=root)
            if self.config.getoption("collectonly") and not backend.throwaway:
                backend.consent = Consent.READ_ONLY  # So it needs no lock.
            custody = Custody(backend)
            for line in custody.begin("pytest"):
                self.ward.note(line)
            self.custody = custody
        return self.custody


def _write_module_list(items: list[pytest.Item], target: Path) -> None:
    modules: dict[str, set[str]] = {}
    for item in items:
        names = modules.setdefault(item.nodeid.partition("::")[0], set())
        names.update(mark.name for mark in item.iter_markers())
    listing = [{"file": file, "marks": sorted(names)} for file, names in modules.items()]
    target.write_text(json.dumps(listing, indent=2) + "\n")
