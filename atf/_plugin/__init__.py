"""The pytest plugin's entry point.

Every pytest run loads this module, so it only declares things and watches for a test module that
uses atf. The rest is imported, and its hooks registered, when one turns up.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

import atf._plugin.own_modules  # noqa: F401 (it must precede our other modules)
from atf._plugin import checkout, detection, fixtures, options, parallel, repeats, restart
from atf._plugin.fixtures import *  # noqa: F403 (pytest finds fixtures in this namespace)
from atf._plugin.flat_fixtures import *  # noqa: F403
from atf._plugin.summary import Summary
from atf._providers import PROVIDERS

if TYPE_CHECKING:
    from atf._plugin.engaged import Engaged

_MARKS = (
    "slurm(nodes=, gres=, cpus=, memory=, features=, version=, plugins=, accounting=, clock=): "
    "what the test needs",
    "ticket(id, fixed_in=None, symptom=None): expect this symptom on builds without the fix",
    "realtime: run this module at normal speed whatever --atf-warp says",
    "slow: takes more than a minute",
    "xfail_teardown(reason=, known_fail_msg=, condition=True): expect this clean-up failure",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_own(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    PROVIDERS.append(lambda: _engage(early_config).run.context())  # noqa: PLW0108 (not yet)
    early_config.add_cleanup(PROVIDERS.pop)  # type: ignore[arg-type]
    if not restart.arrange(early_config, args):
        checkout.prepare(early_config)
    yield
    options.add_upstream(parser)


def pytest_configure(config: pytest.Config) -> None:
    repeats.refuse(config, options.SINGLE_VALUED)
    options.Settings(config).check()
    for mark in _MARKS:
        config.addinivalue_line("markers", mark)
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Summary(config), "atf-summary")
    config.pluginmanager.register(parallel.Controller(config), "atf-parallel")
    file, shard = config.getoption("atf_selection"), options.Settings(config).shard
    if file or shard:
        from atf._plugin.selection import Selector

        selector = Selector(config, Path(file) if file else None, shard)
        config.pluginmanager.register(selector, "atf-selection")


@pytest.hookimpl(tryfirst=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    return parallel.worker_count(config, fixtures.__all__)


def pytest_sessionstart(session: pytest.Session) -> None:
    option = session.config.option
    if options.Settings(session.config).artifacts:  # The record tells of every test's failure.
        _engage(session.config)
    if option.atf_slurm and not option.atf_cluster:  # Download it once, ahead of xdist's workers.
        _engage(session.config).run.prepare(session)
    cluster = options.Settings(session.config).cluster
    if cluster != "sandbox" and session.config.pluginmanager.hasplugin("dsession"):
        from atf._plugin.exclusive import refuse_workers

        refuse_workers(session, cluster)


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """The tests in a bundle of ``atf repro`` would collide with their originals."""
    marks = (collection_path.parent / name for name in ("run.sh", "versions.json", "evidence"))
    return (collection_path.name == "suite" and all(map(Path.exists, marks))) or None


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.File | None:
    # pytest also makes a node for each neighbour of a file that is named, only to drop it.
    paths = (module_path, *(folder.path for folder in parent.listchain()))
    if any(map(parent.session.isinitpath, paths)) and detection.imports_flat_interface(module_path):
        return _engage(parent.config).make_module(module_path, parent)
    return None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Generator[None]:
    if modules := detection.modules_using_cluster(items):
        _engage(config).run.adopt(modules)
    run = config.pluginmanager.getplugin("atf-run")
    detection.warn_of_idle_marks(item for item in items if not (run and item.path in run.modules))
    yield


def _engage(config: pytest.Config) -> Engaged:
    from atf._plugin.engaged import Engaged

    return Engaged.of(config)
