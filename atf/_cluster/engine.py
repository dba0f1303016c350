"""``Engine``: every mechanism and part of one cluster, and what undoes each kind of change."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial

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
from atf._cluster.control.power import NodesSwitched, Power
from atf._cluster.control.records.catalog import Catalog
from atf._cluster.control.roster import Roster
from atf._cluster.control.upgrades import ProgramsReplaced, Upgrades
from atf._cluster.core import deferred
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Handler, Journal, Scope, UndoStack
from atf._cluster.features.accounting.accounting import Accounting
from atf._cluster.features.accounting.database import DatabaseDumps, DatabaseSaved
from atf._cluster.features.accounting.loader import DumpLoader
from atf._cluster.features.accounting.modify import Modifications, RecordsModified
from atf._cluster.features.accounting.setup import AccountingSetup
from atf._cluster.features.accounting.undo import Additions, EntityAdded
from atf._cluster.features.clock.clock import ClusterClock
from atf._cluster.features.faults.daemons import DaemonFaults, DaemonKilled, DaemonPaused
from atf._cluster.features.faults.devices import DeviceChanged, DeviceFaults
from atf._cluster.features.faults.failover import FailedOver, Failovers
from atf._cluster.features.faults.faults import Faults
from atf._cluster.features.faults.network import NetworkCut, NetworkFaults
from atf._cluster.features.faults.nodes import NodeFaults, NodesCrashed
from atf._cluster.features.faults.servers import ServerFaults, ServerStopped
from atf._cluster.features.faults.targets import NodesUpset, Targets
from atf._cluster.features.hooks.files import HookFiles, HookFilesAdded, HookMayDrain
from atf._cluster.features.hooks.hooks import Hooks
from atf._cluster.features.hooks.plugins import Plugins
from atf._cluster.features.hooks.programs import Programs
from atf._cluster.features.requirements.hosts import FurtherHosts
from atf._cluster.features.requirements.nodes import CreatedNodes
from atf._cluster.features.requirements.shaping import NodeShaper
from atf._cluster.features.requirements.supply import Supplier
from atf._cluster.features.rest.rest import Rest
from atf._cluster.features.rest.server import RestServer
from atf._cluster.features.site import Site
from atf._cluster.features.users import UserAdded, UserFiles, Users
from atf._cluster.parts import reservations
from atf._cluster.parts.config import Config
from atf._cluster.parts.daemons import Daemons
from atf._cluster.parts.jobs.jobs import Jobs
from atf._cluster.parts.jobs.tracker import JobTracker
from atf._cluster.parts.licenses import Licenses
from atf._cluster.parts.logs import rotation
from atf._cluster.parts.logs.logs import Logs
from atf._cluster.parts.nodes import Nodes
from atf._cluster.parts.partitions import Partitions
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.logs.reader import LogReader
from atf._cluster.read.queries import Queries
from atf._formats.version import Version


class Engine:
    """Builds each piece from those before it. That runs no command."""

    def __init__(
        self, backend: Backend, journal: Journal | None = None, *, ignore_version: bool = False
    ) -> None:
        self.backend = backend
        self.clock = backend.clock
        #: Set by ``--atf-ignore-version``.
        self.ignore_version = ignore_version
        self.undo = UndoStack(lambda kind: HANDLERS[kind](self), backend.can_spare, journal)
        self.session = Session(backend, self.undo)
        self.store = ConfigStore(backend)
        self.queries = Queries(self.session, self.store)
        self.log_reader = LogReader(backend, self.store, self.queries)
        self._build_control()
        self._build_parts()
        self._build_faults()

    @property
    def version(self) -> Version:
        return self.session.version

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
        session, backend, queries, logs = self.session, self.backend, self.queries, self.log_reader
        roster, registry, editor = self.roster, self.registry, self.editor
        self.config = config = Config(backend, queries, editor)
        self.daemons = Daemons(backend, roster, self.supervisor, self.crashes, self.upgrades)
        self.reservations = reservations.Reservations(session, queries, registry)
        self.logs = Logs(session, logs)
        self.hook_files = files = HookFiles(session, self.store, queries, self.node_states)
        programs = Programs(session, queries, roster, registry, editor, files)
        self.hooks = Hooks(
            backend, queries, logs, files, programs, Plugins(session, editor, files, programs)
        )
        self.power = Power(session, self.store, queries, self.launcher, programs.provide_power)
        self.nodes = Nodes(self.clock, queries, self.node_states, self.live_changes, self.power)
        self.partitions = Partitions(self.clock, queries, self.live_changes)
        self.licenses = Licenses(queries)
        self.user_files = UserFiles(session)
        self.users = Users(session, roster, self.supervisor, self.user_files)
        self.rest_server = RestServer(session, self.store, queries, self.services)
        self.rest = Rest(session, editor, registry, self.services, self.rest_server)
        #: Evidence takes from these the output of jobs that Slurm has forgotten.
        self.recent_jobs: deque[JobTracker] = deque(maxlen=100)
        self.jobs = Jobs(session, queries, logs, registry, self.recent_jobs, self.hook_files.admit)
        self.accounting_setup = setup = AccountingSetup(session, editor)
        self.modifications = Modifications(
            session, queries, roster, registry, self.catalog.accounting
        )
        self.dumps = DatabaseDumps(session, self.store, self.launcher)
        loader = DumpLoader(session, self.store, editor, self.launcher, setup, self.dumps)
        self.accounting = Accounting(
            session, queries, roster, registry, config, setup, loader, self.modifications
        )
        self.site = Site(backend)
        self.cluster_clock = ClusterClock(session, self.store, queries, roster)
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

    def _build_faults(self) -> None:
        session, store, queries, roster = self.session, self.store, self.queries, self.roster
        launcher, supervisor, hosts = self.launcher, self.supervisor, self.hosts
        targets = Targets(session, queries, roster, launcher, self.guard, self.node_states, hosts)
        self.targets = targets
        self.daemon_faults = DaemonFaults(session, roster, supervisor, targets)
        self.node_faults = NodeFaults(session, store, roster, supervisor, targets)
        self.device_faults = DeviceFaults(session, store, roster, supervisor, targets)
        self.network_faults = NetworkFaults(session, store, queries, roster, targets)
        self.server_faults = ServerFaults(
            session, store, roster, launcher, targets, self.accounting_setup
        )
        self.failovers = Failovers(session, store, roster, supervisor, hosts)
        self.faults = Faults(
            self.daemon_faults,
            self.node_faults,
            self.device_faults,
            self.network_faults,
            self.server_faults,
            self.failovers,
        )


#: Every kind of change. The names of these classes and of their fields are stored in journals.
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
    NodesSwitched: lambda e: e.power.undo,
    FileWritten: lambda e: e.host_files.undo_writes,
    ModeChanged: lambda e: e.host_files.undo_modes,
    FolderMade: lambda e: e.host_files.undo_folders,
    deferred.Deferred: lambda e: deferred.undo,
    UserAdded: lambda e: e.user_files.undo,
    RecordsModified: lambda e: e.modifications.undo,
    NodeWas: lambda e: e.node_states.undo,
    reservations.ReservationCreated: lambda e: partial(
        reservations.undo, e.session, e.queries, e.registry
    ),
    rotation.LogRotated: lambda e: partial(rotation.undo, e.backend),
    HookFilesAdded: lambda e: e.hook_files.undo,
    HookMayDrain: lambda e: e.hook_files.undo_drains,
    EntityAdded: lambda e: Additions(e.session, e.queries, e.registry).undo,
    DatabaseSaved: lambda e: e.dumps.undo,
    DaemonKilled: lambda e: e.daemon_faults.undo,
    DaemonPaused: lambda e: e.daemon_faults.undo,
    NodesCrashed: lambda e: e.node_faults.undo,
    DeviceChanged: lambda e: e.device_faults.undo,
    NetworkCut: lambda e: e.network_faults.undo,
    ServerStopped: lambda e: e.server_faults.undo,
    FailedOver: lambda e: e.failovers.undo,
    NodesUpset: lambda e: e.targets.undo,
}
