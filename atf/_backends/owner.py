"""The identity of a run, with which it labels all that it creates."""

from __future__ import annotations

import hashlib
import os
import pwd
import re
import socket
from dataclasses import dataclass
from pathlib import Path

_FORMAT = "1"
_TOKEN = re.compile(
    rf"{_FORMAT}-([0-9a-f]{{10}})-([0-9a-f]{{10}})-(\d{{1,12}})-(\d{{1,10}})-(\d{{1,9}})-(\d{{1,20}})",
    re.ASCII,
)
#: The kernel gives the first PID namespace of every boot this number.
_FIRST_PID_NAMESPACE = 0xEFFFFFFC
_NO_MACHINE = "0" * 10


@dataclass(frozen=True)
class Owner:
    """One process, told apart from every other on any machine at any time."""

    #: A digest of the machine's id and name.
    machine: str
    #: A digest of the kernel's boot id.
    boot: str
    pid_namespace: int
    uid: int
    pid: int
    #: Clock ticks from the boot to the start of the process.
    started: int

    @classmethod
    def current(cls) -> Owner:
        """This process."""
        return cls(
            machine=_machine(),
            boot=_digest(Path("/proc/sys/kernel/random/boot_id").read_text()),
            pid_namespace=os.stat("/proc/self/ns/pid").st_ino,
            uid=os.getuid(),
            pid=os.getpid(),
            started=_state_and_start("self")[1],
        )

    @classmethod
    def parse(cls, token: str) -> Owner | None:
        """The owner that ``token`` stands for. ``None`` for other text, or a later format."""
        if match := _TOKEN.fullmatch(token):
            return cls(match[1], match[2], *map(int, match.groups()[2:]))
        return None

    @property
    def token(self) -> str:
        """Digits, letters and hyphens, fit for a label or a file name."""
        numbers = f"{self.pid_namespace}-{self.uid}-{self.pid}-{self.started}"
        return f"{_FORMAT}-{self.machine}-{self.boot}-{numbers}"

    def __str__(self) -> str:
        if self.machine != _machine():
            return f"process {self.pid} of user {self.uid} on another machine"
        try:
            return f"process {self.pid} of {pwd.getpwuid(self.uid).pw_name}"
        except KeyError:
            return f"process {self.pid} of user {self.uid}"

    def is_dead(self) -> bool:
        """True only when that is certain: never for a run on another machine or in a container."""
        me = Owner.current()
        if self.boot != me.boot:
            # Containers of one image share a machine id, and perhaps a name, across machines.
            uncontained = self.pid_namespace == me.pid_namespace == _FIRST_PID_NAMESPACE
            return uncontained and self.machine == me.machine != _NO_MACHINE
        if self.pid_namespace != me.pid_namespace or self.pid == 0:
            return False
        try:
            os.kill(self.pid, 0)  # Unlike /proc, this is not blinded by hidepid.
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
        try:
            if os.readlink("/proc/self") != str(me.pid):  # It is another namespace's procfs.
                return False
            state, started = _state_and_start(str(self.pid))
        except OSError:
            return False
        return started != self.started or state == "Z"

    def is_in_sight(self) -> bool:
        """Whether its process, if it still has one, is among those that ours can see."""
        me = Owner.current()
        return (self.boot, self.pid_namespace) == (me.boot, me.pid_namespace)

    def is_abandoned(self) -> bool:
        """Whether its leftovers are ours to sweep: it is dead, and was started by our user."""
        return self.uid == os.getuid() and self.is_dead()


def _state_and_start(pid: str) -> tuple[str, int]:
    fields = Path("/proc", pid, "stat").read_bytes().rpartition(b") ")[2].split()
    return fields[0].decode(), int(fields[19])


def _machine() -> str:
    try:
        identity = Path("/etc/machine-id").read_text(errors="replace").strip()
    except OSError:
        identity = ""
    # Machines that were cloned from one disk often keep its id.
    return _digest(identity + socket.gethostname()) if identity else _NO_MACHINE


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:10]
