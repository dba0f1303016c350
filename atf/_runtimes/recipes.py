"""What is taken from Debian's packages for Slurm and for each tool, and where it is put."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from atf._errors import EnvironmentFailure
from atf._formats.version import Version
from atf._runtimes import binaries, debian, installed, progress
from atf._runtimes.bundle import Bundle
from atf._runtimes.model import DEPENDENCY_DIR, PLUGIN_DIR

# Its MariaDB suits every Slurm.
_TOOL_SUITE = "bookworm"
_TOOL_SUITE_SERIES = (22, 5)

_SLURM_PACKAGES = (
    *("slurmctld", "slurmd", "slurmdbd", "slurm-client", "libslurm-dev", "munge"),
    *map(debian.optional, ("slurmrestd", "sackd", "libpmi2-0-dev")),
    *(debian.optional(f"slurm-wlm-{name}-plugin") for name in ("mysql", "jwt", "hdf5", "influxdb")),
)
_MUNGE_PROGRAMS = ("bin/munge", "bin/unmunge", "bin/remunge", "sbin/munged", "sbin/mungekey")
_MARIADB_PROGRAMS = ("mariadb", "mariadb-admin", "mariadb-dump", "my_print_defaults", "resolveip")
_MARIADB_ALIASES = {
    "bin/mysql": "mariadb",
    "bin/mysqladmin": "mariadb-admin",
    "bin/mysqldump": "mariadb-dump",
    "bin/mariadbd": "../sbin/mariadbd",
    "bin/mysqld": "../sbin/mariadbd",
}


@dataclass(frozen=True)
class Tree:
    """A finished tree in the staging folder."""

    root: Path
    prefix: Path
    facts: dict[str, str]


def build_slurm(suite: str, staging: Path) -> Tree:
    """Lay out a suite's Slurm as if it had been built with ``--prefix=/opt/slurm/VERSION``."""
    debian.require_programs("mmdebstrap", "patchelf")
    with progress.display(f"fetching Slurm from debian:{suite}") as display:
        source = debian.unpack(suite, _SLURM_PACKAGES, staging / f"packages-{suite}", display)
        version = _slurm_version(source)
        bundle = Bundle(source, staging / f"tree-{suite}", Path("/opt/slurm", str(version)))
        if version[:2] > _TOOL_SUITE_SERIES:
            # With libmariadb 11.8.9, slurmdbd 26.05.5 dies at start with error 5027.
            older = debian.unpack(_TOOL_SUITE, ["libmariadb3"], staging / f"db-{suite}", display)
            for library in older.glob("usr/lib/*/libmariadb.so.3"):
                bundle.add_library(library, DEPENDENCY_DIR / library.name)
        display.step(f"relocating Slurm {version}")
        facts = _add_slurm(bundle, source)
    return Tree(bundle.root, bundle.prefix, {"version": str(version), **facts})


def build_tool(name: str, staging: Path) -> Tree:
    """Lay out a helper program to run at ``/opt/atf/NAME``."""
    packages, add = _TOOLS[name]
    debian.require_programs("mmdebstrap", "patchelf")
    with progress.display(f"fetching {name}") as display:
        source = debian.unpack(_TOOL_SUITE, packages, staging / "packages", display)
        bundle = Bundle(source, staging / "tree", Path("/opt/atf", name))
        display.step("relocating")
        add(bundle)
    return Tree(bundle.root, bundle.prefix, {})


def _slurm_version(source: Path) -> Version:
    for header in source.glob("usr/include/slurm/slurm*.h"):
        if match := re.search(rb"define SLURM_VERSION_NUMBER +0x(\w{6})", header.read_bytes()):
            return Version(*bytes.fromhex(match[1].decode()))
    raise EnvironmentFailure("This suite's libslurm-dev states no version. Choose another suite.")


def _add_slurm(bundle: Bundle, source: Path) -> dict[str, str]:
    plugin_dir = bundle.require("lib/*/slurm*/libslurmfull.so").parent
    compiled_in = f"/{plugin_dir.relative_to(source)}"
    _add_slurm_programs(bundle, compiled_in)
    _add_slurm_libraries(bundle, plugin_dir)
    bundle.add(bundle.require("include/slurm"), "include/slurm")
    bundle.replace_string(compiled_in, str(bundle.prefix / PLUGIN_DIR))
    facts = bundle.link(Path("lib"), PLUGIN_DIR)
    # Slurm tries this name first, and would otherwise find a second Lua on the host.
    for library in sorted((bundle.root / DEPENDENCY_DIR).glob("liblua5*"))[:1]:
        bundle.alias(DEPENDENCY_DIR / "liblua.so", library.name)
    return {
        **facts,
        "config_dir": str(installed.config_dir(plugin_dir)),
        "munge_socket": str(installed.munge_socket(bundle.require("lib/*/libmunge.so.2"))),
    }


def _add_slurm_programs(bundle: Bundle, compiled_in: str) -> None:
    for file in bundle.find("bin/s*", "sbin/s*"):
        # Among the dependencies' programs, Slurm's are those that know its plugin folder.
        if not file.is_symlink() and binaries.strings_ending(file, compiled_in):
            bundle.add_program(file, Path(file.parent.name, file.name.removesuffix("-wlm")))
    for name in _MUNGE_PROGRAMS:
        for file in bundle.find(name):
            bundle.add_program(file, name)


def _add_slurm_libraries(bundle: Bundle, plugin_dir: Path) -> None:
    for file in sorted(plugin_dir.glob("*.so")):
        # The PMIx plugins open the host's libpmix by its full path, and log errors without it.
        if not file.name.startswith("mpi_pmix"):
            bundle.add_library(file, PLUGIN_DIR / file.name)
    for file in bundle.find("lib/*-linux-*/libslurm.so*", "lib/*-linux-*/libpmi2.so*"):
        if not file.is_symlink():
            bundle.add_library(file, Path("lib", file.name))
        else:
            bundle.alias(Path("lib", file.name), file.readlink().name)


def _add_mariadb(bundle: Bundle) -> None:
    bundle.add_program(bundle.require("sbin/mariadbd"), "sbin/mariadbd")
    for name in _MARIADB_PROGRAMS:
        bundle.add_program(bundle.require(f"bin/{name}"), f"bin/{name}")
    for name, target in _MARIADB_ALIASES.items():
        bundle.alias(name, target)
    for file in bundle.find("share/mysql/*.sql", "share/mysql/english", "share/mysql/charsets"):
        bundle.add(file, Path("share/mysql", file.name))
    (bundle.root / "lib/mysql/plugin").mkdir(parents=True)
    script = bundle.add(bundle.require("bin/mariadb-install-db"), "bin/mariadb-install-db")
    script.write_bytes(script.read_bytes().replace(b"/usr/", b"%s/" % bytes(bundle.prefix)))
    bundle.link()


def _add_munge(bundle: Bundle) -> None:
    for name in _MUNGE_PROGRAMS:
        bundle.add_program(bundle.require(name), Path("bin", Path(name).name))
    bundle.add_library(bundle.require("lib/*/libmunge.so.2"), "lib/libmunge.so.2")
    bundle.link(Path("lib"))


_TOOLS: dict[str, tuple[tuple[str, ...], Callable[[Bundle], None]]] = {
    "mariadb": (("mariadb-server-core", "mariadb-client"), _add_mariadb),
    "munge": (("munge",), _add_munge),
}
