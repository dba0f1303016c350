"""Removing, renaming and adding the device files of a node's GRES."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

from atf._backends.base import Daemon
from atf._cluster.control.daemons.supervisor import Supervisor
from atf._cluster.control.roster import Mark, Roster
from atf._cluster.core.scripts import run_script
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Stage
from atf._cluster.features.faults.fault import Fault, FaultChange, FaultKind
from atf._cluster.features.faults.targets import Targets
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.node import NodeSet
from atf._errors import Unavailable, UsageError
from atf._formats import hostlist
from atf._hosts.base import StrPath

#: gres.conf may name these as stand-ins, but no machine works without them.
_VITAL = re.compile(r"/dev/(null|zero|full|u?random|tty|console|ptmx)")

# A device's identity is "link TARGET" or "char MAJOR MINOR MODE UID:GID". Anything else that
# exists is "other", and is never touched.
_FUNCTIONS = r"""
set -e
identify() {
    if [ -L "$1" ] && [ -c "$1" ]; then printf 'link %s' "$(readlink -- "$1")"
    elif [ -c "$1" ]; then stat --printf 'char 0x%t 0x%T %a %u:%g' -- "$1"
    elif [ -e "$1" ] || [ -L "$1" ]; then printf other
    fi
}
place() {
    case $2 in
        link*) ln -sfT -- "${2#link }" "$1" ;;
        *) set -- "$1" $2; rm -f -- "$1"; mknod -m "$5" -- "$1" c "$3" "$4"; chown "$6" -- "$1" ;;
    esac
}
"""
_IDENTIFY = _FUNCTIONS + r"""for path; do identify "$path"; printf '\0'; done"""
# Arguments: the identity, the old path and the new one. Either path may be empty.
_CHANGE = (
    _FUNCTIONS
    + r"""
if [ -z "$2" ]; then place "$3" "$1"
elif [ -n "$3" ]; then mv -nT -- "$2" "$3"
else
    case $1 in char*) # Remove none that could not be made again, as in a user namespace.
        probe=$(mktemp -u -- "$2.atf-XXXXXX"); place "$probe" "$1"; rm -- "$probe"
    esac
    rm -- "$2"
fi
[ -z "$2" ] || [ -z "$(identify "$2")" ] || { echo "$2 is still there" >&2; exit 1; }
[ -z "$3" ] || [ -c "$3" ] || { echo "$3 did not appear" >&2; exit 1; }
"""
)
# The same arguments. The system under test may have repaired any part of it.
_CHANGE_BACK = (
    _FUNCTIONS
    + r"""
if [ -n "$3" ] && [ "$(identify "$3")" = "$1" ]; then
    if [ -n "$2" ] && [ -z "$(identify "$2")" ]; then mv -nT -- "$3" "$2"; else rm -- "$3"; fi
fi
[ -n "$2" ] || exit 0
case $(identify "$2") in
    "$1") ;;
    other) echo "something that is no device has taken the place of $2" >&2; exit 1 ;;
    *) place "$2" "$1" ;;
esac
"""
)
_STAND_IN = "link /dev/null"


@dataclass(frozen=True)
class DeviceChanged(FaultChange):
    """A device is about to leave ``old`` and appear at ``new``. One of them may be empty."""

    stage = Stage.FAULTS

    node: str
    identity: str
    old: str
    new: str

    def describe(self) -> str:
        if self.old and self.new:
            return f"the renaming of {self.old} to {self.new} on {self.node}"
        what = f"removal of {self.old}" if self.old else f"addition of {self.new}"
        return f"the {what} on {self.node}"


class DeviceFaults(FaultKind[DeviceChanged]):
    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        roster: Roster,
        supervisor: Supervisor,
        targets: Targets,
    ) -> None:
        super().__init__(session)
        self._store = store
        self._roster = roster
        self._supervisor = supervisor
        self._targets = targets
        #: The nodes and paths at which faults have put devices.
        self._placed: set[tuple[str, str]] = set()

    def heal(self, change: DeviceChanged) -> None:
        self._run(change, "undo", _CHANGE_BACK)

    def change(self, nodes: NodeSet, old: str, new: str) -> Fault:
        """Remove the device ``old``, add the device ``new``, or turn the one into the other."""
        node, *others = self._targets.known(nodes)
        if others:
            raise UsageError(
                f"A device belongs to one node, and {nodes!r} names {len(others) + 1}."
            )
        if old:
            self._require_gres(node, old)
        self._targets.permit(f"Changing a device of {node}", [node] if old else [])
        self._make_private(node)
        self._require_unshared(node, [old, new])
        was, occupant, directory = self._identify(node, old, new, posixpath.dirname(new))
        if old and was in ("", "other"):
            raise UsageError(f"{node} has no device at {old} now.")
        if occupant:
            raise UsageError(f"{new} already exists on {node}. Remove or rename it first.")
        if new and directory != "other":
            raise UsageError(f"{node} has no directory {posixpath.dirname(new)}.")
        device = DeviceChanged(node, was or _STAND_IN, old, new)
        with self._causing(device) as fault:
            self._run(device, "carry out", _CHANGE)
        self._placed.add((node, new))
        return fault

    def _gres_files(self, node: str) -> list[str]:
        """The files that gres.conf gives a node."""
        files = []
        for key, value, rest in self._store.read("gres.conf").statements():
            fields = {name.lower(): text for name, text in {key: value, **rest}.items()}
            if node in hostlist.expand(fields.get("nodename", node)):
                for kind in fields.keys() & {"file", "files", "multiplefiles"}:
                    files += hostlist.expand(fields[kind])
        return files

    def _require_gres(self, node: str, path: str) -> None:
        files = self._gres_files(node)
        if path not in files and (node, path) not in self._placed:
            has = hostlist.fold(files) if files else 'none. Ask for some with slurm(gres="gpu:2")'
            raise UsageError(f"{path} is not a GRES device of {node}. gres.conf gives it {has}.")
        if _VITAL.fullmatch(path):
            raise Unavailable(f"{node} cannot do without {path}. Give its GRES another File.")

    def _make_private(self, node: str) -> None:
        """Where nodes share /dev, a slurmd gets its own when it next starts."""
        if self._backend.separate_devices(node):
            slurmd = Daemon("slurmd", node)
            if slurmd in self._roster.marked(Mark.FROZEN):
                raise UsageError(
                    f"{node} gets devices of its own by a restart of its slurmd, which is paused. "
                    "Mark the test with slurm(separate_hosts=True)."
                )
            if self._roster.running([slurmd]):
                self._supervisor.restart([slurmd], [], clean=False)

    def _require_unshared(self, node: str, paths: Sequence[str]) -> None:
        host, nodes = self._backend.node_host, self._store.read().nodes()
        hostnames = {name: fields.get("nodehostname", name) for name, fields in nodes.items()}
        for other in (
            name for name in nodes if name != node and hostnames[name] == hostnames.get(node)
        ):
            if host(other) is host(node) and (shared := set(paths) & set(self._gres_files(other))):
                raise Unavailable(f"{node} shares {min(shared)} with {other}, on the same host.")

    def _identify(self, node: str, *paths: str) -> list[str]:
        host = self._backend.node_host(node)
        output = run_script(host, f"examine the devices of {node}", _IDENTIFY, *paths)
        return os.fsdecode(output).split("\0")[:-1]

    def _run(self, device: DeviceChanged, verb: str, script: str) -> None:
        host, action = self._backend.node_host(device.node), f"{verb} {device.describe()}"
        run_script(host, action, script, device.identity, device.old, device.new)


def device_path(path: StrPath) -> str:
    """The path as text, if it is one at which a device can be."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text.isprintable():
        raise UsageError(f"Name a device by its path, such as '/dev/gpu0', not by {path!r}.")
    if not (text := posixpath.normpath(text)).startswith("/dev/"):
        raise UsageError(f"A device's path must be below /dev, such as '/dev/gpu0', not {text!r}.")
    return text
