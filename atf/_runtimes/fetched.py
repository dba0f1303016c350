"""The runtime that a cached Debian build amounts to. Nothing here starts a process."""

from __future__ import annotations

import os
from pathlib import Path

from atf._errors import FormatError
from atf._formats.version import Version
from atf._runtimes import cache
from atf._runtimes.model import (
    DEPENDENCY_DIR,
    GLIBC_DIR,
    PLUGIN_DIR,
    Runtime,
    list_plugins,
)


def runtime(entry: cache.Entry) -> Runtime:
    """Describe a verified entry."""
    prefix = entry.prefix
    files = map(Path, entry.files)
    return Runtime(
        version=version(entry),
        origin=entry.label,
        root=entry.root,
        prefix=prefix,
        bin_dir=prefix / "bin",
        sbin_dir=prefix / "sbin",
        lib_dir=prefix / "lib",
        plugin_dir=prefix / PLUGIN_DIR,
        config_dir=Path(_fact(entry, "config_dir")),
        munged=prefix / "sbin/munged",
        munge_socket=Path(_fact(entry, "munge_socket")),
        # "/usr/sbin" is too short a string to be overwritten with the prefix.
        links={Path("/usr/sbin/slurmstepd"): prefix / "sbin/slurmstepd"},
        plugins=list_plugins(entry.root / PLUGIN_DIR),
        programs=frozenset(path.name for path in files if path.parts[0] in ("bin", "sbin")),
        link_flags=_link_flags(entry),
    )


def version(entry: cache.Entry) -> Version:
    """The release of Slurm in an entry."""
    try:
        return Version.parse(_fact(entry, "version"))
    except FormatError:
        raise cache.damaged(entry.root, f"{cache.METADATA} has a garbled version") from None


def _link_flags(entry: cache.Entry) -> tuple[str, ...]:
    """Run the user's program on the newer of the two glibcs, which suits both it and libslurm."""
    prefix = entry.prefix
    search = [prefix / "lib", prefix / PLUGIN_DIR, prefix / DEPENDENCY_DIR]
    # Unlike RUNPATH, the older RPATH also serves the plugins that libslurm loads.
    flags = ["-Wl,--disable-new-dtags"]
    host_glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    if _numbers(host_glibc) < _numbers(_fact(entry, "glibc")):
        search.append(prefix / GLIBC_DIR)
        flags.append(f"-Wl,--dynamic-linker={prefix / GLIBC_DIR / _fact(entry, 'loader')}")
        # The link is made against the host's glibc, which lacks symbols that libslurm uses.
        flags.append("-Wl,--allow-shlib-undefined")
    return (*flags, f"-Wl,-rpath,{':'.join(map(str, search))}")


def _numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".")[:2] if part.isdecimal()]


def _fact(entry: cache.Entry, name: str) -> str:
    if name not in entry.facts:
        raise cache.damaged(entry.root, f"{cache.METADATA} has no {name}")
    return entry.facts[name]
