"""slurmrestd and sackd, which run on the login host and log only to their standard error."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._cluster.core.undo import Change, Stage
from atf._errors import DaemonError, Unavailable, WaitError
from atf._wait import polls, wait_until

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

#: Cluster seconds that a service gets to end, on each signal.
_GRACE = 5.0
_QUOTED_LINES = 12

# As an orphan, the process is the child of a sandbox's init, which notes how it ends. The pid file
# also has its start time, so that a later owner of the number is never taken for it.
_LAUNCH = """
set -e; record=$1 log=$2; shift 2
script='cut -d" " -f1,22 /proc/$$/stat > "$0"; exec "$@" >&2'
setsid -f sh -c "$script" "$record" "$@" 2>> "$log" | cat  # cat ends once the file is written.
"""
_SIGNAL = """
read -r pid started < "$1" && set -- "$2" $(cut -d" " -f3,22 "/proc/$pid/stat") &&
[ "$2" != Z ] && [ "$3" = "$started" ] && kill -s "$1" "$pid"
"""


class Service:
    """The one process of a program that we started. One that anybody else did is left alone."""

    def __init__(self, cluster: Cluster, program: str, record: str | None = None) -> None:
        self._cluster = cluster
        self._host = cluster._backend.login
        self._program = program
        self._record = record or str(cluster._backend.scratch_dir / f"{program}.pid")

    @property
    def log(self) -> Path:
        backend = self._cluster._backend
        if backend.throwaway and self._host is backend.host_of(SLURMCTLD):
            return self._cluster.logs._path(Daemon(self._program))
        return backend.scratch_dir / f"{self._program}.log"

    def require_program(self) -> None:
        """Raise ``Unavailable`` unless this Slurm has the program."""
        if self._program not in self._cluster._backend.build.programs:
            version = self._cluster.version
            raise Unavailable(f"Needs {self._program}, which this build of Slurm {version} lacks.")

    def start(
        self,
        arguments: Sequence[str],
        *,
        user: str,
        ready: Callable[[], object],
        env: Mapping[str, str] | None = None,
    ) -> None:
        """Start the program in place of any earlier one, and wait until it is ``ready``."""
        cluster = self._cluster
        self.require_program()
        cluster._require_consent(Consent.MODIFY, f"Starting {self._program}")
        self.stop()
        cluster._undo.record(ServiceStarted(self._program, self._record))
        if not self._host.stat(self.log):
            self._host.write(self.log, b"", owner=user)
        program = str(cluster._backend.build.sbin_dir / self._program)
        launch = ["sh", "-c", _LAUNCH, "sh", self._record, str(self.log), program, *arguments]
        crashes = cluster.daemons._control.crashes
        with crashes.excused_by_errors() as mark:
            cluster.run(launch, user=user, cwd=self.log.parent, env=env)
            try:
                wait_until(
                    cluster._clock,
                    ready,
                    wanted=f"{self._program} to serve",
                    describe=lambda _: "it does not answer",
                    hopeless=lambda _: None if self.is_running() else "it has ended",
                    context=self._last_words,
                )
            except WaitError as error:
                if not self.stop():  # An end that is noted only later would count as a crash.
                    crashes.await_statuses(mark, 1)
                raise DaemonError(str(error)) from None

    def is_running(self) -> bool:
        return self._signal("0")

    def stop(self) -> bool:
        """End the process, by force if it lingers. Returns whether there was one."""
        found = self._signal("INT")
        if found and not self._ends():
            self._signal("KILL")
            if not self._ends():
                raise DaemonError(f"{self._program} would not end, even on SIGKILL.")
        return found

    def _ends(self) -> bool:
        return any(not self.is_running() for _ in polls(self._cluster._clock, _GRACE))

    def _signal(self, name: str) -> bool:
        if self._cluster._backend.at_hand and not self._host.stat(self._record):
            return False
        command = ["sh", "-c", _SIGNAL, "sh", self._record, name]
        return self._host.run(command, user=self._host.admin, cwd="/").ok

    def _last_words(self) -> str:
        lines = self._host.read(self.log).decode(errors="replace").splitlines()
        return "\n".join(lines[-_QUOTED_LINES:])


@dataclass(frozen=True)
class ServiceStarted(Change):
    """A service is about to be started."""

    stage = Stage.FILES  # Under auth/slurm, every earlier stage may need sackd.

    program: str
    #: Its pid file on the login host.
    record: str

    def describe(self) -> str:
        return f"the start of {self.program}"

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[ServiceStarted]) -> None:
        for change in dict.fromkeys(changes):
            Service(cluster, change.program, change.record).stop()
