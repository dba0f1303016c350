"""The change that deletes an account, an association or a QOS again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atf._cluster.core.undo import Change, Disputed, Stage
from atf._cluster.read import accounting_clients as clients
from atf._errors import EnvironmentFailure, SlurmError
from atf._wait import wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._cluster.read.queue import QueueRow
    from atf._hosts.base import Result


@dataclass(frozen=True)
class EntityAdded(Change):
    """Something that the database was seen not to have is about to be added."""

    stage = Stage.ACCOUNTING

    #: ``account``, ``qos``, or ``user`` for a user's association with ``account``.
    entity: str
    name: str
    cluster: str = ""
    account: str = ""
    #: The user's default account before, or ``None`` if the user is new to the database.
    default_account: str | None = None

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[EntityAdded]) -> None:
        problems = []
        jobs = cluster._registry.others() if cluster._session.is_shared else []
        users = [job for job in jobs if any(change._is_used_by(job) for change in changes)]
        if users:  # Slurm would hold or cancel them. The other additions may be their parents.
            names = ", ".join(change.describe() for change in changes)
            raise Disputed(f"Kept {names}, because of {users[0]}, which is not ours.", changes)
        for change in changes:
            try:
                change._delete(cluster)
            except SlurmError as error:
                problems.append(f"Cannot delete {change.entity} {change.name}. {error}")
        if problems:
            raise EnvironmentFailure("\n".join(problems))

    def describe(self) -> str:
        return f"{self.entity} {self.name}"

    def selector(self) -> list[str]:
        """What tells sacctmgr that this is meant, and nothing else."""
        parts = {"name": self.name, "cluster": self.cluster, "account": self.account}
        return [f"{key}={value}" for key, value in parts.items() if value]

    def _is_used_by(self, job: QueueRow) -> bool:
        if self.entity == "user":
            return (job.user, job.account) == (self.name, self.account)
        return self.name in (job.qos if self.entity == "qos" else [job.account])

    def _delete(self, cluster: Cluster) -> None:
        itself = f"name={self.name}"
        if self.entity != "user":
            _change(cluster, "delete", self.entity, itself)
            return
        if self.default_account:  # Slurm keeps an association that is its user's default.
            restore = ["set", f"defaultaccount={self.default_account}"]
            if self._default_now(cluster) not in (None, self.default_account):
                _change(cluster, "modify", "user", itself, f"cluster={self.cluster}", *restore)
        _change(cluster, "delete", "user", *self.selector())
        new = self.default_account is None
        if new and not clients.show(cluster, "association", ["ID"], [f"user={self.name}"]):
            _change(cluster, "delete", "user", itself)

    def _default_now(self, cluster: Cluster) -> str | None:
        found = clients.show(cluster, "user", ["DefaultAccount"], [f"name={self.name}"])
        return found[0]["DefaultAccount"] if found else None


def _change(cluster: Cluster, *arguments: str) -> None:
    """Run sacctmgr. slurmdbd refuses until it has heard that the cancelled jobs have ended."""

    def said(result: Result) -> str:
        return " ".join((result.stdout + result.stderr).split())

    result = wait_until(
        cluster._clock,
        lambda: clients.sacctmgr(cluster, *arguments),
        lambda result: "Job(s) active" not in said(result),
        wanted="its jobs to end",
        describe=said,
    )
    if "Nothing deleted" not in said(result):
        result.check()
