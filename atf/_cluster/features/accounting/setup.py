"""Seeing that a cluster has accounting, and turning it on in a sandbox."""

from __future__ import annotations

from atf._cluster.control.config.editor import Editor
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Scope
from atf._cluster.read.settings import has_accounting
from atf._errors import Unavailable

STORAGE_KEY = "AccountingStorageType"
STORAGE_TYPE = "accounting_storage/slurmdbd"


class AccountingSetup:
    def __init__(self, session: Session, editor: Editor) -> None:
        self._session = session
        self._editor = editor

    def provide(self) -> None:
        """Turn accounting on for the rest of a sandbox's life. Any other cluster must have it."""
        if not has_accounting(self._editor.read()):
            self.supply_database()
            never_ending = Scope()
            with self._session.undo.recording_in(never_ending), self._editor.edit() as config:
                config.set(STORAGE_KEY, STORAGE_TYPE)

    def supply_database(self) -> None:
        """Start the backend's own database, or raise ``Unavailable`` if slurmdbd could not run."""
        backend, build = self._session.backend, self._session.backend.build
        if not backend.supplies_database:
            raise Unavailable(
                f"Needs accounting, but cluster {backend.name} has no {STORAGE_KEY}={STORAGE_TYPE}."
            )
        if "slurmdbd" not in build.programs or "accounting_storage/mysql" not in build.plugins:
            raise Unavailable(
                "Needs slurmdbd with accounting_storage/mysql, which this build of Slurm "
                f"{build.version} lacks. Build it with MariaDB's development files installed."
            )
        backend.start_database()
