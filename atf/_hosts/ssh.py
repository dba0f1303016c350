"""A host that is reached over SSH."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from threading import Lock
from weakref import WeakKeyDictionary

from atf._errors import AtfError, Unavailable
from atf._hosts import openssh
from atf._hosts.base import HostUnreachable, StrPath
from atf._hosts.channel import Channel
from atf._hosts.environment import LOCATORS, TOKEN
from atf._hosts.shell import BASH
from atf._hosts.shell_host import ShellHost, quote

#: Real seconds from the start of a new attempt at an unreachable host that commands wait for it.
_GLANCE = 2.0
#: Each connection holds several processes and descriptors, of which we may have 1,024.
_MOST_CONNECTED = 48
#: The hosts that have been used, the most recent last.
_recent: WeakKeyDictionary[SshHost, None] = WeakKeyDictionary()
_recent_lock = Lock()

#: Printed before a change of user, to tell that step's errors from what the login printed.
_SWITCHING = "atf: changing user"
# One compound command, so that bash has read all of it when the next bash takes over stdin.
# sudo resets the environment. What finds Slurm's commands and its cluster is carried across: the
# token by way of stdin, since everyone can see a command line, and sudo logs it.
_BECOME = """
if [ "$(id -un)" != {user} ]; then
    echo {switching} >&2
    id -u -- {user} >/dev/null || exit
    if [ "$UID" = 0 ]; then set -- runuser -u {user} --; else {sudo}; fi
    set -- "$@" env "PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin"
    for atf_name in {locators}; do set -- "$@" ${{!atf_name+"$atf_name=${{!atf_name}}"}}; done
    [ -z "${{{token}+set}}" ] || exec < <(exec 2>&-; declare -p {token}; exec cat)
    exec "$@" {bash}
fi"""


class SshHost(ShellHost):
    """``destination`` is what ssh would be given: ``[USER@]HOST[:PORT]`` or a config alias.

    The other arguments override the user's ssh config. ``ssh_config``, ``identity_file`` and
    ``known_hosts`` hold for jump hosts too. ``via`` is a jump host whose login is shared. Nothing
    is read or connected before the first command. All commands share one connection, unless more
    run at once than sshd's MaxSessions.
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
        via: SshHost | None = None,
        check_host_keys: bool = True,
        known_hosts: StrPath | None = None,
        sudo: bool = True,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(destination, environment)
        self._options = [] if user is None else ["-l", user]
        self._options += [] if port is None else ["-p", str(port)]
        self._options += [] if jump is None else ["-o", f"ProxyJump={jump}"]
        self._options += ["-o", "ProxyJump=none"] if via else []
        self._trust = openssh.Trust(ssh_config, identity_file, known_hosts, check_host_keys)
        self._via = via
        self._sudo = sudo
        self._is_door = False
        self._login_lock = Lock()
        self._login: openssh.Login | None = None
        #: Why the attempt before that one failed, if it did.
        self._failure: str | None = None

    @cached_property
    def admin(self) -> str | None:  # type: ignore[override]
        """``root`` if we can become root, or else the login user."""
        try:
            self.run(["true"], user="root")
        except Unavailable:
            return None
        return "root"

    @cached_property
    def route(self) -> openssh.Route:
        """What ssh makes of the arguments and the user's config, with ``via`` left out."""
        return openssh.route(self.name, self._options, self._trust, self._link_timeout)

    def retry(self) -> None:
        with self._login_lock:
            if self._login and not self._login.wait(0):
                self._login.close()
                self._login = None
            self._failure = None
        if self._via:
            self._via.retry()

    def close(self) -> None:
        super().close()
        with self._login_lock:
            login, self._login, self._failure = self._login, None, None
        if login:
            login.close()

    def proxy_options(self) -> list[str]:
        """The options with which another ssh goes through this host's login."""
        self._is_door = True
        return self._log_in().route.proxy_options()

    def _on_use(self) -> None:
        """Hang up on the hosts that have been idle the longest."""
        with _recent_lock:
            _recent.pop(self, None)
            _recent[self] = None
            for host in list(_recent)[:-_MOST_CONNECTED]:
                if host.hang_up_if_idle():
                    del _recent[host]

    def hang_up_if_idle(self) -> bool:
        """Give up the connection, unless commands or other hosts need it. Returns whether idle."""
        if self._is_door or self.is_busy:
            return False
        if self._login and self._login.wait(0):  # A failure is worth remembering.
            self.close()
        return True

    def _open(self, user: str | None) -> tuple[Channel, str]:
        login = self._log_in()
        command = [*login.route.command(), "exec", *BASH]
        channel = Channel(command, openssh.environment(), on_silence=login.close)
        return channel, "" if user is None else self._become(user)

    def _log_in(self) -> openssh.Login:
        """Only the first failure is waited for. After it, attempts go on in the background."""
        with self._login_lock:
            if not self._login or self._login.is_over():
                route = self._whole_route()
                if self._login:
                    self._failure = self._login.failure
                    self._login.close()
                self._login = openssh.Login(route, self._link_timeout)
            login, earlier = self._login, self._failure
        if login.wait(_GLANCE if earlier else None):
            return login
        raise HostUnreachable(self.name, login.failure or earlier or "the connection was closed.")

    def _whole_route(self) -> openssh.Route:
        try:
            return self.route.preceded_by(self._via.proxy_options() if self._via else [])
        except HostUnreachable as error:
            raise HostUnreachable(self.name, f"it lies behind {error.host}. {error}") from None

    def _become(self, user: str) -> str:
        if self._sudo:
            sudo = f"set -- sudo -n -H -u {quote(user)} --"
        else:
            sudo = "echo 'sudo is switched off for this host' >&2; exit"
        return _BECOME.format(
            user=quote(user),
            switching=_SWITCHING,
            sudo=sudo,
            locators=" ".join(LOCATORS),
            token=TOKEN,
            bash=" ".join(BASH),
        )

    def _refusal(self, user: str | None, said: str) -> AtfError:
        _, switching, cause = said.rpartition(_SWITCHING)
        if not (switching and cause):
            return super()._refusal(user, said)
        return Unavailable(
            f"Cannot run commands as {user} on {self.name}: {cause.strip()}. "
            "That user must exist, and the login user needs sudo without a password or a terminal."
        )
