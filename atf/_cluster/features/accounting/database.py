"""The SQL database behind slurmdbd, reached as slurmdbd.conf says."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from os import fspath

from atf._backends.base import SLURMCTLD, SLURMDBD, Consent
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Stage
from atf._cluster.read.config_store import DBD_CONF, ConfigStore
from atf._errors import EnvironmentFailure
from atf._formats.config_places import state_dir
from atf._hosts.base import Host, StrPath

#: Real seconds for a dump or a reload.
SQL_TIMEOUT = 120

_OPTIONS = {"StorageHost": "--host", "StoragePort": "--port"}

# In each script, $1 is a file and the rest is the client with its options.
_DUMP = """
set -eo pipefail; umask 077; file=$1; shift
draft=$(mktemp -- "$file.XXXXXX"); trap 'rm -f -- "$draft"' EXIT
"$@" | gzip > "$draft"; mv -T -- "$draft" "$file"
"""
_LOAD = 'set -eo pipefail; file=$1; shift; gzip -dc < "$file" | "$@"'


class Database:
    """Runs ``mysql`` and ``mysqldump`` on a host, with slurmdbd's account."""

    def __init__(self, session: Session, store: ConfigStore, host: Host) -> None:
        self._session = session
        self._host = host
        config = store.read(DBD_CONF)
        self.name = config.get("StorageLoc", "slurm_acct_db")
        self._password = config.get("StoragePass")
        self._options = [f"--user={config.get('StorageUser') or store.slurm_user}"]
        self._options += [
            f"{o}={config.get(key)}" for key, o in _OPTIONS.items() if config.get(key)
        ]
        session.backend.start_database()

    def client(self) -> list[str]:
        """``mysql`` with all that it needs to work on this database, for any user."""
        password = [f"--password={self._password}"] if self._password else []
        return ["mysql", *self._options, *password, f"--database={self.name}"]

    def exists(self) -> bool:
        return self.name in self.execute("SHOW DATABASES").splitlines()

    def execute(self, script: str, *options: str) -> str:
        """Run SQL, and return its rows."""
        return self._run(
            ["mysql", *self._options, "--skip-column-names", *options], script.encode()
        )

    def dump(self, file: StrPath) -> None:
        """Write a gzipped dump, whole or not at all, unless there is no database."""
        if self.exists():
            dump = ["mysqldump", *self._options, "--single-transaction", "--routines", self.name]
            self._run(["bash", "-c", _DUMP, "dump", fspath(file), *dump])

    def restore(self, file: StrPath) -> None:
        """Drop the database. If the dump exists, reload that."""
        if saved := self._host.stat(file):  # A damaged dump must not cost the database.
            self._run(["gzip", "--test", "--", fspath(file)])
        self._clear(recreate=bool(saved))
        if saved:
            load = ["mysql", *self._options, f"--database={self.name}"]
            self._run(["bash", "-c", _LOAD, "load", fspath(file), *load])

    def replace(self, statements: bytes) -> None:
        """Drop the database, and build it from SQL, in which the client obeys no command."""
        self._clear(recreate=True)
        load = ["mysql", *self._options, "--binary-mode", f"--database={self.name}"]
        self._run(load, statements, timeout=None)

    def _clear(self, *, recreate: bool) -> None:
        self._session.permit(Consent.DISPOSABLE, "Resetting the accounting database")
        name = "`{}`".format(self.name.replace("`", "``"))
        self.execute(f"DROP DATABASE IF EXISTS {name}" + f"; CREATE DATABASE {name}" * recreate)

    def _run(
        self, command: Sequence[str], input: bytes = b"", timeout: float | None = SQL_TIMEOUT
    ) -> str:
        secret = {"MYSQL_PWD": self._password} if self._password else {}
        result = self._host.run(command, cwd="/", env=secret, input=input, timeout=timeout)
        if not result.ok:
            cause = "it timed out" if result.timed_out else result.stderr.strip()
            raise EnvironmentFailure(
                f"Cannot work on database {self.name} from {self._host.name}, which takes mysql, "
                f"mysqldump and the Storage settings of slurmdbd.conf: {cause}"
            )
        return result.stdout


@dataclass(frozen=True)
class DatabaseSaved(Change):
    """The whole database has been dumped on slurmdbd's host, as a test may change anything."""

    stage = Stage.ACCOUNTING

    #: ``None`` if there was no database.
    file: str | None

    def describe(self) -> str:
        return "the changes to the accounting database"

    def covers(self, kind: str, name: str) -> bool:
        return kind in ("cluster", "qos", "resource", "share", "account", "user")


class DatabaseDumps:
    def __init__(self, session: Session, store: ConfigStore, launcher: Launcher) -> None:
        self._session = session
        self._store = store
        self._launcher = launcher

    def save(self) -> None:
        """Save the database, to be reloaded when the current scope ends."""
        session = self._session
        session.permit(Consent.DISPOSABLE, "Changing the accounting database at will")
        if not session.undo.all_of(DatabaseSaved, session.undo.current):
            host = session.backend.host_of(SLURMDBD)
            file = str(session.backend.scratch_dir / f"accounting-{secrets.token_hex(4)}.sql.gz")
            Database(session, self._store, host).dump(file)
            session.undo.record(DatabaseSaved(file if host.stat(file) else None))

    def undo(self, changes: Sequence[DatabaseSaved]) -> None:
        backend, file = self._session.backend, changes[-1].file
        host = backend.host_of(SLURMDBD)
        if file and not host.stat(file):  # It has been reloaded already.
            return
        with self._launcher.halted([SLURMDBD, SLURMCTLD]):
            database = Database(self._session, self._store, host)
            database.restore(file or backend.scratch_dir / "no-dump")
            self.forget_controllers_copy()
            if file:
                host.remove(file)

    def forget_controllers_copy(self) -> None:
        """It has saved its id and its usage under the numbers of the database that is gone."""
        host, directory = self._session.backend.host_of(SLURMCTLD), state_dir(self._store.read())
        script = 'cd "$0" && rm -f clustername assoc_mgr_state* assoc_usage* qos_usage* last_tres*'
        host.run(["sh", "-c", script, directory], user=host.admin, cwd="/")
