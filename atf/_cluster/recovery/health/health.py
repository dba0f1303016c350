"""Comparing a cluster with an earlier state, and healing what is ours to heal."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from atf._backends.base import SLURMCTLD, SLURMDBD, Consent, Daemon
from atf._cluster.control.config.files import ConfigChanged
from atf._cluster.control.node_states import NodeWas
from atf._cluster.control.records.catalog import Snapshot
from atf._cluster.control.roster import Mark, slurmds_of
from atf._cluster.core.undo import to_the_end
from atf._cluster.read.node import Node, outage_of
from atf._cluster.recovery.health import drift as kinds
from atf._cluster.recovery.health.drift import Drift
from atf._cluster.recovery.health.state import FileLocation, Observer, State
from atf._errors import AtfError, EnvironmentFailure
from atf._formats import live_settings
from atf._formats.live_settings import EXISTS, IN_SERVICE, NODE, Configured, Key, Values
from atf._hosts.base import CommandError
from atf._wait import polls

if TYPE_CHECKING:
    from atf._cluster.core.undo import Change
    from atf._cluster.engine import Engine

#: A cure can uncover the next drift: a restarted controller shows which nodes are down.
_ROUNDS = 3
#: Cluster seconds for which a job may outlast the srun that ran it.
_JOB_GRACE = 0.5
#: Cluster seconds for a job to finish completing. It cannot while its slurmd is away.
_COMPLETION_GRACE = 5
#: The order of healing. Each kind may be the cause of those after it.
_KINDS: tuple[type[Drift], ...] = (
    *(kinds.DaemonFrozen, kinds.DeviceGone, kinds.FileChanged, kinds.DaemonDown),
    *(kinds.ControllerSilent, kinds.StrayJob, kinds.SettingChanged, kinds.NodeChanged),
    kinds.RecordChanged,
)
_READ_ONLY = "the cluster is read-only"
_NOT_OURS = "an administrator may have done that, or the site's own checks"


class Baseline(NamedTuple):
    """A state to come back to, and how far the run had got."""

    state: State
    changes: Mapping[int, Change]
    commands: int
    records: Snapshot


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

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._consent = engine.backend.consent
        self._observer = Observer(engine)
        #: The last state that was seen, while it may be taken for the present one.
        self._latest: Baseline | None = None
        #: Files with an edit that is not ours. No later command of ours makes it so.
        self._others_files: set[FileLocation] = set()
        #: Jobs that were still completing when their grace ran out.
        self._stuck: set[int] = set()
        self._reported_away: set[str] = set()

    def baseline(self) -> Baseline:
        """The present state. Call ``forget`` if raw commands have run since the last look."""
        if self._latest is None or self._latest.changes.keys() != self._changes().keys():
            return self._look()
        return self._latest._replace(commands=len(self._engine.session.history))

    def forget(self) -> None:
        self._latest = None

    def compare(self, before: Baseline) -> list[Drift]:
        """How the cluster differs now."""
        return self._differences(before, self._look().state)

    def heal(self, before: Baseline) -> Treatment:
        """Bring the cluster back to a state, within its owner's consent."""
        rounds: list[Treatment] = []
        to_the_end(
            lambda: rounds.append(
                treat(self._engine, lambda: self._differences(before, self._settled()))
            )
        )
        treatment = rounds[-1]
        if self._engine.undo.disputed:
            treatment.failures.append("a change of ours conflicts with someone else's")
        for error in self._engine.backend.unreachable.values():
            if error.host not in self._reported_away:
                self._reported_away.add(error.host)
                treatment.notes.append(
                    f"the run went on without {error.host}, which gets any undo that it has "
                    f"missed when it is back: {error.cause}"
                )
        return treatment

    def _differences(self, before: Baseline, now: State) -> list[Drift]:
        lasting = [change for key, change in self._changes().items() if key not in before.changes]
        found = [
            *self._daemons(before, now),
            *self._devices(before, now),
            *self._files(before, now, lasting),
            *self._nodes(before, now, lasting),
            *self._settings(before, now),
            *self._changed_records(before, lasting),
        ]
        if self._consent < Consent.MODIFY:
            found = [replace(drift, spared=_READ_ONLY) for drift in found]
        # Silence is most likely the effect of something else, if there is something to cure.
        if self._is_newly_silent(before.state, now) and all(drift.spared for drift in found):
            found.append(kinds.ControllerSilent(now.silence))
        return found + self._jobs(before.state, now)

    def _settled(self) -> State:
        """The state once ended jobs are off their nodes, which their Epilog may yet drain."""
        now = self._look().state
        if not now.silence and (ending := now.completing - self._stuck):
            with suppress(CommandError):
                self._engine.registry.await_completing(
                    lambda row: row.group in ending, timeout=_COMPLETION_GRACE
                )
            self._observer.ask_controller(now)
        self._stuck = now.completing
        return now

    def _changes(self) -> dict[int, Change]:
        return dict(self._engine.undo.in_force)

    def _look(self) -> Baseline:
        self._latest = None
        state = self._observer.observe()
        if state.settings:
            self._engine.overrides.saw(state.settings)
        self._latest = Baseline(
            state, self._changes(), len(self._engine.session.history), self._records(state)
        )
        return self._latest

    def _records(self, state: State) -> Snapshot:
        if self._consent < Consent.MODIFY:
            return Snapshot()
        is_away = SLURMDBD in state.frozen | (state.needed - state.running)
        has_database = not (is_away or self._engine.undo.has_fault)
        return self._engine.catalog.snapshot(controller=not state.silence, database=has_database)

    def _daemons(self, before: Baseline, now: State) -> Iterator[Drift]:
        was, meant = before.state, self._engine.roster.marked(Mark.STOPPED | Mark.FROZEN)
        for daemon in sorted(now.frozen - was.frozen - meant):
            yield kinds.DaemonFrozen(daemon, spared=self._spare(self._signalled(daemon, before)))
        gone = (was.running & now.needed) - now.running - meant
        if gone and self._engine.backend.twin:  # Its power saving may have ended them.
            gone -= set(slurmds_of(self._engine.backend.absent_nodes()))
        for daemon in sorted(gone):
            node = now.outages.get(daemon.node)
            is_ours = self._signalled(daemon, before) and (not node or self._took_out(node, before))
            yield kinds.DaemonDown(daemon, spared=self._spare(is_ours))

    def _is_newly_silent(self, was: State, now: State) -> bool:
        stopped = self._engine.roster.marked(Mark.STOPPED)
        return bool(now.silence) and not (was.silence or SLURMCTLD in stopped)

    def _devices(self, before: Baseline, now: State) -> Iterator[Drift]:
        for place, device in before.state.devices.items():
            if device and place in now.devices and now.devices[place] is None:
                is_ours = self._engine.session.history.has_written(place.path, before.commands)
                yield kinds.DeviceGone(place, device, spared=self._spare(is_ours))

    def _files(self, before: Baseline, now: State, lasting: Sequence[Change]) -> Iterator[Drift]:
        was, engine = before.state, self._engine
        seen, folder = was.reached & now.reached, str(engine.backend.config_dir)
        # What has been reported as someone else's edit stays theirs.
        waiting = (*engine.undo.disputed, *engine.undo.postponed)
        meant = {c.path for c in (*lasting, *waiting) if isinstance(c, ConfigChanged)}
        for place in {**was.files, **now.files}:
            if place in was.unread or place in now.unread:
                continue
            old, new = was.files.get(place), now.files.get(place)
            if old == new or place.path in meant or place.host not in seen:
                continue
            if not (old and new) and os.path.dirname(place.path) != folder:
                continue  # An Include has come or gone, which is a change to the file that has it.
            if not (
                self._owns_all or engine.session.history.has_written(place.path, before.commands)
            ):
                self._others_files.add(place)
            spared = _NOT_OURS if place in self._others_files else ""
            yield kinds.FileChanged(place, old, new, spared=spared)

    def _nodes(self, before: Baseline, now: State, lasting: Sequence[Change]) -> Iterator[Drift]:
        was = before.state
        if now.silence or (was.silence and not self._engine.backend.throwaway):
            return
        if self._engine.undo.has_fault:  # That of a class or module, which Slurm reacts to.
            return
        meant = {change.name for change in lasting if isinstance(change, NodeWas)}
        reconfigured = any(isinstance(change, ConfigChanged) for change in lasting)
        for name in {**was.outages, **now.outages}:
            old, new = was.outages.get(name), now.outages.get(name)
            if name in meant or (old and new and outage_of(old) == outage_of(new)):
                continue
            if new:
                if not (reconfigured and self._is_configured_so(name)):
                    spared = self._spare(self._took_out(new, before))
                    yield kinds.NodeChanged(name, old, new, spared=spared)
            elif old and "DOWN" not in outage_of(old) and not reconfigured:
                is_ours = self._engine.session.history.has_resumed(name, before.commands)
                yield kinds.NodeChanged(name, old, None, spared=self._spare(is_ours))

    def _settings(self, before: Baseline, now: State) -> Iterator[Drift]:
        old, new, history = before.state.settings, now.settings, self._engine.session.history
        if not (old and new and before.state.config and now.config) or old == new:
            return
        configured = Configured(before.state.config, old), Configured(now.config, new)
        for key in {**old, **new}:
            was, value, owner = old.get(key, ""), new.get(key, ""), key._replace(field=EXISTS)
            if was == value or key.field == IN_SERVICE or live_settings.same(key, was, value):
                continue
            if key.name and not _is_comparable(key, old, new):
                continue
            then, given = (each.get(key) for each in configured)
            if None not in (then, given) and not live_settings.same(key, then, given):
                continue
            is_reset = live_settings.same(key, value, given)
            is_ours = history.has_set(key, value, before.commands) or (
                is_reset and history.has_reconfigured(before.commands)
            )
            fields = {k: old[k] for k in old if k[:2] == key[:2]} if key == owner else {}
            yield kinds.SettingChanged(
                key, value, {**fields, key: was}, spared=self._spare(is_ours)
            )

    def _changed_records(self, before: Baseline, lasting: Sequence[Change]) -> Iterator[Drift]:
        assert self._latest
        engine, meant = self._engine, (*lasting, *self._engine.undo.disputed)
        commands = engine.session.history.since(before.commands)
        for found in engine.catalog.differences(before.records, self._latest.records):
            if not any(change.covers(*found.key.subject) for change in meant):
                ours, theirs = (found, None) if self._owns_all else found.split(commands)
                if ours:
                    yield kinds.RecordChanged(ours)
                if theirs:
                    yield kinds.RecordChanged(theirs, spared=_NOT_OURS)

    def _jobs(self, was: State, now: State) -> list[Drift]:
        engine = self._engine

        def strays() -> set[int]:
            new = [row for job, row in now.jobs.items() if job not in was.jobs]
            is_known = self._owns_all and (engine.backend.throwaway or not was.silence)
            ours = {row.group for row in new} if is_known else engine.registry.own(new)
            return ours - engine.registry.held(new)

        found = strays()
        for _ in polls(engine.clock, _JOB_GRACE) if found else ():
            self._observer.ask_controller(now)
            if not (found := found & strays()):
                break
        return [kinds.StrayJob(job) for job in sorted(found)]

    @property
    def _owns_all(self) -> bool:
        return self._consent >= Consent.DISPOSABLE

    def _spare(self, is_ours: bool) -> str:
        return "" if is_ours or self._owns_all else _NOT_OURS

    def _signalled(self, daemon: Daemon, before: Baseline) -> bool:
        host = self._engine.backend.host_of(daemon)
        return self._engine.session.history.has_signalled(host, before.commands)

    def _took_out(self, node: Node, before: Baseline) -> bool:
        """Whether we gave its reason, or Slurm did because we had silenced its slurmd."""
        if node.reason == "Not responding":
            return self._signalled(Daemon("slurmd", node.name), before)
        return self._engine.session.history.gave_reason(node.name, node.reason)

    def _is_configured_so(self, name: str) -> bool:
        return "state" in self._engine.store.read().nodes().get(name, {})


def _is_comparable(key: Key, old: Values, new: Values) -> bool:
    """Of what has come or gone, only that counts. Only a new dynamic node can be made to go."""
    is_on_both_sides = all(key._replace(field=EXISTS) in side for side in (old, new))
    if key.field != EXISTS:
        return is_on_both_sides and key.field != "dynamic"
    return key.kind != NODE or key._replace(field="dynamic") in new


def treat(engine: Engine, examine: Callable[[], Sequence[Drift]]) -> Treatment:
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
            errors |= dict.fromkeys(_cure(engine, ours, treatment.notes))
    except EnvironmentFailure as error:
        treatment.failures = [*map(str, cured), str(error)]
    else:
        treatment.healed = [drift for drift in cured if drift not in ours]
    return treatment


def _cure(engine: Engine, drifts: Sequence[Drift], notes: list[str]) -> list[str]:
    """Apply the cures, and return their errors. One that fails never skips the next."""
    errors = []
    for kind in _KINDS:
        if batch := [drift for drift in drifts if isinstance(drift, kind)]:
            engine.undo.confirm()
            try:
                with engine.undo.repairing():
                    notes += kind.heal(engine, batch)
            except AtfError as error:
                errors.append(str(error))
    return errors
