"""Putting a site's dump in the accounting database."""

from __future__ import annotations

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from atf._backends.base import SLURMCTLD, SLURMDBD
from atf._cluster.control.config.editor import Editor
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.core.session import Session
from atf._cluster.features.accounting.database import Database, DatabaseDumps
from atf._cluster.features.accounting.setup import AccountingSetup
from atf._cluster.read.config_store import ConfigStore
from atf._errors import AtfError, EnvironmentFailure, FormatError, UsageError
from atf._formats import accounting_dump, mysql_dump
from atf._formats.accounting_dump import Dump
from atf._hosts.base import Result, StrPath
from atf._site import loading

MAX_BYTES = 4 << 30

_SERVERS = (SLURMDBD, SLURMCTLD)
_SQL_ERROR = re.compile(r"ERROR .*?at line (\d+): (.*)")


class DumpLoader:
    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        editor: Editor,
        launcher: Launcher,
        setup: AccountingSetup,
        dumps: DatabaseDumps,
    ) -> None:
        self._session = session
        self._store = store
        self._editor = editor
        self._launcher = launcher
        self._setup = setup
        self._dumps = dumps

    def load(self, path: StrPath) -> None:
        source, data = str(path), _read(Path(path))
        if mysql_dump.is_one(data):
            statements = mysql_dump.portable(data, source)
            with self._all_or_nothing() as database:
                self._launcher.halt(_SERVERS)
                self._replace(database, statements, source)
                self._launcher.launch(_SERVERS)
        else:
            dump = accounting_dump.parse(data, source)
            with self._all_or_nothing():
                self._add(dump)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[Database]:
        self._setup.provide()
        self._dumps.save()
        self._launcher.note_interruption(_SERVERS)
        backend = self._session.backend
        host, before = backend.host_of(SLURMDBD), backend.scratch_dir / "before-load.sql.gz"
        database = Database(self._session, self._store, host)
        database.dump(before)
        try:
            yield database
        except AtfError:
            self._launcher.halt(_SERVERS)
            database.restore(before)
            self._dumps.forget_controllers_copy()
            self._launcher.launch(_SERVERS)
            raise
        finally:
            host.remove(before)

    def _add(self, dump: Dump) -> None:
        def sacctmgr(arguments: Sequence[str], text: str) -> Result:
            command, admin = ["sacctmgr", "--immediate", *arguments], backend.login.admin
            return self._session.run(command, user=admin, cwd="/", input=text, timeout=None)

        backend = self._session.backend
        with self._editor.edit() as config:  # Only a controller can tell the database of these.
            for name in dump.tres():
                config.add("AccountingStorageTRES", name)
        self._launcher.halt([SLURMCTLD])  # As it starts, it takes them all and works out shares.
        loading.load(dump, self._cluster_name, sacctmgr)
        self._launcher.launch([SLURMCTLD])

    def _replace(self, database: Database, statements: bytes, source: str) -> None:
        try:
            database.replace(statements)
        except EnvironmentFailure as error:
            if found := _SQL_ERROR.search(str(error)):
                raise FormatError(f"{source}:{found[1]}: the dump is damaged: {found[2]}") from None
            raise
        own = f"--database={database.name}"
        # Or slurmdbd would call on the site's real controller.
        database.execute("UPDATE cluster_table SET control_host='', control_port=0", own)
        clusters = database.execute("SELECT name FROM cluster_table WHERE NOT deleted", own).split()
        if len(clusters) == 1 and clusters != [self._cluster_name]:
            tables = database.execute("SHOW TABLES", own).split()
            database.execute(_renaming(tables, clusters[0], self._cluster_name), own)
        self._dumps.forget_controllers_copy()

    @property
    def _cluster_name(self) -> str:
        return self._store.read().get("ClusterName", "").lower()


def _renaming(tables: Sequence[str], old: str, new: str) -> str:
    def name(table: str) -> str:
        return "`{}`".format(table.replace("`", "``"))

    own = [table for table in tables if table.startswith(f"{old}_") and table.count("_") > 1]
    moves = ", ".join(f"{name(table)} TO {name(new + table[len(old) :])}" for table in own)
    was, now = (f"CONVERT(x'{text.encode().hex()}' USING utf8)" for text in (old, new))
    return (
        f"RENAME TABLE {moves}; UPDATE cluster_table SET name={now} WHERE name={was}; "
        f"UPDATE clus_res_table SET cluster={now} WHERE cluster={was};"
    )


def _read(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            is_packed = file.peek(2).startswith(b"\x1f\x8b")
            stream = gzip.GzipFile(fileobj=file) if is_packed else file
            data = bytearray()
            while len(data) <= MAX_BYTES and (more := stream.read(1 << 24)):
                data += more
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError(f"{path} is damaged: {error}. Take the dump again.") from None
    except OSError as error:
        raise UsageError(f"Cannot read the dump {path.absolute()}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is too large. The limit is {MAX_BYTES >> 30} GiB, unpacked.")
    return bytes(data).removeprefix(codecs.BOM_UTF8)
