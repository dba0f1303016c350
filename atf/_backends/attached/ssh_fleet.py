"""Machines that are reached by SSH, from a login host that may be this one."""

from __future__ import annotations

from functools import cached_property

from atf._backends.attached.fleet import Fleet, Place
from atf._backends.attached.login import ThisMachine
from atf._backends.settings.model import Attached
from atf._hosts.base import Host
from atf._hosts.ssh_config import Hop, route


class SshFleet(Fleet):
    def __init__(self, settings: Attached) -> None:
        super().__init__(settings.environment)
        self._settings = settings
        self.login = self.named(settings.login or "localhost")

    def find(self, place: Place) -> Host:
        return self.named(place.hostname)

    def _create(self, name: str) -> Host:
        settings, options = self._settings, self._settings.ssh
        if name == "localhost" and not settings.login:
            return ThisMachine(self._environment, sudo=settings.sudo, user=settings.test_user)
        from atf._hosts.ssh import SshHost

        if name == settings.login:
            user, port, jump = options.user, options.port, options.jump
        else:
            port, (user, jump) = None, self._way_to(name)
        return SshHost(
            name,
            user=None if "@" in name else user,
            port=port,
            jump=jump,
            ssh_config=options.config,
            identity_file=options.identity_file,
            known_hosts=options.known_hosts,
            check_host_keys=options.check_host_keys,
            sudo=settings.sudo,
            environment=self._environment,
        )

    def _way_to(self, name: str) -> tuple[str | None, str | None]:
        """Slurm's names belong to the cluster's own network, so the way is through its door."""
        options = self._settings.ssh
        if not self._settings.login:
            return options.user, options.jump
        *jumps, hop = route(name, [], self._config_option)
        bare = name.rpartition("@")[2].partition(":")[0].lower()
        has_way = bool(jumps or hop.get("proxycommand")) or hop.get("hostname") != bare
        user = options.user or (None if has_way else self._login_route[-1].get("user"))
        if options.via_login or (options.via_login is None and not has_way):
            return user, ",".join(map(_as_jump, self._login_route))
        return user, None if has_way else options.jump

    @cached_property
    def _login_route(self) -> list[Hop]:
        login, options = str(self._settings.login), self._settings.ssh
        given = {"-l": None if "@" in login else options.user, "-p": options.port}
        given["-J"] = options.jump
        words = [word for flag, value in given.items() if value for word in (flag, str(value))]
        return route(login, words, self._config_option)

    @property
    def _config_option(self) -> list[str]:
        config = self._settings.ssh.config
        return ["-F", str(config)] if config else []


def _as_jump(hop: Hop) -> str:
    name = hop.get("host") or hop.destination.rpartition("@")[2].partition(":")[0]
    return f"{hop.get('user')}@{f'[{name}]' if ':' in name else name}:{hop.get('port')}"
