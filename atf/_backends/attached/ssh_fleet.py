"""Machines that are reached by SSH, from a login host that may be this one."""

from __future__ import annotations

from atf._backends.attached.fleet import Fleet, HostAddress
from atf._backends.attached.login import ThisMachine
from atf._backends.settings.model import Attached
from atf._hosts.base import Host
from atf._hosts.ssh import SshHost


class SshFleet(Fleet):
    def __init__(self, settings: Attached) -> None:
        super().__init__(settings.environment)
        self._settings = settings
        self.login = self.named(settings.login or "localhost")

    def find(self, place: HostAddress) -> Host:
        return self.named(place.hostname)

    def _create(self, name: str) -> Host:
        settings, options = self._settings, self._settings.ssh
        if name == "localhost" and not settings.login:
            return ThisMachine(self._environment, sudo=settings.sudo, user=settings.test_user)
        if name == settings.login:
            return self._host(name, options.user, port=options.port, jump=options.jump)
        if not isinstance(self.login, SshHost):
            return self._host(name, options.user, jump=options.jump)
        # Slurm's names belong to the cluster's own network, so the way is through its door.
        has_way = self._host(name, None).route.is_stated
        user = options.user or (None if has_way else self.login.route.settings["user"])
        if options.via_login or (options.via_login is None and not has_way):
            return self._host(name, user, via=self.login)
        return self._host(name, user, jump=None if has_way else options.jump)

    def _host(
        self,
        name: str,
        user: str | None,
        *,
        port: int | None = None,
        jump: str | None = None,
        via: SshHost | None = None,
    ) -> SshHost:
        options = self._settings.ssh
        return SshHost(
            name,
            user=None if "@" in name else user,
            port=port,
            jump=jump,
            via=via,
            ssh_config=options.config,
            identity_file=options.identity_file,
            known_hosts=options.known_hosts,
            check_host_keys=options.check_host_keys,
            sudo=self._settings.sudo,
            environment=self._environment,
        )
