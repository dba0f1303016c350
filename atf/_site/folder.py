"""``SiteFolder``: the files of a site, read once and checked."""

from __future__ import annotations

import errno
import os
import posixpath
import re
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from atf._errors import FormatError, UsageError
from atf._formats import accounting_dump, config_syntax, hostlist
from atf._formats.accounting_dump import Dump
from atf._formats.config_keys import is_default
from atf._formats.config_tree import Tree
from atf._formats.version import Version

CONFIG_DIR = "/etc/slurm"
SLURM_CONF = f"{CONFIG_DIR}/slurm.conf"
DUMP_NAME = "sacctmgr-dump.cfg"
#: The files beside slurm.conf that have its grammar.
COMPANIONS = (
    *("acct_gather.conf", "burst_buffer.conf", "cgroup.conf", "gres.conf", "helpers.conf"),
    *("job_container.conf", "mpi.conf", "oci.conf", "slurmdbd.conf", "topology.conf"),
)
YAML_FILES = ("namespace.yaml", "resources.yaml", "topology.yaml")

MAX_NODES = 65_536
MAX_FILES = 20_000
MAX_BYTES = 512 << 20


class File(NamedTuple):
    content: bytes
    is_executable: bool = False


@dataclass(frozen=True)
class SiteFolder:
    #: As the user gave it, for messages.
    path: Path
    root: Path
    #: The site's directory that the folder stands for: ``/``, or that of slurm.conf.
    top: str
    #: By their paths on the site.
    files: Mapping[str, File]
    dump: Dump | None

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> SiteFolder:
        """Raises ``UsageError``, with the file and line, for a folder that is no whole site."""
        given = Path(path)
        root = given.expanduser().resolve()
        if not root.is_dir():
            raise UsageError(f"The site {given} is no folder. `atf site capture` writes one.")
        tops = [top for top in ("/", CONFIG_DIR) if os.path.lexists(_within(root, top, SLURM_CONF))]
        if not tops:
            raise UsageError(
                f"{given} has neither etc/slurm/slurm.conf nor slurm.conf, so it is no site. "
                "Lay it out as the site's root, or write it with `atf site capture`."
            )
        try:
            files = dict(_Walk(given, root).files())
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from None
        text = files.pop(DUMP_NAME, None)
        dump = accounting_dump.parse(text.content, str(given / DUMP_NAME)) if text else None
        placed = {posixpath.join(tops[0], name): file for name, file in files.items()}
        folder = cls(given, root, tops[0], placed, dump)
        folder._check_size()
        for name in COMPANIONS:
            folder.tree(f"{CONFIG_DIR}/{name}")
        return folder

    def name_of(self, path: str) -> str:
        """A file's path within the folder, given that on the site."""
        path = posixpath.normpath(path)
        return path.removeprefix(self.top.rstrip("/") + "/")

    def matching(self, pattern: str) -> list[str]:
        """The files that a path with wildcards names."""
        parts = posixpath.normpath(pattern).split("/")
        return sorted(
            path
            for path in self.files
            if len(own := path.split("/")) == len(parts) and all(map(fnmatchcase, own, parts))
        )

    def tree(self, path: str, version: Version | None = None) -> Tree:
        """A config file with what it includes. It is empty if the site has none."""
        try:
            return Tree(path, self._content, missing_ok=True, version=version)
        except FormatError as error:
            raise FormatError(self.in_own_terms(str(error))) from None

    def in_own_terms(self, message: str) -> str:
        """A message that names the folder's files in place of their paths on the site."""

        def own(found: re.Match[str]) -> str:
            is_ours = posixpath.normpath(found[0]) in self.files
            return str(self.path / self.name_of(found[0])) if is_ours else found[0]

        return re.sub(r"""(?<![\w./-])/[^\s:"']*[^\s:"'.,]""", own, message)

    def with_file(self, path: str, content: bytes) -> SiteFolder:
        file = self.files[path]._replace(content=content)
        return replace(self, files={**self.files, path: file})

    def _content(self, path: str) -> bytes:
        path = posixpath.normpath(path)
        if path == os.devnull:
            return b""
        if path not in self.files:
            raise FileNotFoundError(errno.ENOENT, "it is not in the site's folder")
        return self.files[path].content

    def _check_size(self) -> None:
        total = 0
        for line in self.tree(SLURM_CONF).find("nodename"):
            names = line.word or config_syntax.first_value(line.raw) or ""
            try:
                total += 0 if is_default(names) else hostlist.count(names)
            except FormatError as error:
                if "too large" not in str(error):
                    continue  # It is for Slurm to refuse.
                total = MAX_NODES + 1
            if total > MAX_NODES:
                raise UsageError(
                    f"{self.in_own_terms(line.location())}: too many nodes. The limit of a twin "
                    f"is {MAX_NODES:,}."
                )


def _within(root: Path, top: str, path: str) -> Path:
    return root / posixpath.relpath(path, top)


class _Walk:
    """Reads a folder, and follows the links that stay in it."""

    def __init__(self, given: Path, root: Path) -> None:
        self._given = given
        self._root = root
        self._entries = self._bytes = 0

    def files(self, name: str = "", above: tuple[Path, ...] = ()) -> Iterator[tuple[str, File]]:
        path = self._follow(name, above[-1] / posixpath.basename(name)) if above else self._root
        info = path.stat()
        self._entries += 1
        self._bytes += info.st_size if stat.S_ISREG(info.st_mode) else 0
        if self._entries > MAX_FILES or self._bytes > MAX_BYTES:
            raise UsageError(
                f"{self._given} is too large for a site. The limit is {MAX_FILES:,} files and "
                f"{MAX_BYTES >> 20} MiB. Keep only what Slurm's config names."
            )
        if stat.S_ISREG(info.st_mode):
            yield name, File(path.read_bytes(), bool(info.st_mode & 0o111))
        elif stat.S_ISDIR(info.st_mode) and path not in above:
            for entry in sorted(os.listdir(path)):
                # A site's repository may also hold its tests, and what runs them.
                is_tools = not above and (entry[0] == "." or (path / entry / "pyvenv.cfg").exists())
                if not is_tools and entry not in (".git", "__pycache__"):
                    yield from self.files(posixpath.join(name, entry), (*above, path))

    def _follow(self, name: str, path: Path) -> Path:
        if not path.is_symlink():
            return path
        text = os.readlink(path)
        # On the site, an absolute link starts from what the folder stands for.
        for target in (path.parent / text, self._root / text.lstrip("/"))[: 1 + (text[0] == "/")]:
            real = Path(os.path.realpath(target))
            if real.is_relative_to(self._root) and os.path.exists(real):
                return real
        raise UsageError(
            f"{self._given / name} is a link to {text}, which is not in the site's folder. "
            "Put the file itself in its place."
        )
