"""The plugin at work: its parts and their hooks, registered at the first sign of atf."""

from __future__ import annotations

import gc
import json
from functools import lru_cache
from pathlib import Path

import pytest

from atf import _api
from atf._plugin import marks, parallel, proxies
from atf._plugin.delegation import Delegation
from atf._plugin.health import HealthHooks
from atf._plugin.lifecycle import Lifecycle, add_backstop
from atf._plugin.run import Run

_KEY = pytest.StashKey["Engaged"]()


class Engaged:
    """Holds the parts of one pytest run, and has the hooks of its collection."""

    def __init__(self, config: pytest.Config) -> None:
        self.run = run = Run(config)
        health_hooks = HealthHooks(run)
        self.lifecycle = Lifecycle(run, health_hooks)
        config.add_cleanup(run.close)
        config.pluginmanager.register(run, "atf-run")
        config.pluginmanager.register(self, "atf-collection")
        config.pluginmanager.register(self.lifecycle, "atf-lifecycle")
        config.pluginmanager.register(health_hooks, "atf-health")
        config.pluginmanager.register(Delegation(run), "atf-delegation")

    @classmethod
    def of(cls, config: pytest.Config) -> Engaged:
        if _KEY not in config.stash:
            config.stash[_KEY] = cls(config)
            # What is loaded by now stays. Sparing it every collection saves a tenth of a short run.
            gc.freeze()
        return config.stash[_KEY]

    def make_module(self, path: Path, parent: pytest.Collector) -> pytest.File | None:
        """Note a module that imports atf. One that needs a sandbox is not imported here."""
        self.run.modules.add(path)
        return proxies.Module.from_parent(parent, path=path) if self.run.delegates else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path, config: pytest.Config) -> bool | None:
        """For each file that is named, pytest would make a node of every neighbour, and drop it."""
        session: pytest.Session = config.pluginmanager.getplugin("session")
        if collection_path.suffix != ".py" or session.isinitpath(collection_path):
            return None
        return not _is_within_named(session, collection_path.parent) or None

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if collector.path in self.run.modules:
            self.run.prepare(collector.session)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        items = [item for item in session.items if item.path in self.run.modules]
        for item in items:
            marks.validate(item)
            if not self.run.delegates:
                add_backstop(item)
        if self.run.delegates:
            self.run.close()
        if items:
            self.run.prepare(session)
        if self.run.delegates and len({item.path for item in items}) > 1:
            _api.load_all()  # Once, and not in each worker.
        parallel.announce(self.run.config, self.run.modules, session.items)
        if target := self.run.config.getoption("collect_file", None):
            _write_module_list(items, self.run.config.invocation_params.dir / target)


@lru_cache(maxsize=1)
def _is_within_named(session: pytest.Session, folder: Path) -> bool:
    return any(map(session.isinitpath, (folder, *folder.parents)))


def _write_module_list(items: list[pytest.Item], target: Path) -> None:
    modules: dict[str, set[str]] = {}
    for item in items:
        names = modules.setdefault(item.nodeid.partition("::")[0], set())
        names.update(mark.name for mark in item.iter_markers())
    listing = [{"file": file, "marks": sorted(names)} for file, names in modules.items()]
    target.write_text(json.dumps(listing, indent=2) + "\n")
