"""A folder of Slurm's ``.deb`` files, in Debian's layout or in SchedMD's ``slurm-smd``."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from email.parser import HeaderParser
from pathlib import Path
from typing import NamedTuple

from atf._errors import EnvironmentFailure, UsageError

MOST_FILES = 500
#: With so many, the prefix's plugin folder is as long a string as the one that it replaces.
DIGITS = 10

_SLURM = re.compile(r"slurm|^sackd$|^sview$|^libpmi2?-?0")
#: Nothing of theirs runs in a sandbox, and some depend on a whole desktop.
_UNUSED = re.compile(r"-(dbgsym|dbg|doc|perl|torque|openlava|emulator)$|sview|libpam|libnss")
_RELATION = re.compile(r"\s*([a-z0-9][a-z0-9+.-]*)[^(]*(?:\(\s*([<=>]+)\s*([^\s)]+)\s*\))?")


class Need(NamedTuple):
    """One clause of ``Depends``, which any of its alternatives meets."""

    #: Each a package's name, and an operator and a version that may be empty.
    alternatives: tuple[tuple[str, str, str], ...]

    @property
    def names(self) -> set[str]:
        """With the names from before and after Debian's move to a 64-bit ``time_t``."""
        return {twin for name, _, _ in self.alternatives for twin in _twins(name)}

    def is_met_by(self, versions: Mapping[str, str]) -> bool:
        return any(
            not operator or _compares(versions[twin], operator, version)
            for name, operator, version in self.alternatives
            for twin in _twins(name)
            if twin in versions
        )

    def __str__(self) -> str:
        return " or ".join(" ".join(filter(None, each)) for each in self.alternatives)


class Package(NamedTuple):
    file: Path
    name: str
    version: str
    architecture: str
    depends: str

    @property
    def is_slurm(self) -> bool:
        return bool(_SLURM.search(self.name))


def files_in(folder: Path) -> list[Path]:
    """The packages that a SPEC's folder stands for. A prefix has none, whatever lies in it."""
    if os.path.isfile(folder / "sbin/slurmctld") or not os.access(folder, os.R_OK | os.X_OK):
        return []
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    # macOS leaves a hidden twin beside each file that it copies.
    files = [p for p in paths if p.suffix.lower() == ".deb" and not p.name.startswith(".")]
    if len(files) > MOST_FILES:
        raise UsageError(
            f"{folder} has {len(files):,} packages, and the limit is {MOST_FILES}. "
            "Put those of one build of Slurm in a folder of their own."
        )
    if not files and any(path.suffix.lower() == ".rpm" for path in paths):
        raise UsageError(
            f"{folder} holds RPMs. Install them in a container image, and run the tests there "
            "with --atf-slurm system."
        )
    return files


def checksum(files: Sequence[Path]) -> str:
    """The same for the same packages, wherever they lie and whatever they are called."""
    return hashlib.sha256(b"".join(sorted(set(map(_digest, files))))).hexdigest()[:DIGITS]


def read(files: Sequence[Path]) -> list[Package]:
    """Those that a sandbox can use. Raises ``UsageError`` unless they are of one build."""
    folder, machine = files[0].parent, _output("dpkg", "--print-architecture").stdout.strip()
    chosen: dict[str, Package] = {}
    for package in map(_describe, {_digest(file): file for file in files}.values()):
        if package.is_slurm and _UNUSED.search(package.name):
            continue
        if package.architecture not in (machine, "all"):
            raise UsageError(
                f"{package.file} is for {package.architecture}, and this machine is {machine}. "
                "Give a folder with this machine's packages only."
            )
        if (other := chosen.setdefault(package.name, package)) is not package:
            raise UsageError(
                f"{folder} has {package.name} twice: {other.file.name} and {package.file.name}. "
                "Give each build a folder of its own."
            )
    versions = {p.version: p.file.name for p in chosen.values() if p.is_slurm}
    if not versions:
        raise UsageError(f"None of the packages in {folder} is Slurm's.")
    if len(versions) > 1:
        raise UsageError(
            f"{folder} mixes builds of Slurm: {' and '.join(versions.values())}. "
            "Give each a folder of its own."
        )
    return list(chosen.values())


def needs(packages: Sequence[Package]) -> list[Need]:
    """The libraries that the packages take from their distribution."""
    own = {package.name for package in packages}
    clauses = [c for p in packages if not p.name.endswith("-dev") for c in p.depends.split(",")]
    found = []
    for clause in clauses:
        matches = filter(None, map(_RELATION.match, clause.split("|")))
        need = Need(tuple((match[1], match[2] or "", match[3] or "") for match in matches))
        is_library = any(name.startswith(("lib", "zlib")) for name in need.names)
        if is_library and not need.names & own and not any(map(_SLURM.search, need.names)):
            found.append(need)
    return list(dict.fromkeys(found))


def unpack(packages: Sequence[Package], target: Path) -> Path:
    """No maintainer script runs."""
    target.mkdir()
    for package in packages:
        done = _output("dpkg-deb", "--extract", package.file, target)
        if done.returncode:
            raise _damaged(package.file, done.stderr)
    return target


def _describe(file: Path) -> Package:
    done = _output("dpkg-deb", "--field", file)
    if done.returncode:
        raise _damaged(file, done.stderr)
    fields = HeaderParser().parsestr(done.stdout)
    keys = "Package", "Version", "Architecture", "Depends"
    return Package(file, *(fields.get(key, "") for key in keys))


def _damaged(file: Path, complaint: str) -> Exception:
    if "No space left" in complaint:
        return EnvironmentFailure(f"The disk is too full to unpack {file}. Set ATF_CACHE_DIR.")
    first = complaint.strip().partition("\n")[0]
    return UsageError(f"{file} is not a whole Debian package ({first}). Copy it again.")


def _digest(file: Path) -> bytes:
    if not file.is_file():
        raise UsageError(f"{file} is not a file, or is a link that leads nowhere. Remove it.")
    digest = hashlib.sha256()
    try:
        with file.open("rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    return digest.digest()


def _twins(name: str) -> tuple[str, str]:
    plain = name.removesuffix("t64")
    return plain, f"{plain}t64"


def _compares(version: str, operator: str, other: str) -> bool:
    return not _output("dpkg", "--compare-versions", version, operator, other).returncode


def _output(*command: str | Path) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}
    return subprocess.run(
        command, capture_output=True, errors="replace", env=environment, check=False
    )
