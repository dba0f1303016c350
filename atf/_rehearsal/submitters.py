"""Who at a site might submit a job, and under which account."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from atf._rehearsal.running import RunningTwin


class Submitter(NamedTuple):
    user: str
    account: str = ""
    qos: tuple[str, ...] = ()
    #: The account and those above it.
    lineage: frozenset[str] = frozenset()
    partition: str = ""

    def may_use(self, name: str, partition: Mapping[str, str]) -> bool:
        """Going by the partition's record, as far as accounts decide."""
        allowed = set(partition.get("AllowAccounts", "ALL").lower().split(","))
        denied = set(partition.get("DenyAccounts", "").lower().split(","))
        fits = "all" in allowed or not self.account or allowed & self.lineage
        return bool(fits) and not denied & self.lineage and self.partition in ("", name)


def of(running: RunningTwin) -> list[Submitter]:
    """The site's own users first, then the test user, and last root, whom few limits bind."""
    fields = ["Account", "User", "ParentName", "Partition", "QOS"]
    rows, backend = running.show("associations", fields), running.backend
    parents = {row["Account"]: row["ParentName"] for row in rows if not row["User"]}
    people = []
    for row in sorted(rows, key=lambda row: (row["User"], row["Account"])):
        if row["User"] in backend.own_users:
            lineage = [row["Account"]]
            while parents.get(lineage[-1]):
                lineage.append(parents[lineage[-1]])
            qos, partition = tuple(filter(None, row["QOS"].split(","))), row["Partition"]
            people.append(
                Submitter(row["User"], row["Account"], qos, frozenset(lineage), partition)
            )
    if not running.engine.store.read().get("AccountingStorageEnforce"):
        people += map(Submitter, [*running.twin.users, backend.test_user, "root"])
    ranks = {backend.test_user: 1, running.twin.slurm_user: 2, "root": 3}
    return sorted(people, key=lambda person: ranks.get(person.user, 0))
