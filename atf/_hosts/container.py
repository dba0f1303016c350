"""A running container, reached through the docker or podman command."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, cast

from atf._errors import AtfError, EnvironmentFailure, Unavailable
from atf._hosts.shell import BASH, CHUNK, Channel
from atf._hosts.shell_host import ShellHost

#: Real seconds for the engine's client to notice that its shell has ended.
_EXIT_GRACE = 5.0


class ContainerHost(ShellHost):
    """``engine`` is the command with its global options, such as ``["podman", "--remote"]``.

    Commands run as ``default_user``, or else as the container's own user.
    """

    def __init__(
        self,
        engine: Sequence[str],
        container: str,
        *,
        default_user: str | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(container, environment)
        self._engine = list(engine)
        self._container = container
        self._default_user = default_user

    def _open(self, user: str | None) -> tuple[Channel, str]:
        user = user or self._default_user
        options = ["--interactive", *([f"--user={user}"] if user else [])]
        try:
            channel = _ClientChannel(
                [*self._engine, "exec", *options, "--", self._container, *BASH]
            )
        except OSError as error:
            raise EnvironmentFailure(
                f"Cannot run {self._engine[0]} to reach container {self._container}: "
                f"{error.strerror}. Install it, or name another engine."
            ) from None
        # An image's ENV HOME would otherwise hold for every user.
        return channel, "HOME=$(unset HOME; echo ~); export HOME" if user else ""

    def _refusal(self, user: str | None, said: str) -> AtfError:
        if "unable to find user" in said:  # The words of both engines.
            return Unavailable(f"{self.name} has no user {user or self._default_user}.")
        return super()._refusal(user, said)


class _ClientChannel:
    """The pipes of a local process."""

    def __init__(self, command: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        # In a session of its own, it outlives Ctrl-C and can still carry the clean-up.
        self._client = client = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True
        )
        self._stdin = cast(IO[bytes], client.stdin)
        self._streams = cast(list[IO[bytes]], [client.stdout, client.stderr])

    def send(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._stdin.fileno(), data) :]

    def receive(self, stream: int) -> bytes:
        data = self._streams[stream].read(CHUNK)
        if not data:
            self._streams[stream].close()
        return data

    def close(self) -> None:
        self._stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._client.wait(_EXIT_GRACE)
        self.abort()
        self._client.wait()

    def abort(self) -> None:
        self._client.kill()
