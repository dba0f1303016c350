"""Core files: finding them under whatever name the kernel gives, and reading them with gdb."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import PurePosixPath

from atf._backends.base import SLURMCTLD, UNKNOWN_STATUS, Backend, Exit
from atf._cluster.read.builds import twins
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.logs.reader import LogReader
from atf._errors import AtfError
from atf._formats.config_places import spool_dir, state_dir
from atf._formats.core_file import HEAD_SIZE, CoreFile
from atf._hosts.base import Host, StrPath

#: As SchedMD's test machines name them, and as ``gcore`` does.
_CUSTOMARY_NAME = "*.core*"
_DUMPING = frozenset(
    getattr(signal, f"SIG{name}")
    for name in ("ABRT", "BUS", "FPE", "ILL", "QUIT", "SEGV", "SYS", "TRAP", "XCPU", "XFSZ")
)
_MOST_FRAMES = 40
GDB = ("gdb", "-batch", "-nx", "-iex", "set auto-load off", "-iex", "set debuginfod enabled off")


def core_pattern(host: Host) -> str:
    """The kernel's setting. It is global to the machine, so we only ever read it."""
    return host.read("/proc/sys/kernel/core_pattern").decode(errors="replace").strip()


def find(host: Host, directories: Iterable[StrPath], since: float = 0) -> list[str]:
    """The real paths of the core files below the directories, written after a time."""
    name = re.sub(r"%.", "*", PurePosixPath(core_pattern(host)).name) + "*"
    script = """
    name=$0 customary=$1 since=$2; shift 2
    find -H "$@" -type f \\( -name "$name" -o -name "$customary" \\) -newermt "@$since" \\
        -exec realpath -z -- {} +
    """
    arguments = (name, _CUSTOMARY_NAME, str(int(since) - 1), *map(str, directories))
    listing = host.run(["sh", "-c", script, *arguments], user=host.admin, cwd="/").stdout_bytes
    paths = sorted(set(os.fsdecode(listing).split("\0")[:-1]))
    # A name such as "core" proves nothing.
    return [p for p in paths if fnmatchcase(os.path.basename(p), _CUSTOMARY_NAME) or read(host, p)]


def read(host: Host, path: StrPath) -> CoreFile | None:
    """``None`` if it is no core file, or no file."""
    try:
        return CoreFile.read(partial(host.read, path))
    except (AtfError, OSError):
        return None


def program_of(backend: Backend, host: Host, core: CoreFile, path: StrPath) -> str | None:
    """The real path of the program that left the core: ``path``, or its twin in another build."""
    for candidate in map(str, (*twins(backend, os.path.basename(path)), path)):
        with suppress(AtfError, OSError):
            if core.is_of(host.read(candidate, 0, HEAD_SIZE)):
                return _real_path(host, candidate)
    return None


def _real_path(host: Host, path: str) -> str:
    result = host.run(["realpath", "-z", "--", path], user=host.admin).check()
    return os.fsdecode(result.stdout_bytes[:-1])


def backtrace(backend: Backend, host: Host, path: str, core: CoreFile) -> list[str]:
    """Lines for a report: the stack of the thread that died, or why there is none."""
    program = program_of(backend, host, core, core.program) or core.program
    command = [*GDB, "-ex", "echo @\\n", "-ex", f"bt {_MOST_FRAMES}", program, path]
    result = host.run(command, user=host.admin, cwd="/")
    if frames := result.stdout.partition("\n@\n")[2].splitlines():
        return [f"Backtrace from {path}:", *(f"  {frame}" for frame in frames)]
    why = "Install gdb for a backtrace" if result.exit_code == 127 else "gdb could not read it"
    return [f"It left {path}. {why}."]


def post_mortem(backend: Backend, store: ConfigStore, logs: LogReader, end: Exit) -> Sequence[str]:
    """What the core of a daemon that has just ended adds to the report. Never raises."""
    if -end.status not in _DUMPING and end.status != UNKNOWN_STATUS:
        return ()
    with suppress(AtfError, OSError):
        host = backend.host_of(end.daemon)
        pattern = core_pattern(host)
        for path in find(host, _dump_directories(store, logs, end, pattern)):
            if (core := read(host, path)) and core.pid == end.pid:
                return backtrace(backend, host, path, core)
        return [f"No core file was found. kernel.core_pattern is {pattern}"]
    return ()


def _dump_directories(
    store: ConfigStore, logs: LogReader, end: Exit, pattern: str
) -> list[StrPath]:
    if pattern.startswith("/"):
        return [os.path.dirname(pattern.partition("%")[0])]
    # A daemon works in the directory of its log, or failing that in the one for its state.
    config = store.read()
    directories: list[StrPath] = [spool_dir(config, end.daemon.node), state_dir(config)]
    for daemon in (end.daemon, SLURMCTLD):
        with suppress(AtfError):
            directories.append(logs.path(daemon).parent)
    return directories
