"""The processes that hold a sandbox up, and that take it down however its owner ends.

The owner forks a *namespace parent*, which creates the namespaces and forks their first process,
*init*. Init assembles the machine, may fork a *worker* to run Python inside, and then watches a
socket whose other end only the owner has. When that closes, even by SIGKILL, init kills everything
and ends, and the kernel takes the mounts and the network with it.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn
from weakref import WeakSet

from atf._backends.sandbox import cgroup_tree, init, linux
from atf._backends.sandbox.machine import Machine
from atf._backends.sandbox.users import TEST_UID, IdMaps
from atf._errors import AtfError, EnvironmentFailure
from atf._hosts.signals import ignore_by_handler

_NAMESPACES = (
    linux.NEW_USERS
    | linux.NEW_MOUNTS
    | linux.NEW_PIDS
    | linux.NEW_NETWORK
    | linux.NEW_HOST_NAME
    | linux.NEW_IPC
)

#: Kernel settings that forbid user namespaces, and the value that does.
_PROHIBITIONS = {
    "user.max_user_namespaces": ("0", "15000"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
}

_lifelines: WeakSet[Connection] = WeakSet()


def _drop_lifelines() -> None:
    for lifeline in _lifelines:
        lifeline.close()


# A forked copy of the owner must not keep a sandbox alive.
os.register_at_fork(after_in_child=_drop_lifelines)


class Sandbox:
    """A running set of namespaces, as its owner sees it.

    ``worker`` is called inside, in a fork of this process, as the test user. The sandbox ends when
    it returns, with the returned number as the exit status.
    """

    def __init__(self, machine: Machine, worker: Callable[[], int] | None = None) -> None:
        id_maps = IdMaps.find()
        self._status: int | None = None
        self._lifeline, far_end = Pipe()
        _lifelines.add(self._lifeline)
        self._parent = _fork_parent(far_end, machine, worker)
        far_end.close()
        try:
            self._receive()
            id_maps.apply(self._parent)
            self._lifeline.send(None)
            #: Init's process id on the host.
            self.pid: int = self._receive()
            self._lifeline.send(None)
            self._receive()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | EOFError):
                raise EnvironmentFailure(_explain(error)) from None
            raise

    def signal_worker(self, number: int) -> None:
        with suppress(OSError):
            self._lifeline.send(number)

    def wait(self) -> int:
        """Wait until the sandbox has ended and nothing of it is left. Returns its exit status."""
        if self._status is None:
            self._status = init.shell_status(os.waitpid(self._parent, 0)[1])
        return self._status

    def close(self) -> None:
        """End the sandbox now."""
        if not self._lifeline.closed:
            self._lifeline.close()
            self.wait()

    def release(self) -> None:
        """Let the sandbox outlive its worker and its owner, until init is sent SIGTERM."""
        self._lifeline.send(init.RELEASE)
        self._lifeline.recv()
        self._lifeline.close()

    def _receive(self) -> int:
        message: int | Exception = self._lifeline.recv()
        if isinstance(message, Exception):
            raise message
        return message


def _fork_parent(owner: Connection, machine: Machine, worker: Callable[[], int] | None) -> int:
    sys.stdout.flush()
    sys.stderr.flush()
    # Until they have left the terminal's session, Ctrl-C would reach the parent and init too.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    try:
        with warnings.catch_warnings():
            # Forking is how a process with threads, such as an xdist worker, gets to unshare.
            warnings.simplefilter("ignore", DeprecationWarning)
            return _fork(lambda: _be_parent(owner, machine, worker), owner)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _be_parent(owner: Connection, machine: Machine, worker: Callable[[], int] | None) -> int:
    gc.freeze()  # The owner's garbage is not ours to finalize.
    directory = os.getcwd()
    environment = machine.environment()
    own_groups = machine.needs_own_groups()
    host_sockets = machine.survey_host()
    linux.unshare(_NAMESPACES)
    owner.send(0)
    owner.recv()  # The ids are mapped.

    def move_in() -> int:
        assert worker
        owner.close()
        linux.become(TEST_UID, TEST_UID)
        os.umask(0o022)  # Other users run the scripts that a test writes.
        os.environ.clear()
        os.environ.update(environment)
        with suppress(OSError):
            os.chdir(directory)
        ignore_by_handler()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        return worker()

    def be_init() -> int:
        owner.recv()  # The owner knows our id, so the namespace parent has finished writing.
        machine.assemble(host_sockets)
        if not own_groups:
            os.setgroups([TEST_UID])
        os.chdir("/")
        return init.serve(owner, _fork(move_in) if worker else None, machine.leave_remains)

    pid = _fork(be_init, owner)
    # This needs /dev/null, which is missing for a moment once init has the owner's go-ahead.
    init.detach("atf-parent", keep=owner.fileno())
    owner.send(pid)
    owner.close()
    status = os.waitpid(pid, 0)[1]
    cgroup_tree.remove()
    return init.shell_status(status)


def _fork(function: Callable[[], int], report_to: Connection | None = None) -> int:
    """Run ``function`` in a child that never returns into the caller's stack."""
    return os.fork() or _run_to_exit(function, report_to)


def _run_to_exit(function: Callable[[], int], report_to: Connection | None) -> NoReturn:
    status = 1
    try:
        status = function()
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except Exception as error:
        if report_to is None:
            traceback.print_exc()
        else:
            expected = isinstance(error, OSError | AtfError)
            report_to.send(error if expected else EnvironmentFailure(traceback.format_exc()))
    finally:
        with suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _explain(error: Exception) -> str:
    remedies = []
    for setting, (forbidding, allowing) in _PROHIBITIONS.items():
        with suppress(OSError):
            if Path("/proc/sys", *setting.split(".")).read_text().strip() == forbidding:
                remedies.append(f"{setting} is {forbidding}: run `sysctl {setting}={allowing}`")
    remedies += [
        "in a container, allow user namespaces and mounts, for example with --privileged",
        "or test an existing cluster with --atf-cluster",
    ]
    cause = str(error) or "its first process ended"
    listing = "".join(f"\n- {remedy}" for remedy in remedies)
    return f"Cannot create the sandbox's Linux namespaces ({cause}). Remedies:{listing}"
