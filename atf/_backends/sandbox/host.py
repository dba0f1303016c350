"""Commands and files in a sandbox, for a process that lives inside it or outside."""

from __future__ import annotations

import grp
import os
import pwd
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from stat import S_IMODE, S_ISDIR

from atf._backends.base import ClientRoute
from atf._backends.sandbox.machine import SETPRIV, SUDO, Machine, is_dead_end
from atf._backends.sandbox.users import HOMES, TEST_USER, USERS
from atf._clock import Clock
from atf._hosts.base import FileInfo, Host, StrPath
from atf._hosts.environment import LOCATORS, without_slurm_variables
from atf._hosts.local import LocalHost, Shortcut

# nsenter stays between us and the client, and passes no signal on. A terminal sends Ctrl-C by
# itself. A job's script may have been given this script's path, and is inside already.
_RELAY = """\
relay() {{
    [ ! -e {mark} ] || exec "$@"
    setpriv --pdeathsig=KILL {command} "$@" <&0 &
    for name in HUP INT QUIT TERM USR1 USR2 ALRM; do
        trap "again=1; kill -$name \\$(</proc/$!/task/$!/children) 2>/dev/null" $name
    done
    [[ ! -t 0 && ! -t 2 ]] || trap again=1 INT QUIT
    while again=; wait $! 2>/dev/null; status=$?; [ -n "$again" ]; do :; done
    exit $status
}}
relay"""


class InsideHost(LocalHost):
    """The sandbox that this process lives in."""

    #: The sandbox's procfs, as this process reaches it.
    proc = Path("/proc")

    def __init__(self, clock: Clock) -> None:
        super().__init__("the sandbox")
        self.clock = clock
        #: A program through which root's commands run.
        self.root_wrapper: Path | None = None
        #: What takes each command, as root, into the namespaces of a further host.
        self.entrance: Sequence[str] = ()

    def launcher(
        self,
        *,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
    ) -> list[str]:
        if not self.entrance:
            return super().launcher(user=user, cwd=cwd, env=env)
        if user is None:
            env = {**os.environ, **(env or {})}
        there = super().launcher(user=user or TEST_USER, cwd=cwd, env=env)
        return [*self._switch_to("root"), *self.entrance, *there]

    def client_route(self) -> ClientRoute:
        return ClientRoute()

    def seen_from_here(self, path: StrPath) -> Path:
        """Where this process finds one of the sandbox's files. No link may lead to it."""
        return self.proc.parent / Path(path).relative_to("/")

    @property
    def _is_around_us(self) -> bool:
        """Whether this process has the very namespaces that commands get."""
        return not self.entrance

    def stat(self, path: StrPath) -> FileInfo | None:
        if not self._is_around_us:
            return super().stat(path)
        try:
            info = os.stat(path)
            owner = f"{pwd.getpwuid(info.st_uid).pw_name}:{grp.getgrgid(info.st_gid).gr_name}"
        except FileNotFoundError:
            return None
        except (OSError, KeyError):
            return super().stat(path)
        identity, mode = (info.st_dev, info.st_ino, info.st_size), info.st_mode
        return FileInfo(*identity, S_IMODE(mode), owner, S_ISDIR(mode), info.st_mtime_ns)

    def mkdir(self, *paths: StrPath, mode: int = 0o755, owner: str | None = None) -> None:
        missing = [path for path in paths if not (self._is_around_us and os.path.isdir(path))]
        super().mkdir(*missing, mode=mode, owner=owner)

    def _shortcut(self, user: str | None, env: Mapping[str, str]) -> Shortcut | None:
        if not self._is_around_us:
            return None
        if user is None:
            return [], {**os.environ, **env} if env else None
        # The loader keeps variables such as TMPDIR from a set-uid program, but none of Slurm's.
        if user in USERS and all(name.startswith(("SLURM_", "SCONTROL_")) for name in env):
            return self._switch_to(user), {**self._login_variables(user), **env}
        return None

    def _switch_to(self, user: str) -> list[str]:
        if user not in USERS:  # One that a test added, or a mistake that sudo will name.
            return [str(SUDO), "-u", user, "--"]
        ids = [f"--reuid={USERS[user]}", f"--regid={USERS[user]}", "--init-groups"]
        wrapper = [str(self.root_wrapper)] if user == "root" and self.root_wrapper else []
        return [str(SETPRIV), *ids, *wrapper]


class OutsideHost(InsideHost):
    """A sandbox that each command enters, by way of its init's process id."""

    _is_around_us = False

    def __init__(self, machine: Machine, pid: int, clock: Clock, temp_dir: Path) -> None:
        super().__init__(clock)
        self.proc = Path(f"/proc/{pid}/root/proc")
        self._machine = machine
        self._pid = pid
        self._temp_dir = temp_dir
        harmless = without_slurm_variables(os.environ)
        self._inherited = {name: os.environ[name] for name in os.environ.keys() - harmless}

    def client_route(self) -> ClientRoute:
        """A client keeps its caller's directory and variables, which a job would inherit."""
        own = self._machine.environment()
        entry = shlex.join([*entry_command(self._pid), *self._switch_to(TEST_USER)])
        unset = shlex.join(f"--unset={name}" for name in os.environ if is_dead_end(name))
        changed = (name for name in own if name != "PATH" and own[name] != os.getenv(name))
        variables = shlex.join(f"{name}={own[name]}" for name in changed)
        path = f'PATH={shlex.quote(self._machine.slurm_path)}:"$PATH"'
        inside = f'env --default-signal=INT,QUIT -C "$PWD" {unset} -- {variables} {path}'
        launch = _RELAY.format(mark=SETPRIV, command=f"{entry} --pdeathsig=TERM {inside}")
        stale = [name for name, value in self._inherited.items() if os.getenv(name) == value]
        return ClientRoute(launch, stale, temp_dir=self._temp_dir)

    def launcher(
        self,
        *,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
    ) -> list[str]:
        if user is None:
            env = {**self._machine.environment(), **(env or {})}
        directory = Path.cwd()
        if not self.seen_from_here(directory).is_dir():
            directory = HOMES / TEST_USER
        inside = super().launcher(user=user or TEST_USER, cwd=cwd, env=env)
        return [*entry_command(self._pid), "env", "-C", str(directory), *inside]

    def read(self, path: StrPath, offset: int = 0, limit: int | None = None) -> bytes:
        return Host.read(self, path, offset, limit)

    def _login_variables(self, user: str) -> dict[str, str]:
        own = {"PATH": self._machine.search_path, "HOME": str(HOMES / user)}
        variables = super()._login_variables(user) | own
        return {name: value for name, value in variables.items() if name not in LOCATORS}


def entry_command(pid: int) -> list[str]:
    """Runs what follows it as the root of the sandbox whose init has that id."""
    return ["nsenter", f"--target={pid}", "--user", "--mount", "--pid", "--net", "--uts", "--ipc"]
