"""``Catalog``: what Slurm keeps by name: reservations, remote licences and accounting records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from atf._cluster.control.records import accounting_records
from atf._cluster.control.records.accounting_records import AccountingRecords
from atf._cluster.control.records.difference import Difference, Records, compare
from atf._cluster.control.records.reservation_records import ReservationRecords
from atf._cluster.core.session import Session
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.queries import Queries
from atf._cluster.read.settings import has_accounting
from atf._errors import FormatError


class Snapshot(NamedTuple):
    """``None`` is for what could not be read."""

    reservations: Records | None = None
    accounting: Records | None = None


class Catalog:
    def __init__(self, session: Session, store: ConfigStore, queries: Queries) -> None:
        self._session = session
        self._store = store
        self._reservations = ReservationRecords(queries)
        self.accounting = AccountingRecords(session, store, queries)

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

    def undo(self, differences: Sequence[Difference]) -> None:
        """A reservation may name accounts and licences, so new ones go first and old ones last."""
        reservations = [each for each in differences if each.key.kind == "reservation"]
        try:
            self._reservations.undo([each for each in reservations if each.was is None])
        finally:
            self.accounting.undo([each for each in differences if each not in reservations])
        self._reservations.undo([each for each in reservations if each.was is not None])

    def _read_accounting(self) -> Records | None:
        config = self._store.read()
        if has_accounting(config):
            return self.accounting.read()
        if not self._session.backend.supplies_database:
            return None
        # A test may turn accounting on, and then change it.
        cluster = config.get("ClusterName", "").lower()
        return self.accounting.last_read or accounting_records.initial(cluster)
