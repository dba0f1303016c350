"""Core files, and the check for them at the end of a module."""

from __future__ import annotations

import os
import resource
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from atf._cluster.control.daemons import cores
from atf._cluster.engine import Engine
from atf._compat import context, state, workdir
from atf._compat.commands import execute
from atf._compat.logger import log
from atf._compat.outcomes import flat
from atf._compat.requirements import require_tool
from atf._compat.teardown import Verdict, classify_teardown_failure
from atf._compat.utilities import pids_from_exe
from atf._hosts.base import StrPath


@flat
def get_coredumps() -> list[str]:
    """The real paths of the core files in the logs directory and the temporary directories.

    These are the files named ``*.core*``, and the cores named as ``kernel.core_pattern`` says.
    """
    return _find(state.current())


@flat
def resolve_core_binary(core_path: StrPath, execfn_path: StrPath) -> str | None:
    """The real path of a program, or of its twin in an upgrade, if it is what left the core."""
    engine = state.engine()
    host = engine.backend.login
    core = cores.read(host, workdir.locate(core_path))
    return (
        cores.program_of(engine.backend, host, core, workdir.locate(execfn_path)) if core else None
    )


@flat
def gcore(
    component: str,
    pid: int | None = None,
    sbin: bool = True,
    core_name: str | None = None,
    sigprof: bool = True,
) -> None:
    """Dump each process of a program, or just ``pid``, to ``<logs dir>/<name>.core.<pid>``.

    They go on running. SIGPROF then has them log their internal state.
    """
    require_tool("gdb")
    current = state.current()
    properties, admin = current.properties, current.engine.backend.login.admin
    program = Path(properties["slurm-sbin-dir" if sbin else "slurm-bin-dir"], component)
    pids = [int(pid)] if pid else pids_from_exe(program)
    if not pids:
        log.warning("No %s is running, so none is dumped.", component)
    for each in pids:
        target = Path(properties["slurm-logs-dir"], f"{core_name or component}.core.{each}")
        execute([*cores.GDB, "-p", str(each), "-ex", f"gcore {target}"], user=admin)
        if sigprof and _catches_sigprof(each):
            execute(f"kill -s PROF {each}", user=admin)


@flat
def classify_coredump(
    bin_path: StrPath,
    bt_file: StrPath,
    failures: list[str],
    xfailures: list[str],
    slurm_prefix: StrPath = "",
    xfail_teardowns: Sequence[Mapping[str, Any]] | None = None,
) -> None:
    """Add a crash to ``failures``, or to ``xfailures`` if a marker knows its backtrace.

    No crash is known other than by a marker, so ``slurm_prefix`` makes no difference.
    """
    stack = execute(["cat", "--", os.fspath(bt_file)], fatal=True, quiet=True).stdout
    message = f"{os.fspath(bin_path)} crashed.\n{stack}"
    classify_teardown_failure(message, xfail_teardowns, failures, xfailures)


@contextmanager
def dumping_allowed(engine: Engine) -> Iterator[None]:
    """Let a sandbox's processes dump core, unless the dumps would go to the host's collection."""
    limits = resource.getrlimit(resource.RLIMIT_CORE)
    backend = engine.backend
    if backend.elastic and not cores.core_pattern(backend.login).startswith(("/", "|", "@")):
        resource.setrlimit(resource.RLIMIT_CORE, (limits[1], limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_CORE, limits)


def judge_cores(current: state.State, verdict: Verdict) -> None:
    """Report the crashes of clients and slurmstepd. A daemon's has failed its test already."""
    backend = current.engine.backend
    reported = {end.pid for end in backend.exits()}
    for path in _find(current, since=current.properties["module-start-time"]):
        core = cores.read(backend.login, path)
        if not (core and core.faulted) or core.pid in reported:
            continue
        if os.path.basename(core.program).removesuffix("-wlm") in backend.build.programs:
            stack = cores.backtrace(backend, backend.login, path, core)
            message = "\n  ".join([f"{core.program} crashed.", *stack])
            classify_teardown_failure(message, verdict.markers, verdict.failures, verdict.xfailures)


def _find(current: state.State, since: float = 0) -> list[str]:
    backend, own = current.engine.backend, context.current().module_tmp_path
    directories = [current.properties["slurm-logs-dir"], backend.scratch_dir]
    return cores.find(backend.login, [*directories, own.parent] if own else directories, since)


def _catches_sigprof(pid: int) -> bool:
    """It would kill a process that does not."""
    status = execute(["grep", "^SigCgt:", f"/proc/{pid}/status"], quiet=True).stdout.split()
    return bool(status and int(status[1], 16) >> (signal.SIGPROF - 1) & 1)
