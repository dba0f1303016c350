"""The process objects that ``run_command(background=True)`` hands out."""

from __future__ import annotations

import fcntl
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from atf._clock import Clock
from atf._hosts.base import Host, Process, argv
from atf._hosts.local import LocalHost
from atf._hosts.processes import family_of
from atf._hosts.signals import signal_reset
from atf._wait import polls

_PIPE_BYTES = 2**20


class LocalPopen(subprocess.Popen[str]):
    """A ``Popen`` that can signal its command even when that runs as another user."""

    def __init__(self, host: LocalHost, arguments: list[str], input: str | None) -> None:
        self._host = host
        with tempfile.TemporaryFile() as stdin:
            stdin.write((input or "").encode())
            stdin.seek(0)
            super().__init__(
                arguments,
                stdin=subprocess.PIPE if input is None else stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
                start_new_session=True,
                preexec_fn=signal_reset(),
            )
        for stream in filter(None, (self.stdout, self.stderr)):
            os.fchmod(stream.fileno(), 0o666)  # Or another user could not open /dev/stdout.
            with suppress(OSError):  # The test owns these pipes, so we cannot drain them.
                fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def send_signal(self, sig: int) -> None:
        try:
            super().send_signal(sig)
        except PermissionError:
            self._signal_as_admin(sig, [self.pid])

    def discard(self) -> None:
        """End the command with all that it started, and release its pipes."""
        if self.poll() is None:
            with suppress(PermissionError, ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            if survivors := family_of(self.pid):
                self._signal_as_admin(signal.SIGKILL, survivors)
        self.__exit__(None, None, None)

    def _signal_as_admin(self, number: int, pids: list[int]) -> None:
        kill = ["sh", "-c", 'kill -"$0" "$@"', str(int(number)), *map(str, pids)]
        self._host.run(kill, user=self._host.admin, cwd="/")


class RemotePopen:
    """The methods of ``Popen`` that need no pipe, for a command on another machine."""

    def __init__(self, command: str, process: Process) -> None:
        self.args = command
        self._process = process

    @property
    def returncode(self) -> int | None:
        return self._process.poll()

    def poll(self) -> int | None:
        return self._process.poll()

    def wait(self, timeout: float | None = None) -> int:
        if timeout is None:
            return self._process.wait().exit_code
        if all(self.poll() is None for _ in polls(Clock(), timeout)):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.wait()

    def communicate(self, *, timeout: float | None = None) -> tuple[str, str]:
        self.wait(timeout)
        result = self._process.wait()
        return result.stdout, result.stderr

    def send_signal(self, sig: int) -> None:
        self._process.signal(sig)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def discard(self) -> None:
        """End the command with all that it started."""
        self._process.wait(0)


def popen(
    host: Host, command: str, *, user: str | None, cwd: Path, env: dict[str, str], input: str | None
) -> LocalPopen | RemotePopen:
    """Start a command, and return something to wait for it with."""
    if isinstance(host, LocalHost):
        return LocalPopen(host, host.launcher(user=user, cwd=cwd, env=env) + argv(command), input)
    data = None if input is None else input.encode()
    return RemotePopen(command, host.spawn(command, user=user, cwd=cwd, env=env, input=data))
