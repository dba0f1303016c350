"""``Cluster``: one Slurm cluster and its parts."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from atf._backends.choice import open_backend
from atf._cluster.core.deferred import Deferred
from atf._cluster.engine import Engine
from atf._cluster.features import clients
from atf._cluster.features.accounting.accounting import Accounting
from atf._cluster.features.clock.clock import ClusterClock
from atf._cluster.features.faults.faults import Faults
from atf._cluster.features.hooks.hooks import Hooks
from atf._cluster.features.requirements.requirements import Requirements, validate
from atf._cluster.features.rest.rest import Rest
from atf._cluster.features.site import Site
from atf._cluster.features.users import Users
from atf._cluster.parts.config import Config
from atf._cluster.parts.daemons import Daemons
from atf._cluster.parts.host import ClusterHost
from atf._cluster.parts.jobs.jobs import Jobs
from atf._cluster.parts.licenses import Licenses
from atf._cluster.parts.logs.logs import Logs
from atf._cluster.parts.nodes import Nodes
from atf._cluster.parts.partitions import Partitions
from atf._cluster.parts.reservations import Reservations
from atf._cluster.read.node import Node
from atf._cluster.recovery.access import ClusterAccess
from atf._errors import UsageError
from atf._formats.version import Version
from atf._hosts.base import Command, Result, StrPath
from atf._wait import DEFAULT_TIMEOUT, describe_function, wait_until

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class Cluster:
    """A Slurm cluster. Tests get one from the ``slurm`` fixture, and scripts from ``open``."""

    def __init__(self, engine: Engine, release: Callable[[], None] | None = None) -> None:
        self._engine, extras = engine, engine.extras
        self._release = release or engine.backend.close
        self.config: Config = engine.config
        """The config files."""
        self.daemons: Daemons = engine.daemons
        """slurmctld, slurmdbd and the slurmds."""
        self.jobs: Jobs = extras.jobs
        """Submitting jobs."""
        self.nodes: Nodes = extras.nodes
        """The nodes and their states."""
        self.reservations: Reservations = extras.reservations
        """The reservations."""
        self.partitions: Partitions = extras.partitions
        """The partitions."""
        self.licenses: Licenses = extras.licenses
        """The licences."""
        self.users: Users = extras.users
        """A sandbox's Unix users."""
        self.rest: Rest = extras.rest
        """The REST API."""
        self.logs: Logs = engine.logs
        """The daemons' logs."""
        self.hooks: Hooks = extras.hooks
        """Scripts that Slurm runs."""
        self.faults: Faults = extras.faults
        """Things that go wrong."""
        self.accounting: Accounting = extras.accounting
        """The accounting database."""
        self.site: Site = extras.site
        """The site whose twin this is."""
        self.clock: ClusterClock = extras.clock
        """The cluster's time."""

    @classmethod
    def open(
        cls,
        name: str = "sandbox",
        *,
        slurm: str | None = None,
        warp: float = 1,
        writable: Sequence[StrPath] = (),
        **requirements: Unpack[Requirements],
    ) -> Cluster:
        """A running cluster, to be closed or used in a ``with`` block.

        ``name``, ``slurm``, ``warp`` and ``writable`` are as for the options ``--atf-cluster``,
        ``--atf-slurm``, ``--atf-warp`` and ``--atf-writable``. ``requirements`` are the keywords of
        the ``slurm`` mark. Waits and ``clock`` follow the cluster's time, and this process's own
        ``time`` does not.
        """
        validate(requirements)
        backend = open_backend(
            name,
            slurm=slurm,
            directory=Path.cwd(),
            writable=writable,
            site=requirements.get("site"),
            warp=warp,
            can_jump=bool(requirements.get("clock")),
        )
        access = ClusterAccess(backend)
        for note in access.begin("a script"):
            logging.getLogger("atf").warning("%s", note)
        cluster = cls(engine := access.engine(), access.close)
        try:
            engine.supplier.provide(requirements)
        except BaseException:
            cluster.close()
            raise
        return cluster

    @property
    def version(self) -> Version:
        """The exact version of Slurm, which compares with tuples: ``version >= (24, 11)``."""
        return self._engine.backend.build.version

    @property
    def plugins(self) -> frozenset[str]:
        """The plugins that this build has, such as ``burst_buffer/lua``."""
        return self._engine.backend.build.plugins

    @property
    def user(self) -> str:
        """Who runs commands and jobs unless told otherwise."""
        return self._engine.backend.test_user

    @property
    def slurm_user(self) -> str:
        """The cluster's SlurmUser."""
        return self.config.read().get("SlurmUser", "root")

    def require(self, **requirements: Unpack[Requirements]) -> list[str]:
        """Bring the cluster up as the ``slurm`` mark would, and return the nodes that qualify.

        Raises ``Unavailable``, which skips a test, if the requirements cannot be met here.
        """
        return self._engine.supplier.meet(requirements)

    def run(
        self,
        command: Command,
        *,
        user: str | None = None,
        host: str | Node | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: str | None = None,
        timeout: float | None = 60,
        check: bool = True,
    ) -> Result:
        """Run bash text, or a program and its arguments, on the login host.

        ``host`` is a node, or ``"controller"``. After ``timeout`` seconds the command is
        killed with all that it started. A failure raises ``CommandError`` unless ``check`` is off.
        Whatever the command changes is not undone.
        """
        return self.host(host).run(
            command, user=user, cwd=cwd, env=env, input=input, timeout=timeout, check=check
        )

    def host(self, name: str | Node | None = None) -> ClusterHost:
        """The host of a node, of ``"controller"``, or without a name the login host."""
        e = self._engine
        return ClusterHost(e.session, e.store, e.queries, e.guard, e.host_files, name)

    def wait_until(self, probe: Callable[[], T], *, timeout: float = DEFAULT_TIMEOUT) -> T:
        """Call ``probe`` until it returns something true, and return that.

        After ``timeout`` seconds on the cluster's clock, ``WaitError`` says what it returned when.
        """
        if not callable(probe):
            raise UsageError(f"wait_until() takes a function, such as a lambda, not {probe!r}.")
        wanted = describe_function(probe)
        return wait_until(self._engine.clock, probe, wanted=wanted, timeout=timeout, describe=repr)

    def defer(self, callback: Callable[[], object]) -> None:
        """Call a function when the scope ends: after its jobs have, and before its other undo.

        The latest is called first. No journal can hold it, so a run that is killed calls none.
        """
        if not callable(callback):
            raise UsageError(f"defer() takes a function, such as a lambda, not {callback!r}.")
        self._engine.undo.record(Deferred([callback]))

    @contextmanager
    def on_path(self) -> Iterator[None]:
        """In this ``with`` block, a plain ``sbatch`` in a subprocess reaches the cluster.

        For a sandbox from ``open``, ``tempfile`` also makes its files where jobs see them. Such
        commands are as raw as those of ``run``. Raises ``Unavailable`` over SSH and on containers.
        """
        with clients.on_path(self._engine.backend):
            yield

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Undo the changes that are made in a ``with`` block, and cancel its jobs, when it ends."""
        with self._engine.scope():
            yield

    def close(self) -> None:
        """Destroy a throw-away cluster, or undo what was changed on any other."""
        try:
            self._engine.finish(is_thrown_away=self._engine.backend.throwaway)
        finally:
            self._release()

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Cluster {self._engine.backend.name}, Slurm {self.version}>"
