"""A sandbox's own subtree of the host's cgroups: where it may be, making it, and removing it.

It is made only when a module needs it. Init then lives in a leaf of it, so the kernel itself
tells a live sandbox's subtree from an abandoned one. Slurm gets a cgroup namespace that is rooted
at the subtree, and sees nothing above it.

Only v2 can be delegated. Under v1 none but the host's root may move another user's process, so
slurmstepd could make a job's cgroups but not put its tasks in them.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from atf._backends.sandbox import linux
from atf._clock import Clock
from atf._errors import Unavailable
from atf._wait import polls

#: Runs its arguments inside the subtree. It exists once there is one.
ENTER = Path("/run/atf/cgroup-enter")
#: The subtree, which also appears at the usual path. Slurm cannot use that one: it takes the first
#: line of mountinfo that names a path, which is the host's covered mount.
MOUNT_POINT = Path("/run/atf/cgroup")
PARENT_VARIABLE = "ATF_CGROUP"

_ROOT = Path("/sys/fs/cgroup")
#: Holds the subtree's path on the host, for whoever removes it.
_RECORD = Path("/run/atf/cgroup-subtree")
_NAMESPACE = Path("/run/atf/cgroup-namespace")
_USEFUL = frozenset(("cpuset", "memory"))
_PREFIX, _RANDOM_BYTES = "atf-sandbox-", 8
#: Real seconds that killed processes may take to leave their cgroups.
_LINGERING = 5

_ENTER_SCRIPT = f"""\
#!/bin/bash -e
[ ! /proc/self/ns/cgroup -ef {_NAMESPACE} ] || exec "$@" # A job stays in its own cgroup.
leaf={MOUNT_POINT}/system.slice/commands
# slurmd 24.11 turns the cgroup that it starts in into one that can hold no process.
[[ $* != *slurmd* && ! -d $leaf/system ]] || leaf+=-$$
[ -d $leaf ] || mkdir -p $leaf
echo 0 >$leaf/cgroup.procs
exec nsenter --cgroup={_NAMESPACE} -- "$@"
"""


def create(needed: frozenset[str], named_parent: str | None) -> frozenset[str]:
    """As the sandbox's root: make and mount the subtree, and return its controllers."""
    sandbox_mounts = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    linux.unshare(linux.NEW_MOUNTS)
    linux.unmount(_ROOT)  # Only this process sees what the cover hides.
    top = _find_parent(needed, named_parent) / (_PREFIX + os.urandom(_RANDOM_BYTES).hex())
    _RECORD.write_bytes(bytes(top))
    try:
        _move_in(top)
    except OSError as error:
        _remove(top)
        raise Unavailable(f"this user cannot enter a cgroup in {top.parent}: {error}.") from None
    linux.unshare(linux.NEW_CGROUPS)
    linux.join(sandbox_mounts)
    return _mount()


def remove() -> None:
    """As the namespace parent, once init has ended: remove the subtree, if there is one."""
    if _RECORD.exists():
        top = Path(os.fsdecode(_RECORD.read_bytes()))
        for _ in range(2):  # Our cgroup2, and the cover.
            linux.unmount(_ROOT)
        any(_remove(top) for _ in polls(Clock(), _LINGERING))


def _find_parent(needed: frozenset[str], named: str | None) -> Path:
    """A cgroup that is ours and hands the controllers down, which one with processes cannot."""
    own = _own_cgroup()
    offers = {
        candidate: _words(candidate / "cgroup.subtree_control")
        for candidate in ([Path(named).resolve()] if named else _delegated(own))
        if candidate.is_relative_to(_ROOT) and os.access(candidate / "cgroup.procs", os.W_OK)
    }
    if fitting := [candidate for candidate, offer in offers.items() if needed <= offer]:
        # A later test of the module may need more.
        return max(fitting, key=lambda candidate: len(offers[candidate] & _USEFUL))
    enabling = f" that enables {' and '.join(sorted(needed))} for its children" if needed else ""
    if named:
        raise Unavailable(f"{PARENT_VARIABLE}={named} is not a writable v2 cgroup{enabling}.")
    raise Unavailable(
        f"this user has been delegated no cgroup{enabling}. Name one in {PARENT_VARIABLE}, or "
        "run under `systemd-run --user --scope -p Delegate=yes`."
    )


def _own_cgroup() -> Path:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    # Slurm's plugin for v2 refuses a process that is in any v1 hierarchy too.
    if len(lines) != 1 or not (_ROOT / "cgroup.controllers").exists():
        raise Unavailable("this host does not use cgroup v2 alone, and v1 cannot be delegated.")
    own = Path(lines[0].removeprefix("0::"))
    roots = (m.root for m in reversed(linux.mounts()) if m.point == _ROOT)
    if not own.is_relative_to(root := next(roots)):
        raise Unavailable(f"{_ROOT} does not show this process's cgroup.")
    return _ROOT / own.relative_to(root)


def _delegated(own: Path) -> list[Path]:
    """Our cgroup, and those above it that may have been delegated to us. Nearest first."""
    in_container = (_ROOT / "cgroup.type").exists()  # The machine's root cgroup has no such file.
    # Root can write everywhere, which is no licence to escape the limits that it was put under.
    return [own] if os.access(_ROOT, os.W_OK) and not in_container else [own, *own.parents]


def _move_in(top: Path) -> None:
    """Make the subtree, with init in a leaf and this process at the top."""
    with _locked(top.parent):
        for other in top.parent.glob(_PREFIX + "[0-9a-f]" * 2 * _RANDOM_BYTES):
            _remove(other)
        (top / "init").mkdir(parents=True)
        (top / "init/cgroup.procs").write_text("1")
    (top / "cgroup.procs").write_text("0")


def _mount() -> frozenset[str]:
    _NAMESPACE.touch()
    linux.bind("/proc/self/ns/cgroup", _NAMESPACE)
    MOUNT_POINT.mkdir()
    linux.mount("cgroup2", MOUNT_POINT)
    linux.bind(MOUNT_POINT, _ROOT)
    (_ROOT / "init/cgroup.procs").write_text("0")
    controllers = _words(_ROOT / "cgroup.controllers")
    (_ROOT / "system.slice").mkdir()  # Where Slurm puts its scopes.
    for directory in (_ROOT, _ROOT / "system.slice"):
        (directory / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in controllers))
    ENTER.write_text(_ENTER_SCRIPT)
    ENTER.chmod(0o755)
    return controllers


def _remove(top: Path) -> bool:
    """Remove a subtree unless a process lives in it. Returns whether it is gone."""
    with suppress(OSError):
        if "populated 0" in (top / "cgroup.events").read_text():
            for directory, _, _ in os.walk(top, topdown=False):
                os.rmdir(directory)
    return not top.exists()


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    """Keep another run from sweeping a subtree that its init has yet to enter."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _words(file: Path) -> frozenset[str]:
    return frozenset(file.read_text().split())
