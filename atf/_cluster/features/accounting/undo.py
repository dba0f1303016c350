"""The change that deletes an account, an association, a QOS or a licence again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Disputed, Stage
from atf._cluster.read import accounting_clients as clients
from atf._cluster.read.queries import Queries
from atf._cluster.read.queue import QueueRow
from atf._errors import EnvironmentFailure, SlurmError
from atf._hosts.base import Result
from atf._wait import wait_until


@dataclass(frozen=True)
class EntityAdded(Change):
    """Something that the database was seen not to have is about to be added."""

    stage = Stage.ACCOUNTING

    #: ``account``, ``qos``, ``resource``, or ``user`` for a user's association with ``account``.
    entity: str
    name: str
    cluster: str = ""
    account: str = ""
    #: The user's default account before, or ``None`` if the user is new to the database.
    default_account: str | None = None
    #: That of a remote licence.
    server: str = ""

    def describe(self) -> str:
        return f"{self.entity} {self.name}"

    def covers(self, kind: str, name: str) -> bool:
        entity = "resource" if kind == "share" else kind
        return (self.entity, self.name.lower()) == (entity, name.lower())

    def selector(self) -> list[str]:
        """What tells sacctmgr that this is meant, and nothing else."""
        parts = {
            "name": self.name,
            "cluster": self.cluster,
            "account": self.account,
            "server": self.server,
        }
        return [f"{key}={value}" for key, value in parts.items() if value]

    def is_used_by(self, job: QueueRow) -> bool:
        if self.entity == "user":
            return (job.user, job.account) == (self.name, self.account)
        if self.entity == "resource":
            return self.name in job.licenses
        return self.name in (job.qos if self.entity == "qos" else [job.account])


class Additions:
    def __init__(self, session: Session, queries: Queries, registry: JobRegistry) -> None:
        self._session = session
        self._queries = queries
        self._registry = registry

    def undo(self, changes: Sequence[EntityAdded]) -> None:
        problems = []
        jobs = self._registry.others() if self._session.is_shared else []
        users = [job for job in jobs if any(change.is_used_by(job) for change in changes)]
        if users:  # Slurm would hold or cancel them. The other additions may be their parents.
            names = ", ".join(change.describe() for change in changes)
            raise Disputed(f"Kept {names}, because of {users[0]}, which is not ours.", changes)
        for change in changes:
            try:
                self._delete(change)
            except SlurmError as error:
                problems.append(f"Cannot delete {change.entity} {change.name}. {error}")
        if problems:
            raise EnvironmentFailure("\n".join(problems))

    def _delete(self, added: EntityAdded) -> None:
        itself, show = f"name={added.name}", partial(clients.show, self._queries)
        if added.entity != "user":
            self._change(
                "delete", added.entity, itself, *[f"server={added.server}"] * bool(added.server)
            )
            return
        if former := added.default_account:  # Slurm keeps an association that is a default.
            now = show("user", ["DefaultAccount"], [itself])
            if now and now[0]["DefaultAccount"] != former:
                where = (itself, f"cluster={added.cluster}")
                self._change("modify", "user", *where, "set", f"defaultaccount={former}")
        self._change("delete", "user", *added.selector())
        if former is None and not show("association", ["ID"], [f"user={added.name}"]):
            self._change("delete", "user", itself)

    def _change(self, *arguments: str) -> None:
        """Run sacctmgr. slurmdbd refuses until it has heard that the cancelled jobs have ended."""

        def said(result: Result) -> str:
            return " ".join((result.stdout + result.stderr).split())

        result = wait_until(
            self._session.clock,
            lambda: clients.sacctmgr(self._queries, *arguments),
            lambda result: "Job(s) active" not in said(result),
            wanted="its jobs to end",
            describe=said,
        )
        if "Nothing deleted" not in said(result):
            result.check()
