"""The machine that this process runs on."""

from __future__ import annotations

import ctypes
import os
import pwd
import select
import signal
import subprocess
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from atf._clock import Clock
from atf._hosts.base import Command, Host, Process, Result, StrPath, argv, command_line
from atf._hosts.environment import LOCATORS
from atf._hosts.processes import family_of, live_processes
from atf._hosts.signals import signal_reset
from atf._wait import polls

#: What is left of our environment when a command names its user.
_KEPT_ON_SWITCH = ("PATH", "LANG", "LC_ALL", "TZ", "SLURM_TESTSUITE_CONF", *LOCATORS)
_TWIN_GRACE = 1.0
_MFD_CLOEXEC = 1

#: The arguments to put before a program, and its whole environment unless that is ours.
Shortcut = tuple[list[str], Mapping[str, str] | None]


class LocalHost(Host):
    """Runs commands as child processes, through sudo for another user.

    A command without ``user`` inherits the whole of ``os.environ``. One that names a user gets
    that user's login variables and little else. ``environment`` is added to both.
    """

    def __init__(self, name: str = "localhost", environment: Mapping[str, str] | None = None):
        self.name = name
        self.environment = dict(environment or {})
        #: Measures time-outs and durations.
        self.clock = Clock()

    def spawn(
        self,
        command: Command,
        *,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: bytes | None = None,
    ) -> Process:
        text, program = command_line(command), argv(command)
        if shortcut := self._shortcut(user, env or {}):
            prefix, variables = shortcut
            with suppress(OSError):  # The long way may get there, and otherwise tells why not.
                return _LocalProcess(self, text, prefix + program, input, cwd, variables)
        return _LocalProcess(
            self, text, self.launcher(user=user, cwd=cwd, env=env) + program, input
        )

    def launcher(
        self,
        *,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
    ) -> list[str]:
        """The arguments to put before a program so that it runs as ``spawn`` would run it."""
        switch = [] if user is None else self._switch_to(user)
        return switch + self._env_command(user, cwd, {**self.environment, **(env or {})})

    def _env_command(
        self, user: str | None, cwd: StrPath | None, env: Mapping[str, str]
    ) -> list[str]:
        """It comes after a switch of user, which would drop variables and may grant ``cwd``."""
        arguments = ["env"] if user is None else ["env", "-i"]
        if cwd is not None:
            arguments += ["-C", os.fspath(cwd)]
        variables = {**({} if user is None else self._login_variables(user)), **env}
        return [*arguments, "--", *(f"{name}={value}" for name, value in variables.items())]

    def read(self, path: StrPath, offset: int = 0, limit: int | None = None) -> bytes:
        try:
            with open(path, "rb") as file:
                file.seek(offset)
                return file.read(limit)
        except FileNotFoundError:
            raise
        except OSError:
            return super().read(path, offset, limit)

    def _shortcut(self, user: str | None, env: Mapping[str, str]) -> Shortcut | None:
        """A way to do what ``launcher`` does with fewer programs, if this host has one."""
        return None

    def _switch_to(self, user: str) -> list[str]:
        if user == pwd.getpwuid(os.geteuid()).pw_name:
            return []
        if os.geteuid() == 0:
            return ["runuser", "-u", user, "--"]
        return ["sudo", "-n", "-u", user, "--"]

    def _login_variables(self, user: str) -> dict[str, str]:
        kept = {name: os.environ[name] for name in _KEPT_ON_SWITCH if name in os.environ}
        home = os.path.expanduser(f"~{user}")
        return {**kept, "HOME": home, "USER": user, "LOGNAME": user, "SHELL": "/bin/bash"}


class _LocalProcess(Process):
    def __init__(
        self,
        host: LocalHost,
        text: str,
        arguments: list[str],
        input: bytes | None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._host = host
        self._text = text
        self._started = host.clock.now()
        self._duration = 0.0
        self._ended = threading.Event()
        self._streams = _Streams()
        try:
            with _file_of(input) as stdin:
                self._child = subprocess.Popen(
                    arguments,
                    stdin=stdin,
                    stdout=self._streams.writers[0],
                    stderr=self._streams.writers[1],
                    cwd=cwd,
                    env=env,
                    start_new_session=True,
                    preexec_fn=signal_reset(),  # noqa: PLW1509
                )
        finally:
            self._streams.start()
        # Popen.wait(timeout) polls, and would notice the end up to 50 ms late.
        threading.Thread(target=self._reap, daemon=True).start()

    def output(self) -> tuple[bytes, bytes]:
        return self._streams.collected()

    def poll(self) -> int | None:
        if not self._ended.is_set():
            return None
        status = self._child.returncode
        return 128 - status if status < 0 else status

    def has_ended(self, patience: float) -> bool:
        return self._host.clock.wait(self._ended.wait, patience)

    def signal(self, number: int) -> None:
        if not self._ended.is_set():
            self._send(number, family_of(self._child.pid))

    def _send(self, number: int, pids: Iterable[int]) -> None:
        foreign = []
        for pid in pids:
            try:
                os.kill(pid, number)
            except ProcessLookupError:
                pass
            except PermissionError:
                foreign.append(str(pid))
        if foreign:
            kill = ["sh", "-c", 'kill -"$0" "$@"', str(int(number)), *foreign]
            self._host.run(kill, user=self._host.admin)

    def wait(self, timeout: float | None = None) -> Result:
        try:
            timed_out = not self._host.clock.wait(self._ended.wait, timeout)
        finally:  # Its own session keeps Ctrl-C from the command, so an interrupt must kill too.
            self._kill()
        self._ended.wait()
        status = self.poll()
        assert status is not None
        stdout, stderr = self._streams.collected(final=True)
        return Result(self._text, status, stdout, stderr, self._duration, timed_out)

    def _kill(self) -> None:
        if self._ended.is_set():
            return
        table, family = live_processes(), family_of(self._child.pid)
        sruns = {pid for pid in family if pid in table and table[pid].name == "srun"}
        # srun forks a twin whose only task is to release the allocation if srun is killed.
        twins = {pid for pid in sruns if table[pid].parent in sruns}
        self._send(signal.SIGKILL, [pid for pid in family if pid not in twins])
        for _ in polls(Clock(), _TWIN_GRACE) if twins else ():
            if not (twins := twins.intersection(live_processes())):
                break
        self._send(signal.SIGKILL, twins)

    def _reap(self) -> None:
        self._child.wait()
        self._duration = self._host.clock.now() - self._started
        self._ended.set()


def memory_file(name: str) -> int:
    """``os.memfd_create``, which conda's builds of Python lack."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


@contextmanager
def _file_of(input: bytes | None) -> Iterator[int]:
    if input is None:
        yield subprocess.DEVNULL
        return
    with open(memory_file("stdin"), "r+b") as file:
        file.write(input)
        file.seek(0)
        os.fchmod(file.fileno(), 0o600)  # As a pipe is. slurmrestd trusts nothing less.
        yield file.fileno()


class _Streams:
    """Two pipes that are drained for as long as anyone, a left-over daemon included, writes."""

    def __init__(self) -> None:
        readers, self.writers = zip(os.pipe(), os.pipe(), strict=True)
        self._buffers = {reader: bytearray() for reader in readers}
        self._open = set(readers)
        self._keeping = True
        self._lock = threading.Lock()
        for reader in readers:
            os.set_blocking(reader, False)
            os.fchmod(reader, 0o666)  # Or another user's command could not open /dev/stdout.

    def start(self) -> None:
        for writer in self.writers:
            os.close(writer)
        threading.Thread(target=self._pump, daemon=True).start()

    def collected(self, *, final: bool = False) -> tuple[bytes, bytes]:
        with self._lock:
            for reader in self._open:
                self._read(reader)
            self._keeping &= not final
            stdout, stderr = self._buffers.values()
            return bytes(stdout), bytes(stderr)

    def _pump(self) -> None:
        poller = select.poll()
        for reader in self._buffers:
            poller.register(reader, select.POLLIN)
        while self._open:
            for reader, _ in poller.poll():
                with self._lock:
                    if not self._read(reader):
                        poller.unregister(reader)
                        self._open.remove(reader)
                        os.close(reader)

    def _read(self, reader: int) -> bool:
        """Take all that a pipe holds. False at its end."""
        try:
            data = os.read(reader, 1 << 20)
        except BlockingIOError:
            return True
        if self._keeping:
            self._buffers[reader] += data
        return bool(data)
