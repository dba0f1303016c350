"""``RunningTwin``: a twin as ``check`` and ``diff`` drive it, from outside."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from atf._backends.sandbox.backend import SandboxBackend
from atf._backends.sandbox.machine import Machine
from atf._backends.sandbox.twins import twin_of
from atf._cluster.engine import Engine
from atf._hosts.base import Result
from atf._rehearsal import limits
from atf._runtimes import Runtime
from atf._site.folder import SiteFolder
from atf._site.twin import Twin

_TIMEOUT = 120


class RunningTwin:
    def __init__(self, twin: Twin, runtime: Runtime, backend: SandboxBackend) -> None:
        self.twin = twin
        self.runtime = runtime
        self.backend = backend
        self.engine = Engine(backend)

    def start(self) -> None:
        """Raises ``SlurmError`` if Slurm refuses the site."""
        self.engine.supervisor.revive_all()

    def run(self, command: Sequence[str], user: str = "root", input: str = "") -> Result:
        data = input.encode(errors="surrogateescape")
        login = self.backend.login
        return login.run(command, user=user, cwd="/var/tmp", input=data, timeout=_TIMEOUT)

    def show(self, words: str, fields: Sequence[str]) -> list[limits.Row]:
        """The rows of ``sacctmgr show``. Without accounting, there are none."""
        return limits.show(self.run, words, fields) if self.twin.accounts else []

    def logs(self) -> Iterator[tuple[str, str]]:
        """The whole of each daemon's log, with the daemon's program."""
        store = self.engine.store
        for program, pattern in (
            ("slurmdbd", store.read("slurmdbd.conf").get("LogFile", "")),
            ("slurmctld", store.read().get("SlurmctldLogFile", "")),
            ("slurmd", store.read().get("SlurmdLogFile", "")),
        ):
            files = pattern.replace("%n", "*").replace("%h", "*")
            yield program, self.run(["sh", "-c", "IFS=; cat $0", files]).stdout


@contextmanager
def assembled(site: SiteFolder, runtime: Runtime) -> Iterator[RunningTwin]:
    """A sandbox that has no daemon yet, and that may write to none of the host's folders."""
    twin = twin_of(site, runtime)
    with tempfile.TemporaryDirectory(prefix="atf-site-") as project:
        backend = SandboxBackend.launch(Machine(runtime, [Path(project)], twin=twin))
        with closing(backend):
            yield RunningTwin(twin, runtime, backend)
