"""Keeping what administrators have set with scontrol, while the controller reads its config."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from atf._backends.base import SLURMCTLD
from atf._cluster.control.guard import Guard
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Stage
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.queries import Queries
from atf._cluster.read.settings import REEXECUTES, Settings, changed_fields
from atf._errors import EnvironmentFailure, FormatError, Unavailable
from atf._formats import hostlist, live_settings
from atf._formats.config import ConfigFile
from atf._formats.live_settings import (
    CONTROLLER,
    EXISTS,
    IN_SERVICE,
    NODE,
    PARTITION,
    Configured,
    Key,
    Values,
    same,
)

#: No job is the worse if these are back at slurm.conf's value for a moment.
_MAY_LAPSE = ("Weight", "CpuBind", "Comment", "Extra", "DefMem", "MaxMem", "JobDefaults")
#: Saved state hides an edit of a node. scontrol can make up for that only in these fields.
_SETTABLE = {"weight", "feature", "features", "cpubind"}
#: Nor can it unset these fields of a partition.
_STICKY = {"defaulttime", "overtimelimit", "preemptmode"}

#: For each setting, its live value and the one that slurm.conf gave it.
_Overrides = Mapping[Key, tuple[str, str]]


@dataclass(frozen=True)
class SettingsChange(Change):
    #: A kind, a list of names, a field, its value, and the value that it has in place of.
    rows: Sequence[Sequence[str]]

    @classmethod
    def of(cls: type[S], overrides: _Overrides) -> S:
        alike: dict[tuple[str, ...], list[str]] = {}
        for key, values in overrides.items():
            single = "" if key.kind == NODE else key.name
            alike.setdefault((key.kind, single, key.field, *values), []).append(key.name)
        return cls(
            [
                [kind, hostlist.compress(names) if kind == NODE else single, *rest]
                for (kind, single, *rest), names in alike.items()
            ]
        )

    def settings(self) -> _Overrides:
        return {
            Key(kind, name, field): (value, configured)
            for kind, names, field, value, configured in self.rows
            for name in (hostlist.expand(names) if kind == NODE else [names])
        }


S = TypeVar("S", bound=SettingsChange)


@dataclass(frozen=True)
class SettingsChanged(SettingsChange):
    """Live settings that a test is about to change."""

    stage = Stage.LIVE_SETTINGS

    def describe(self) -> str:
        return f"the change to {next(iter(self.settings()))}"


@dataclass(frozen=True)
class SettingsOverridden(SettingsChange):
    """Live settings that the controller is about to forget, and what slurm.conf gave each."""

    stage = Stage.NODES

    def describe(self) -> str:
        return f"the loss of live settings, such as {next(iter(self.settings()))}"


class LiveSettings:
    """Reads and sets what scontrol can change in the controller."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries

    def read(self) -> Values:
        nodes, partitions = ("\n".join(self._queries.texts(kind)) for kind in ("node", "partition"))
        config = self._queries.ask("scontrol", "show", "config").check().stdout
        return live_settings.parse(nodes, partitions, config)

    def set(self, wanted: Values, live: Values) -> list[str]:
        """Returns the commands that failed."""
        commands = live_settings.commands(wanted, live)
        results = [self._queries.ask("scontrol", *words) for words in commands]
        return [str(result) for result in results if not result.ok]


class Overrides:
    """The live settings that differ from slurm.conf: on a shared cluster all, or else a test's.

    They are saved before the controller reads its config, and set again afterwards. Where even
    that moment would harm a job, the controller is started with ``-R``, to keep its saved state.
    """

    def __init__(
        self, session: Session, live: LiveSettings, guard: Guard, store: ConfigStore
    ) -> None:
        self._session = session
        self.live = live
        self._guard = guard
        self._config = store.read
        #: The configs that the controller may be running with, other than the one on disk.
        self._earlier: list[Settings] = []
        #: Pairs of configs between which a test asked for the difference.
        self._asked: list[tuple[ConfigFile, ConfigFile]] = []
        self._last_seen: Values | None = None
        self._saved: SettingsOverridden | None = None
        #: Those that a test's edit has displaced. They come back with the config that they had.
        self._displaced: list[SettingsOverridden] = []
        self._unwanted: set[Key] = set()
        self._undone: dict[Key, tuple[str, str]] = {}
        #: Whether an option of ours, and no administrator, sets the controller's log level.
        self.is_verbose = False

    @property
    def is_active(self) -> bool:
        is_busy = self._saved or self._displaced or self._earlier
        return self._session.is_shared or bool(
            is_busy or self._session.undo.all_of(SettingsChanged)
        )

    def saw(self, values: Values) -> None:
        """Note the latest settings, in case the controller ends without warning."""
        self._last_seen = values

    def note_edit(self, old: Sequence[Settings], asked_for: Settings | None = None) -> None:
        """The files are about to change. The controller may be running with any of ``old``."""
        if self.is_active:
            self._earlier += [settings for settings in old if settings.config]
            if asked_for and asked_for.config and old[0].config:
                self._asked.append((old[0].config, asked_for.config))

    def check(
        self, action: str, *, answers: bool, restart: bool, new: Settings | None = None
    ) -> None:
        """Raise ``Unavailable`` if they cannot be kept while the controller reads a config."""
        if not self._session.is_shared:
            return
        if answers:
            self.saw(self.live.read())
        if not (exposed := self._exposed(self._current(), restart)):
            return
        if obstacle := self._obstacle(new):
            raise Unavailable(
                f"{action} would make slurmctld forget {exposed[0]}, which was set with scontrol "
                f"and matters to {exposed[1]}. {obstacle} Put the setting into slurm.conf, or give "
                f"cluster {self._session.backend.name} `consent: disposable` in atf.yaml."
            )

    def save(self, *, answers: bool) -> None:
        """Before the controller ends or reconfigures, and again before it starts."""
        if not self.is_active or (self._saved and not answers):
            return
        if answers:
            self.saw(self.live.read())
            self._guard.others()
        # What an attempt that failed has lost is not to be seen any more.
        overrides = {**(self._saved.settings() if self._saved else {}), **self._current()}
        former, self._saved = self._saved, self._record(overrides)
        self._forget(former)

    def need_saved_state(self, *, restart: bool) -> bool:
        """After ``save``, whether the controller is to be started with ``-R``."""
        if not self.is_active:
            return False
        if self._last_seen is None:
            return self._can_recover()
        overrides = self._saved.settings() if self._saved else {}
        lapsing = self._lapsing(overrides, restart)
        # A job may be submitted at any moment to a partition that is about to vanish or to open.
        is_prudent = any(key.field in (EXISTS, "State") for key in lapsing) or (restart and lapsing)
        if not (exposed := self._exposed(overrides, restart)):
            return bool(is_prudent) and not self._obstacle(None)
        if not self._can_recover():
            raise EnvironmentFailure(
                f"slurmctld cannot read its config without forgetting {exposed[0]}, which matters "
                f"to {exposed[1]}. {self._obstacle(None)} Put the setting into slurm.conf."
            )
        return True

    def set_again(self) -> None:
        """Once the controller has read its config, and answers."""
        self._unwanted.clear()
        if not (self._saved or self._displaced or self._earlier):
            return
        live = self.live.read()
        now = Configured(self._config(), live)
        keys = list(dict.fromkeys([*live, *now.existing()]))
        # Saved state, and ReconfigFlags, hide what has changed in the file.
        edited = self._differing(keys, [(s.config, self._config()) for s in self._earlier], live)
        wanted = {key: text for key in edited if _is_settable(key, text := now.get(key) or "")}
        saved = self._saved.settings() if self._saved else {}
        asked = self._differing(saved, self._asked, live)
        displaced = {key: saved[key] for key in asked}
        for record in self._displaced:
            for key, (value, configured) in record.settings().items():
                if same(key, now.get(key), configured):
                    wanted[key] = self._unless_undone(key, value)
                else:
                    displaced[key] = value, configured
        wanted |= {key: value for key, (value, _) in saved.items() if key not in asked}
        self._set(wanted, live)
        done = [self._saved, *self._displaced]
        self._displaced = list(filter(None, [self._record(displaced)]))
        self._saved, self._earlier, self._asked = None, [], []
        self._last_seen = {**live, **wanted}
        self._forget(*done)

    def note_undo(self, undone: _Overrides) -> None:
        """A test's values, each with the one before it, are not to be set again."""
        self._undone |= undone

    def discard(self, keys: Collection[Key]) -> None:
        """Let the controller's next reading of its config reset these settings."""
        self._unwanted = set(keys)

    def undo(self, changes: Sequence[SettingsOverridden]) -> None:
        """Set again what a dead run had saved, unless someone has set it since."""
        live = self.live.read()
        now = Configured(self._config(), live)
        wanted = {
            key: self._unless_undone(key, value)
            for change in changes
            for key, (value, configured) in change.settings().items()
            if same(key, now.get(key), configured)
            if same(key, live.get(key, configured if key.field != EXISTS else ""), configured)
        }
        self._set(wanted, live)

    def _unless_undone(self, key: Key, value: str) -> str:
        ours, former = self._undone.pop(key, (None, value))
        return former if same(key, ours, value) else value

    def _current(self) -> _Overrides:
        live = self._last_seen or {}
        try:
            configs = [settings.config for settings in self._earlier] or [None]
            loaded = [Configured(config or self._config(), live) for config in configs]
        except FormatError:
            return {}
        overrides = {}
        for key in dict.fromkeys([*live, *loaded[0].existing()] if live else ()):
            value, configured = live.get(key, ""), [each.get(key) for each in loaded]
            if configured[0] is not None and not any(same(key, value, c) for c in configured):
                overrides[key] = value, configured[0]
        if self.is_verbose:
            overrides.pop(Key(CONTROLLER, "", "SlurmctldDebug"), None)
        if not self._session.is_shared:
            changes = self._session.undo.all_of(SettingsChanged)
            ours = {key for change in changes for key in change.settings()}
            overrides = {key: pair for key, pair in overrides.items() if key in ours}
        return {
            key: pair
            for key, pair in overrides.items()
            if _is_settable(key, pair[0]) and key not in self._unwanted
        }

    def _lapsing(self, overrides: _Overrides, restart: bool) -> list[Key]:
        """Those that the scheduler heeds, and that the site's ReconfigFlags do not keep."""
        rereads_state = not restart or self._session.backend.build.version >= REEXECUTES
        flags = self._config().get("ReconfigFlags", "").lower() if rereads_state else ""
        return [
            key
            for key in overrides
            if key.kind != CONTROLLER and key.field not in _MAY_LAPSE
            if not (key.kind == PARTITION and "keeppartinfo" in flags)
            if not (key.field == "State" and "keeppartstate" in flags)
        ]

    def _exposed(self, overrides: _Overrides, restart: bool) -> tuple[Key, object] | None:
        """A setting whose lapse would harm someone, and whom."""
        lapsing = self._lapsing(overrides, restart)
        if not (others := lapsing and self._guard.others()):
            return None
        for key in lapsing:
            victims: list[object]
            if key.kind == NODE:
                is_feature = key.field.endswith("Features")
                victims = [*others.waiting, *([] if is_feature else others.on({key.name}))]
            elif key.field == EXISTS:
                victims = others.using({key.name})
            else:
                victims = [job for job in others.waiting if key.name in job.partitions]
            if victims:
                return key, victims[0]
        return None

    def _obstacle(self, new: Settings | None) -> str:
        """Why saved state cannot be used to keep them, if it cannot."""
        if not self._can_recover():
            return "`slurmctld -R` would keep it, but cannot be started in this site's way."
        if not (config := new.config if new else self._config()):
            return ""
        for old in filter(None, [*(s.config for s in self._earlier), self._config()]):
            nodes = changed_fields(old.nodes(), config.nodes()).values()
            partitions = changed_fields(old.partitions(), config.partitions()).values()
            if any(f - _SETTABLE for f in nodes) or any(f & _STICKY for f in partitions):
                return "`slurmctld -R` would keep it, but would also keep out this change."
        return ""

    def _can_recover(self) -> bool:
        try:
            self._session.backend.require_arguments([SLURMCTLD], ["-R"])
        except Unavailable:
            return False
        return True

    @staticmethod
    def _differing(
        keys: Iterable[Key], pairs: Iterable[tuple[ConfigFile | None, ConfigFile]], live: Values
    ) -> set[Key]:
        both = [(Configured(old, live), Configured(new, live)) for old, new in pairs if old]
        return {key for key in keys if any(not same(key, a.get(key), b.get(key)) for a, b in both)}

    def _set(self, wanted: Values, live: Values) -> None:
        if failures := self.live.set(wanted, live):
            listing = "\n".join(failures)
            raise EnvironmentFailure(f"Cannot set again what was set with scontrol:\n{listing}")

    def _record(self, overrides: _Overrides) -> SettingsOverridden | None:
        if not overrides:
            return None
        undo, change = self._session.undo, SettingsOverridden.of(overrides)
        undo.record(change, scope=undo.outermost)
        return change

    def _forget(self, *changes: SettingsOverridden | None) -> None:
        for change in filter(None, changes):
            self._session.undo.forget(self._session.undo.outermost, change)


def _is_settable(key: Key, value: str) -> bool:
    """Nodes come and go only with the config, which can also only take them out of service."""
    return key.kind != NODE or (key.field != EXISTS and (key.field != IN_SERVICE or bool(value)))
