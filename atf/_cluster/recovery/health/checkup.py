"""What ``atf doctor`` looks for on a cluster, where no earlier state is known to compare with."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Consent
from atf._cluster.read.node import Node
from atf._cluster.recovery.health import drift as kinds
from atf._cluster.recovery.health.drift import Drift
from atf._cluster.recovery.health.state import Device, Observer, State

if TYPE_CHECKING:
    from atf._cluster.engine import Engine

#: Slurm's reasons for a node that fell silent. Any other is a person's word, or a check's.
_SILENCE = re.compile(r"Not responding($| \(void)|Node unexpectedly rebooted")
_STAND_IN = Device(0o666, "0:0", "1 3", target="/dev/null")


@dataclass(frozen=True)
class Remark(Drift):
    """A problem that only a person can solve."""

    text: str

    def __str__(self) -> str:
        return self.text

    @classmethod
    def heal(cls, engine: Engine, drifts: Sequence[Remark]) -> list[str]:
        return []


class Checkup:
    """Finds problems. In those that it may not heal, ``spared`` is the remedy."""

    def __init__(self, engine: Engine) -> None:
        self._backend = engine.backend
        self._observer = Observer(engine, thorough=True)
        self.state = State()

    def examine(self) -> list[Drift]:
        self.state = state = self._observer.observe()
        return [
            *self._hosts(state),
            *self._daemons(state),
            *self._files(state),
            *self._nodes(state),
        ]

    def _hosts(self, state: State) -> Iterator[Drift]:
        for host in sorted(state.unreachable, key=lambda host: host.name):
            yield Remark(f"{host.name} cannot be reached", spared="Check that it is up.")

    def _daemons(self, state: State) -> Iterator[Drift]:
        for daemon in sorted(state.frozen):
            yield kinds.DaemonFrozen(daemon)
        for daemon in sorted(state.needed - state.running):
            withdrawn = self._is_withdrawn(state.outages.get(daemon.node))
            yield kinds.DaemonDown(daemon, spared="Start it when its node is due back." * withdrawn)
        if state.silence and SLURMCTLD not in state.frozen | (state.needed - state.running):
            remedy = (
                "Start slurmctld, or see its log. munged must run here and there, with one key."
            )
            ours = self._backend.consent >= Consent.DISPOSABLE
            yield kinds.ControllerSilent(state.silence, spared="" if ours else remedy)

    def _files(self, state: State) -> Iterator[Drift]:
        for place, device in state.devices.items():
            if device is None:
                ours = self._backend.consent >= Consent.DISPOSABLE and place.path.startswith(
                    "/dev/"
                )
                remedy = "Load its driver, or take it out of gres.conf."
                yield kinds.DeviceGone(place, _STAND_IN, spared="" if ours else remedy)
        first, path = self._backend.config_hosts()[0], str(self._backend.config_dir / "slurm.conf")
        copies = {place.host: file for place, file in state.files.items() if place.path == path}
        for host, file in copies.items():
            if first in copies and file.content != copies[first].content:
                text = f"{path} on {host.name} differs from the one on {first.name}"
                yield Remark(
                    text, spared="Copy the right one over, and run `scontrol reconfigure`."
                )

    def _nodes(self, state: State) -> Iterator[Drift]:
        for name, node in state.outages.items():
            resume = shlex.join(["scontrol", "update", f"NodeName={name}", "State=RESUME"])
            ours = self._backend.consent >= Consent.MODIFY and not self._is_withdrawn(node)
            remedy = f"When it is fit for service, run `{resume}`."
            yield kinds.NodeChanged(name, None, node, spared="" if ours else remedy)

    def _is_withdrawn(self, node: Node | None) -> bool:
        """Whether a person or a check took the node out, on a cluster where that counts."""
        is_shared = self._backend.consent < Consent.DISPOSABLE
        return bool(is_shared and node and not _SILENCE.match(node.reason or ""))
