"""slurmrestd and sackd, which run on the login host and log only to their standard error."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._cluster.control.daemons.crashes import Crashes
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Stage
from atf._cluster.read.logs.reader import LogReader
from atf._errors import DaemonError, Unavailable, WaitError
from atf._wait import polls, wait_until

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


class Services:
    """The one process of each program that we started. One that anybody else did is left alone."""

    def __init__(self, session: Session, logs: LogReader, crashes: Crashes) -> None:
        self._session = session
        self._backend = session.backend
        self._logs = logs
        self._crashes = crashes

    def require(self, program: str) -> None:
        """Raise ``Unavailable`` unless this Slurm has the program."""
        if program not in self._backend.build.programs:
            version = self._session.version
            raise Unavailable(f"Needs {program}, which this build of Slurm {version} lacks.")

    def start(
        self,
        program: str,
        arguments: Sequence[str],
        *,
        user: str,
        ready: Callable[[], object],
        env: Mapping[str, str] | None = None,
    ) -> None:
        """Start the program in place of any earlier one, and wait until it is ``ready``."""
        session, host = self._session, self._backend.login
        self.require(program)
        session.permit(Consent.MODIFY, f"Starting {program}")
        self.stop(program)
        service, log = self._own(program), self._log(program)
        session.undo.record(service)
        if not host.stat(log):
            host.write(log, b"", owner=user)
        path = str(self._backend.build.sbin_dir / program)
        launch = ["sh", "-c", _LAUNCH, "sh", service.record, str(log), path, *arguments]
        with self._crashes.excused_by_errors() as mark:
            session.run(launch, user=user, cwd=log.parent, env=env).check()
            try:
                wait_until(
                    session.clock,
                    ready,
                    wanted=f"{program} to serve",
                    describe=lambda _: "it does not answer",
                    hopeless=lambda _: None if self.is_running(program) else "it has ended",
                    context=lambda: _last_lines(host.read(log)),
                )
            except WaitError as error:
                if not self.stop(program):  # An end that is noted only later would be a crash.
                    self._crashes.await_statuses(mark, 1)
                raise DaemonError(str(error)) from None

    def is_running(self, program: str) -> bool:
        return self._signal(self._own(program), "0")

    def stop(self, program: str) -> bool:
        """End the process, by force if it lingers. Returns whether there was one."""
        return self._stop(self._own(program))

    def undo(self, changes: Sequence[ServiceStarted]) -> None:
        for change in dict.fromkeys(changes):
            self._stop(change)

    def _own(self, program: str) -> ServiceStarted:
        return ServiceStarted(program, str(self._backend.scratch_dir / f"{program}.pid"))

    def _log(self, program: str) -> Path:
        backend = self._backend
        if backend.throwaway and backend.login is backend.host_of(SLURMCTLD):
            return self._logs.path(Daemon(program))
        return backend.scratch_dir / f"{program}.log"

    def _stop(self, service: ServiceStarted) -> bool:
        found = self._signal(service, "INT")
        if found and not self._ends(service):
            self._signal(service, "KILL")
            if not self._ends(service):
                raise DaemonError(f"{service.program} would not end, even on SIGKILL.")
        return found

    def _ends(self, service: ServiceStarted) -> bool:
        return any(not self._signal(service, "0") for _ in polls(self._session.clock, _GRACE))

    def _signal(self, service: ServiceStarted, name: str) -> bool:
        host = self._backend.login
        if self._backend.at_hand and not host.stat(service.record):
            return False
        command = ["sh", "-c", _SIGNAL, "sh", service.record, name]
        return host.run(command, user=host.admin, cwd="/").ok


def _last_lines(log: bytes) -> str:
    return "\n".join(log.decode(errors="replace").splitlines()[-_QUOTED_LINES:])


@dataclass(frozen=True)
class ServiceStarted(Change):
    """A service is about to be started."""

    stage = Stage.FILES  # Under auth/slurm, every earlier stage may need sackd.

    program: str
    #: Its pid file on the login host.
    record: str

    def describe(self) -> str:
        return f"the start of {self.program}"
