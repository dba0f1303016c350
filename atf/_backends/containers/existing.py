"""Attaching to containers that someone else runs: a Compose project, or a list of them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from atf._backends.attached.backend import AttachedBackend
from atf._backends.attached.fleet import Fleet, HostAddress
from atf._backends.base import IsOver, StateDirectory
from atf._backends.containers.engine import SERVICE_LABEL, Container, Engine
from atf._backends.containers.stoppable import StoppableContainer
from atf._backends.containers.sweeping import sweep_engine
from atf._backends.settings.model import Attached
from atf._errors import EnvironmentFailure
from atf._hosts.base import Host
from atf._hosts.local import LocalHost
from atf._hosts.side_by_side import where_reachable

_PROJECT_LABEL = "com.docker.compose.project"
_ONE_OFF_LABEL = "com.docker.compose.oneoff"
#: The likeliest first. Names decide, so that every run picks the same whatever is running.
_LOGIN_NAMES = ("login|submit|frontend", "ctld|controller|master|head")
#: Volumes there hold a service's own files, and are no place for a test's.
_SYSTEM_TREES = re.compile(r"/(etc|var|run|sys|proc|dev|usr|lib\w*|s?bin|root)(/.*)?")


class ExistingContainers(AttachedBackend):
    def __init__(self, settings: Attached) -> None:
        self._engine = Engine(settings.engine)
        super().__init__(settings, _Members(self._engine, settings))

    def state_directory(self, *, shared: bool) -> StateDirectory:
        """On this machine, since a container may end with its daemon."""
        return StateDirectory(LocalHost("this machine"), None, self._fleet.login.name)

    def sweep(self, dry_run: bool = False, is_over: IsOver | None = None) -> list[str]:
        return sweep_engine(self._engine, dry_run) + super().sweep(dry_run, is_over)


class _Members(Fleet):
    def __init__(self, engine: Engine, settings: Attached) -> None:
        super().__init__(settings.environment)
        self._engine = engine
        self._settings = settings
        self._members = self._list()
        try:
            self.login = self.named(settings.login or self._choose_login())
        except BaseException:
            self.close()
            raise

    def named(self, name: str) -> Host:
        """By a container's name, or that of a service which has one container."""
        exact = [each.name for each in self._members if each.name == name]
        service = [each.name for each in self._members if each.labels.get(SERVICE_LABEL) == name]
        if not exact and len(service) != 1:
            raise EnvironmentFailure(
                f"Cluster {self._settings.name} has no single container called {name}. "
                f"It has {', '.join(each.name for each in self._members)}."
            )
        return super().named((exact or service)[0])

    def find(self, place: HostAddress) -> Host | None:
        name = self._by_settings(place)
        if name is None:
            self._members = self._list()
            name = self._by_settings(place) or self._by_own_account(place)
        return self.named(name) if name else None

    def shared_candidates(self, home: Path) -> Sequence[Path]:
        login = next(each for each in self._members if each.name == self.login.name)
        others = {mount for each in self._members if each is not login for mount in each.mounts}
        mounts = [
            mount
            for mount in login.mounts
            if mount.writable and mount in others
            if mount.source == str(mount.destination)
            or not _SYSTEM_TREES.fullmatch(str(mount.destination))
        ]
        mounts.sort(key=lambda mount: (mount.source != str(mount.destination), mount.destination))
        return [mount.destination for mount in mounts]

    def _create(self, name: str) -> Host:
        found = next(each for each in self._members if each.name == name)
        return StoppableContainer(self._engine, found, self._environment, self._dismiss_stand_ins)

    def _dismiss_stand_ins(self) -> None:
        """Ours, and those of dead runs."""
        for host in list(self._hosts.values()):
            cast(StoppableContainer, host).dismiss_stand_in()
        sweep_engine(self._engine)

    def _list(self) -> list[Container]:
        settings, engine = self._settings, self._engine
        listed = engine.containers(settings.containers)
        if len(listed) < len(settings.containers):
            absent = [name for name in settings.containers if not engine.containers([name])]
            raise EnvironmentFailure(f"{engine} has no container {', '.join(absent)}.")
        if not settings.project:
            return listed
        found = engine.containers(
            engine.labelled("container", f"{_PROJECT_LABEL}={settings.project}")
        )
        members = [
            each
            for each in sorted(found, key=lambda each: each.name)
            if each.labels.get(_ONE_OFF_LABEL) != "True" and each.name not in settings.containers
        ]
        if not found:
            raise EnvironmentFailure(
                f"{engine} has no container of the Compose project {settings.project}. "
                "Bring it up, or check its name with `docker compose ls`."
            )
        return listed + members

    def _choose_login(self) -> str:
        if self._settings.containers:
            return self._members[0].name
        for pattern in _LOGIN_NAMES:
            for each in self._members:
                if re.search(pattern, each.labels.get(SERVICE_LABEL, each.name)):
                    return each.name
        for name, output in self._ask_all("command -v scontrol").items():
            if output:
                return name
        raise EnvironmentFailure(
            f"No running container of project {self._settings.project} has scontrol. "
            "Name the one that runs Slurm's commands as `login` in atf.yaml."
        )

    def _by_settings(self, place: HostAddress) -> str | None:
        names = {place.hostname, place.hostname.partition(".")[0], place.address}
        named = [each.name for each in self._members if names & each.hostnames]
        return named[0] if len(named) == 1 else None

    def _by_own_account(self, place: HostAddress) -> str | None:
        """An entry point may have set a host name that the engine does not know of."""
        for name, hostname in self._ask_all("uname -n").items():
            if hostname.partition(".")[0] == place.hostname.partition(".")[0]:
                return name
        # A stopped container's address goes to the next that starts, so it is the last resort.
        if all(each.is_on for each in self._members):
            for each in self._members:
                if place.address in each.addresses.values():
                    return each.name
        return None

    def _ask_all(self, command: str) -> dict[str, str]:
        """What each running container answers. One without bash, such as a database's, is mute."""
        running = [each.name for each in self._members if each.is_on]
        return where_reachable(lambda name: self.named(name).run(command).stdout.strip(), running)
