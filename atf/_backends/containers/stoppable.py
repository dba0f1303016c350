"""A container that can still be worked with while it is stopped."""

from __future__ import annotations

import os
import secrets
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from threading import RLock

from atf._backends.attached.fleet import SwitchedHost
from atf._backends.containers.engine import Container, Engine, owner_label
from atf._errors import EnvironmentFailure
from atf._hosts.base import Command, FileInfo, Process, Result, StrPath
from atf._hosts.container import ContainerHost
from atf._hosts.file_attributes import Attributes

#: Real seconds for a daemon to save its state before the engine kills it.
_STOP_GRACE = 30
_START_MUNGE = r"""
command -v munged >/dev/null || exit 0
munge --no-input >/dev/null 2>&1 && exit 0
owner=$(stat -c %u /etc/munge/munge.key) &&
    setpriv --reuid="$owner" --regid="$(id -g "$owner")" --clear-groups munged --force
"""


class StoppableContainer(ContainerHost, SwitchedHost):
    """While the container is stopped, commands run in a stand-in.

    The stand-in is a snapshot with the container's volumes and network, and with munged but no
    daemon of Slurm's. What file operations change outside the volumes is carried over.
    """

    def __init__(
        self,
        engine: Engine,
        found: Container,
        environment: Mapping[str, str],
        dismiss_all: Callable[[], None],
    ) -> None:
        super().__init__(engine.command, found.name, environment=environment)
        self._cli = engine
        self._found = found
        self._dismiss_all = dismiss_all
        self._switch_lock = RLock()
        self._stand_in: str | None = None
        self._to_repeat: list[Callable[[], object]] = []
        #: The device and inode of files, which are other ones in a snapshot.
        self._identities: dict[str, FileInfo] = {}

    def is_on(self) -> bool:
        with self._switch_lock:
            if not (found := self._cli.containers([self.name])):
                raise EnvironmentFailure(f"Container {self.name} no longer exists.")
            self._found = found[0]
            if self._found.is_on:
                self.dismiss_stand_in()
            return self._found.is_on

    def switch_on(self) -> Result:
        if not (result := self._start()).ok:
            self._dismiss_all()  # Another container's stand-in may have taken its address.
            result = self._start()
        return result

    def switch_off(self) -> None:
        self._cli.run("stop", "-t", str(_STOP_GRACE), "--", self.name)

    def signal_first_process(self, name: str) -> None:
        if not self._cli.attempt("kill", f"--signal={name}", "--", self.name).ok and self.is_on():
            raise EnvironmentFailure(f"{self._cli} cannot send {name} to container {self.name}.")

    def last_words(self) -> str:
        result = self._cli.attempt("logs", "--tail=20", "--", self.name)
        return result.stdout + result.stderr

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
        start = partial(
            super().spawn, command, user=user, cwd=cwd, env=env, input=input, timeout=timeout
        )
        if self._stand_in:
            self.is_on()  # Someone else may have started it.
        try:
            return start()
        except EnvironmentFailure:  # No shell came up, so the command was not sent.
            with self._switch_lock:
                if self.is_on():
                    raise
                if not self._stand_in:
                    self._call_stand_in()
        return start()

    def stat(self, path: StrPath) -> FileInfo | None:
        info, key = super().stat(path), os.fspath(path)
        if info and not self._stand_in:
            self._identities[key] = info
        elif info and (known := self._identities.get(key)) and not self._is_in_volume(path):
            return info._replace(device=known.device, inode=known.inode)
        return info

    def close(self) -> None:
        self.dismiss_stand_in()
        super().close()

    def dismiss_stand_in(self) -> None:
        """Remove the stand-in, if there is one. A later command makes another."""
        with self._switch_lock:
            if name := self._stand_in:
                self._stand_in, self._container = None, self.name
                super().close()
                self._cli.remove([name])
                self._cli.attempt("rmi", "--", name)

    def _start(self) -> Result:
        with self._switch_lock:
            self.dismiss_stand_in()
            result = self._cli.attempt("start", "--", self.name)
            while result.ok and self._to_repeat and self.is_on():
                self._to_repeat.pop(0)()
            return result

    def operate_on(
        self, verb: str, script: str, path: StrPath, *arguments: str, input: bytes | None = None
    ) -> Result:
        operation = partial(super().operate_on, verb, script, path, *arguments, input=input)
        result = operation()
        if self._carries_over(path) and verb in ("write", "create", "remove"):
            if verb == "write":
                self._copy_in(path)
            else:
                self._to_repeat.append(operation)
        return result

    def recreate(self, path: StrPath, data: bytes, was: Attributes) -> None:
        super().recreate(path, data, was)
        if self._carries_over(path):
            self._copy_in(path)

    def _carries_over(self, path: StrPath) -> bool:
        return bool(self._stand_in) and not self._is_in_volume(path)

    def _is_in_volume(self, path: StrPath) -> bool:
        return any(Path(path).is_relative_to(mount.destination) for mount in self._found.mounts)

    def _copy_in(self, path: StrPath) -> None:
        """The daemon must find the file when it starts. Its attributes follow afterwards."""
        data, was = self.read(path), self.attributes(path)
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "file")).write_bytes(data)
            copy.chmod(was.mode | 0o400)
            self._cli.attempt("cp", "--", str(copy), f"{self.name}:{os.fspath(path)}")
        self._to_repeat.append(partial(super().recreate, path, data, was))
        self._to_repeat.append(partial(self.write, path, data, modified=was.modified))

    def _call_stand_in(self) -> None:
        name = f"atf-stand-in-{secrets.token_hex(6)}"
        self._stand_in = self._container = name
        try:
            self._cli.run("commit", f"--change=LABEL {owner_label()}", "--", self.name, name)
            options = [f"--volumes-from={self.name}", "--entrypoint=sleep", "--no-healthcheck"]
            options += [f"--network={network}" for network in list(self._found.addresses)[:1]]
            options += [f"--add-host={entry}" for entry in self._found.extra_hosts]
            # Or Compose would count it among the project's containers.
            options += ["--label=com.docker.compose.project="]
            self._cli.launch(name, options, name, "infinity")
            self.run(_START_MUNGE, user="root", cwd="/")
        except BaseException:
            self.dismiss_stand_in()
            raise
