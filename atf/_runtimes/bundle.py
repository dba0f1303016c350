"""Turn files from unpacked Debian packages into a tree that runs at a prefix on any Linux."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from atf._errors import EnvironmentFailure
from atf._runtimes import binaries
from atf._runtimes.model import DEPENDENCY_DIR, GLIBC_DIR

_GLIBC = re.compile(r"(ld-linux.*|ld64|lib(anl|c|dl|m|mvec|nss_\w+|pthread|resolv|rt|util))\.so.*")

# What no program names, yet is loaded: by glibc itself to end a thread or look up a name, and
# by the preloaded clock library. The host's copies would not match this glibc.
_LOADED_UNASKED = (
    *("libgcc_s.so.1", "libnss_dns.so.2", "libnss_files.so.2", "libnss_compat.so.2"),
    *("libdl.so.2", "libm.so.6", "libpthread.so.0", "libresolv.so.2", "librt.so.1", "libutil.so.1"),
)


class Bundle:
    """A tree in the making at ``root``, to run at ``prefix``.

    ``sources`` hold unpacked packages. Where two have a file, the earlier one's is taken.
    """

    def __init__(self, sources: Sequence[Path], root: Path, prefix: Path) -> None:
        self.root = root
        self.prefix = prefix
        self._sources = sources
        self._programs: list[Path] = []
        self._libraries: list[Path] = []

    def find(self, *patterns: str) -> list[Path]:
        """The unpacked files that match, below /usr or, as older suites have some, below /."""
        bases = [base for source in self._sources for base in (source / "usr", source)]
        return [path for base in bases for glob in patterns for path in sorted(base.glob(glob))]

    def require(self, *patterns: str) -> Path:
        """The first unpacked file that matches."""
        if found := self.find(*patterns):
            return found[0]
        raise EnvironmentFailure(
            f"Debian's packages hold no {patterns[0]}, so this atf does not know their layout. "
            "Choose another suite, or give the prefix of your own build."
        )

    def lacking(self, file: Path) -> list[str]:
        """The libraries that a program or a plugin needs, and that no package has."""
        return [name for name in _needed_by(file) if not self.find(*_places_of(name))]

    def installed_path(self, file: Path) -> Path:
        """Where its package would have put an unpacked file."""
        return "/" / file.relative_to(self._source_of(file))

    def add(self, file: Path, name: str | Path) -> Path:
        """Copy a file or a folder into the tree as ``name``, and return the copy."""
        copy = self.root / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file.is_dir():
            return Path(shutil.copytree(file, copy))
        return Path(shutil.copy(self._follow(file), copy))

    def add_program(self, file: Path, name: str | Path) -> Path:
        """Copy a program, which ``link`` will tie to the tree's own libraries."""
        self._programs.append(self.add(file, name))
        return self._programs[-1]

    def add_library(self, file: Path, name: str | Path) -> Path:
        """Copy a library or a plugin, whose dependencies ``link`` will add."""
        self._libraries.append(self.add(file, name))
        return self._libraries[-1]

    def alias(self, name: str | Path, target: str) -> None:
        """Give a file of the tree a second name in its folder."""
        (self.root / name).symlink_to(target)

    def replace_string(self, old: str, new: str) -> None:
        """Rewrite a compiled-in path in all that has been added."""
        for file in self._programs + self._libraries:
            binaries.replace_string(file, old, new)

    def link(self, *folders: Path) -> dict[str, str]:
        """Add every library that is needed, and make the programs load those and no others.

        ``folders`` hold the libraries that were added by hand. Returns facts about the glibc.
        """
        loader = Path(_patchelf("--print-interpreter", self._programs[0]).strip()).name
        unasked = [name for name in _LOADED_UNASKED if self.find(f"lib/*/{name}")]
        self._add_dependencies([loader, *unasked])
        search = ":".join(str(self.prefix / path) for path in (*folders, DEPENDENCY_DIR, GLIBC_DIR))
        # A program's RPATH also serves all that it loads, unless that has a RUNPATH. Unlike a
        # RUNPATH, it wins over a job's LD_LIBRARY_PATH.
        for file in self._programs + self._libraries:
            if _patchelf("--print-rpath", file).strip():
                _patchelf("--remove-rpath", file)
        for program in self._programs:
            _patchelf("--force-rpath", "--set-rpath", search, program)
            _patchelf("--set-interpreter", self.prefix / GLIBC_DIR / loader, program)
        return {"loader": loader, "glibc": self._glibc_release()}

    def _glibc_release(self) -> str:
        """The oldest release of glibc that has every symbol of this one."""
        libc = (self.root / GLIBC_DIR / "libc.so.6").read_bytes()
        return "2." + str(max(map(int, re.findall(rb"GLIBC_2\.(\d+)", libc))))

    def _add_dependencies(self, names: Iterable[str]) -> None:
        wanted = list(names)
        for file in self._programs + self._libraries:
            wanted += _needed_by(file)
        present = {path.name for path in self.root.rglob("*.so*")}
        while wanted:
            name = wanted.pop()
            if name in present:
                continue
            present.add(name)
            file = self.require(*_places_of(name))
            if _GLIBC.fullmatch(name):
                copy = self.add(file, GLIBC_DIR / name)  # never patched: the loader is fragile
            else:
                copy = self.add_library(file, DEPENDENCY_DIR / name)
            wanted += _needed_by(copy)

    def _follow(self, file: Path) -> Path:
        """Follow links as if the unpacked packages were the root, so as not to reach the host's."""
        while file.is_symlink():
            target = file.readlink()
            if target.is_absolute():
                file = self._source_of(file) / target.relative_to("/")
            else:
                file = file.parent / target
        return file

    def _source_of(self, file: Path) -> Path:
        return next(source for source in self._sources if file.is_relative_to(source))


def _needed_by(file: Path) -> list[str]:
    """The names of the libraries that a binary is linked with."""
    return _patchelf("--print-needed", file).split()


def _places_of(library: str) -> tuple[str, ...]:
    return f"lib/*-linux-*/{library}", f"lib/{library}", f"lib/*/slurm*/{library}"


def _patchelf(*arguments: str | Path) -> str:
    done = subprocess.run(["patchelf", *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise EnvironmentFailure(
            f"patchelf {' '.join(map(str, arguments))} failed: {done.stderr.strip()}\n"
            "Check that the disk has room, and that patchelf is 0.14 or later."
        )
    return done.stdout
