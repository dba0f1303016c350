"""Running a sandbox on another build of Slurm, whole or one program at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from atf._backends.base import SLURMCTLD, SLURMDBD, Daemon
from atf._backends.sandbox.builds import Builds
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.control.records.catalog import Catalog, Snapshot
from atf._cluster.control.roster import Mark, Roster, slurmds_of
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
    #: The nodes that had a build of their own.
    nodes_before: Mapping[str, Runtime] = field(default_factory=dict)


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
        if self._differ(sources) or self.builds.node_sources:
            self._note(self._roster.running(self._roster.select()))
            self._reinstall(sources, {}, ())

    def upgrade(self, part: str | None, spec: str | None, nodes: Sequence[str] | None) -> None:
        """Bring one part, or each in turn, or some nodes to a build that is not older."""
        if part is not None and part not in PARTS:
            raise UsageError(f"There is no {part!r} to upgrade. Choose from: {', '.join(PARTS)}.")
        if nodes is not None and part != "slurmd":
            raise UsageError("Only slurmd has nodes. Write upgrade('slurmd', nodes=...).")
        builds = self.builds
        runtime, parts = builds.get(spec), [part] if part else PARTS
        chosen = {n: build for n, build in builds.sources.items() if _part_of(n) in parts}
        of_nodes = builds.node_sources if "slurmd" in parts else {}
        if nodes is not None:
            chosen, of_nodes = {}, {n: of_nodes.get(n, chosen["slurmd"]) for n in nodes}
        for name, present in sorted({**chosen, **of_nodes}.items()):
            if runtime.version.series < present.version.series:
                older = spec or runtime.version.series
                raise UsageError(
                    f"{name} is of Slurm {present.version}, whose state {runtime.version} cannot "
                    f"read. Begin on the older one, with slurm.daemons.install({older!r})."
                )
        if nodes is not None:
            with self._replacing(slurmds_of(self._queries.node_names(nodes))):
                builds.use_on(nodes, runtime)
            return
        for each in parts:
            daemons = [] if each == "clients" else self._roster.select(each)
            self.swap([name for name in chosen if _part_of(name) == each], runtime, daemons)

    def swap(self, programs: Iterable[str], runtime: Runtime, daemons: Sequence[Daemon]) -> None:
        """Replace programs, with those of the daemons that run stopped meanwhile."""
        with self._replacing(daemons):
            self.builds.use(dict.fromkeys(programs, runtime))

    @contextmanager
    def _replacing(self, daemons: Sequence[Daemon]) -> Iterator[None]:
        running = self._roster.running(daemons)
        self._note(running)
        self._launcher.halt(running)
        yield
        self._launcher.launch(running)
        if self._roster.controller_answers():  # Nodes that rest register with their new version.
            self._session.backend.follow_controller(self._store.read())

    def undo(self, changes: Sequence[ProgramsReplaced]) -> None:
        first, stopped = changes[-1], {daemon for change in changes for daemon in change.stopped}
        if self._differ(first.before) or self.builds.node_sources != first.nodes_before:
            revive = stopped - self._roster.marked(Mark.STOPPED)
            self._reinstall(first.before, first.nodes_before, revive)
        for _ in range(_ROUNDS):
            if lost := first.records and self._catalog.differences(first.records, self._snapshot()):
                self._catalog.undo(lost)
            else:
                break
        for change in reversed(first.earlier):
            self._session.undo.handler_of(type(change))([change])

    def _differ(self, sources: Mapping[str, Runtime]) -> bool:
        return any(n in b.programs and self.builds.source_of(n) != b for n, b in sources.items())

    def _reinstall(
        self,
        sources: Mapping[str, Runtime],
        of_nodes: Mapping[str, Runtime],
        revive: Collection[Daemon],
    ) -> None:
        """Replace programs and discard all saved state, which an older Slurm could not read."""
        daemons, builds = self._roster.select(), self.builds
        running = self._roster.running(daemons)
        if SLURMCTLD in running:  # A client that is newer than the controller could not reach it.
            builds.use(dict.fromkeys(("squeue", "scancel"), builds.source_of("slurmctld")))
            self._registry.end({row.group for row in self._queries.queue(active=True)})
        self._launcher.halt(running)
        self._discard_state()
        builds.use(sources)
        builds.node_sources = dict(of_nodes)
        self._launcher.launch([d for d in daemons if d in running or d in revive], clean=True)

    def _note(self, running: Sequence[Daemon]) -> None:
        builds, undo = self.builds, self._session.undo
        change = ProgramsReplaced(builds.sources, running, nodes_before={**builds.node_sources})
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
            self._session.backend.forget_accounts()


def _part_of(program: str) -> str:
    if program == "slurmstepd":
        return "slurmd"
    return program if program in PARTS else "clients"
