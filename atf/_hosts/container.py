"""A running container, reached through the docker or podman command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from atf._errors import AtfError, EnvironmentFailure, Unavailable
from atf._hosts.channel import Channel
from atf._hosts.shell import BASH
from atf._hosts.shell_host import ShellHost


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
            channel = Channel([*self._engine, "exec", *options, "--", self._container, *BASH])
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
