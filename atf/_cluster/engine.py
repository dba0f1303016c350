"""``Engine``: the mechanisms of one cluster, and what undoes their changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

from atf._backends.base import Backend
from atf._cluster.control.config.applier import Applier
from atf._cluster.control.config.editor import Editor
from atf._cluster.control.config.files import ConfigChanged
from atf._cluster.control.config.transition import NodesOutdated
from atf._cluster.control.daemons import changes as daemon_changes
from atf._cluster.control.daemons.crashes import Crashes
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.control.daemons.services import Services, ServiceStarted
from atf._cluster.control.daemons.supervisor import Supervisor
from atf._cluster.control.guard import Guard
from atf._cluster.control.host_files import FileWritten, FolderMade, HostFiles, ModeChanged
from atf._cluster.control.job_registry import JobRegistry, JobSuspended, OurJob
from atf._cluster.control.live_changes import LiveChanges
from atf._cluster.control.node_states import NodeStates, NodeWas
from atf._cluster.control.overrides import (
    LiveSettings,
    Overrides,
    SettingsChanged,
    SettingsOverridden,
)
from atf._cluster.control.records.catalog import Catalog
from atf._cluster.control.roster import Roster
from atf._cluster.control.upgrades import ProgramsReplaced, Upgrades
from atf._cluster.core import deferred
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Handler, Journal, Scope, UndoStack
from atf._cluster.features.accounting.database import DatabaseDumps, DatabaseSaved
from atf._cluster.features.accounting.setup import AccountingSetup
from atf._cluster.features.requirements.hosts import FurtherHosts
from atf._cluster.features.requirements.nodes import CreatedNodes
from atf._cluster.features.requirements.shaping import NodeShaper
from atf._cluster.features.requirements.supply import Supplier
from atf._cluster.features.rest.server import RestServer
from atf._cluster.parts.config import Config
from atf._cluster.parts.daemons import Daemons
from atf._cluster.parts.logs import rotation
from atf._cluster.parts.logs.logs import Logs
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.logs.reader import LogReader
from atf._cluster.read.queries import Queries
from atf._formats.version import Version

if TYPE_CHECKING:
    from atf._cluster.extras import Extras


class Engine:
    """Builds each piece from those before it. That runs no command."""

    def __init__(
        self, backend: Backend, journal: Journal | None = None, *, ignore_version: bool = False
    ) -> None:
        self.backend = backend
        self.clock = backend.clock
        #: Set by ``--atf-ignore-version``.
        self.ignore_version = ignore_version
        self.undo = UndoStack(self._handler_of, backend.can_spare, journal)
        self.session = Session(backend, self.undo)
        self.store = ConfigStore(backend)
        self.queries = Queries(self.session, self.store)
        self.log_reader = LogReader(backend, self.store, self.queries)
        self._build_control()
        self._build_parts()

    @property
    def version(self) -> Version:
        return self.session.version

    @cached_property
    def extras(self) -> Extras:
        """A module of flat functions starts a tenth sooner for not importing them."""
        from atf._cluster.extras import Extras

        return Extras(
            self.session,
            self.store,
            self.queries,
            self.log_reader,
            self.registry,
            self.node_states,
            self.catalog,
            self.roster,
            self.guard,
            self.services,
            self.launcher,
            self.supervisor,
            self.live_changes,
            self.editor,
            self.config,
            self.accounting_setup,
            self.dumps,
            self.hosts,
            self.rest_server,
        )

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Record the block's changes in a new scope, which is undone when it ends."""
        scope = Scope(began=self.clock.now())
        try:
            with self.undo.recording_in(scope):
                yield
        finally:
            self.undo.undo(scope)

    def finish(self, *, is_thrown_away: bool) -> None:
        """End the outermost scope. Of a cluster that goes, only the tests' own clean-up is run."""
        scope = self.undo.outermost
        if is_thrown_away:
            scope = Scope([*self.undo.all_of(deferred.Deferred, scope)])
        self.undo.undo(scope)

    def _build_control(self) -> None:
        session, store, queries, logs = self.session, self.store, self.queries, self.log_reader
        self.registry = registry = JobRegistry(session, queries)
        self.node_states = NodeStates(session, queries, registry)
        self.catalog = Catalog(session, store, queries)
        self.roster = roster = Roster(session, store, queries)
        self.guard = guard = Guard(session, queries, registry, roster)
        self.overrides = overrides = Overrides(session, LiveSettings(queries), guard, store)
        self.crashes = crashes = Crashes(session, store, logs)
        self.services = Services(session, logs, crashes)
        launcher = Launcher(session, store, queries, logs, roster, crashes, guard, overrides)
        self.launcher = launcher
        self.supervisor = Supervisor(
            session, queries, roster, launcher, guard, overrides, self.node_states
        )
        self.live_changes = LiveChanges(
            session, store, queries, registry, guard, overrides, self.supervisor
        )
        self.host_files = HostFiles(session, queries)
        self.applier = Applier(
            session, store, queries, roster, launcher, crashes, guard, overrides, self.host_files
        )
        self.editor = Editor(self.undo, store, self.applier)
        self.upgrades = Upgrades(session, store, queries, roster, launcher, registry, self.catalog)

    def _build_parts(self) -> None:
        session, backend, queries = self.session, self.backend, self.queries
        roster, registry, editor = self.roster, self.registry, self.editor
        self.config = config = Config(backend, queries, editor)
        self.daemons = Daemons(backend, roster, self.supervisor, self.crashes, self.upgrades)
        self.logs = Logs(session, self.log_reader)
        self.rest_server = RestServer(session, self.store, queries, self.services)
        self.accounting_setup = setup = AccountingSetup(session, editor)
        self.dumps = DatabaseDumps(session, self.store, self.launcher)
        created = CreatedNodes()
        self.hosts = FurtherHosts(session, roster, editor, created)
        shaper = NodeShaper(backend, queries, roster, self.launcher, registry, config, created)
        self.supplier = Supplier(
            session,
            queries,
            roster,
            self.supervisor,
            shaper,
            self.hosts,
            setup,
            ignore_version=self.ignore_version,
        )

    def _handler_of(self, kind: type[Change]) -> Handler:
        return HANDLERS[kind](self) if kind in HANDLERS else self.extras.handler_of(kind)


#: The names of these classes and of their fields are stored in journals.
HANDLERS: Mapping[type[Change], Callable[[Engine], Handler]] = {
    ConfigChanged: lambda e: e.applier.undo,
    NodesOutdated: lambda e: e.applier.undo_outdated,
    SettingsOverridden: lambda e: e.overrides.undo,
    daemon_changes.DaemonInterrupted: lambda e: e.supervisor.undo_interruptions,
    daemon_changes.DaemonStarted: lambda e: e.supervisor.undo_starts,
    daemon_changes.DynamicSlurmdStarted: lambda e: e.supervisor.undo_starts,
    daemon_changes.NodesUnattended: lambda e: e.supervisor.undo_silences,
    ServiceStarted: lambda e: e.services.undo,
    ProgramsReplaced: lambda e: e.upgrades.undo,
    OurJob: lambda e: e.registry.undo,
    JobSuspended: lambda e: e.registry.undo_suspensions,
    SettingsChanged: lambda e: e.live_changes.undo,
    FileWritten: lambda e: e.host_files.undo_writes,
    ModeChanged: lambda e: e.host_files.undo_modes,
    FolderMade: lambda e: e.host_files.undo_folders,
    deferred.Deferred: lambda e: deferred.undo,
    NodeWas: lambda e: e.node_states.undo,
    rotation.LogRotated: lambda e: partial(rotation.undo, e.backend),
    DatabaseSaved: lambda e: e.dumps.undo,
}
