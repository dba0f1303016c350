"""The edition of SchedMD's suite in Debian's source package of Slurm."""

from __future__ import annotations

import os
import re
import subprocess
import tarfile
from pathlib import Path, PurePosixPath

from atf._errors import EnvironmentFailure, UsageError
from atf._runtimes import cache, debian, progress
from atf._runtimes.spec import SUITE_NAME

_PACKAGE = "slurm-wlm"
#: The number is the version of the folder's layout.
_FOLDER = "test-suites-1"
#: Upstream's own harness, which slurm-atf replaces.
_HARNESS = {"testsuite/python/conftest.py", "testsuite/python/lib/atf.py"}
_APT_SECONDS = 900


def checkout(suite: str) -> Path:
    """A folder in the cache with the ``testsuite`` of a Debian suite, fetched on first use."""
    if not re.fullmatch(SUITE_NAME, suite):
        raise UsageError(f"{suite!r} is not the name of a Debian suite. Try debian:trixie.")
    folder = cache.cache_dir() / _FOLDER / suite
    if not folder.is_dir():
        debian.require_programs("mmdebstrap")
        with cache.writing() as staging:
            if not folder.is_dir():  # Another run may have held the lock to fetch the same.
                unpack_suite(_download(suite, staging), staging / "checkout")
                folder.parent.mkdir(exist_ok=True)
                (staging / "checkout").rename(folder)
    return folder


def unpack_suite(tarball: Path, target: Path) -> None:
    """Unpack the regular files below ``testsuite`` of Debian's ``NAME_VERSION.orig.tar.*``."""
    with tarfile.open(tarball, "r|*") as archive:
        for member in archive:
            name = PurePosixPath(*PurePosixPath(member.name).parts[1:])
            wanted = name.is_relative_to("testsuite") and str(name) not in _HARNESS
            if wanted and member.isfile() and ".." not in name.parts:
                content = archive.extractfile(member)
                assert content
                _write(target, name, content.read(), executable=bool(member.mode & 0o100))
    if not (target / "testsuite/python/tests").is_dir():
        raise UsageError(f"{tarball.name} has no Python test suite. Try debian:trixie.")
    # Editions differ in when jobs are cancelled, and atf tells them apart by the tree's META.
    if release := re.search(r"_(\d+)\.", tarball.name):
        _write(target, PurePosixPath("META"), f"Major: {release[1]}\n".encode())


def _write(root: Path, name: PurePosixPath, data: bytes, *, executable: bool = False) -> None:
    """Write a file that jobs, which run as other users, can read whatever the umask."""
    for folder in reversed(name.parents):
        (root / folder).mkdir(exist_ok=True)
        (root / folder).chmod(0o755)
    (root / name).write_bytes(data)
    (root / name).chmod(0o755 if executable else 0o644)


def _download(suite: str, staging: Path) -> Path:
    """Fetch upstream's tarball, which apt checks against the suite's signed index."""
    with progress.display(f"the test suite of debian:{suite}") as display:
        # Any small package will do: what we are after is mmdebstrap's private set-up of apt.
        root = debian.unpack(suite, ["debian-archive-keyring"], staging / "root", display)
        sources = root / "etc/apt/sources.list"
        sources.write_text(re.sub(r"(?m)^deb ", "deb-src ", sources.read_text()))
        display.step(f"downloading the source of {_PACKAGE}")
        _apt_get(root, "update", "--error-on=any")
        _apt_get(root, "source", "--download-only", "--tar-only", "--only-source", _PACKAGE)
    for tarball in sorted(root.glob(f"{_PACKAGE}_*.orig.tar.*")):
        if tarball.suffix != ".asc":
            return tarball
    raise EnvironmentFailure(f"The source of {_PACKAGE} in Debian {suite} has no upstream tarball.")


def _apt_get(root: Path, *arguments: str) -> None:
    """Run apt on the settings, keys and indexes below ``root``, and on none of the host's."""
    settings = root / "apt.conf"
    keys = root.parent / "keys"
    settings.write_text(
        f'Dir "{root}"; Dir::Etc::Trusted "{keys}/none"; Dir::Etc::TrustedParts "{keys}";\n'
        'Dir::State::Status "/dev/null"; Acquire::Languages "none";\n'
    )
    try:
        done = subprocess.run(
            ["apt-get", "--quiet", *arguments],
            cwd=root,
            env={**os.environ, "APT_CONFIG": str(settings)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_APT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        problem = f"It had not finished after {_APT_SECONDS} s."
    else:
        if not done.returncode:
            return
        problem = done.stderr.strip()
    raise EnvironmentFailure(
        f"apt-get {arguments[0]} failed:\n{problem}\n"
        "Check the network, and that the mirror (ATF_DEBIAN_MIRROR) carries source packages."
    )
