"""The ways in which a cluster can drift from an earlier state, and the cure for each."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._cluster.control.node_states import NodeWas
from atf._cluster.control.records.difference import Difference
from atf._cluster.core.scripts import run_script
from atf._cluster.read.node import Node, describe_nodes, outage_of
from atf._cluster.recovery.health.state import Device, File, FileLocation
from atf._errors import EnvironmentFailure
from atf._formats.live_settings import EXISTS, Key, Values

if TYPE_CHECKING:
    from atf._cluster.engine import Engine

# Arguments: the path, a link's target, the numbers, the mode and the owner.
_MAKE_DEVICE = """
set -e
[ ! -L "$1" ] || rm -- "$1"
if [ -n "$2" ]; then ln -sT -- "$2" "$1"; else mknod -m "$4" -- "$1" c $3; chown -- "$5" "$1"; fi
"""


@dataclass(frozen=True)
class Drift(ABC):
    """One difference. Its text is a clause, such as "slurmd on n1 is down"."""

    #: Why it is not ours to heal, if it is not.
    spared: str = field(default="", kw_only=True, compare=False)

    @classmethod
    @abstractmethod
    def heal(cls, engine: Engine, drifts: Sequence[Any]) -> list[str]:
        """Cure all drifts of this class, and return anything more that the user should know."""


@dataclass(frozen=True)
class DaemonFrozen(Drift):
    daemon: Daemon

    def __str__(self) -> str:
        return f"{self.daemon} is frozen"

    @classmethod
    def heal(cls, engine: Engine, drifts: Sequence[DaemonFrozen]) -> list[str]:
        engine.launcher.signal([drift.daemon for drift in drifts], "CONT")
        return []


@dataclass(frozen=True)
class DeviceGone(Drift):
    place: FileLocation
    was: Device

    def __str__(self) -> str:
        return f"{self.place.path} is missing on {self.place.host.name}"

    @classmethod
    def heal(cls, engine: Engine, drifts: Sequence[DeviceGone]) -> list[str]:
        for (host, path), was in ((drift.place, drift.was) for drift in drifts):
            facts = was.target, was.numbers, f"{was.mode:o}", was.owner
            try:
                run_script(host, f"make {path} on {host.name}", _MAKE_DEVICE, path, *facts)
            except EnvironmentFailure:
                if not engine.backend.throwaway:
                    raise
                engine.backend.stand_in_devices([path])
        return []


@dataclass(frozen=True)
class FileChanged(Drift):
    place: FileLocation
    was: File | None
    now: File | None

    def __str__(self) -> str:
        what = "has changed" if self.was and self.now else "is missing" if self.was else "is new"
        return f"{self.place.path} {what} on {self.place.host.name}"

    @classmethod
    def heal(cls, engine: Engine, drifts: Sequence[FileChanged]) -> list[str]:
        notes = []
        with engine.applier.healing({drift.place.path for drift in drifts}):
            for drift in drifts:
                host, path = drift.place
                name = posixpath.basename(path)
                if drift.now and (kept := engine.undo.keep(name, drift.now.content)):
                    notes.append(f"the changed {name} is kept as {kept}")
                if drift.was:
                    host.write(path, drift.was.content, mode=drift.was.mode, owner=drift.was.owner)
                else:
                    host.remove(path)
        return notes


@dataclass(frozen=True)
class DaemonDown(Drift):
    daemon: Daemon

    def __str__(self) -> str:
        return f"{self.daemon} is down"

    @classmethod
    def heal(cls, engine: Engine, drifts: Sequence[DaemonDown]) -> list[str]:
        engine.launcher.launch([drift.daemon for drift in drifts])
        return []


@dataclass(frozen=True)
class ControllerSilent(Drift):
    why: str = field(compare=False)

    def __str__(self) -> str:
        return f"the controller does not answer ({self.why})"

    @classmethod
    def heal(cls, engine: Engine, drifts: Sequence[ControllerSilent]) -> list[str]:
        """Elsewhere it may only be busy, and gets more time."""
        is_ours = engine.backend.consent >= Consent.DISPOSABLE
        if is_ours and not engine.launcher.readiness.answers(SLURMCTLD):
            engine.daemons.restart("slurmctld")
        return []


@dataclass(frozen=True)
class StrayJob(Drift):
    id: int

    def __str__(self) -> str:
        return f"job {self.id} is still queued or running"

    @classmethod
    def heal(cls, engine: Engine, drifts: Sequence[StrayJob]) -> list[str]:
        engine.registry.end([drift.id for drift in drifts])
        return []


@dataclass(frozen=True)
class NodeChanged(Drift):
    name: str
    #: Each is ``None`` for a node in service.
    was: Node | None = field(compare=False)
    now: Node | None = field(compare=False)

    def __str__(self) -> str:
        if self.now is None:
            return f"{self.name} is back in service"
        return describe_nodes([self.now]).replace(" ", " is ", 1)

    @classmethod
    def heal(cls, engine: Engine, drifts: Sequence[NodeChanged]) -> list[str]:
        former = [
            NodeWas(each.name, outage_of(each.was), each.was.reason or "")
            if each.was
            else NodeWas(each.name, (), "")
            for each in drifts
        ]
        engine.node_states.heal(former)
        return []


@dataclass(frozen=True)
class SettingChanged(Drift):
    key: Key
    now: str = field(compare=False)
    #: The setting as it was, or all those of a partition that is gone.
    was: Values = field(compare=False)

    def __str__(self) -> str:
        if self.key.field == EXISTS:
            return f"{self.key} is {'new' if self.now else 'gone'}"
        return f"{self.key} is {self.now!r}, and was {self.was[self.key]!r}"

    @classmethod
    def heal(cls, engine: Engine, drifts: Sequence[SettingChanged]) -> list[str]:
        # What else a reconfigure resets on the way is set in the next round.
        engine.live_changes.set({key: text for drift in drifts for key, text in drift.was.items()})
        return []


@dataclass(frozen=True)
class RecordChanged(Drift):
    difference: Difference

    def __str__(self) -> str:
        return str(self.difference)

    @classmethod
    def heal(cls, engine: Engine, drifts: Sequence[RecordChanged]) -> list[str]:
        engine.catalog.undo([drift.difference for drift in drifts])
        return []
