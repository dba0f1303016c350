"""``Session``: one run's way of acting on a cluster."""

from __future__ import annotations

from collections.abc import Mapping
from os import fspath

from atf._backends.base import Backend, Consent
from atf._cluster.core.events import Events
from atf._cluster.core.history import CommandHistory
from atf._cluster.core.undo import UndoStack
from atf._errors import UsageError
from atf._formats.version import Version
from atf._hosts.base import Command, Host, Process, Result, StrPath, command_line


class Session:
    """Runs commands, remembers them, and knows what the cluster's owner allows.

    Commands run on the login host unless given another ``host``.
    """

    def __init__(self, backend: Backend, undo: UndoStack) -> None:
        self.backend = backend
        self.clock = backend.clock
        self.undo = undo
        self.events = Events(self.clock)
        self.history = CommandHistory()

    @property
    def version(self) -> Version:
        return self.backend.build.version

    @property
    def is_shared(self) -> bool:
        """Whether the cluster has other people, whose jobs and settings must come to no harm."""
        return self.backend.consent < Consent.DISPOSABLE

    def permit(self, needed: Consent, action: str) -> None:
        """Raise ``Unavailable`` unless the cluster's owner allows ``action``."""
        self.backend.require_consent(needed, action)
        self.undo.confirm()

    def has_caused(self, node: str, reason: str | None) -> bool:
        """Whether the run gave a node its reason, or has a change in force that leads to it."""
        changes = self.undo.in_force.values()
        is_effect = any(change.explains(node, reason) for change in changes)
        return is_effect or self.history.gave_reason(node, reason)

    def announce(
        self, command: Command, input: str | None = None, host: Host | None = None
    ) -> None:
        """Note a command that is about to run. A run that has lost its lock runs none."""
        if not self.backend.throwaway:
            self.undo.confirm()
            self.history.note_command(command_line(command), input, host or self.backend.login)

    def spawn(
        self,
        command: Command,
        *,
        host: Host | None = None,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: str | None = None,
    ) -> Process:
        """Start a command, and leave it to the caller."""
        self.announce(command, input, host)
        data = None if input is None else input.encode(errors="surrogateescape")
        return (host or self.backend.login).spawn(command, user=user, cwd=cwd, env=env, input=data)

    def run(
        self,
        command: Command,
        *,
        host: Host | None = None,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: str | None = None,
        timeout: float | None = 60,
        where: str | None = None,
    ) -> Result:
        """Run a command to its end, whatever its status. ``where`` is the test's name for the host.

        Raises ``UsageError`` if it could not begin, for want of the user or the directory.
        """
        process = self.spawn(command, host=host, user=user, cwd=cwd, env=env, input=input)
        result = process.wait(timeout)
        self.history.note_result(result)
        self.events.ran(result, user, where, input, env)
        self.explain(result, host=host, user=user, cwd=cwd)
        return result

    def admin(self, *words: str, check: bool = True) -> Result:
        """Run one of Slurm's clients with an administrator's rights."""
        result = self.run(words, user=self.backend.login.admin, cwd="/")
        return result.check() if check else result

    def explain(
        self, result: Result, *, host: Host | None, user: str | None, cwd: StrPath | None
    ) -> None:
        """Raise ``UsageError`` if a command failed because its user or directory does not exist."""
        if result.ok or result.timed_out or result.stdout_bytes:
            return
        host = host or self.backend.login
        known = user in (None, host.admin, self.backend.test_user) or user in self.backend.own_users
        if not known and not host.run(["id", "--", str(user)], cwd="/").ok:
            raise UsageError(f"There is no user {user!r} on {host.name}.")
        directory = "/" if cwd is None else fspath(cwd)
        is_blamed = directory != "/" and directory in result.stderr
        if is_blamed and not host.run(["test", "-d", directory], user=host.admin).ok:
            raise UsageError(f"There is no directory {directory} on {host.name} to run in.")
