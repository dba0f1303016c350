"""The fixtures. None is autouse: the run adds the life-cycle ones to the tests that need them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._cluster.features.accounting.accounting import Accounting
    from atf._cluster.features.faults.faults import Faults
    from atf._cluster.features.hooks.hooks import Hooks
    from atf._cluster.parts.config import Config
    from atf._cluster.parts.daemons import Daemons
    from atf._cluster.parts.jobs.jobs import Jobs
    from atf._cluster.parts.logs.logs import Logs
    from atf._cluster.parts.nodes import Nodes
    from atf._plugin.lifecycle import ModuleRun

__all__ = [
    "_atf_class",
    "_atf_cluster",
    "_atf_function",
    "_atf_module",
    "class_setup",
    "function_setup",
    "module_setup",
    "session_setup",
    "slurm",
    "slurm_accounting",
    "slurm_config",
    "slurm_daemons",
    "slurm_faults",
    "slurm_hooks",
    "slurm_jobs",
    "slurm_logs",
    "slurm_nodes",
    "sql_statement_repeat",
]


@pytest.fixture(scope="module")
def _atf_module(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[ModuleRun]:
    from atf._plugin.engaged import Engaged

    module = Engaged.of(request.config).lifecycle.module_run(request.node)
    with module.around_module(tmp_path_factory):
        yield module


@pytest.fixture(scope="class")
def _atf_class(_atf_module: ModuleRun) -> Iterator[None]:
    with _atf_module.around_class():
        yield


@pytest.fixture
def _atf_function(
    request: pytest.FixtureRequest, _atf_module: ModuleRun, tmp_path: Path
) -> Iterator[None]:
    with _atf_module.around_test(request.node, tmp_path):
        yield


@pytest.fixture(scope="module")
def _atf_cluster(_atf_module: ModuleRun) -> Cluster:
    """What ``slurm`` gives, under a name that no module shadows."""
    _atf_module.bring_up()
    return _atf_module.cluster


@pytest.fixture(scope="module")
def slurm(_atf_cluster: Cluster) -> Cluster:
    """The running cluster. A change is undone when the scope in which it was made ends."""
    return _atf_cluster


@pytest.fixture(scope="module")
def slurm_config(_atf_cluster: Cluster) -> Config:
    """Read and edit Slurm's config files."""
    return _atf_cluster.config


@pytest.fixture(scope="module")
def slurm_daemons(_atf_cluster: Cluster) -> Daemons:
    """Start, stop, restart and signal Slurm's daemons."""
    return _atf_cluster.daemons


@pytest.fixture(scope="module")
def slurm_jobs(_atf_cluster: Cluster) -> Jobs:
    """Submit jobs, which are cancelled when the test ends."""
    return _atf_cluster.jobs


@pytest.fixture(scope="module")
def slurm_nodes(_atf_cluster: Cluster) -> Nodes:
    """Wait for node states; drain and resume nodes."""
    return _atf_cluster.nodes


@pytest.fixture(scope="module")
def slurm_logs(_atf_cluster: Cluster) -> Logs:
    """Read the daemons' logs from a bookmark."""
    return _atf_cluster.logs


@pytest.fixture(scope="module")
def slurm_hooks(_atf_cluster: Cluster) -> Hooks:
    """Install a Prolog or Epilog, or record what one sees."""
    return _atf_cluster.hooks


@pytest.fixture(scope="module")
def slurm_faults(_atf_cluster: Cluster) -> Faults:
    """Kill daemons, crash nodes, cut the network, and break devices, munge or the database."""
    return _atf_cluster.faults


@pytest.fixture(scope="module")
def slurm_accounting(_atf_module: ModuleRun, _atf_cluster: Cluster) -> Accounting:
    """Add accounts, users and QOS, and wait for sacct's records. Needs or starts slurmdbd."""
    _atf_module.engine.accounting_setup.provide()
    return _atf_cluster.accounting


@pytest.fixture(scope="module")
def sql_statement_repeat(_atf_module: ModuleRun) -> str | None:
    """A ``mysql`` command for slurmdbd's database, with the procedure ``statement_repeat``."""
    from atf._compat.database import statement_repeat_prefix

    return statement_repeat_prefix()


@pytest.fixture(scope="session")
def session_setup() -> None:
    """For modules written for SchedMD's harness. A session needs no set-up here."""


@pytest.fixture(scope="module")
def module_setup(_atf_module: ModuleRun) -> None:
    """For modules written for SchedMD's harness: comes after the start of the module."""


@pytest.fixture(scope="class")
def class_setup(_atf_class: None) -> None:
    """For modules written for SchedMD's harness: comes after the start of the class."""


@pytest.fixture
def function_setup(_atf_function: None) -> None:
    """For modules written for SchedMD's harness: comes after the start of the test."""
