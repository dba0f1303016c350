"""The fixtures of SchedMD's harness that supply programs and data. Paths are absolute ``str``.

Every pytest run imports this module, so the work is in ``atf._compat`` and is loaded on use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import pytest

__all__ = [
    "adopt_pid",
    "dynamic_slurmds",
    "mpi_program",
    "numaget",
    "openapi_spec",
    "printenv",
    "prio_multifactor",
    "spank_fail_lib",
    "spank_plugin",
    "spank_tmp",
    "spank_tmp_clean",
    "spank_tmp_lib",
    "taskget",
    "use_memory_program",
]


@pytest.fixture(scope="module")
def use_memory_program(module_setup: None) -> str:
    """A program that holds some megabytes for some seconds."""
    from atf._compat import programs

    return programs.python_program("use_memory_program")


@pytest.fixture(scope="module")
def printenv(module_setup: None) -> str:
    """A program that prints environment variables."""
    from atf._compat import programs

    return programs.python_program("printenv")


@pytest.fixture(scope="module")
def taskget(module_setup: None) -> str:
    """A program that prints its CPU affinity, for ``atf.parse_taskget``."""
    from atf._compat import programs

    return programs.c_program("taskget")


@pytest.fixture(scope="module")
def numaget(module_setup: None) -> str:
    """A program that prints its memory binding, for ``atf.parse_numaget``."""
    from atf._compat import programs

    return programs.numaget()


@pytest.fixture(scope="module")
def mpi_program(request: pytest.FixtureRequest, module_setup: None) -> str:
    """An MPI program. An indirect parameter names another source than ``mpi_program``."""
    from atf._compat import programs

    return programs.mpi_program(getattr(request, "param", "mpi_program"))


@pytest.fixture(scope="module")
def prio_multifactor(module_setup: None) -> str:
    """A program that prints fair-share figures. It needs Slurm's build tree."""
    from atf._compat import programs

    return programs.prio_multifactor()


@pytest.fixture(scope="module")
def adopt_pid(module_setup: None) -> str:
    """A program that has a job's extern step adopt a process."""
    from atf._compat import programs

    return programs.slurm_program("adopt_pid")


@pytest.fixture(scope="module")
def spank_fail_lib(module_setup: None) -> str:
    """A SPANK plugin that fails in a chosen hook."""
    from atf._compat import programs

    return programs.spank_plugin("spank_fail_test", since=(25, 5))


@pytest.fixture(scope="module")
def spank_tmp_lib(module_setup: None) -> tuple[str, str]:
    """A directory, and a SPANK plugin that leaves a file there from each hook."""
    from atf._compat import programs

    return programs.make_spank_tmp(), programs.spank_plugin("spank_tmp_plugin")


@pytest.fixture(scope="module")
def spank_tmp(module_setup: None) -> str:
    """The directory of ``spank_plugin``. It is emptied around each test that uses it."""
    from atf._compat import programs

    return programs.make_spank_tmp()


@pytest.fixture
def spank_tmp_clean(function_setup: None) -> None:
    """For modules written for SchedMD's harness: comes after ``spank_tmp`` is emptied."""


@pytest.fixture(scope="module")
def spank_plugin(spank_tmp: str) -> str:
    """A SPANK plugin that leaves traces in ``spank_tmp``, and fails in a chosen hook."""
    from atf._compat import programs

    return programs.spank_plugin("spank_plugin", f'-DSPANK_TMP_DIR="{spank_tmp}"', since=(25, 5))


@pytest.fixture(scope="module")
def openapi_spec(request: pytest.FixtureRequest, module_setup: None) -> Any:
    """The expected REST specification. The indirect parameter is its number, such as ``"44"``."""
    from atf._compat import programs

    if not hasattr(request, "param"):
        pytest.fail('Say which: pytest.mark.parametrize("openapi_spec", ["44"], indirect=True).')
    return programs.openapi_spec(request.param)


@pytest.fixture
def dynamic_slurmds(function_setup: None) -> Iterator[Callable[..., str]]:
    """Call it with ``(node_name, extra_conf="", wait_usable=True)`` for a node of this test's."""
    from atf._compat.dynamic_nodes import DynamicNodes

    with DynamicNodes() as nodes:
        yield nodes.start
