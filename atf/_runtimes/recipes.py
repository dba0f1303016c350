"""What is taken from Debian's packages for Slurm and for each tool, and where it is put."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from atf._errors import EnvironmentFailure, FormatError, UsageError
from atf._formats.version import Version
from atf._runtimes import binaries, debian, installed, packages, progress
from atf._runtimes.bundle import Bundle
from atf._runtimes.model import DEPENDENCY_DIR, GLIBC_DIR, PLUGIN_DIR

# Its MariaDB suits every Slurm.
_TOOL_SUITE = "bookworm"
_TOOL_SUITE_SERIES = (22, 5)
#: Where the libraries for a folder of packages may come from, oldest first, with each one's glibc.
_LIBRARY_SUITES = {"bookworm": "2.36", "trixie": "2.41", "forky": None}

_SLURM_PACKAGES = (
    *("slurmctld", "slurmd", "slurmdbd", "slurm-client", "libslurm-dev", "munge"),
    *map(debian.optional, ("slurmrestd", "sackd", "libpmi2-0-dev", "libpmix2")),
    *(debian.optional(f"slurm-wlm-{name}-plugin") for name in ("mysql", "jwt", "hdf5", "influxdb")),
)
_PLUGINS = "lib/*/slurm*"
_ESSENTIAL = (
    *("sbin/slurmctld", "sbin/slurmd", "sbin/slurmstepd", "bin/scontrol", "bin/srun"),
    f"{_PLUGINS}/libslurmfull.so",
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
        bundle = Bundle([source], staging / f"tree-{suite}", Path("/opt/slurm", str(version)))
        if version[:2] > _TOOL_SUITE_SERIES:
            _add_older_mariadb_client(bundle, suite, display)
        display.step(f"relocating Slurm {version}")
        facts = _add_slurm(bundle, display)
    return Tree(bundle.root, bundle.prefix, {"version": str(version), **facts})


def build_packages(files: Sequence[Path], checksum: str, staging: Path) -> Tree:
    """Lay out a folder's packages, with the libraries of the Debian suite that suits them best."""
    debian.require_programs("mmdebstrap", "patchelf")
    folder, found = files[0].parent, packages.read(files)
    with progress.display(f"unpacking the packages in {folder}") as display:
        own = packages.unpack(found, staging / "own")
        _refuse_unless_whole(own, folder)
        suite, libraries = _libraries_for(packages.needs(found), staging, display)
        bundle = Bundle([own, libraries], staging / "tree", Path("/opt/slurm", checksum))
        if any(own.glob(f"usr/{_PLUGINS}/*mysql.so")) and not any(own.rglob("libmariadb.so.3")):
            _add_older_mariadb_client(bundle, suite, display)
        display.step(f"relocating, with the libraries of {suite}")
        facts = _add_slurm(bundle, display)
    version = _version_by_running(bundle, facts["loader"], folder)
    return Tree(bundle.root, bundle.prefix, {"version": str(version), **facts})


def build_tool(name: str, staging: Path) -> Tree:
    """Lay out a helper program to run at ``/opt/atf/NAME``."""
    names, add = _TOOLS[name]
    debian.require_programs("mmdebstrap", "patchelf")
    with progress.display(f"fetching {name}") as display:
        source = debian.unpack(_TOOL_SUITE, names, staging / "packages", display)
        bundle = Bundle([source], staging / "tree", Path("/opt/atf", name))
        display.step("relocating")
        add(bundle)
    return Tree(bundle.root, bundle.prefix, {})


def _slurm_version(source: Path) -> Version:
    for header in source.glob("usr/include/slurm/slurm*.h"):
        if match := re.search(rb"define SLURM_VERSION_NUMBER +0x(\w{6})", header.read_bytes()):
            return Version(*bytes.fromhex(match[1].decode()))
    raise EnvironmentFailure("This suite's libslurm-dev states no version. Choose another suite.")


def _refuse_unless_whole(own: Path, folder: Path) -> None:
    """What is missing is never made up for with Debian's Slurm, which is not the one to test."""
    names = {name: (f"usr/{name}", f"usr/{name}-wlm") for name in _ESSENTIAL}
    missing = [n for n, globs in names.items() if not any(any(own.glob(g)) for g in globs)]
    if missing:
        raise UsageError(
            f"The packages in {folder} install no /usr/{', /usr/'.join(missing)}.\n"
            "Add slurm-smd, slurm-smd-slurmctld, slurm-smd-slurmd and slurm-smd-client, or "
            "Debian's slurm-wlm-basic-plugins, slurmctld, slurmd and slurm-client."
        )


def _libraries_for(
    needs: Sequence[packages.Need], staging: Path, display: progress.Display
) -> tuple[str, Path]:
    """The oldest suite that meets all needs, or else most of them, and its unpacked libraries."""
    names = sorted({name for need in needs for name in need.names})
    wanted = ["munge", "libgcc-s1", *map(debian.optional, (*names, "libpmix2", "libpmix2t64"))]
    glibc_needs = [need for need in needs if "libc6" in need.names]
    offers = []
    for suite, glibc in _LIBRARY_SUITES.items():
        if glibc and not all(need.is_met_by({"libc6": glibc}) for need in glibc_needs):
            continue
        tree = debian.unpack(suite, wanted, staging / f"libraries-{suite}", display)
        versions = debian.versions_in(tree)
        offers.append(([need for need in needs if not need.is_met_by(versions)], suite, tree))
        if not offers[-1][0]:
            break
    unmet, suite, tree = min(offers, key=lambda offer: len(offer[0]))
    if unmet:
        display.note(f"warning: Debian {suite} has no {', '.join(map(str, unmet))}.")
    return suite, tree


def _version_by_running(bundle: Bundle, loader: str, folder: Path) -> Version:
    """A package's own version is whatever its builder chose."""
    libraries = ":".join(f"./{path}" for path in (PLUGIN_DIR, DEPENDENCY_DIR, GLIBC_DIR))
    command = [f"./{GLIBC_DIR / loader}", "--library-path", libraries, "sbin/slurmd", "-V"]
    done = subprocess.run(
        command, cwd=bundle.root, env={}, capture_output=True, errors="replace", check=False
    )
    try:
        return Version.parse("" if done.returncode else done.stdout)
    except FormatError:
        raise EnvironmentFailure(
            f"The slurmd in {folder} does not run on Debian's libraries: {done.stderr.strip()}\n"
            "Add the packages of its own distribution's libraries to the folder."
        ) from None


def _add_older_mariadb_client(bundle: Bundle, suite: str, display: progress.Display) -> None:
    """With libmariadb 11.8.9, slurmdbd 26.05.5 dies at start with error 5027."""
    if suite != _TOOL_SUITE:
        target = bundle.root.with_name(f"db-{suite}")
        older = debian.unpack(_TOOL_SUITE, ["libmariadb3"], target, display)
        for library in older.glob("usr/lib/*/libmariadb.so.3"):
            bundle.add_library(library, DEPENDENCY_DIR / library.name)


def _add_slurm(bundle: Bundle, display: progress.Display) -> dict[str, str]:
    plugin_dir = bundle.require(f"{_PLUGINS}/libslurmfull.so").parent
    compiled_in = str(bundle.installed_path(plugin_dir))

    def can_run(file: Path) -> bool:
        if lacking := ", ".join(bundle.lacking(file)):
            display.note(f"warning: {file.name} is left out. Add a package that has {lacking}.")
        return not lacking

    _add_slurm_programs(bundle, compiled_in, can_run)
    _add_slurm_libraries(bundle, plugin_dir, can_run)
    for headers in bundle.find("include/slurm")[:1]:
        bundle.add(headers, "include/slurm")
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


def _add_slurm_programs(bundle: Bundle, compiled_in: str, can_run: Callable[[Path], bool]) -> None:
    for file in bundle.find("bin/s*", "sbin/s*"):
        # Among the dependencies' programs, Slurm's are those that know its plugin folder.
        if not file.is_symlink() and binaries.strings_ending(file, compiled_in) and can_run(file):
            bundle.add_program(file, Path(file.parent.name, file.name.removesuffix("-wlm")))
    for name in _MUNGE_PROGRAMS:
        for file in bundle.find(name)[:1]:
            bundle.add_program(file, name)


def _add_slurm_libraries(bundle: Bundle, plugin_dir: Path, can_run: Callable[[Path], bool]) -> None:
    files = [file for file in sorted(plugin_dir.glob("*.so")) if can_run(file)]
    pmix = bundle.find("lib/*/pmix2/lib/libpmix.so.2")
    for file in files:
        if pmix or not file.name.startswith("mpi_pmix"):  # It would log errors without libpmix.
            bundle.add_library(file, PLUGIN_DIR / file.name)
    if pmix and any(file.name.startswith("mpi_pmix") for file in files):
        _add_pmix(bundle, pmix[0])
    for file in bundle.find("lib/*-linux-*/libslurm.so*", "lib/*-linux-*/libpmi2.so*"):
        if not file.is_symlink():
            bundle.add_library(file, Path("lib", file.name))
        else:
            bundle.alias(Path("lib", file.name), file.readlink().name)


def _add_pmix(bundle: Bundle, library: Path) -> None:
    """The plugin opens libpmix by its full path, and that opens its components by theirs."""
    home = library.parent.parent
    bundle.add_library(library, DEPENDENCY_DIR / library.name)
    bundle.alias(DEPENDENCY_DIR / "libpmix.so", library.name)
    for component in sorted(home.glob("lib/pmix/*.so")):
        bundle.add_library(component, DEPENDENCY_DIR / "pmix" / component.name)
    private = DEPENDENCY_DIR.parent
    bundle.add(home / "share", private / "share")
    for part in ("lib", "share", ""):
        old = bundle.installed_path(home / part)
        bundle.replace_string(str(old), str(bundle.prefix / private / part))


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
