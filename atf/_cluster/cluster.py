"""``Cluster``: one Slurm cluster and its parts."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.base import Backend
from atf._backends.choice import open_backend
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Scope, UndoStack
from atf._cluster.read.queries import Queries

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from atf._cluster.features.accounting.accounting import Accounting
    from atf._cluster.features.faults.faults import Faults
    from atf._cluster.features.hooks.hooks import Hooks
    from atf._cluster.features.requirements.requirements import Requirements
    from atf._cluster.features.requirements.supply import CreatedNodes
    from atf._cluster.parts.config import Config
    from atf._cluster.parts.daemons import Daemons
    from atf._cluster.parts.jobs.jobs import Jobs
    from atf._cluster.parts.logs.logs import Logs
    from atf._cluster.parts.nodes import Nodes
    from atf._cluster.parts.reservations import Reservations
    from atf._cluster.read.node import Node
    from atf._cluster.recovery.journal import Journal
    from atf._formats.version import Version
    from atf._hosts.base import Command, Result, StrPath


class Cluster:
    """A Slurm cluster. Tests get one from the ``slurm`` fixture, and scripts from ``open``."""

    def __init__(self, backend: Backend, journal: Journal | None = None) -> None:
        self._backend = backend
        self._clock = backend.clock
        self._undo = UndoStack(self, journal)
        self._session = session = Session(backend, self._undo)
        self._queries = Queries(session, lambda: self.config._saved())  # noqa: PLW0108 (lazy)
        self._registry = JobRegistry(session, self._queries)
        self._host = self._queries.host
        self._history = session.history
        self._events = session.events
        self._announce = session.announce
        self._as_admin = session.admin
        self._require_consent = session.permit
        self._release: Callable[[], None] = backend.close
        #: Set by ``--atf-ignore-version``.
        self._ignore_version = False
        #: The nodes that requirements have made.
        self._shape: CreatedNodes | None = None

    @classmethod
    def open(
        cls,
        name: str = "sandbox",
        *,
        slurm: str | None = None,
        nodes: int | None = None,
        gres: str | None = None,
        writable: Sequence[StrPath] = (),
    ) -> Cluster:
        """A running cluster, to be closed or used in a ``with`` block.

        ``name``, ``slurm`` and ``writable`` are as for the options ``--atf-cluster``,
        ``--atf-slurm`` and ``--atf-writable``.
        """
        from atf._cluster.recovery.access import ClusterAccess

        access = ClusterAccess(
            open_backend(name, slurm=slurm, directory=Path.cwd(), writable=writable)
        )
        for note in access.begin("a script"):
            logging.getLogger("atf").warning("%s", note)
        cluster = cls(access.backend, access.journal)
        cluster._release = access.close
        try:
            cluster.require(nodes=nodes, gres=gres)
        except BaseException:
            cluster.close()
            raise
        return cluster

    @cached_property
    def config(self) -> Config:
        from atf._cluster.parts.config import Config

        return Config(self)

    @cached_property
    def daemons(self) -> Daemons:
        from atf._cluster.parts.daemons import Daemons

        return Daemons(self)

    @cached_property
    def jobs(self) -> Jobs:
        from atf._cluster.parts.jobs.jobs import Jobs

        return Jobs(self)

    @cached_property
    def nodes(self) -> Nodes:
        from atf._cluster.parts.nodes import Nodes

        return Nodes(self)

    @cached_property
    def reservations(self) -> Reservations:
        from atf._cluster.parts.reservations import Reservations

        return Reservations(self)

    @cached_property
    def logs(self) -> Logs:
        from atf._cluster.parts.logs.logs import Logs

        return Logs(self)

    @cached_property
    def hooks(self) -> Hooks:
        from atf._cluster.features.hooks.hooks import Hooks

        return Hooks(self)

    @cached_property
    def faults(self) -> Faults:
        from atf._cluster.features.faults.faults import Faults

        return Faults(self)

    @cached_property
    def accounting(self) -> Accounting:
        from atf._cluster.features.accounting.accounting import Accounting

        return Accounting(self)

    @property
    def version(self) -> Version:
        """The exact version of Slurm, which compares with tuples: ``version >= (24, 11)``."""
        return self._backend.build.version

    @property
    def plugins(self) -> frozenset[str]:
        """The plugins that this build has, such as ``burst_buffer/lua``."""
        return self._backend.build.plugins

    @property
    def user(self) -> str:
        """Who runs commands and jobs unless told otherwise."""
        return self._backend.test_user

    @property
    def slurm_user(self) -> str:
        """The cluster's SlurmUser."""
        return self.config.read().get("SlurmUser", "root")

    def require(self, **requirements: Unpack[Requirements]) -> list[str]:
        """Bring the cluster up as the ``slurm`` mark would, and return the nodes that qualify.

        Raises ``Unavailable``, which skips a test, if the requirements cannot be met here.
        """
        from atf._cluster.features.requirements.requirements import meet

        return meet(self, requirements)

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
        result = self._session.run(
            command,
            host=self._host(host),
            user=user,
            cwd=cwd,
            env=env,
            input=input,
            timeout=timeout,
            where=None if host is None else str(host),
        )
        return result.check() if check else result

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Undo the changes that are made in a ``with`` block, and cancel its jobs, when it ends."""
        scope = Scope(began=self._clock.now())
        try:
            with self._undo.recording_in(scope):
                yield
        finally:
            self._undo.undo(scope)

    def close(self) -> None:
        """Destroy a throw-away cluster, or undo what was changed on any other."""
        try:
            if not self._backend.throwaway:
                self._undo.undo(self._undo.outermost)
        finally:
            self._release()

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Cluster {self._backend.name}, Slurm {self.version}>"
