"""Who at a site might submit a job, and under which account."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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


def of(running: RunningTwin) -> Iterator[Submitter]:
    """The site's own users first, and root last."""
    fields = ["Account", "User", "ParentName", "Partition", "QOS"]
    rows = running.show("associations", fields)
    parents = {row["Account"]: row["ParentName"] for row in rows if not row["User"]}
    known, ours = running.backend.own_users, ("", running.backend.test_user, "root")
    for row in sorted(
        rows,
        key=lambda row: (
            ours.index(row["User"]) if row["User"] in ours else 0,
            row["User"],
            row["Account"],
        ),
    ):
        if row["User"] in known:
            lineage = [row["Account"]]
            while parents.get(lineage[-1]):
                lineage.append(parents[lineage[-1]])
            qos = tuple(filter(None, row["QOS"].split(",")))
            yield Submitter(row["User"], row["Account"], qos, frozenset(lineage), row["Partition"])
    if not running.engine.store.read().get("AccountingStorageEnforce"):
        yield from map(Submitter, [*running.twin.users, running.backend.test_user, "root"])
