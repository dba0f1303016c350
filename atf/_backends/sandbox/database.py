"""The sandbox's MariaDB, which starts from a cached template and lives in memory."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.sandbox.imports import Outside, import_tree
from atf._backends.sandbox.users import SLURM_USER, TEST_USER
from atf._errors import EnvironmentFailure, WaitError
from atf._runtimes import Tool, derived, tool
from atf._wait import wait_until

if TYPE_CHECKING:
    from atf._backends.sandbox.host import InsideHost
    from atf._hosts.base import Process

DATA_DIR = Path("/var/spool/mysql")
LOG = Path("/var/log/mysql/error.log")
#: Where the client library looks for ``localhost``.
SOCKET = Path("/run/mysqld/mysqld.sock")

_OWNER = "mysql"
_CLIENTS = ("mysql", "mysqladmin", "mysqldump", "mariadb", "mariadb-admin", "mariadb-dump")
_QUOTED_LINES = 15

_OPTIONS = (
    # Nothing outlives the sandbox, so nothing has to reach a disk.
    "--debug-no-sync",
    "--innodb-doublewrite=0",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    # The kernel's asynchronous I/O contexts are a small pool that all sandboxes would share.
    "--innodb-use-native-aio=0",
    "--innodb-buffer-pool-size=256M",
    "--innodb-buffer-pool-size-max=256M",
    "--innodb-autoextend-increment=4",
    "--innodb-log-buffer-size=2M",
    "--innodb-log-file-size=16M",
    "--innodb-temp-data-file-path=ibtmp1:3M:autoextend",
    "--aria-pagecache-buffer-size=1M",
    "--key-buffer-size=64K",
    # As Slurm's accounting guide asks.
    "--innodb-lock-wait-timeout=900",
    "--max-allowed-packet=16M",
)

# With --bootstrap, a line holds at most one statement, and GRANT waits for the FLUSH.
_BEFORE_TABLES = "CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n"
_TABLE_SCRIPTS = ("mysql_system_tables.sql", "mysql_system_tables_data.sql")
_AFTER_TABLES = "FLUSH PRIVILEGES;\n" + "".join(
    f"GRANT ALL ON *.* TO '{user}'@'%' WITH GRANT OPTION;\n" for user in (SLURM_USER, TEST_USER)
)
# InnoDB's files are mostly zeros, which tar can leave out once they are holes.
_PACK = 'for f in ib*; do cp --sparse=always "$f" new; mv new "$f"; done; tar --sparse -czf - .'


class Database:
    """A server without any of Slurm's tables, which slurmdbd makes faster than they are copied."""

    def __init__(self, host: InsideHost, outside: Outside, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._host = host
        self._outside = outside
        self._tool: Tool | None = None
        self._server: Process | None = None

    @property
    def was_started(self) -> bool:
        return self._server is not None

    def start(self) -> None:
        """Make sure that the server answers. The first call fetches and sets it up."""
        # After a fault has stopped our process, another has taken its place.
        if self._server and (self._server.poll() is None or self._host.stat(SOCKET)):
            return
        mariadb = self._tool = self._tool or self._install()
        command = [*_server_command(mariadb), f"--socket={SOCKET}", f"--log-error={LOG}"]
        self._server = server = self._host.spawn(command, user=_OWNER, cwd="/")
        ping = [str(mariadb.bin_dir / "mariadb-admin"), "--no-defaults", "--user=root", "ping"]
        try:
            wait_until(
                self._host.clock,
                lambda: self._host.run(ping, cwd="/"),
                lambda result: result.ok,
                wanted="MariaDB to answer",
                describe=lambda result: result.stderr.strip().partition("\n")[0],
                hopeless=lambda _: None if server.poll() is None else "it has ended",
                context=lambda: self._last_words(server),
            )
        except WaitError as error:
            raise EnvironmentFailure(str(error)) from None

    def _install(self) -> Tool:
        mariadb = import_tree(self._host, self._outside, partial(tool, "mariadb"))
        self._host.mkdir(DATA_DIR, LOG.parent, SOCKET.parent, owner=f"{_OWNER}:{_OWNER}")
        # A new database gives the cluster a new id, and slurmctld 24.11 dies if it recalls another.
        self._host.remove(self._state_dir / "clustername")
        clients = [str(mariadb.bin_dir / name) for name in _CLIENTS]
        self._run(["ln", "-sft", "/usr/local/sbin", *clients], user="root")
        server = (mariadb.root / "sbin/mariadbd").stat()
        recipe = (*_OPTIONS, _BEFORE_TABLES, _AFTER_TABLES, _PACK)
        name = derived.name_for("mariadb", str(server.st_size), str(server.st_mtime), *recipe)
        if template := self._outside(partial(derived.load, name)):
            self._run(["tar", "-xzf", "-"], input=template)
        else:
            self._outside(partial(derived.store, name, self._bootstrap(mariadb)))
        return mariadb

    def _bootstrap(self, mariadb: Tool) -> bytes:
        """Make the system tables and the accounts, and return them as an archive."""
        tables = [(mariadb.root / "share/mysql" / name).read_bytes() for name in _TABLE_SCRIPTS]
        script = b"\n".join([_BEFORE_TABLES.encode(), *tables, _AFTER_TABLES.encode()])
        self._run([*_server_command(mariadb), "--bootstrap"], input=script)
        return self._run(["sh", "-ec", _PACK])

    def _run(self, command: list[str], user: str = _OWNER, input: bytes | None = None) -> bytes:
        result = self._host.run(command, user=user, cwd=DATA_DIR, input=input)
        if not result.ok:
            raise EnvironmentFailure(f"Cannot set up the sandbox's MariaDB. {result}")
        return result.stdout_bytes

    def _last_words(self, server: Process) -> str:
        log = self._host.read(LOG) if self._host.stat(LOG) else server.output()[1]
        return "\n".join(log.decode(errors="replace").splitlines()[-_QUOTED_LINES:])


def _server_command(mariadb: Tool) -> list[str]:
    places = [f"--basedir={mariadb.prefix}", f"--datadir={DATA_DIR}", "--tmpdir=/var/tmp"]
    return [str(mariadb.prefix / "sbin/mariadbd"), "--no-defaults", *places, *_OPTIONS]
