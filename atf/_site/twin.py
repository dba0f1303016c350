"""``Twin``: what a sandbox must be given to run a site, and what had to change for that."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from atf._formats.accounting_dump import Dump
from atf._site.folder import File, SiteFolder

#: Each replaced program's recorder is here, under the program's key.
RECORDERS = "/run/atf/recorders"
#: Likewise the directory of its calls.
CALLS = "/run/atf/calls"


@dataclass(frozen=True)
class SiteChange:
    """One way in which a twin differs from its site."""

    file: str
    """Its path within the site's folder."""
    key: str
    """A config key, or a word such as ``users`` for what no key names."""
    was: str | None
    """``None`` if the site has no such setting. A password is not shown."""
    now: str | None
    """``None`` if the twin has none."""
    why: str
    """The reason, and what a test may notice."""
    line: int | None = None
    """In the site's file."""
    is_refused: bool = False
    """Whether this Slurm would not have run the site without the change."""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        values = f"{self.was or '(none)'} -> {self.now or '(none)'}"
        return f"{place}: {self.key}: {values}. {self.why}"


class Directory(NamedTuple):
    #: The file, line and key that call for it.
    origin: str
    mode: int
    owner: str


class User(NamedTuple):
    uid: int
    gid: int


class Group(NamedTuple):
    gid: int
    members: tuple[str, ...] = ()


@dataclass
class Twin:
    folder: SiteFolder
    #: By path: the site's, as rewritten, and those that it lacks.
    files: dict[str, File]
    changes: list[SiteChange] = field(default_factory=list)
    #: The controller's, which the sandbox takes as its own.
    host_name: str = ""
    #: Further names that lead to the sandbox.
    host_names: list[str] = field(default_factory=list)
    slurm_user: str = "root"
    #: Those beyond the sandbox's own.
    users: dict[str, User] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    #: Those that Slurm works in. They begin empty.
    directories: dict[str, Directory] = field(default_factory=dict)
    #: Those that the site's scripts mention.
    assumed_directories: set[str] = field(default_factory=set)
    #: The files that only SlurmUser may read.
    private: set[str] = field(default_factory=set)
    #: Where a new random key goes.
    keys: set[str] = field(default_factory=set)
    devices: set[str] = field(default_factory=set)
    #: The site's own places for these.
    controller_log: str = ""
    state_dir: str = ""
    #: What each recorder does to the nodes that it is called for, if anything, by key.
    recorders: dict[str, str] = field(default_factory=dict)
    #: What goes into the accounting database before the controller starts.
    accounts: Dump | None = None

    def note(
        self,
        path: str,
        key: str,
        was: str | None,
        now: str | None,
        why: str,
        *,
        line: int | None = None,
        is_refused: bool = False,
    ) -> None:
        file = self.folder.name_of(path)
        self.changes.append(SiteChange(file, key, was, now, why, line, is_refused))
