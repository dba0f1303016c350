"""``Hooks``: add programs, Lua scripts and SPANK plugins for Slurm to run."""

from __future__ import annotations

from atf._backends.base import Backend
from atf._cluster.features.hooks.files import HookFiles
from atf._cluster.features.hooks.kinds import spelled
from atf._cluster.features.hooks.plugins import Plugins
from atf._cluster.features.hooks.programs import Programs
from atf._cluster.features.hooks.recorder import HookRecorder, HookRuns
from atf._cluster.read.logs.reader import LogReader
from atf._cluster.read.queries import Queries


class Hooks:
    """Code that Slurm runs, until the current scope ends.

    Each is in force on return, or when an enclosing ``config.batch()`` ends. ``kind`` is the key
    of a program in slurm.conf, such as ``"Prolog"``. A new hook runs after those of its kind that
    the cluster has. A script is bash, unless it begins with a ``#!`` line.

    Unless the cluster is disposable, a hook runs for the run's own jobs only. A test that needs
    it to run for all says ``everyone=True``, and is skipped on such a cluster.
    """

    def __init__(
        self,
        backend: Backend,
        queries: Queries,
        logs: LogReader,
        files: HookFiles,
        programs: Programs,
        plugins: Plugins,
    ) -> None:
        self._backend = backend
        self._queries = queries
        self._logs = logs
        self._files = files
        self._programs = programs
        self._plugins = plugins

    def install(self, kind: str, script: str, *, everyone: bool = False) -> None:
        """Add a hook that runs the script, with the arguments and environment that Slurm gives."""
        self._programs.add(spelled(kind), script, recording=False, everyone=everyone)

    def record(self, kind: str, script: str = "", *, everyone: bool = False) -> HookRecorder:
        """Add a hook that stores each run's arguments and environment, and then runs ``script``."""
        hook = self._programs.add(spelled(kind), script, recording=True, everyone=everyone)
        runs = HookRuns(self._backend, hook, self._files.hosts(hook))
        return HookRecorder(self._backend.clock, self._queries, self._logs, runs)

    def lua(self, kind: str, script: str) -> None:
        """Turn on ``job_submit``, ``cli_filter``, ``burst_buffer`` or ``switch`` with this script.

        It takes the place of the cluster's own. Except for ``switch``, a function that Slurm
        demands and the script lacks just succeeds. A build without the plugin skips the test.
        """
        self._plugins.lua(kind, script)

    def spank(self, c_source: str, *arguments: str) -> None:
        """Compile a SPANK plugin on the login host, and add it to plugstack.conf as required.

        Raises ``UsageError``, with the compiler's words, if it does not compile.
        """
        self._plugins.spank(c_source, arguments)
