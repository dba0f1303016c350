"""The helper programs that fixtures build from the suite's ``scripts`` folder."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from atf._compat import context, state, workdir
from atf._compat.commands import execute
from atf._compat.compiling import Trees, require_library
from atf._compat.outcomes import flat
from atf._compat.requirements import get_version, require_mpi, require_tool
from atf._errors import FormatError, Unavailable

#: The plugins' sources name this path.
SPANK_TMP = "/tmp/spank"


@flat
def python_program(name: str) -> str:
    """An executable copy of ``<name>.py``."""
    require_tool("python3")
    return str(_copy(f"{name}.py"))


@flat
def c_program(name: str, *arguments: str, compiler: str = "gcc") -> str:
    """``<name>.c``, built without Slurm."""
    require_tool(compiler)
    source = _copy(f"{name}.c")
    program = str(source.with_suffix(""))
    execute([compiler, str(source), "-o", program, *arguments], fatal=True)
    return program


@flat
def mpi_program(name: str) -> str:
    require_mpi("pmix", "mpicc")
    return c_program(name, compiler="mpicc")


@flat
def numaget() -> str:
    require_library("numa.h", "-lnuma", "libnuma-dev", "LIBNUMA_API_VERSION >= 2")
    return c_program("numaget", "-lnuma")


@flat
def slurm_program(name: str, *arguments: str) -> str:
    """``<name>.c``, built with libslurmfull."""
    source = _copy(f"{name}.c")
    program = source.with_suffix("")
    Trees.of().compile(source, program, shlex.join(arguments), {"fatal": True}, full=True)
    return str(program)


@flat
def prio_multifactor() -> str:
    objects = ("src/slurmctld/locks.o", "src/sshare/process.o")
    build_dir = Trees.of().require_build_dir(" and ".join(objects))
    paths = [build_dir / name for name in objects]
    if missing := [path for path in paths if not path.is_file()]:
        raise Unavailable(f"Needs {missing[0]}. Run `make` in {build_dir}.")
    # The objects use the library too, so it must follow them.
    libraries = ("-lslurmfull", "-ldl", "-lm", "-export-dynamic")
    return slurm_program("prio_multifactor", *map(str, paths), *libraries)


@flat
def spank_plugin(name: str, *arguments: str, since: tuple[int, int] = (0, 0)) -> str:
    """``<name>.c`` as a plugin. Both slurmd and sbatch load it, and only into their own release."""
    version = get_version("sbin/slurmd")
    if version < since and not state.engine().ignore_version:
        raise Unavailable(f"{name}.c needs Slurm {since[0]}.{since[1]:02d} or later.")
    if version[:2] != get_version("bin/sbatch")[:2]:
        raise Unavailable("A SPANK plugin needs slurmd and sbatch to be of the same release.")
    source = _copy(f"{name}.c")
    plugin = source.with_suffix(".so")
    trees = Trees.of("slurmd")
    trees.compile(source, plugin, shlex.join(arguments), {"fatal": True}, full=True, shared=True)
    return str(plugin)


@flat
def make_spank_tmp() -> str:
    """Create the directory in which the plugins leave their traces, until the module ends."""
    current = state.current()
    if not current.spank_tmp_made:
        if not execute(["mkdir", "-m", "777", SPANK_TMP], quiet=True).ok:
            raise Unavailable(f"Needs to create {SPANK_TMP}, which is in the way. Remove it.")
        current.spank_tmp_made = True
        current.cleanup.callback(current.engine.backend.login.remove, SPANK_TMP, tree=True)
    return SPANK_TMP


@contextmanager
def spank_tmp_emptied() -> Iterator[None]:
    """Empty that directory before and after, if this module made it."""
    _empty_spank_tmp()
    try:
        yield
    finally:
        _empty_spank_tmp()


@flat
def openapi_spec(number: object) -> Any:
    """The specification that the suite keeps for data_parser v0.0.``number``."""
    path = _in_suite("testsuite_data_dir", f"openapi_specs/openapi_spec_v{number}.json")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not JSON: {error}") from None


def _empty_spank_tmp() -> None:
    if (current := state.current()).spank_tmp_made:
        current.engine.session.admin("find", SPANK_TMP, "-xdev", "-mindepth", "1", "-delete")


def _in_suite(folder: str, name: str) -> Path:
    path = Path(state.current().properties[folder], name)
    if not path.is_file():
        raise Unavailable(f"Needs {path}, which comes with Slurm's test suite.")
    return path


def _copy(name: str) -> Path:
    """Bring a file from ``scripts`` to the module's directory, where every user can reach it."""
    text = _in_suite("testsuite_scripts_dir", name).read_text("utf-8-sig", "surrogateescape")
    target = workdir.locate((context.current().module_tmp_path or Path.cwd()) / name)
    script = 'cat >"$0" && chmod 755 "$0"'
    execute(["sh", "-c", script, str(target)], input=text, fatal=True, quiet=True)
    return target
