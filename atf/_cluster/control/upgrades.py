"""Running a sandbox on another build of Slurm, whole or one program at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from atf._backends.base import SLURMCTLD, SLURMDBD, Daemon
from atf._backends.sandbox.builds import Builds
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.control.records.catalog import Catalog, Snapshot
from atf._cluster.control.roster import Mark, Roster
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Stage
from atf._cluster.read.builds import builds_of
from atf._cluster.read.config_store import DBD_CONF, ConfigStore
from atf._cluster.read.queries import Queries
from atf._errors import UsageError
from atf._runtimes import Runtime

#: In the order in which Slurm must be upgraded.
PARTS = ("slurmdbd", "slurmctld", "slurmd", "clients")
#: A record that is made again may bring others along, which the next round takes away.
_ROUNDS = 3


@dataclass(frozen=True)
class ProgramsReplaced(Change):
    """Programs are about to come from another build. Only a sandbox has this, and no journal."""

    stage = Stage.FILES

    before: Mapping[str, Runtime]
    #: The daemons that are stopped for it, and may then fail to start.
    stopped: Sequence[Daemon]
    #: Going back discards all state. This is what wider scopes must find again afterwards.
    records: Snapshot | None = None
    #: Those of the scope's own changes that ``records`` has in it.
    earlier: Sequence[Change] = ()


class Upgrades:
    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        queries: Queries,
        roster: Roster,
        launcher: Launcher,
        registry: JobRegistry,
        catalog: Catalog,
    ) -> None:
        self._session = session
        self._store = store
        self._queries = queries
        self._roster = roster
        self._launcher = launcher
        self._registry = registry
        self._catalog = catalog

    @property
    def builds(self) -> Builds:
        return builds_of(self._session.backend)

    def install(self, runtime: Runtime) -> None:
        """Begin again, with every program from this build."""
        sources = dict.fromkeys(self.builds.sources, runtime)
        if self._differ(sources):
            self._note(self._roster.running(self._roster.select()))
            self._reinstall(sources, ())

    def upgrade(self, part: str | None, spec: str) -> None:
        """Bring one part, or each in turn, to a build that is not older."""
        if part is not None and part not in PARTS:
            raise UsageError(f"There is no {part!r} to upgrade. Choose from: {', '.join(PARTS)}.")
        runtime, parts = self.builds.get(spec), [part] if part else PARTS
        chosen = {n: build for n, build in self.builds.sources.items() if _part_of(n) in parts}
        for name, present in sorted(chosen.items()):
            if runtime.version.series < present.version.series:
                raise UsageError(
                    f"{name} is of Slurm {present.version}, whose state {runtime.version} cannot "
                    f"read. Begin on the older one, with slurm.daemons.install({spec!r})."
                )
        for each in parts:
            daemons = [] if each == "clients" else self._roster.select(each)
            self.swap([name for name in chosen if _part_of(name) == each], runtime, daemons)

    def swap(self, programs: Iterable[str], runtime: Runtime, daemons: Sequence[Daemon]) -> None:
        """Replace programs, with those of the daemons that run stopped meanwhile."""
        running = self._roster.running(daemons)
        self._note(running)
        self._launcher.halt(running)
        self.builds.use(dict.fromkeys(programs, runtime))
        self._launcher.launch(running)

    def undo(self, changes: Sequence[ProgramsReplaced]) -> None:
        first, stopped = changes[-1], {daemon for change in changes for daemon in change.stopped}
        if self._differ(first.before):
            self._reinstall(first.before, stopped - self._roster.marked(Mark.STOPPED))
        for _ in range(_ROUNDS):
            if lost := first.records and self._catalog.differences(first.records, self._snapshot()):
                self._catalog.undo(lost)
            else:
                break
        for change in reversed(first.earlier):
            self._session.undo.handler_of(type(change))([change])

    def _differ(self, sources: Mapping[str, Runtime]) -> bool:
        return any(n in b.programs and self.builds.source_of(n) != b for n, b in sources.items())

    def _reinstall(self, sources: Mapping[str, Runtime], revive: Collection[Daemon]) -> None:
        """Replace programs and discard all saved state, which an older Slurm could not read."""
        daemons, builds = self._roster.select(), self.builds
        running = self._roster.running(daemons)
        if SLURMCTLD in running:  # A client that is newer than the controller could not reach it.
            builds.use(dict.fromkeys(("squeue", "scancel"), builds.source_of("slurmctld")))
            self._registry.end({row.group for row in self._queries.queue(active=True)})
        self._launcher.halt(running)
        self._discard_state()
        builds.use(sources)
        self._launcher.launch([d for d in daemons if d in running or d in revive], clean=True)

    def _note(self, running: Sequence[Daemon]) -> None:
        change, undo = ProgramsReplaced(self.builds.sources, running), self._session.undo
        if undo.current is not undo.outermost and not undo.all_of(ProgramsReplaced, undo.current):
            stages = (Stage.RESERVATIONS, Stage.ACCOUNTING)
            earlier = [each for each in undo.current.changes if each.stage in stages]
            change = replace(change, records=self._snapshot(), earlier=earlier)
        undo.record(change)

    def _snapshot(self) -> Snapshot:
        running = self._roster.running([SLURMCTLD, SLURMDBD])
        return self._catalog.snapshot(controller=SLURMCTLD in running, database=SLURMDBD in running)

    def _discard_state(self) -> None:
        if directory := self._store.read().get("StateSaveLocation"):
            script = 'cd "$0" && rm -rf -- hash.* *_state* *_usage* clustername dbd.messages last_*'
            self._session.admin("sh", "-c", script, directory)
        if self._queries.has_accounting:
            self._session.backend.start_database()
            name = self._store.read(DBD_CONF).get("StorageLoc", "slurm_acct_db")
            statement = f"DROP DATABASE IF EXISTS `{name.replace('`', '``')}`"
            self._session.admin("mysql", "--no-defaults", "--user=root", "-e", statement)


def _part_of(program: str) -> str:
    if program == "slurmstepd":
        return "slurmd"
    return program if program in PARTS else "clients"
