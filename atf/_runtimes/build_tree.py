"""A build's config.h: finding it, reading it, and standing in for it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from atf._errors import UsageError
from atf._formats.version import Version
from atf._runtimes import binaries

BUILD_DIR_VARIABLE = "ATF_SLURM_BUILD_DIR"

_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:[ \t]+(.*?))?[ \t]*$", re.MULTILINE)

# Plugins that are built only when configure defines the macro.
_MACRO_PLUGINS = {
    "HAVE_HDF5": "acct_gather_profile/hdf5",
    "HAVE_JSON": "serializer/json",
    "HAVE_JWT": "auth/jwt",
    "HAVE_LIBCURL": "acct_gather_profile/influxdb",
    "HAVE_LUA": "job_submit/lua",
    "HAVE_MYSQL": "accounting_storage/mysql",
    "HAVE_NVML": "gpu/nvml",
    "HAVE_RDKAFKA": "jobcomp/kafka",
    "HAVE_RSMI": "gpu/rsmi",
    "HAVE_YAML": "serializer/yaml",
}
# Plugins that are always built, and link a library only when configure defines the macro.
_MACRO_LIBRARIES = {
    "HAVE_NUMA": ("task_affinity.so", "libnuma.so.1"),
}


def read_macros(build_dir: Path) -> dict[str, str]:
    """The macros that ``build_dir/config.h`` defines, with their text."""
    return dict(_DEFINE.findall(_read(build_dir / "config.h")))


def infer_macro(
    name: str,
    plugins: frozenset[str],
    plugin_dir: Path,
    holds: Callable[[Path, str], object] = binaries.strings_ending,
) -> str | None:
    """What config.h would have said, going by the installed plugins.

    ``holds`` tells whether a file contains a text, for plugins on another machine.
    """
    if name in _MACRO_LIBRARIES:
        plugin, library = _MACRO_LIBRARIES[name]
        return "1" if holds(plugin_dir / plugin, library) else None
    return "1" if _MACRO_PLUGINS.get(name) in plugins else None


def find_build_dir(prefix: Path, version: Version) -> Path | None:
    """The folder with the config.h of the Slurm that is installed in ``prefix``.

    A header counts only if it names this prefix and version, as a build folder is often
    configured again for something else.
    """
    items = filter(None, os.environ.get(BUILD_DIR_VARIABLE, "").split(":"))
    named = [Path(os.path.expanduser(item.removesuffix("config.h"))) for item in items]
    for folder in named or _likely_build_dirs(prefix):
        if _mismatch(folder, prefix, version) is None:
            return folder.resolve()
    if not named:
        return None
    reasons = "".join(f"  {path}: {_mismatch(path, prefix, version)}\n" for path in named)
    raise UsageError(
        f"{BUILD_DIR_VARIABLE} names no build of the Slurm {version} in {prefix}.\n{reasons}"
        "Set it to the folder where configure ran (several are separated by colons), or unset it."
    )


def find_source_dir(build_dir: Path) -> Path | None:
    """The source tree that ``build_dir`` was configured from, if it is still there."""
    match = re.search(r"^abs_top_srcdir = (.+)$", _read(build_dir / "Makefile"), re.MULTILINE)
    folders = [build_dir, Path(match[1])] if match else [build_dir]
    return next((path.resolve() for path in folders if os.path.isfile(path / "META")), None)


def _likely_build_dirs(prefix: Path) -> Iterator[Path]:
    # Slurm is built with debug information by default, which records where the compiler ran.
    for folder in binaries.paths_ending(prefix / "sbin/slurmctld", "/src/slurmctld"):
        yield folder.parent.parent
    yield from (prefix, prefix / "include", prefix / "include/slurm")
    yield from (prefix / "build", prefix.parent / "build", prefix.parent)


def _mismatch(folder: Path, prefix: Path, version: Version) -> str | None:
    """Why the config.h in ``folder`` is not this build's."""
    macros = {name: text.strip('"') for name, text in read_macros(folder).items()}
    built_version, built_prefix = macros.get("SLURM_VERSION_STRING"), macros.get("SLURM_PREFIX")
    if not built_version or not built_prefix:
        return "it holds no config.h of Slurm's that can be read"
    if not re.match(rf"{re.escape(str(version))}(?!\d)", built_version):
        return f"its config.h is for Slurm {built_version}"
    if os.path.realpath(built_prefix) != os.path.realpath(prefix):
        return f"its config.h is for the prefix {built_prefix}"
    return None


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""
