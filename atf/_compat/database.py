"""Reaching past slurmdbd, to its SQL database."""

from __future__ import annotations

import shlex
from pathlib import Path

from atf._cluster.features.accounting.database import Database
from atf._compat import context, state, workdir
from atf._compat.outcomes import flat
from atf._errors import EnvironmentFailure
from atf._hosts.base import FileInfo, StrPath

#: The dumps that this process has written, as they were then.
_own_dumps: set[FileInfo | None] = set()


@flat
def dump_accounting_database(dst: StrPath) -> None:
    """Write a gzipped SQL dump, unless ``dst`` exists or the database does not."""
    file = workdir.locate(dst)
    host = state.engine().backend.login
    if not host.stat(file):
        _database().dump(file)
        _own_dumps.add(host.stat(file))


def backup_accounting_database() -> None:
    """Save the database for ``restore_accounting_database()``. Does nothing in local-config."""
    if context.current().auto_config:
        dump_accounting_database(_backup())


@flat
def restore_accounting_database(src: StrPath | None = None) -> list[str]:
    """Drop the database, and reload it from the dump ``src`` if that exists.

    A dump that this run wrote is then deleted, and any other is kept. Returns the problems, if
    any. Does nothing in local-config.
    """
    try:
        if context.current().auto_config:
            file, host = workdir.locate(src or _backup()), state.engine().backend.login
            _database().restore(file)
            if (dump := host.stat(file)) and dump in _own_dumps:
                host.remove(file)
    except EnvironmentFailure as error:
        return [str(error)]
    return []


@flat
def statement_repeat_prefix() -> str | None:
    """The value of the fixture ``sql_statement_repeat``."""
    if not context.current().auto_config:
        return None
    with state.changing("Working on the accounting database"):
        database = _database()
    if database.exists():
        procedure = Path(__file__).with_name("statement_repeat.sql").read_text()
        database.execute(procedure, f"--database={database.name}")
    return shlex.join(database.client())


def _database() -> Database:
    engine = state.engine()
    return Database(engine.session, engine.store, engine.backend.login)


def _backup() -> str:
    current = state.current()
    default = current.engine.backend.scratch_dir / "accounting-backup.sql.gz"
    return str(current.properties.setdefault("sql-db-backup", str(default)))
