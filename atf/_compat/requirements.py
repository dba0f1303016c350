"""Requirements on the build and on the host. An unmet one skips."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from atf._backends.base import Consent
from atf._cluster.control.roster import PROGRAMS
from atf._cluster.read.builds import source_of
from atf._compat import context, rest, state, workdir
from atf._compat.commands import execute
from atf._compat.config_reading import get_config_parameter
from atf._compat.config_requiring import require_config_parameter
from atf._compat.daemons import cycle_cluster, is_slurmctld_running, start_slurm
from atf._compat.nodes_live import get_nodes
from atf._compat.outcomes import flat
from atf._compat.utilities import is_tool
from atf._errors import Unavailable, UsageError
from atf._formats.version import Version
from atf._hosts.base import StrPath
from atf._runtimes.build_tree import read_macros


@flat
def require_slurm_running() -> None:
    """Unless Slurm answers, start it clean, or in local-config skip. Refreshes ``atf.nodes``."""
    current = state.current()
    if not is_slurmctld_running(quiet=True):
        if not context.current().auto_config:
            raise Unavailable("Needs a running Slurm, and slurmctld does not answer.")
        start_slurm(clean=current.engine.backend.consent is Consent.DISPOSABLE)
        current.properties["slurm-started"] = True
    elif current.unapplied:
        cycle_cluster()
    rest.start_if_required()
    current.cluster_required = True
    current.nodes = get_nodes(quiet=True)
    config = current.engine.config.read()
    hosts = config.get_all("SlurmctldHost") or [config.get("ControlMachine", "localhost")]
    current.properties["slurmctld_host"] = hosts[0].partition("(")[0]
    current.properties["slurmctld_port"] = config.get("SlurmctldPort", "6817").partition("-")[0]


@flat
def get_version(component: str = "sbin/slurmctld", slurm_prefix: StrPath = "") -> tuple[int, ...]:
    """The version of a program such as ``"bin/scontrol"``, or of ``"config.h"``: ``(26, 5, 5)``."""
    current = state.current()
    if component == "config.h":
        return _header_version(slurm_prefix)
    if build := source_of(current.engine.backend, os.path.basename(component), slurm_prefix):
        return tuple(build.version)
    if slurm_prefix:
        return _ask_version(Path(slurm_prefix, component))
    version, program = current.engine.version, os.path.basename(component)
    if _is_installed(program):
        return tuple(version)
    if program == "swait" and version < (26, 5):
        raise Unavailable(f"Needs swait, which Slurm {version} lacks.")
    return _ask_version(Path(current.properties["slurm-prefix"], component))


@flat
def require_version(
    min_version: Sequence[int],
    component: str = "sbin/slurmctld",
    slurm_prefix: StrPath = "",
    reason: str | None = None,
    max_version: Sequence[int] | None = None,
) -> None:
    """Skip unless ``min_version <= version < max_version``, or ``--atf-ignore-version`` is on."""
    low, high = _bound(min_version), _bound(max_version)
    engine = state.engine()
    program = os.path.basename(component)
    if not (slurm_prefix or component == "config.h" or _is_installed(program)):
        raise Unavailable(reason or f"Needs {program}, which this Slurm {engine.version} lacks.")
    version = get_version(component, slurm_prefix)
    if engine.ignore_version or (low <= version and (not high or version < high)):
        return
    wanted = f"{_dotted(low)} or later" if version < low else f"before {_dotted(high)}"
    raise Unavailable(reason or f"Needs {program} {wanted}, and this is {_dotted(version)}.")


@flat
def get_build_config(name: str, fatal: bool = False) -> str | None:
    """The text that config.h defines for a macro, or ``None``.

    A packaged build has no config.h, and answers for the macros that its plugins give away.
    """
    current = state.current()
    build_dir = Path(current.properties["slurm-build-dir"])
    if "slurmbuilddir" in current.suite.settings and (macros := read_macros(build_dir)):
        return macros.get(name)
    value = current.engine.backend.build.build_config(name)
    if value is None and fatal and not (build_dir / "config.h").is_file():
        raise UsageError(f"There is no config.h to look {name} up in. Set SlurmBuildDir.")
    return value


@flat
def require_build_config(name: str, value: str | None = None, reason: str | None = None) -> None:
    """Skip unless the build defines the macro, and as ``value`` if that is given."""
    found = get_build_config(name)
    if found is None or value not in (None, found):
        wanted = name if value is None else f"{name}={value}"
        raise Unavailable(reason or f"Needs a Slurm that was built with {wanted}.")


@flat
def require_auto_config(reason: str = "") -> None:
    """Skip in local-config."""
    if not context.current().auto_config:
        raise Unavailable(f"Needs --auto-config: {reason}" if reason else "Needs --auto-config.")


@flat
def require_sudo_rights() -> None:
    """Skip without passwordless sudo."""
    if not state.current().properties["sudo-rights"]:
        raise Unavailable("Needs passwordless sudo.")


@flat
def require_tool(tool: str) -> None:
    """Skip unless a program is on ``PATH``."""
    if not is_tool(tool):
        raise Unavailable(f"Needs {tool}, which is not on PATH.")


@flat
def require_tty(number: int) -> None:
    """Make sure that ``/dev/tty<number>`` exists, to stand in for a GPU."""
    state.engine().backend.stand_in_devices([f"/dev/tty{int(number)}"])


@flat
def require_mpi(mpi_option: str = "pmix", mpi_compiler: str = "mpicc") -> None:
    """Skip unless the compiler is on ``PATH`` and ``srun --mpi=list`` names the option."""
    require_tool(mpi_compiler)
    listing = execute(["srun", "--mpi=list"], quiet=True)
    if mpi_option not in re.findall(r"\w+", listing.stdout + listing.stderr):
        raise Unavailable(f"Needs mpi/{mpi_option}, which `srun --mpi=list` does not offer.")


@flat
def require_tls() -> None:
    """Skip unless the cluster is set up for TLS."""
    kind = get_config_parameter("TLSType", live=False)
    if kind is None and is_slurmctld_running(quiet=True):
        kind = get_config_parameter("TLSType")
    if kind in (None, "", "(null)", "none", "tls/none"):
        raise Unavailable("Needs a cluster with a TLSType.")


@flat
def require_whereami() -> None:
    """Require task binding, and build ``scripts/whereami.c`` as ``properties["whereami"]``."""
    properties = state.current().properties
    source = Path(properties["testsuite_scripts_dir"], "whereami.c")
    if not source.is_file():
        raise Unavailable(f"Needs {source}.")
    require_tool("gcc")
    require_config_parameter("TaskPlugin", "task/cgroup,task/affinity")
    directory = context.current().module_tmp_path or Path.cwd()
    program = str(workdir.locate(directory / "whereami"))
    execute(["gcc", "-x", "c", "-", "-o", program], input=source.read_text(), fatal=True)
    properties["whereami"] = program


def _is_installed(program: str) -> bool:
    """A real cluster has its daemons even if the login host does not."""
    backend = state.engine().backend
    return program in backend.build.programs or (program in PROGRAMS and not backend.elastic)


def _ask_version(program: Path) -> tuple[int, ...]:
    # The exit status means nothing: sh5util's is wrong before 26.05.
    shown = execute([str(program), "-V"], chdir="/", quiet=True)
    if not (line := re.search(r"^slurm\S* \d\S+", shown.stdout, re.MULTILINE)):
        raise UsageError(f"Cannot get the version of {program}. {shown}")
    return tuple(Version.parse(line[0]))


def _header_version(directory: StrPath) -> tuple[int, ...]:
    build_dir = Path(directory or state.current().properties["slurm-build-dir"])
    macros = read_macros(build_dir)
    if text := macros.get("SLURM_VERSION_STRING") or macros.get("VERSION"):
        return tuple(Version.parse(text.strip('"')))
    if directory:
        raise UsageError(f"{build_dir} holds no config.h that gives a version.")
    return tuple(state.engine().version)  # That of a package's headers, had it kept them.


def _bound(version: Sequence[int] | None) -> tuple[int, ...]:
    if isinstance(version, str):
        return tuple(Version.parse(version))
    if not isinstance(version, Sequence | None):
        raise UsageError(f"A version is a tuple such as (24, 11), not {version!r}.")
    return tuple(version or ())


def _dotted(version: Sequence[int]) -> str:
    return ".".join(
        f"{part:02d}" if index == 1 else str(part) for index, part in enumerate(version)
    )
