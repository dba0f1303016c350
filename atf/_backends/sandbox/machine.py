"""The machine that a sandbox appears to be: its files, users, devices and environment."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import socket
import stat
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from atf._backends.runtimes import Runtime, Tool, cache_dir
from atf._backends.sandbox import linux, slurm_files
from atf._backends.sandbox.mounts import View, held
from atf._backends.sandbox.users import HOMES, TEST_USER, TTY_GID, USERS, account_files
from atf._backends.sandbox.warp import page
from atf._backends.sandbox.warp.library import preload_library
from atf._errors import EnvironmentFailure
from atf._hosts.environment import without_slurm_variables

#: Where ``Machine.workspace`` appears.
WORKSPACE = Path("/tmp/atf_tmp")
#: The folder in the workspace that gets the logs and the config if the tenant dies.
REMAINS = "atf-remains"
SCRATCH = Path("/run/atf/scratch")
#: A set-uid copy of setpriv(1), through which any user becomes any other.
SETPRIV = Path("/run/atf/setpriv")
SUDO = Path("/run/atf/sudo")

_WARP_LIBRARY = Path("/run/atf/warp.so")
#: On bash's built-in search path, which is all that a Prolog or Epilog gets.
_TOOLS = Path("/usr/local/sbin")
_SYSTEM_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_READ_ONLY = re.compile(r"s?bin|boot|etc|lib.*|opt|sys|usr|var")
_REPLACED = ("dev", "proc", "run")
_HIDDEN_IN_ETC = re.compile(
    r"(passwd|group|g?shadow|sub[ug]id)-?|hosts|hostname|nsswitch\.conf|resolv\.conf|profile|pam\.d"
    r"|slurm.*|munge|mysql|my\.cnf.*|ld\.so\.preload|\.pwd\.lock"
)
_PAM_KINDS = ("auth", "account", "password", "session")
_HIDDEN_IN_VAR = ("log", "spool", "tmp")
_SHOWN_IN_DEV = re.compile(
    r"null|zero|full|u?random|tty|fuse|fd|std(in|out|err)|nvidia.*|dri|kfd|infiniband"
)
#: Variables that lead to places which the sandbox does not have.
_DEAD_ENDS = re.compile(r"(?i)(https?|all)_proxy|TMPDIR|XDG_RUNTIME_DIR|SUDO_.*|MYSQL_.*")
#: Showing an entry of the host's /tmp costs a mount, so of a crowded one only the newest are shown.
_MOST_TMP_ENTRIES = 200
_MOST_REMAINING_BYTES = 2 << 20


@dataclass(frozen=True)
class Machine:
    """What goes into a sandbox. ``assemble`` runs in its first process."""

    runtime: Runtime
    #: The host directories that tests run from. They stay reachable and writable.
    project: Sequence[Path] = ()
    #: A host directory for files that outlive the sandbox.
    workspace: Path | None = None
    #: How many times faster its clock runs.
    warp: float = 1
    #: Further host directories that it may change.
    writable: Sequence[Path] = ()

    def __post_init__(self) -> None:
        if self.warp != 1:
            preload_library()  # Built here, where a failure is reported once.

    @property
    def search_path(self) -> str:
        slurm = f"{self.runtime.bin_dir}:{self.runtime.sbin_dir}"
        return f"{_TOOLS}:{slurm}:{os.environ.get('PATH', '')}:{_SYSTEM_PATH}".replace("::", ":")

    def environment(self) -> dict[str, str]:
        """The test user's variables: ours, less those that would mislead inside."""
        inherited = without_slurm_variables(os.environ).items()
        return {
            **{name: value for name, value in inherited if not _DEAD_ENDS.fullmatch(name)},
            "PATH": self.search_path,
            "HOME": str(HOMES / TEST_USER),
            "USER": TEST_USER,
            "LOGNAME": TEST_USER,
            "SHELL": "/bin/bash",
        }

    def needs_own_groups(self) -> bool:
        """Whether some needed directory may be open to our user only through a group."""
        above = {parent for path in self._needed() for parent in (path, *path.parents)}
        return any(_is_closed(path) and path.stat().st_uid != os.geteuid() for path in above)

    def assemble(self) -> None:
        """Turn this process's fresh namespaces into the machine."""
        socket.sethostname(slurm_files.HOST_NAME)
        linux.start_loopback()
        linux.stop_propagating_mounts()
        linux.mount("proc", "/proc")
        needed = self._needed()
        _protect_host([path for path in (*self.project, self.workspace) if path])
        view = View()
        with ExitStack() as stack:
            originals = {path: stack.enter_context(held(path)) for path in needed}
            self._open_home(view)
            _replace_system_directories(view)
            _replace_devices(view)
            for path, original in sorted(originals.items()):
                if not path.exists():
                    view.show(original, path)
            for tree in self._trees():
                if tree.root != tree.prefix:
                    view.show(originals[tree.root.resolve()], tree.prefix)
                    linux.make_read_only(tree.prefix)
            if self.workspace:
                view.show(originals[self.workspace.resolve()], WORKSPACE)
        self._add_users(view)
        self._add_tools(view)
        slurm_files.install(view, self.runtime)
        if self.warp != 1:
            view.file(page.PATH, page.initial_content(self.warp))
            view.file(_WARP_LIBRARY, preload_library())
            view.file(Path("/etc/ld.so.preload"), f"{_WARP_LIBRARY}\n".encode())

    def leave_remains(self) -> None:
        """Save the end of each log and config file, as they are about to go with the sandbox."""
        for path in (*self.runtime.config_dir.glob("*.conf"), *slurm_files.LOG_DIR.glob("*.log")):
            with suppress(OSError), path.open("rb") as file:
                file.seek(max(path.stat().st_size - _MOST_REMAINING_BYTES, 0))
                (WORKSPACE / REMAINS).mkdir(exist_ok=True)
                (WORKSPACE / REMAINS / path.name).write_bytes(file.read(_MOST_REMAINING_BYTES))

    def _trees(self) -> list[Runtime | Tool]:
        return [self.runtime, *self.runtime.tools]

    def _needed(self) -> set[Path]:
        paths = [*self.project, self.workspace, cache_dir(), *_interpreter_directories()]
        paths += [tree.root for tree in self._trees()]
        return {path.resolve() for path in paths if path and path.is_dir()}

    def _open_home(self, view: View) -> None:
        """Let every user through a private home folder, to the interpreter, project and Slurm."""
        home = Path.home().resolve()
        programs = [*_interpreter_directories(), self.runtime.prefix]
        above = {parent for path in programs for parent in path.resolve().parents}
        if any(home in path.parents for path in self.project):
            above |= {home, *home.parents}
        # New entries cannot be made in a directory that was taken over, so spare the project's.
        for directory in sorted(above.difference(self.project)):
            if directory.is_dir() and _is_closed(directory):
                view.take_over(directory)

    def _add_users(self, view: View) -> None:
        name = slurm_files.HOST_NAME
        for path, text in {
            **account_files(),
            "/etc/hostname": f"{name}\n",
            "/etc/hosts": f"127.0.0.1 localhost {name}\n",
            "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            # For su, with which slurmd gets a user's login environment.
            "/etc/pam.d/other": "".join(f"{kind} required pam_permit.so\n" for kind in _PAM_KINDS),
            "/etc/profile": f"export PATH={shlex.quote(self.search_path)}\n",
        }.items():
            view.file(Path(path), os.fsencode(text))
        for user, uid in USERS.items():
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
        links = {_TOOLS / "sudo": SUDO, **self.runtime.links}
        for directory in (self.runtime.bin_dir, self.runtime.sbin_dir):
            if directory != _TOOLS and str(directory) not in _SYSTEM_PATH.split(":"):
                links |= {_TOOLS / program.name: program for program in directory.iterdir()}
        for path, target in links.items():
            view.link(path, target)


def _interpreter_directories() -> list[Path]:
    return [Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2]]


def _is_closed(directory: Path) -> bool:
    return not directory.stat().st_mode & stat.S_IXOTH


def _protect_host(writable: Sequence[Path]) -> None:
    """Make the system read-only. When root starts the sandbox, ``atf`` owns it."""
    top = [path for path in Path("/").iterdir() if not path.is_symlink() and os.path.isdir(path)]
    system = [path for path in top if _READ_ONLY.fullmatch(path.name)]
    others = [path for path in top if path not in system and path.name not in _REPLACED]
    for path in (*others, *(p for p in writable if any(s in p.parents for s in system))):
        linux.bind(path, path)  # A mount of its own, which the next step leaves writable.
    linux.bind("/proc/sys", "/proc/sys")
    for path in (Path("/"), Path("/proc/sys"), *filter(os.path.ismount, system)):
        linux.make_read_only(path)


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
