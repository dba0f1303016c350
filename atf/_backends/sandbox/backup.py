"""The sandbox's backup controller, which runs on a host of its own while slurm.conf names that."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.sandbox.slurm_files import LOG_DIR, RUN_DIR
from atf._backends.sandbox.users import SLURM_USER
from atf._errors import DaemonError
from atf._hosts.processes import live_processes
from atf._wait import polls, wait_until

if TYPE_CHECKING:
    from atf._backends.sandbox.host import InsideHost
    from atf._backends.sandbox.node_hosts import NodeHosts
    from atf._formats.config import ConfigFile

HOST_NAME = "sandbox-backup"

#: It is started with this for its log, which also tells it from the primary. It is a link to the
#: primary's, so that ``slurm.logs`` follows whichever is in control.
_LOG = RUN_DIR / "slurmctld.backup.log"
_STANDING_BY = b"slurmctld running in background mode"
#: Cluster seconds to wait for that line, which a low SlurmctldDebug leaves out.
_START_TIME = 10


class Backup:
    def __init__(self, login: InsideHost, hosts: NodeHosts, sbin_dir: Path) -> None:
        self._login = login
        self._hosts = hosts
        self._program = sbin_dir / "slurmctld"
        #: The configuration that it was started with.
        self._settings: object = None

    def is_process(self, pid: int) -> bool:
        """Whether a slurmctld is this one."""
        with suppress(OSError):
            if self._settings:
                return bytes(_LOG) in (self._login.proc / str(pid) / "cmdline").read_bytes()
        return False

    def follow(self, config: ConfigFile) -> None:
        """Have it run with this configuration, or not at all if that has no use for it."""
        wanted = HOST_NAME in config.get_all("SlurmctldHost")[1:]
        settings = list(config.statements()) if wanted else None
        if settings != self._settings or not self._pids():
            self.stop()
            self._settings = settings
            if wanted:
                self._start(config)

    def stop(self) -> None:
        """If it is in control, it saves its state first."""

        def ask_to_end() -> list[int]:
            if pids := self._pids():  # Again and again, since one that is taking over forgets it.
                kill = ["sh", "-c", 'kill "$@"', "sh", *map(str, pids)]
                self._login.run(kill, user="root", cwd="/")
            return pids

        wait_until(
            self._login.clock,
            ask_to_end,
            lambda pids: not pids,
            wanted="the backup slurmctld to end",
            describe=lambda pids: f"process {pids[0]} runs",
        )

    def _pids(self) -> list[int]:
        table = live_processes(self._login.proc).values() if self._settings else ()
        return [
            each.pid for each in table if each.name == "slurmctld" and self.is_process(each.pid)
        ]

    def _start(self, config: ConfigFile) -> None:
        log = config.get("SlurmctldLogFile", str(LOG_DIR / "slurmctld.log"))
        script = 'ln -sfT -- "$1" "$2" && exec "$0" -L "$2"'
        login = self._login
        offset = info.size if (info := login.stat(log)) else 0
        result = self._hosts[HOST_NAME].run(
            ["sh", "-c", script, str(self._program), log, str(_LOG)],
            user=config.get("SlurmUser", SLURM_USER),
            cwd=LOG_DIR,
        )
        if not result.ok:
            raise DaemonError(f"The backup slurmctld would not start. {result}")
        # One that is told to end while it starts may abort. It answers a ping only 5 s later.
        for _ in polls(self._login.clock, _START_TIME):
            if login.stat(log) and _STANDING_BY in login.read(log, offset):
                break
