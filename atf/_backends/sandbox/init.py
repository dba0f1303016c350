"""Process 1 of a sandbox: it reaps orphans, notes how daemons end, and cleans up last."""

from __future__ import annotations

import os
import select
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from atf._backends.sandbox import linux
from atf._backends.sandbox.machine import EXITS, WORKSPACE
from atf._backends.sandbox.users import TEST_UID
from atf._backends.sandbox.warp import page
from atf._backends.sandbox.warp.governor import Governor

#: From the owner: stay up without it. Any other message is a signal for the worker.
RELEASE = 0

_NAME = "atf-init"
_NAME_IF_KEPT = "atf-init-kept"
_DAEMONS = ("slurmctld", "slurmd", "slurmdbd", "slurmrestd", "sackd")


def serve(owner: Connection, worker: int | None, on_death: Callable[[], None]) -> int:
    """Run until the owner goes, the worker ends or SIGTERM comes. Returns the worker's status."""
    linux.become(0, 0)
    detach(_NAME, keep=owner.fileno())
    try:
        owner.send(0)
        if (status := _watch(owner, worker)) and worker:
            on_death()
        return status
    finally:
        _kill_everything()
        _hand_over_workspace()


def is_init(pid: int) -> bool:
    """Whether a process on the host is a sandbox's first."""
    return _name_of(pid) in (_NAME, _NAME_IF_KEPT)


def is_kept(pid: int) -> bool:
    """Whether it is the first process of a sandbox that outlives its owner."""
    return _name_of(pid) == _NAME_IF_KEPT


def _name_of(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    except OSError:
        return ""


def detach(name: str, keep: int = 2) -> None:
    """Let go of the owner's terminal and files, so that nobody waits for us to close a pipe."""
    linux.name_process(name)
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    # Some builds of Python would have os.closerange try each of a million numbers.
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, keep}:
        with suppress(OSError):  # One was the listing's own.
            os.close(descriptor)


def shell_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return 128 - code if code < 0 else code


def _watch(owner: Connection, worker: int | None) -> int:
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGCHLD, signal.SIGTERM))
    sources = select.poll()
    for source in (signals, owner.fileno()):
        sources.register(source, select.POLLIN)
    governor = Governor(worker) if page.PATH.exists() else None
    while True:
        if (status := _reap(worker)) is not None:
            return status
        ready = dict(sources.poll(1000 * governor.look() if governor else None))
        if signals in ready and signal.SIGTERM in os.read(signals, 4096):
            return 128 + signal.SIGTERM
        if owner.fileno() in ready:
            try:
                message = owner.recv()
            except (EOFError, OSError):
                return 0
            if message == RELEASE:
                worker = None
                sources.unregister(owner)
                linux.name_process(_NAME_IF_KEPT)
                owner.send(0)
            elif worker:
                os.kill(worker, message)


def _reap(worker: int | None) -> int | None:
    """Collect every child that has ended. Returns the worker's status if it is among them."""
    with suppress(ChildProcessError):
        while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            pid = child.si_pid
            name = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
            status = child.si_status if child.si_code == os.CLD_EXITED else -child.si_status
            if status and name in _DAEMONS:
                with suppress(OSError), EXITS.open("a") as exits:
                    exits.write(f"{name} {pid} {status}\n")
            wait_status = os.waitpid(pid, 0)[1]
            if pid == worker:
                return shell_status(wait_status)
    return None


def _kill_everything() -> None:
    assert os.getpid() == 1, "outside a PID namespace this would kill the user's processes"
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _hand_over_workspace() -> None:
    """Give the owner what other users left there, whose ids mean nothing on the host."""
    for _, directories, files, parent in os.fwalk(WORKSPACE) if WORKSPACE.is_dir() else ():
        for name in directories + files:
            with suppress(OSError):
                os.chown(name, TEST_UID, TEST_UID, dir_fd=parent, follow_symlinks=False)
