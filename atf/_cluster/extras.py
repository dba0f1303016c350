"""``Extras``: what only ``Cluster`` offers, and what undoes its changes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial

from atf._cluster.control.config.editor import Editor
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.control.daemons.services import Services
from atf._cluster.control.daemons.supervisor import Supervisor
from atf._cluster.control.guard import Guard
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.control.live_changes import LiveChanges
from atf._cluster.control.node_states import NodeStates
from atf._cluster.control.power import NodesSwitched, Power
from atf._cluster.control.records.catalog import Catalog
from atf._cluster.control.roster import Roster
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Handler
from atf._cluster.features.accounting.accounting import Accounting
from atf._cluster.features.accounting.database import DatabaseDumps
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
from atf._cluster.features.rest.rest import Rest
from atf._cluster.features.rest.server import RestServer
from atf._cluster.features.site import Site
from atf._cluster.features.users import UserAdded, UserFiles, Users
from atf._cluster.parts import reservations
from atf._cluster.parts.config import Config
from atf._cluster.parts.jobs.jobs import Jobs
from atf._cluster.parts.jobs.tracker import JobTracker
from atf._cluster.parts.licenses import Licenses
from atf._cluster.parts.nodes import Nodes
from atf._cluster.parts.partitions import Partitions
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.logs.reader import LogReader
from atf._cluster.read.queries import Queries


class Extras:
    """Builds each piece from the engine's mechanisms. That runs no command."""

    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        queries: Queries,
        logs: LogReader,
        registry: JobRegistry,
        node_states: NodeStates,
        catalog: Catalog,
        roster: Roster,
        guard: Guard,
        services: Services,
        launcher: Launcher,
        supervisor: Supervisor,
        live_changes: LiveChanges,
        editor: Editor,
        config: Config,
        setup: AccountingSetup,
        dumps: DatabaseDumps,
        hosts: FurtherHosts,
        rest_server: RestServer,
    ) -> None:
        self.session, self.queries, self.registry = session, queries, registry
        backend, clock = session.backend, session.clock
        self.reservations = reservations.Reservations(session, queries, registry)
        self.hook_files = files = HookFiles(session, store, queries, node_states)
        programs = Programs(session, queries, roster, registry, editor, files)
        plugins = Plugins(session, editor, files, programs)
        self.hooks = Hooks(backend, queries, logs, files, programs, plugins)
        self.power = Power(session, store, queries, launcher, programs.provide_power)
        self.nodes = Nodes(clock, queries, node_states, live_changes, self.power)
        self.partitions = Partitions(clock, queries, live_changes)
        self.licenses = Licenses(queries)
        self.user_files = UserFiles(session)
        self.users = Users(session, roster, supervisor, self.user_files)
        self.rest = Rest(session, editor, registry, services, rest_server)
        #: Evidence takes from these the output of jobs that Slurm has forgotten.
        self.recent_jobs: deque[JobTracker] = deque(maxlen=100)
        self.jobs = Jobs(session, queries, logs, registry, self.recent_jobs, files.admit)
        self.modifications = Modifications(session, queries, roster, registry, catalog.accounting)
        loader = DumpLoader(session, store, editor, launcher, setup, dumps)
        self.accounting = Accounting(
            session, queries, roster, registry, config, setup, loader, self.modifications
        )
        self.site = Site(backend)
        self.clock = ClusterClock(session, store, queries, roster)

        self.targets = Targets(session, queries, roster, launcher, guard, node_states, hosts)
        self.daemon_faults = DaemonFaults(session, roster, supervisor, self.targets)
        self.node_faults = NodeFaults(session, store, roster, supervisor, self.targets)
        self.device_faults = DeviceFaults(session, store, roster, supervisor, self.targets)
        self.network_faults = NetworkFaults(session, store, queries, roster, self.targets)
        self.server_faults = ServerFaults(session, store, roster, launcher, self.targets, setup)
        self.failovers = Failovers(session, store, roster, supervisor, hosts)
        self.faults = Faults(
            self.daemon_faults,
            self.node_faults,
            self.device_faults,
            self.network_faults,
            self.server_faults,
            self.failovers,
        )

    def handler_of(self, kind: type[Change]) -> Handler:
        return HANDLERS[kind](self)


#: As those of ``engine.py``.
HANDLERS: Mapping[type[Change], Callable[[Extras], Handler]] = {
    NodesSwitched: lambda e: e.power.undo,
    UserAdded: lambda e: e.user_files.undo,
    RecordsModified: lambda e: e.modifications.undo,
    reservations.ReservationCreated: lambda e: partial(
        reservations.undo, e.session, e.queries, e.registry
    ),
    HookFilesAdded: lambda e: e.hook_files.undo,
    HookMayDrain: lambda e: e.hook_files.undo_drains,
    EntityAdded: lambda e: Additions(e.session, e.queries, e.registry).undo,
    DaemonKilled: lambda e: e.daemon_faults.undo,
    DaemonPaused: lambda e: e.daemon_faults.undo,
    NodesCrashed: lambda e: e.node_faults.undo,
    DeviceChanged: lambda e: e.device_faults.undo,
    NetworkCut: lambda e: e.network_faults.undo,
    ServerStopped: lambda e: e.server_faults.undo,
    FailedOver: lambda e: e.failovers.undo,
    NodesUpset: lambda e: e.targets.undo,
}
