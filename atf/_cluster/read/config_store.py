"""``ConfigStore``: the config files as they are saved, or as some edits would leave them."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from atf._backends.base import SLURMDBD, Backend
from atf._cluster.read.settings import Settings
from atf._errors import UsageError
from atf._formats.config import ConfigDraft
from atf._formats.config_merge import replay
from atf._hosts.base import Host

MAIN = "slurm.conf"
DBD_CONF = "slurmdbd.conf"


class Edit(NamedTuple):
    """A file's content before and after. ``None`` stands for no file."""

    before: bytes | None
    after: bytes | None
    #: Whether the new content owes nothing to the old.
    whole: bool = False
    #: Whether it is slurmdbd's. That has a password, and so only one copy.
    private: bool = False
    #: The mode that the file is to have, if one is given.
    mode: int | None = None

    def onto(self, content: bytes | None) -> bytes | None:
        """What the edit makes of some other content."""
        if self.whole or content == self.before:
            return self.after
        if self.before == self.after:
            return content
        return replay(self.before or b"", self.after or b"", content or b"")


#: By path.
Edits = Mapping[str, Edit]
_NONE: Edits = MappingProxyType({})


class ConfigStore:
    """Reads the controller's copy of each file, and slurmdbd's of its own."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @property
    def slurm_user(self) -> str:
        return self.read().get("SlurmUser", "root")

    def read(
        self, file: str = MAIN, edits: Edits = _NONE, seen: dict[str, bytes | None] | None = None
    ) -> ConfigDraft:
        """A file with what it includes, empty if it is missing. ``seen`` collects their bytes."""

        def read(path: str) -> bytes:
            content = self.content(path, file, edits)
            if seen is not None:
                seen[path] = content
            if content is None:
                raise FileNotFoundError("No such file or directory")
            return content

        version = self._backend.build.version
        return ConfigDraft(self.path(file), read, missing_ok=True, version=version)

    def settings(self, edits: Edits = _NONE) -> Settings:
        return Settings.read(lambda file: self.read(file, edits))

    def content(self, path: str, file: str, edits: Edits) -> bytes | None:
        """The bytes of ``file``, or of a ``path`` that it includes."""
        if edit := edits.get(posixpath.normpath(path)):
            return edit.after
        return read_if_there(self.hosts(private=file == DBD_CONF)[0], path)

    def hosts(self, *, private: bool) -> Sequence[Host]:
        """Those that have a copy of a file."""
        return [self._backend.host_of(SLURMDBD)] if private else self._backend.config_hosts()

    def path(self, file: str) -> str:
        directory = self._backend.config_dir
        parts = file.split("/") if isinstance(file, str) and "\0" not in file else [""]
        if {"", ".", ".."}.intersection(parts):
            raise UsageError(f"Name a file inside {directory}, such as 'gres.conf', not {file!r}.")
        return str(directory / file)


def read_if_there(host: Host, path: str) -> bytes | None:
    try:
        return host.read(path)
    except FileNotFoundError:
        return None
