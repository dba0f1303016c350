"""The machine that a sandbox appears to be: its files, users, devices and environment."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import socket
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from atf._backends.sandbox import linux, network, protection, slurm_files, twins
from atf._backends.sandbox.mounts import View, held
from atf._backends.sandbox.network import LONE_LOOPBACK
from atf._backends.sandbox.users import HOMES, TEST_USER, TTY_GID, USERS, account_files
from atf._backends.sandbox.warp import jumps, page
from atf._backends.sandbox.warp.library import preload_library
from atf._errors import EnvironmentFailure, UsageError
from atf._hosts.environment import without_slurm_variables
from atf._runtimes import Runtime, Tool, cache_dir
from atf._site.twin import Twin

#: Where ``Machine.workspace`` appears.
WORKSPACE = Path("/tmp/atf_tmp")
#: The folder in the workspace that gets the logs and the config if the worker dies.
REMAINS = "atf-remains"
SCRATCH = Path("/run/atf/scratch")
#: A set-uid copy of setpriv(1), through which any user becomes any other.
SETPRIV = Path("/run/atf/setpriv")
SUDO = Path("/run/atf/sudo")
#: A line "program pid status" for each daemon that ended badly. Daemons detach, which makes them
#: init's children, so only init learns their status.
EXITS = Path("/run/atf/exits")

#: On bash's built-in search path, which is all that a Prolog or Epilog gets.
_TOOLS = Path("/usr/local/sbin")
_SYSTEM_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#: The sandbox makes these its own, in whole or in part.
_SYSTEM = re.compile("/(|dev|etc|opt|proc|run|sys|tmp|usr|var)")
_HIDDEN_IN_ETC = re.compile(
    r"(passwd|group|g?shadow|sub[ug]id)-?|hosts|hostname|host\.conf|nsswitch\.conf|resolv\.conf"
    r"|profile|pam\.d|slurm.*|munge|mysql|my\.cnf.*|ld\.so\.preload|\.pwd\.lock"
)
_PAM_KINDS = ("auth", "account", "password", "session")
_HIDDEN_IN_VAR = ("log", "spool", "tmp")
_SHOWN_IN_DEV = re.compile(
    r"null|zero|full|u?random|tty|fuse|fd|std(in|out|err)|nvidia.*|dri|kfd|infiniband"
)
#: Variables that lead to places which the sandbox does not have.
_DEAD_ENDS = re.compile(r"(?i)(https?|all)_proxy|TMPDIR|XDG_RUNTIME_DIR|SUDO_.*|MYSQL_.*")
#: Nodes share a host here. Open MPI would shun loopback, which may be the only network, and two
#: nodes' ranks would take the same files of shared memory.
_OPEN_MPI = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_exclude": LONE_LOOPBACK}
#: Showing an entry of the host's /tmp costs a mount, so of a crowded one only the newest are shown.
_MOST_TMP_ENTRIES = 200
#: For the same reason, a home folder with more than this stays read-only.
_MOST_ENTRIES = 2000
_MOST_REMAINING_BYTES = 2 << 20
_MOST_WARP = 100


@dataclass(frozen=True)
class Machine:
    """What goes into a sandbox. ``assemble`` runs in its first process."""

    runtime: Runtime
    #: The host directories that tests run from. They are writable, unless too wide for that.
    project: Sequence[Path] = ()
    #: A host directory for files that outlive the sandbox.
    workspace: Path | None = None
    #: How many times faster its clock runs.
    warp: float = 1
    #: Further host directories that it may change.
    writable: Sequence[Path] = ()
    #: Whether a test may move its clock forward.
    can_jump: bool = False
    #: The site that it runs, in place of the base config.
    twin: Twin | None = None

    def __post_init__(self) -> None:
        if type(self.warp) not in (int, float) or not 1 <= self.warp <= _MOST_WARP:
            raise UsageError(f"The warp is a number from 1 to {_MOST_WARP}, not {self.warp!r}.")
        for path in self.writable:
            if not path.is_dir():
                raise UsageError(f"{path} is to be writable in the sandbox, but is no folder.")
            if _SYSTEM.fullmatch(str(path.resolve())):
                raise UsageError(f"A sandbox cannot write to all of {path}. Name a folder in it.")
        if self.has_own_clock:
            preload_library()  # Built here, where a failure is reported once.

    @property
    def has_own_clock(self) -> bool:
        return self.warp != 1 or self.can_jump

    @property
    def slurm_path(self) -> str:
        return f"{_TOOLS}:{self.runtime.bin_dir}:{self.runtime.sbin_dir}"

    @property
    def search_path(self) -> str:
        return f"{self.slurm_path}:{os.environ.get('PATH', '')}:{_SYSTEM_PATH}".replace("::", ":")

    def environment(self) -> dict[str, str]:
        """The test user's variables: ours, less those that would mislead inside."""
        inherited = without_slurm_variables(os.environ).items()
        return {
            **_OPEN_MPI,
            **{name: value for name, value in inherited if not is_dead_end(name)},
            "PATH": self.search_path,
            "HOME": str(HOMES / TEST_USER),
            "USER": TEST_USER,
            "LOGNAME": TEST_USER,
            "SHELL": "/bin/bash",
        }

    def needs_own_groups(self) -> bool:
        """Whether some needed directory may be open to our user only through a group."""
        above = {parent for path in self._needed for parent in (path, *path.parents)}
        return any(_is_closed(path) and path.stat().st_uid != os.geteuid() for path in above)

    @cached_property
    def withheld(self) -> list[Path]:
        """The project's directories that are too wide to be writable, such as a home folder."""
        named = {path.resolve() for path in self.writable}
        project = {path.resolve() for path in self.project if path.is_dir()}
        unnamed = (path for path in project if named.isdisjoint([path, *path.parents]))
        return sorted(filter(protection.is_too_wide, unnamed))

    def survey_host(self) -> set[Path]:
        """Call before leaving the host's namespaces. Returns what ``assemble`` takes."""
        for path in (*self._needed, *os.get_exec_path()):
            os.path.isdir(f"{path}/.")  # Has the automounter bring it, which it cannot do later.
        return protection.listening_sockets()

    def assemble(self, host_sockets: Iterable[Path]) -> None:
        """Turn this process's fresh namespaces into the machine."""
        socket.sethostname(self._host_name)
        linux.start_loopback(*([network.HOME_ADDRESS] if self.twin else ()))
        linux.stop_propagating_mounts()
        linux.mount("proc", "/proc")
        needed, withheld = self._needed, self.withheld
        given = {path.resolve() for path in self._given() if path.is_dir()}
        protection.protect(given.difference(withheld), cache_dir().resolve(), host_sockets)
        view = View()
        with ExitStack() as stack:
            originals = {path: stack.enter_context(held(path)) for path in needed}
            _replace_system_directories(view)
            _replace_devices(view)
            self._open_homes(view, withheld)
            named = {path.resolve() for path in self.writable}
            for path, original in sorted(originals.items()):
                if not path.exists() or (path in named and view.owns(path)):
                    view.show(original, path)
            for tree in self._trees():
                if tree.root != tree.prefix:
                    view.show(originals[tree.root.resolve()], tree.prefix)
                    linux.make_read_only(tree.prefix.resolve())
            if self.workspace:
                view.show(originals[self.workspace.resolve()], WORKSPACE)
        self._add_users(view)
        self._add_tools(view)
        view.file(EXITS, b"")
        if self.twin:
            twins.install(view, self.twin, self.runtime, needed)
        else:
            slurm_files.install(view, self.runtime)
        if self.warp != 1:
            view.file(page.PATH, page.initial_content(self.warp))
        if self.can_jump:
            view.file(jumps.PATH, b"", 0o666)
            os.truncate(jumps.PATH, jumps.SIZE)
        if self.has_own_clock:
            view.file(jumps.LIBRARY, preload_library())
            view.file(Path("/etc/ld.so.preload"), f"{jumps.LIBRARY}\n".encode())

    def leave_remains(self) -> None:
        """Save the end of each log and config file, as they are about to go with the sandbox."""
        for path in (*self.runtime.config_dir.glob("*.conf"), *slurm_files.LOG_DIR.glob("*.log")):
            with suppress(OSError), path.open("rb") as file:
                file.seek(max(path.stat().st_size - _MOST_REMAINING_BYTES, 0))
                (WORKSPACE / REMAINS).mkdir(exist_ok=True)
                (WORKSPACE / REMAINS / path.name).write_bytes(file.read(_MOST_REMAINING_BYTES))

    @property
    def _host_name(self) -> str:
        return (self.twin and self.twin.host_name) or slurm_files.HOST_NAME

    def _trees(self) -> list[Runtime | Tool]:
        return [self.runtime, *self.runtime.tools]

    def _given(self) -> list[Path]:
        return [*self.project, *self.writable, *filter(None, [self.workspace])]

    @cached_property
    def _needed(self) -> set[Path]:
        paths = [*self._given(), cache_dir(), *_interpreter_directories()]
        paths += [tree.root for tree in self._trees()]
        return {path.resolve() for path in paths if path.is_dir()}

    def _open_homes(self, view: View, withheld: Sequence[Path]) -> None:
        """Take new entries in /home and where tests run, and let all users pass to what we need."""
        for directory in (Path("/home").resolve(), *withheld):
            with suppress(OSError):  # It may be missing, or closed to us.
                if directory != Path("/") and len(os.listdir(directory)) <= _MOST_ENTRIES:
                    view.take_over(directory, mode=0o1777)
        home = Path.home().resolve()
        programs = [*_interpreter_directories(), self.runtime.prefix]
        above = {parent for path in programs for parent in path.resolve().parents}
        if any(home in path.parents for path in self._given()):
            above |= {home, *home.parents}
        # New entries of a directory that was taken over do not reach the host.
        for directory in sorted(above.difference(self._given())):
            if directory.is_dir() and _is_closed(directory):
                view.take_over(directory)

    def _add_users(self, view: View) -> None:
        name, twin = self._host_name, self.twin
        users, groups = (twin.users, twin.groups) if twin else ({}, {})
        for path, text in {
            **account_files(users, groups),
            "/etc/hostname": f"{name}\n",
            "/etc/hosts": twins.hosts_file(twin) if twin else f"127.0.0.1 localhost {name}\n",
            "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            # For su, with which slurmd gets a user's login environment.
            "/etc/pam.d/other": "".join(f"{kind} required pam_permit.so\n" for kind in _PAM_KINDS),
            "/etc/profile": f"export PATH={shlex.quote(self.search_path)}\n",
        }.items():
            view.file(Path(path), os.fsencode(text))
        for user, uid in {**USERS, **{name: user.uid for name, user in users.items()}}.items():
            view.directory(HOMES / user, owner=uid)
        view.directory(SCRATCH, 0o777)

    def _add_tools(self, view: View) -> None:
        setpriv = shutil.which("setpriv", path=_SYSTEM_PATH)
        if not setpriv:
            raise EnvironmentFailure("A sandbox needs setpriv. Install the package util-linux.")
        view.file(SETPRIV, Path(setpriv).read_bytes(), 0o4755)
        view.file(SUDO, Path(__file__).with_name("sudo.sh").read_bytes(), 0o755)
        if os.path.exists("/usr/bin/sudo"):
            view.show(SUDO, Path("/usr/bin/sudo"))
        programs = {"sudo": str(SUDO)}
        for directory in (self.runtime.bin_dir, self.runtime.sbin_dir):
            if directory != _TOOLS and str(directory) not in _SYSTEM_PATH.split(":"):
                programs |= {entry.name: entry.path for entry in os.scandir(directory)}
        for path, target in self.runtime.links.items():
            view.link(path, target)
        view.links(_TOOLS, programs)


def is_dead_end(variable: str) -> bool:
    return bool(_DEAD_ENDS.fullmatch(variable))


def _interpreter_directories() -> list[Path]:
    return [Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2]]


def _is_closed(directory: Path) -> bool:
    return not directory.stat().st_mode & stat.S_IXOTH


def _replace_system_directories(view: View) -> None:
    view.blank(Path("/run"))
    view.take_over(Path("/etc"), lambda name: not _HIDDEN_IN_ETC.fullmatch(name))
    view.take_over(Path("/var"), lambda name: name not in _HIDDEN_IN_VAR)
    view.directory(Path("/var/tmp"), 0o1777)
    view.take_over(Path("/opt"))
    newest = _newest_entries(Path("/tmp")) - {WORKSPACE.name}
    view.take_over(Path("/tmp"), newest.__contains__, 0o1777)
    if os.path.isdir("/sys/fs/cgroup"):
        view.blank(Path("/sys/fs/cgroup"))


def _newest_entries(directory: Path) -> set[str]:
    def changed(name: str) -> float:
        try:
            return (directory / name).lstat().st_mtime
        except OSError:
            return 0

    return set(sorted(os.listdir(directory), key=changed)[-_MOST_TMP_ENTRIES:])


def _replace_devices(view: View) -> None:
    dev = Path("/dev")
    view.take_over(dev, lambda name: bool(_SHOWN_IN_DEV.fullmatch(name)))
    for number in range(8):  # Every real host has these consoles, which tests use as GPUs.
        view.show(dev / "null", dev / f"tty{number}")
    view.directory(dev / "shm", 0o1777)
    view.directory(dev / "pts")
    linux.mount("devpts", dev / "pts", f"newinstance,ptmxmode=666,mode=620,gid={TTY_GID}")
    view.link(dev / "ptmx", dev / "pts/ptmx")
