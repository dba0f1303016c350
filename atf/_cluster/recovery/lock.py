"""``RunLock``: a run's name on a slot, with the slot's journal, kept on the cluster.

A cluster has one slot for changing runs, which makes it the lock. Each read-only run has a slot of
its own. A lock is a lease that its run renews in the background. It falls to the next run when its
holder is known to be dead, or is out of sight and has been silent for the length of the lease.
Every write to a journal checks the lock on the far side, so a former holder can record nothing,
and therefore change nothing.
"""

from __future__ import annotations

import getpass
import hashlib
import json
import secrets
import shlex
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from functools import cache
from importlib.resources import files
from threading import Event, Thread
from time import CLOCK_BOOTTIME, clock_gettime

from atf._backends.base import StateDirectory
from atf._backends.owner import Owner
from atf._errors import AtfError, EnvironmentFailure

#: Real seconds of silence after which the lock falls to the next run.
LOCK_LEASE = 30.0
#: The same for a read-only run. It holds nobody up, so there is time to be sure.
JOBS_LEASE = 600.0

_RENEWALS_PER_LEASE = 10
_NOT_OURS = 75
_TIMEOUT = 120.0

#: The holders in this process. Any other with its name has ended without a chance to say so.
_active: set[Holder] = set()


class LockLost(EnvironmentFailure):
    """Another run has taken this one for dead."""


@dataclass(frozen=True)
class Holder:
    """Who has a slot. Later formats may add fields."""

    #: An ``Owner``'s token.
    owner: str = ""
    description: str = "an unknown run"
    lease: float = LOCK_LEASE
    #: Whether it is only repairing the cluster, and so is worth waiting for.
    brief: bool = False
    nonce: str = ""

    @classmethod
    def current(cls, purpose: str, lease: float, *, brief: bool) -> Holder:
        owner = Owner.current()
        try:
            user = getpass.getuser()
        except (KeyError, OSError):
            user = f"user {owner.uid}"
        since = f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
        text = f"{purpose} (process {owner.pid} of {user} on {socket.gethostname()}, since {since})"
        return cls(owner.token, text, lease, brief, secrets.token_hex(4))

    @classmethod
    def parse(cls, text: str) -> Holder:
        """A holder that cannot be read still has a lease."""
        try:
            data = json.loads(text)
            owner, description, nonce = (str(data[k]) for k in ("owner", "description", "nonce"))
            return cls(owner, description, float(data["lease"]), bool(data["brief"]), nonce)
        except (ValueError, LookupError, TypeError):
            return cls()

    def is_alive(self) -> bool | None:
        """``None`` if this machine cannot tell."""
        owner = Owner.parse(self.owner)
        if owner == Owner.current():
            return self in _active
        if owner and owner.is_dead():
            return False
        return True if owner and owner.is_in_sight() else None


@dataclass(frozen=True)
class Slot:
    """A slot as it was at one moment."""

    store: StateDirectory
    name: str
    #: Its journal's path, for messages.
    path: str = ""
    holder: Holder | None = None
    #: Changes with each sign of life.
    stamp: str = ""
    #: Seconds since the last, by the clock of the store's host.
    silence: float = 0

    @classmethod
    def of_lock(cls, store: StateDirectory) -> Slot:
        name = f"cluster-{_digest(store.cluster)}"
        return next(iter(cls._list(store, name)), cls(store, name))

    @classmethod
    def of_readers(cls, store: StateDirectory) -> list[Slot]:
        return cls._list(store, f"jobs-{_digest(store.cluster)}-")

    @classmethod
    def for_new_reader(cls, store: StateDirectory) -> Slot:
        return cls(store, f"jobs-{_digest(store.cluster)}-{secrets.token_hex(6)}")

    @classmethod
    def _list(cls, store: StateDirectory, prefix: str) -> list[Slot]:
        output = _call(store, "list", prefix) or b"\0"
        folder, *words = output.decode(errors="replace").split("\0")[:-1]
        slots = {}
        for name, stamp, silence, text in zip(*[iter(words)] * 4, strict=True):
            holder = Holder.parse(text) if stamp else None
            path = f"{folder}/{name}.journal on {store.host.name}"
            slots[name] = cls(store, name, path, holder, stamp, float(silence))
        return list(slots.values())

    def is_vacant(self, silence: float = 0) -> bool:
        """Whether no live run has it. ``silence`` is how long the caller has seen no renewal."""
        if self.holder is None:
            return True
        alive = self.holder.is_alive()
        return max(self.silence, silence) > self.holder.lease if alive is None else not alive

    def read(self) -> bytes:
        """The journal, which is empty if there is none."""
        return _call(self.store, "read", self.name) or b""

    def take(self, holder: Holder) -> RunLock | None:
        """Take the slot, unless it has changed hands or been renewed since it was listed."""
        text = json.dumps(asdict(holder))
        if _call(self.store, "take", self.name, text, self.stamp) is None:
            return None
        return RunLock(self, holder, text)


class RunLock:
    """A slot that is ours until it is released. Methods raise ``LockLost`` once it is not."""

    def __init__(self, slot: Slot, holder: Holder, text: str) -> None:
        self.slot = slot
        self._holder = holder
        self._text = text
        self._confirmed = _now()
        self._lost = False
        self._released = Event()
        _active.add(holder)
        self._renewer = Thread(target=self._keep_renewing, name="atf lease", daemon=True)
        self._renewer.start()

    def confirm(self) -> None:
        """Make sure that the lock stands. It costs nothing while renewals get through."""
        if self._lost or _now() - self._confirmed > self._holder.lease / 2:
            self._act("renew")

    def append(self, data: bytes, size: int) -> None:
        """Add to a journal of that size, durably."""
        self._act("append", str(size), input=data)

    def replace(self, data: bytes) -> None:
        """Replace the journal atomically and durably. An empty one is removed."""
        self._act("replace", str(len(data)), input=data)

    def keep(self, name: str, data: bytes) -> str:
        """Store a file for the user, and say where it is."""
        name = f"{name}.{hashlib.sha256(data).hexdigest()[:8]}"
        path = self._act("keep", str(len(data)), name, input=data).decode(errors="replace")
        return f"{path} on {self.slot.store.host.name}"

    def release(self) -> None:
        """Give the slot up. If that does not get through, the lock ends as a dead run's does."""
        self._released.set()
        _active.discard(self._holder)
        self._renewer.join()
        with suppress(AtfError):
            self._act("release")
        self._lost = True

    def _keep_renewing(self) -> None:
        while not (self._released.wait(self._holder.lease / _RENEWALS_PER_LEASE) or self._lost):
            with suppress(AtfError, OSError):  # The link may be back in time.
                self._act("renew")

    def _act(self, verb: str, *arguments: str, input: bytes | None = None) -> bytes:
        slot, asked = self.slot, _now()
        if not self._lost:
            output = _call(slot.store, verb, slot.name, self._text, *arguments, input=input)
            if output is not None:
                self._confirmed = asked
                return output
        self._lost = True
        raise LockLost(
            f"This run has lost its lock on {slot.store.host.name}, and changes nothing more. "
            f"After {self._holder.lease:g} s without a sign of life, another run may take over "
            "and undo its changes."
        )


def _call(
    store: StateDirectory,
    verb: str,
    slot: str,
    holder: str = "",
    *arguments: str,
    input: bytes | None = None,
) -> bytes | None:
    """What lock.bash printed, or ``None`` if the slot is not the caller's."""
    command = ["bash", "-c", _far_side(), "atf", store.spare, verb, slot, holder, *arguments]
    host = store.host
    try:
        result = host.run(command, user=store.user, cwd="/", input=input, timeout=_TIMEOUT)
    except EnvironmentFailure as error:
        cause = str(error).replace(shlex.join(command), verb)
    else:
        if result.ok or result.exit_code == _NOT_OURS:
            return result.stdout_bytes if result.ok else None
        cause = result.stderr.strip() or f"`{verb}` exited {result.exit_code}"
    raise EnvironmentFailure(f"Cannot use the lock and journal on {host.name}: {cause}")


@cache
def _far_side() -> str:
    return files(__package__).joinpath("lock.bash").read_text()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _now() -> float:
    return clock_gettime(CLOCK_BOOTTIME)  # It goes on while a laptop sleeps, as the lease does.
