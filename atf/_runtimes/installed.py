"""A Slurm that is already on this machine: the system's, or one built into a prefix."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from atf._errors import EnvironmentFailure, FormatError, UsageError
from atf._formats.version import Version
from atf._runtimes import binaries, build_tree
from atf._runtimes.model import Runtime, Tool, list_plugins
from atf._runtimes.spec import CHOICES, DEFAULT_SERIES

_REQUIRED = ("sbin/slurmctld", "sbin/slurmd", "sbin/slurmstepd", "bin/scontrol", "bin/srun")
PLUGIN_DIRS = ("lib*/slurm", "lib*/slurm-wlm", "lib/*/slurm", "lib/*/slurm-wlm")
# A prefix such as /usr holds much else, so the names are listed.
PROGRAMS = (
    *("sackd", "slurmctld", "slurmd", "slurmdbd", "slurmrestd", "slurmstepd"),
    *("sacct", "sacctmgr", "salloc", "sattach", "sbatch", "sbcast", "scancel", "scontrol"),
    *("scrontab", "scrun", "sdiag", "seff", "sh5util", "sinfo", "sprio", "squeue", "sreport"),
    *("srun", "sshare", "sstat", "strigger", "sview", "swait"),
)
# Where every build keeps the configuration that a configless node was sent.
_CONFIGLESS_DIR = Path("/run/slurm/conf")
_PROBE_SECONDS = 30


def system_prefix() -> Path | None:
    """The prefix of the installed Slurm. Clients alone make no cluster, so they do not count."""
    for name in ("slurmctld", "scontrol"):
        if program := _which(name):
            prefix = program.resolve().parent.parent
            if not _missing(prefix):
                return prefix
    return None


def require_system_prefix() -> Path:
    """As ``system_prefix``, but its absence is an error."""
    if prefix := system_prefix():
        return prefix
    raise EnvironmentFailure(
        "No Slurm with slurmctld, slurmd and the clients is on PATH or in /usr/sbin.\n"
        f"Install one, give its prefix, or ask for {DEFAULT_SERIES}, which is downloaded."
    )


def runtime(prefix: Path, origin: str, fetch_munge: Callable[[], Tool]) -> Runtime:
    """Describe the Slurm in ``prefix``. ``fetch_munge`` is called if the host has no munged."""
    plugin_dir = _plugin_dir(prefix)
    _refuse_if_moved(prefix, plugin_dir)
    version = _version(prefix)
    libmunge = _libmunge(plugin_dir)
    munged = _which("munged", prefix / "sbin", libmunge.parent.parent / "sbin")
    tools: tuple[Tool, ...] = ()
    if munged is None:
        tools = (fetch_munge(),)
        munged = tools[0].bin_dir / "munged"
    build_dir = build_tree.find_build_dir(prefix, version)
    folders = (prefix / "bin", prefix / "sbin")
    return Runtime(
        version=version,
        origin=origin,
        root=prefix,
        prefix=prefix,
        bin_dir=prefix / "bin",
        sbin_dir=prefix / "sbin",
        lib_dir=plugin_dir.parent,
        plugin_dir=plugin_dir,
        config_dir=config_dir(plugin_dir),
        munged=munged,
        munge_socket=munge_socket(libmunge),
        links={},
        plugins=list_plugins(plugin_dir),
        programs=frozenset(
            name for name in PROGRAMS if any((folder / name).exists() for folder in folders)
        ),
        link_flags=(f"-Wl,-rpath,{plugin_dir.parent}:{plugin_dir}",),
        tools=tools,
        build_dir=build_dir,
        source_dir=build_tree.find_source_dir(build_dir) if build_dir else None,
    )


def config_dir(plugin_dir: Path) -> Path:
    """The compiled-in sysconfdir of the Slurm whose plugins are in ``plugin_dir``."""
    library = plugin_dir / "libslurmfull.so"
    for path in binaries.paths_ending(library, "/slurm.conf"):
        if path.parent != _CONFIGLESS_DIR:
            return path.parent
    raise EnvironmentFailure(f"{library} does not say where slurm.conf is. Install Slurm again.")


def munge_socket(libmunge: Path) -> Path:
    """The socket that a libmunge connects to by default."""
    if found := binaries.paths_ending(libmunge, "/munge.socket.2"):
        return found[0]
    raise EnvironmentFailure(f"{libmunge} names no socket. Build munge with the default name.")


def _missing(prefix: Path) -> list[str]:
    return [name for name in _REQUIRED if not os.path.isfile(prefix / name)]


def _plugin_dir(prefix: Path) -> Path:
    if not os.path.isdir(prefix):
        raise UsageError(f"{prefix} is not a folder that you can enter. Give {CHOICES}.")
    found = [path for glob in PLUGIN_DIRS for path in prefix.glob(f"{glob}/libslurmfull.so")]
    if missing := _missing(prefix) + ([] if found else ["lib/slurm/libslurmfull.so"]):
        raise UsageError(
            f"{prefix} is not the prefix of a Slurm: it lacks {', '.join(missing)}.\n"
            "Give the folder that was passed to `configure --prefix`, after `make install`, "
            "or one that holds .deb files."
        )
    return found[0].parent


def _refuse_if_moved(prefix: Path, plugin_dir: Path) -> None:
    """A copy of a prefix would run the original's libraries, and so test the wrong code."""
    suffix = f"/{plugin_dir.relative_to(prefix)}"
    compiled_in = binaries.paths_ending(plugin_dir / "libslurmfull.so", suffix)
    if compiled_in and plugin_dir.resolve() not in map(Path.resolve, compiled_in):
        original = str(compiled_in[0]).removesuffix(suffix)
        raise UsageError(
            f"The Slurm in {prefix} was built for the prefix {original}, and runs only from there."
            f"\nMove it back, or build it with --prefix={prefix}."
        )


def _version(prefix: Path) -> Version:
    # The clients of 22.05 look for a configuration, through DNS too, before they print this.
    output = _output(prefix / "sbin/slurmd", "-V")
    try:
        return Version.parse(output)
    except FormatError:
        raise EnvironmentFailure(
            f"{prefix}/sbin/slurmd -V gave no version, but: {output.strip() or '(nothing)'}\n"
            "Install the libraries that it was built with, or build it again on this machine."
        ) from None


def _libmunge(plugin_dir: Path) -> Path:
    plugin = plugin_dir / "auth_munge.so"
    if not plugin.exists():
        raise EnvironmentFailure(
            f"This Slurm was built without munge: there is no {plugin}.\n"
            "Install libmunge-dev (munge-devel on RHEL), then configure and build it again."
        )
    if match := re.search(r"libmunge\S* => (/.*) \(0x", _output("ldd", plugin)):
        return Path(match[1])
    raise EnvironmentFailure(
        f"{plugin} cannot find libmunge. Install libmunge2 (munge-libs on RHEL)."
    )


def _which(name: str, *first: Path) -> Path | None:
    # An ordinary user's PATH often lacks the sbin folders.
    folders = [*map(str, first), *os.get_exec_path(), "/usr/local/sbin", "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return Path(os.path.abspath(found)) if found else None


def _output(*command: str | Path) -> str:
    """What a command printed if it succeeded, or else why it failed."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return done.stderr if done.returncode else done.stdout
