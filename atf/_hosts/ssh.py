"""A host that is reached over SSH."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from threading import Lock

from atf._errors import AtfError, EnvironmentFailure, Unavailable, UsageError
from atf._hosts.base import StrPath
from atf._hosts.shell import BASH, Channel
from atf._hosts.shell_host import ShellHost, quote
from atf._hosts.ssh_config import Hop, route
from atf._hosts.ssh_connection import Connection

#: Printed before a change of user, to tell that step's errors from what the login printed.
_SWITCHING = "atf: changing user"
# One compound command, so that bash has read all of it when the next bash takes over stdin.
# sudo resets the environment. What finds Slurm's commands and its cluster is carried across.
_BECOME = """
if [ "$(id -un)" != {user} ]; then
    echo {switching} >&2
    id -u -- {user} >/dev/null || exit
    if [ "$UID" = 0 ]; then set -- runuser -u {user} --; else {sudo}; fi
    exec "$@" env "PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin" \\
        ${{SLURM_CONF+"SLURM_CONF=$SLURM_CONF"}} \\
        ${{SLURM_CONF_SERVER+"SLURM_CONF_SERVER=$SLURM_CONF_SERVER"}} {bash}
fi"""


class SshHost(ShellHost):
    """``destination`` is what ssh would be given: ``[USER@]HOST[:PORT]`` or a config alias.

    The other arguments override the user's ssh config. ``ssh_config``, ``identity_file`` and
    ``known_hosts`` hold for jump hosts too. Nothing is read or connected before the first
    command. All commands share one connection, unless more run at once than sshd's MaxSessions.
    """

    def __init__(
        self,
        destination: str,
        *,
        user: str | None = None,
        port: int | None = None,
        ssh_config: StrPath | None = None,
        identity_file: StrPath | None = None,
        jump: str | None = None,
        check_host_keys: bool = True,
        known_hosts: StrPath | None = None,
        sudo: bool = True,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(destination, environment)
        self._destination = destination
        self._options = _options({"-l": user, "-p": port, "-J": jump})
        self._ssh_config = ssh_config
        self._identity_file = identity_file
        self._known_hosts = known_hosts
        self._check_host_keys = check_host_keys
        self._sudo = sudo
        self._connections: list[Connection] = []
        self._connections_lock = Lock()

    @cached_property
    def admin(self) -> str | None:  # type: ignore[override]
        """``root`` if we can become root, or else the login user."""
        try:
            self.run(["true"], user="root")
        except Unavailable:
            return None
        return "root"

    def close(self) -> None:
        super().close()
        with self._connections_lock:
            connections, self._connections = self._connections, []
        for connection in connections:
            connection.close()

    @cached_property
    def _route(self) -> list[Hop]:
        config = self._ssh_config and os.path.expanduser(self._ssh_config)
        hops = route(self._destination, self._options, _options({"-F": config}))
        for hop in hops:
            if self._identity_file:
                identity = _existing(self._identity_file, "identity file")
                hop.settings.setdefault("identityfile", []).insert(0, identity)
            if self._known_hosts:
                known = _existing(self._known_hosts, "known_hosts file")
                hop.settings["userknownhostsfile"] = [known]
        return hops

    def _open(self, user: str | None) -> tuple[Channel, str]:
        prelude = "" if user is None else self._become(user)
        return self._channel(), prelude

    def _channel(self) -> Channel:
        with self._connections_lock:
            for connection in list(self._connections):
                if connection.alive and (channel := connection.open_channel()):
                    return channel
                if not connection.alive:
                    connection.close()
                    self._connections.remove(connection)
            connection = Connection(
                self._route, check_host_keys=self._check_host_keys, timeout=self._link_timeout
            )
            if channel := connection.open_channel():
                self._connections.append(connection)
                return channel
        connection.close()
        raise EnvironmentFailure(f"{self.name} accepted the login, but opens no session.")

    def _become(self, user: str) -> str:
        if self._sudo:
            sudo = f"set -- sudo -n -H -u {quote(user)} --"
        else:
            sudo = "echo 'sudo is switched off for this host' >&2; exit"
        return _BECOME.format(
            user=quote(user), switching=_SWITCHING, sudo=sudo, bash=" ".join(BASH)
        )

    def _refusal(self, user: str | None, said: str) -> AtfError:
        _, switching, cause = said.rpartition(_SWITCHING)
        if not (switching and cause):
            return super()._refusal(user, said)
        return Unavailable(
            f"Cannot run commands as {user} on {self.name}: {cause.strip()}. "
            "That user must exist, and the login user needs sudo without a password or a terminal."
        )


def _options(values: Mapping[str, object]) -> list[str]:
    return [
        word for flag, value in values.items() if value is not None for word in (flag, str(value))
    ]


def _existing(path: StrPath, what: str) -> str:
    """The path as the value of a setting."""
    absolute = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(absolute):
        raise UsageError(f"The {what} {absolute} does not exist.")
    return absolute.replace("%", "%%")
