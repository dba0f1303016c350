"""``ClusterHost``: commands and files on one host of a cluster."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from os import fspath

from atf._backends.base import Consent
from atf._cluster.control.guard import Guard
from atf._cluster.control.host_files import HostFiles, checked_mode
from atf._cluster.core.session import Session
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.node import Node
from atf._cluster.read.queries import Queries
from atf._errors import UsageError
from atf._hosts.base import Command, Result, StrPath


class ClusterHost:
    """A node, the controller's host or the login host. Files are read and written as root."""

    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        queries: Queries,
        guard: Guard,
        files: HostFiles,
        name: str | Node | None,
    ) -> None:
        self._session = session
        self._store = store
        self._guard = guard
        self._files = files
        self._name = None if name is None else str(name)
        self._host = queries.host(name)

    def __repr__(self) -> str:
        return f"<ClusterHost {self._name or 'for logins'}>"

    def run(
        self,
        command: Command,
        *,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: str | None = None,
        timeout: float | None = 60,
        check: bool = True,
    ) -> Result:
        """As ``Cluster.run``. Whatever the command changes is not undone."""
        result = self._session.run(
            command,
            host=self._host,
            user=user,
            cwd=cwd,
            env=env,
            input=input,
            timeout=timeout,
            where=self._name,
        )
        return result.check() if check else result

    def read(self, path: StrPath) -> str:
        """The text of a file. Raises ``FileNotFoundError`` if there is none."""
        return self._host.read(_absolute(path)).decode(errors="surrogateescape")

    def write(self, path: StrPath, text: str, *, mode: int | None = None) -> None:
        """Create or replace a file, and any folders above it, until the scope ends.

        Without ``mode``, a new file gets 0o644 and an old one keeps its own. No daemon is told.
        """
        path, mode = _absolute(path), checked_mode(mode)
        if not isinstance(text, str):
            raise UsageError(f"The content of {path} must be text, not {type(text).__name__}.")
        self._session.permit(Consent.MODIFY, f"Writing {path}")
        self._guard.check_write(self._store.settings(), self._host, path)
        self._files.write(self._name or "", path, text.encode(errors="surrogateescape"), mode)


def _absolute(path: StrPath) -> str:
    if not (text := fspath(path)).startswith("/") or "\0" in text:
        raise UsageError(f"Name a file by its full path, not by {text!r}.")
    return posixpath.normpath(text)
