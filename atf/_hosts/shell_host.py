"""A host that is reached through a pool of far-side shells."""

from __future__ import annotations

import os
import re
from abc import abstractmethod
from collections.abc import Mapping
from threading import Lock

from atf._errors import AtfError, UsageError
from atf._hosts.base import (
    Command,
    Host,
    HostUnreachable,
    Process,
    Result,
    StrPath,
    argv,
    command_line,
)
from atf._hosts.channel import Channel
from atf._hosts.shell import LinkLost, Shell, ShellProcess

#: Real seconds of silence after which a link counts as lost.
LINK_TIMEOUT = 15.0
#: Fewer than the ten channels that sshd allows one connection.
_MAX_IDLE = 6
#: The far side holds a command's input in memory.
_MAX_INPUT_MIB = 128
_NEEDS_ESCAPE = re.compile(rb"[^ -~]|['\\]")
_EXPORTABLE = re.compile(r"(?!(E?UID|PPID|SHELLOPTS|BASHOPTS)$)[A-Za-z_][A-Za-z0-9_]*")


class ShellHost(Host):
    """Keeps a shell per user and concurrent command, so logins and sudo are paid for once.

    A shell must answer before it is given a command. One that does not is replaced, which is the
    only retry there is: a command is sent once.
    """

    def __init__(self, name: str, environment: Mapping[str, str] | None) -> None:
        self.name = name
        #: Variables for every command of every user. ``PATH`` goes in front of the far side's.
        self.environment = dict(environment or {})
        self._link_timeout = LINK_TIMEOUT
        self._pool_lock = Lock()
        self._idle: list[tuple[str | None, Shell]] = []
        self._shells: set[Shell] = set()

    @abstractmethod
    def _open(self, user: str | None) -> tuple[Channel, str]:
        """A new channel, and any bash text that it needs in order to become ``user``."""

    @property
    def is_busy(self) -> bool:
        """Whether a command is running."""
        with self._pool_lock:
            return any(not each.lost for each in self._shells - {shell for _, shell in self._idle})

    def _on_use(self) -> None:
        """Called before each command."""

    def _refusal(self, user: str | None, said: str) -> AtfError:
        """The error for a new shell that did not come up."""
        whose = f" for user {user}" if user else ""
        return HostUnreachable(self.name, f"bash did not start{whose}: {said}")

    def spawn(
        self,
        command: Command,
        *,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: bytes | None = None,
        timeout: float | None = None,
    ) -> Process:
        """Start a command. The far side kills it after ``timeout``, even if the link is gone."""
        if len(input or b"") > _MAX_INPUT_MIB << 20:
            raise UsageError(
                f"At most {_MAX_INPUT_MIB} MiB can be sent to {self.name} at once. "
                "Put larger data in a shared directory."
            )
        script = _script(command, cwd, self.environment, env or {})
        self._on_use()
        shell = self._reuse(user) or self._create(user)
        process = ShellProcess(
            shell, command_line(command), timeout, on_end=lambda: self._give_back(user, shell)
        )
        shell.start(process, script, input or b"")
        return process

    def run(
        self,
        command: Command,
        *,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: bytes | None = None,
        timeout: float | None = 60,
    ) -> Result:
        # The deadline travels with the command, so there is no moment at which it has none.
        return self.spawn(command, user=user, cwd=cwd, env=env, input=input, timeout=timeout).wait()

    def close(self) -> None:
        """End all shells and the commands in them. A later command connects anew."""
        with self._pool_lock:
            shells, self._shells, self._idle = self._shells, set(), []
        for shell in shells:
            shell.close()

    def _reuse(self, user: str | None) -> Shell | None:
        with self._pool_lock:
            entry = next((entry for entry in reversed(self._idle) if entry[0] == user), None)
            if entry is None:
                return None
            self._idle.remove(entry)
        try:
            self._greet(entry[1])
        except LinkLost:
            self._trim(keep=0)  # The others went the same way, and each may take long to tell.
            return None
        return entry[1]

    def _create(self, user: str | None) -> Shell:
        self._trim(keep=_MAX_IDLE)
        channel, prelude = self._open(user)
        shell = Shell(channel, self.name, self._link_timeout, prelude)
        with self._pool_lock:
            self._shells = {shell, *(other for other in self._shells if not other.lost)}
        try:
            self._greet(shell)
        except LinkLost as loss:
            raise self._refusal(user, loss.cause) from None
        return shell

    def _greet(self, shell: Shell) -> None:
        try:
            shell.greet()
        except BaseException:
            self._discard(shell)
            raise

    def _give_back(self, user: str | None, shell: Shell) -> None:
        with self._pool_lock:
            if shell not in self._shells:
                return
            if sum(owner == user for owner, _ in self._idle) < _MAX_IDLE:
                self._idle.append((user, shell))
                return
        self._discard(shell)

    def _trim(self, keep: int) -> None:
        with self._pool_lock:
            surplus = max(len(self._idle) - keep, 0)
            oldest, self._idle = self._idle[:surplus], self._idle[surplus:]
        for _, shell in oldest:
            self._discard(shell)

    def _discard(self, shell: Shell) -> None:
        with self._pool_lock:
            self._shells.discard(shell)
        shell.close()


def quote(text: StrPath) -> str:
    """One word of bash that stands for ``text``, in ASCII so that no locale can misread it."""
    raw = os.fsencode(text)
    if b"\0" in raw:
        raise UsageError(f"A command, path or variable cannot hold a NUL character: {text!r}")
    return "$'" + _NEEDS_ESCAPE.sub(lambda match: b"\\x%02x" % match[0][0], raw).decode() + "'"


def _script(
    command: Command, cwd: StrPath | None, defaults: Mapping[str, str], env: Mapping[str, str]
) -> str:
    """Bash text that prepares a subshell for the command, and leaves its words in ``$@``."""
    lines = [] if cwd is None else [f"CDPATH= cd -P -- {quote(cwd)} || exit 125"]
    unusual = []  # Names that a process may have in its environment but bash cannot export.
    for name, value in {**defaults, **env}.items():
        if name == "PATH" and name not in env:
            lines.append(f'export PATH={quote(value)}:"$PATH"')
        elif _EXPORTABLE.fullmatch(name):
            lines.append(f"export {name}={quote(value)}")
        else:
            unusual.append(f"{name}={value}")
    words = ["/usr/bin/env", "--", *unusual, *argv(command)] if unusual else argv(command)
    return "\n".join([*lines, "set -- " + " ".join(map(quote, words))])
