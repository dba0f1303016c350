"""The hosts on which a test's commands run."""

from __future__ import annotations

import os
import pwd
import shutil
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from pathlib import Path

from atf._backends.base import ClientRoute, Sharing
from atf._errors import Unavailable
from atf._hosts.base import Command, Host, Process, Result, StrPath
from atf._hosts.environment import LOCATORS, TOKEN, without_slurm_variables
from atf._hosts.local import LocalHost, memory_file

# Everyone can see a command line, and sudo logs it. So the token is in a file that lives in our
# memory, which is opened while we are ourselves or root, and read once the user has been changed.
_OPEN_TOKEN = ["bash", "-pc", 'exec "$@" 9<"$0"']
_READ_TOKEN = ["/bin/bash", "-pc", f'read -ru9 {TOKEN}; export {TOKEN}; exec -- "$@" 9<&-', "bash"]


class ThisMachine(LocalHost):
    """The login node that we run on, less the Slurm variables that we were started with."""

    def __init__(self, environment: Mapping[str, str], *, sudo: bool, user: str | None) -> None:
        super().__init__("localhost", environment)
        self._sudo = sudo
        self._default_user = user
        harmless = {*without_slurm_variables(os.environ), *LOCATORS, TOKEN}
        self._inherited = {name: os.environ[name] for name in os.environ.keys() - harmless}

    @cached_property
    def admin(self) -> str | None:  # type: ignore[override]
        """``root`` if we can become root."""
        if os.geteuid() == 0 or (self._sudo and LocalHost().run(["true"], user="root").ok):
            return "root"
        return None

    def launcher(
        self,
        *,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
    ) -> list[str]:
        if "PATH" in self.environment:
            env = {"PATH": ":".join([self.environment["PATH"], *os.get_exec_path()]), **(env or {})}
        # A variable that a test has set since is meant to count.
        stale = [name for name, value in self._inherited.items() if os.getenv(name) == value]
        prefix = ["env", *(f"--unset={name}" for name in stale), "--"] if stale else []
        user, variables = user or self._default_user, {**self.environment, **(env or {})}
        switch = [] if user is None else self._switch_to(user)
        token = variables.pop(TOKEN, None if user is None else os.getenv(TOKEN))
        setting = self._env_command(user, cwd, variables)
        if token is None:
            return prefix + switch + setting
        if user and switch:
            prefix += self._switch_to("root")
            switch = [
                shutil.which("runuser", path="/usr/sbin:/sbin") or "runuser",
                "-u",
                user,
                "--",
            ]
        return [
            *prefix,
            *_OPEN_TOKEN,
            _file_holding(token, os.getpid()),
            *switch,
            *setting,
            *_READ_TOKEN,
        ]

    def client_route(self) -> ClientRoute:
        if self._default_user not in (None, pwd.getpwuid(os.geteuid()).pw_name):
            raise Unavailable(
                f"Needs to run as the cluster's test_user, {self._default_user}, whose files "
                "Slurm's clients must see."
            )
        stale = [name for name, value in self._inherited.items() if os.getenv(name) == value]
        return ClientRoute(stale=stale, variables=self.environment)

    def _switch_to(self, user: str) -> list[str]:
        switch = super()._switch_to(user)
        if switch and self.admin is None:
            raise Unavailable(
                f"Cannot run commands as {user} on this machine. That needs root, or sudo "
                "without a password."
            )
        return switch


@cache
def _file_holding(text: str, pid: int) -> str:
    descriptor = memory_file("token")
    os.write(descriptor, os.fsencode(text))
    return f"/proc/{pid}/fd/{descriptor}"


class RemoteLogin(Host):
    """Another machine, on which commands run as the test user and in the test's directory."""

    def __init__(self, host: Host, user: str | None, sharing: Callable[[], Sharing | None]) -> None:
        self.name = host.name
        self._host = host
        self._user = user
        self._sharing = sharing

    @property
    def admin(self) -> str | None:  # type: ignore[override]
        return self._host.admin

    def retry(self) -> None:
        self._host.retry()

    def spawn(
        self,
        command: Command,
        *,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: bytes | None = None,
    ) -> Process:
        place = self._directory(cwd)
        return self._host.spawn(command, user=user or self._user, cwd=place, env=env, input=input)

    def operate_on(
        self, verb: str, script: str, path: StrPath, *arguments: str, input: bytes | None = None
    ) -> Result:
        place = self._directory(path) or path
        return self._host.operate_on(verb, script, place, *arguments, input=input)

    def _directory(self, cwd: StrPath | None) -> StrPath | None:
        shared = (sharing := self._sharing()) and sharing.directory
        if not shared or (cwd is not None and os.path.isabs(cwd)):
            return cwd
        try:
            here = Path.cwd()
        except FileNotFoundError:
            here = shared
        return (here if here.is_relative_to(shared) else shared) / (cwd or "")
