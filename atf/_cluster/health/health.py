"""Comparing a cluster with an earlier state, and healing what is ours to heal."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Consent
from atf._backends.owner import Owner
from atf._cluster.config.files import ConfigChanged
from atf._cluster.health import drift as kinds
from atf._cluster.health.drift import Drift
from atf._cluster.health.state import Observer, Place, State
from atf._cluster.jobs.cleanup import OurJob, find_unfinished, read_queue
from atf._cluster.nodes.nodes import Node, NodeWas
from atf._errors import AtfError, EnvironmentFailure
from atf._wait import polls

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._cluster.undo import Change

#: A cure can uncover the next drift: a restarted controller shows which nodes are down.
_ROUNDS = 3
#: Cluster seconds for which a job may outlast the srun that ran it.
_JOB_GRACE = 0.5
#: Cluster seconds for a job to finish completing. It cannot while its slurmd is away.
_COMPLETION_GRACE = 5
_READ_ONLY = "the cluster is read-only"
_NOT_OURS = "an administrator may have done that"


@dataclass(frozen=True)
class Baseline:
    """A state to come back to, and how far the run had got."""

    state: State
    changes: Mapping[int, Change]
    commands: int


@dataclass
class Treatment:
    """What a round of healing came to."""

    healed: list[Drift] = field(default_factory=list)
    #: What was not ours to heal.
    spared: list[Drift] = field(default_factory=list)
    #: What is still wrong, and the errors that the cures raised.
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Health:
    """The health of one cluster. Whatever a test changed through us on purpose is no drift."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._consent = cluster._backend.consent
        self._observer = Observer(cluster)
        #: The last state that was seen, while it may be taken for the present one.
        self._latest: Baseline | None = None
        #: Files with an edit that is not ours. No later command of ours makes it so.
        self._others_files: set[Place] = set()
        #: Jobs that were still completing when their grace ran out.
        self._stuck: set[int] = set()

    def baseline(self) -> Baseline:
        """The present state. Call ``forget`` if raw commands have run since the last look."""
        if self._latest is None or self._latest.changes.keys() != self._changes().keys():
            return self._look()
        return replace(self._latest, commands=len(self._cluster._trail))

    def forget(self) -> None:
        self._latest = None

    def compare(self, before: Baseline) -> list[Drift]:
        """How the cluster differs now."""
        return self._differences(before, self._look().state)

    def heal(self, before: Baseline) -> Treatment:
        """Bring the cluster back to a state, within its owner's consent."""
        return treat(self._cluster, lambda: self._differences(before, self._settled()))

    def _differences(self, before: Baseline, now: State) -> list[Drift]:
        lasting = [change for key, change in self._changes().items() if key not in before.changes]
        found = [
            *self._daemons(before.state, now),
            *self._devices(before.state, now),
            *self._files(before, now, lasting),
            *self._nodes(before, now, lasting),
        ]
        if self._consent < Consent.MODIFY:
            found = [replace(drift, spared=_READ_ONLY) for drift in found]
        # Silence is most likely the effect of something else, if there is something to cure.
        if self._is_newly_silent(before.state, now) and all(drift.spared for drift in found):
            found.append(kinds.ControllerSilent(now.silence))
        return found + self._jobs(before.state, now, lasting)

    def _settled(self) -> State:
        """The state once ended jobs are off their nodes, which their Epilog may yet drain."""
        now = self._look().state
        for _ in polls(self._cluster._clock, _COMPLETION_GRACE):
            if now.silence or now.completing <= self._stuck:
                break
            self._observer.ask_controller(now)
        self._stuck = now.completing
        return now

    def _changes(self) -> dict[int, Change]:
        return dict(self._cluster._undo.in_force)

    def _look(self) -> Baseline:
        self._latest = None
        state = self._observer.observe()
        self._latest = Baseline(state, self._changes(), len(self._cluster._trail))
        return self._latest

    def _daemons(self, was: State, now: State) -> Iterator[Drift]:
        control = self._cluster.daemons._control
        meant = control.stopped | control.frozen
        for daemon in sorted(now.frozen - was.frozen - meant):
            yield kinds.DaemonFrozen(daemon)
        down = (was.running & now.needed) - now.running - meant
        for daemon in sorted(down):
            node = now.outages.get(daemon.node)
            yield kinds.DaemonDown(daemon, spared=self._spare_node(node))

    def _is_newly_silent(self, was: State, now: State) -> bool:
        control = self._cluster.daemons._control
        return bool(now.silence) and not (was.silence or SLURMCTLD in control.stopped)

    def _devices(self, was: State, now: State) -> Iterator[Drift]:
        for place, device in was.devices.items():
            if device and place in now.devices and now.devices[place] is None:
                yield kinds.DeviceGone(place, device)

    def _files(self, before: Baseline, now: State, lasting: Sequence[Change]) -> Iterator[Drift]:
        was, cluster = before.state, self._cluster
        seen, folder = was.reached & now.reached, str(cluster._backend.config_dir)
        # What has been reported as someone else's edit stays theirs.
        meant = {
            c.path for c in (*lasting, *cluster._undo.disputed) if isinstance(c, ConfigChanged)
        }
        for place in {**was.files, **now.files}:
            if place in was.unread or place in now.unread:
                continue
            old, new = was.files.get(place), now.files.get(place)
            if old == new or place.path in meant or place.host not in seen:
                continue
            if not (old and new) and os.path.dirname(place.path) != folder:
                continue  # An Include has come or gone, which is a change to the file that has it.
            if not (self._owns_all or cluster._trail.names_file(place.path, before.commands)):
                self._others_files.add(place)
            spared = _NOT_OURS if place in self._others_files else ""
            yield kinds.FileChanged(place, old, new, spared=spared)

    def _nodes(self, before: Baseline, now: State, lasting: Sequence[Change]) -> Iterator[Drift]:
        was = before.state
        if now.silence or (was.silence and not self._cluster._backend.throwaway):
            return
        if self._cluster._undo.has_fault:  # That of a class or module, which Slurm reacts to.
            return
        meant = {change.name for change in lasting if isinstance(change, NodeWas)}
        reconfigured = any(isinstance(change, ConfigChanged) for change in lasting)
        for name in {**was.outages, **now.outages}:
            old, new = was.outages.get(name), now.outages.get(name)
            if name in meant or (old and new and old._outage == new._outage):
                continue
            if new:
                if not (reconfigured and self._is_configured_so(name)):
                    yield kinds.NodeChanged(name, old, new, spared=self._spare_node(new))
            elif old and "DOWN" not in old._outage and not reconfigured:
                ours = self._owns_all or self._cluster._trail.has_resumed(name, before.commands)
                yield kinds.NodeChanged(name, old, None, spared="" if ours else _NOT_OURS)

    def _jobs(self, was: State, now: State, lasting: Sequence[Change]) -> list[Drift]:
        cluster, run = self._cluster, f"atf-{Owner.current().token}."

        def strays() -> set[int]:
            new = {job: where for job, where in now.jobs.items() if job not in was.jobs}
            if self._owns_all and (cluster._backend.throwaway or not was.silence):
                return set(new)
            return {job for job, where in new.items() if job in cluster._trail.jobs or run in where}

        found = strays()
        if found and (meant := [change for change in lasting if isinstance(change, OurJob)]):
            queue = read_queue(cluster, cluster._backend.login.admin, uids={c.uid for c in meant})
            found -= find_unfinished(meant, queue).keys()
        for _ in polls(cluster._clock, _JOB_GRACE) if found else ():
            self._observer.ask_controller(now)
            if not (found := found & strays()):
                break
        return [kinds.StrayJob(job) for job in sorted(found)]

    @property
    def _owns_all(self) -> bool:
        return self._consent >= Consent.DISPOSABLE

    def _spare_node(self, node: Node | None) -> str:
        ours = self._owns_all or node is None or self._cluster._trail.explains_reason(node.reason)
        return "" if ours else _NOT_OURS

    def _is_configured_so(self, name: str) -> bool:
        return "state" in self._cluster.config._saved().nodes().get(name, {})


def treat(cluster: Cluster, examine: Callable[[], Sequence[Drift]]) -> Treatment:
    """Heal what ``examine`` finds, until it finds nothing more or the cures are seen to fail."""
    treatment, errors = Treatment(), dict[str, None]()
    cured: dict[Drift, None] = {}
    try:
        for attempts_left in range(_ROUNDS, -1, -1):
            found = examine()
            treatment.spared = [drift for drift in found if drift.spared]
            if not (ours := [drift for drift in found if not drift.spared]):
                break
            if not attempts_left or len(errors) > 1:
                treatment.failures = [*map(str, ours), *errors]
                break
            cured |= dict.fromkeys(ours)
            errors |= dict.fromkeys(_cure(cluster, ours, treatment.notes))
    except EnvironmentFailure as error:
        treatment.failures = [*map(str, cured), str(error)]
    else:
        treatment.healed = [drift for drift in cured if drift not in ours]
    return treatment


def _cure(cluster: Cluster, drifts: Sequence[Drift], notes: list[str]) -> list[str]:
    """Apply the cures, and return their errors. One that fails never skips the next."""
    errors = []
    for kind in kinds.KINDS:
        if batch := [drift for drift in drifts if isinstance(drift, kind)]:
            cluster._undo.confirm()
            try:
                with cluster._undo.repairing():
                    notes += kind.heal(cluster, batch)
            except AtfError as error:
                errors.append(str(error))
    return errors
