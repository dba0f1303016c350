"""Drift in what Slurm keeps by name: reservations, remote licences and accounting records."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from atf._cluster.control.records import accounting_records
from atf._cluster.control.records.accounting_records import AccountingRecords
from atf._cluster.control.records.difference import Difference, Key, Records, compare
from atf._cluster.control.records.reservation_records import ReservationRecords
from atf._cluster.features.accounting.database import DatabaseSaved
from atf._cluster.features.accounting.setup import STORAGE_KEY
from atf._cluster.features.accounting.undo import EntityAdded
from atf._cluster.parts.reservations import ReservationCreated
from atf._cluster.recovery.health.drift import Drift
from atf._errors import FormatError

if TYPE_CHECKING:
    from collections.abc import Callable

    from atf._cluster.cluster import Cluster
    from atf._cluster.core.session import Session
    from atf._cluster.core.undo import Change
    from atf._cluster.read.queries import Queries
    from atf._formats.config import ConfigFile


@dataclass(frozen=True)
class Snapshot:
    """``None`` is for what could not be read."""

    reservations: Records | None = None
    accounting: Records | None = None


@dataclass(frozen=True)
class RecordChanged(Drift):
    difference: Difference
    catalog: Catalog = field(compare=False)

    def __str__(self) -> str:
        return str(self.difference)

    @classmethod
    def heal(cls, cluster: Cluster, drifts: Sequence[RecordChanged]) -> list[str]:
        drifts[0].catalog.put_back([drift.difference for drift in drifts])
        return []


class Catalog:
    """``read_config`` reads a config file, as it is saved."""

    def __init__(
        self, session: Session, queries: Queries, read_config: Callable[[str], ConfigFile]
    ) -> None:
        self._session = session
        self._read_config = read_config
        self._reservations = ReservationRecords(queries)
        self._accounting = AccountingRecords(session, queries, lambda: read_config("slurmdbd.conf"))

    def snapshot(self, *, controller: bool = True, database: bool = True) -> Snapshot:
        """Turn off whichever is known not to answer."""
        reservations = self._reservations.read() if controller else None
        try:
            return Snapshot(reservations, self._read_accounting() if database else None)
        except FormatError:
            return Snapshot(reservations)

    def differences(self, was: Snapshot, now: Snapshot) -> list[Difference]:
        found: list[Difference] = []
        if was.reservations is not None and now.reservations is not None:
            found += self._reservations.differences(was.reservations, now.reservations)
        if was.accounting is not None and now.accounting is not None:
            found += compare(was.accounting, now.accounting)
        return found

    def drift(
        self,
        was: Snapshot,
        now: Snapshot,
        *,
        meant: Collection[Change],
        commands: Sequence[str],
        excuse: str,
    ) -> Iterator[Drift]:
        """``meant`` are the changes that have been made since and are to stay.

        On a shared cluster, what the run's ``commands`` have not caused is spared for ``excuse``.
        """
        for difference in self.differences(was, now):
            if any(_covers(change, difference.key) for change in meant):
                continue
            ours, theirs = (
                difference.split(commands) if self._session.is_shared else (difference, None)
            )
            if ours:
                yield RecordChanged(ours, self)
            if theirs:
                yield RecordChanged(theirs, self, spared=excuse)

    def put_back(self, differences: Sequence[Difference]) -> None:
        """A reservation may name accounts and licences, so new ones go first and old ones last."""
        reservations = [each for each in differences if each.key.kind == "reservation"]
        try:
            self._reservations.put_back([each for each in reservations if each.was is None])
        finally:
            self._accounting.put_back([each for each in differences if each not in reservations])
        self._reservations.put_back([each for each in reservations if each.was is not None])

    def _read_accounting(self) -> Records | None:
        config = self._read_config("slurm.conf")
        if config.get(STORAGE_KEY, "").lower().endswith("slurmdbd"):
            return self._accounting.read()
        if not self._session.backend.supplies_database:
            return None
        # A test may turn accounting on, and then change it.
        cluster = config.get("ClusterName", "").lower()
        return self._accounting.last_read or accounting_records.initial(cluster)


def _covers(change: Change, key: Key) -> bool:
    if key.kind == "reservation":
        return isinstance(change, ReservationCreated) and change.name == key.name
    if not isinstance(change, EntityAdded):
        return isinstance(change, DatabaseSaved)
    kind = ("user" if key.user else "account") if key.kind == "association" else key.kind
    return (change.entity, change.name.lower()) == (kind, (key.user or key.name).lower())
