"""Running commands and writing scripts."""

from __future__ import annotations

import logging
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from atf._cluster.read.node import Node
from atf._cluster.read.queries import despite_hidden_nodes
from atf._compat import background as backgrounds
from atf._compat import state, workdir
from atf._compat.logger import NOTE, TRACE, log
from atf._compat.outcomes import flat, unexpected
from atf._errors import SlurmError, Unavailable, UsageError
from atf._hosts.base import Command, CommandError, Host, Process, Result, StrPath, command_line

if TYPE_CHECKING:
    from typing_extensions import Unpack

default_command_timeout = 60
default_sql_cmd_timeout = 120

#: The ``exit_code`` of a command that ran out of time, which is ETIMEDOUT.
TIMED_OUT = 110

#: ``command``, ``start_time``, ``duration``, ``exit_code``, ``stdout`` and ``stderr``.
ResultDict = dict[str, Any]

#: A daemon in the place of a command, as in ``sudo -u slurm /sbin/slurmctld -c``.
_DAEMON_LAUNCH = re.compile(
    r"(?:^|[;&|(\n])[ \t]*(?:\w+=\S* +|sudo +(?:-\w*u +\w\S* +|-\S+ +)*)*"
    r"(?:[\w./+-]*/)?(slurmctld|slurmdbd|slurmd)(?![\w./-])"
)


class LaunchOptions(TypedDict, total=False):
    """The keywords that say how and where a command starts."""

    chdir: StrPath | None
    user: str | None
    input: str | None
    env_vars: str | None
    host: str | Node | None


class _CommonOptions(LaunchOptions, total=False):
    fatal: bool
    xfail: bool
    background: bool


class OptionsButQuiet(_CommonOptions, total=False):
    timeout: float | None


class OptionsButTimeout(_CommonOptions, total=False):
    quiet: bool


class RunOptions(OptionsButQuiet, OptionsButTimeout, total=False):
    """The keywords of ``run_command``, which many other functions pass on to it."""


class Launch(NamedTuple):
    """A command that is ready to start."""

    text: str
    #: The same as the text, but as words where it needs no shell.
    command: Command
    host: Host
    user: str | None
    cwd: Path
    input: str | None
    env: Mapping[str, str]

    @classmethod
    def prepare(cls, command: Command, quiet: bool, options: LaunchOptions) -> Launch:
        """Apply the defaults, check the rights, and log the command."""
        current = state.current()
        text = " ".join(filter(None, (options.get("env_vars"), command_line(command))))
        user = options.get("user") or current.test_user
        if (
            user not in (None, current.engine.backend.test_user)
            and not current.properties["sudo-rights"]
        ):
            raise Unavailable(f"Running a command as {user} needs passwordless sudo.")
        host = current.engine.queries.host(options.get("host"))
        cwd = workdir.working_directory(host) / (options.get("chdir") or "")
        log.log(TRACE if quiet else NOTE, "Running%s: %s", f" as {user}" if user else "", text)
        current.engine.session.announce(text, options.get("input"))
        return cls(
            text,
            text if options.get("env_vars") else command,
            host,
            user,
            cwd,
            options.get("input"),
            current.module_variables(),
        )

    def spawn(self) -> Process:
        data = None if self.input is None else self.input.encode(errors="surrogateescape")
        return self.host.spawn(self.command, user=self.user, cwd=self.cwd, env=self.env, input=data)

    def explain(self, result: Result) -> None:
        """Raise ``UsageError`` if it failed for want of its user or its directory."""
        state.engine().session.explain(result, host=self.host, user=self.user, cwd=self.cwd)

    def try_out(self) -> None:
        """As ``explain``, ahead of a command whose end nobody waits for."""
        if self.user or self.cwd != workdir.working_directory(self.host):
            self.explain(self.host.run(["true"], user=self.user, cwd=self.cwd))


def execute(command: Command, **options: Unpack[RunOptions]) -> Result:
    """Run a command to its end, and judge the outcome as ``fatal`` and ``xfail`` say."""
    return _finish(Launch.prepare(command, options.get("quiet", False), options), options)


def query(words: Sequence[str], options: RunOptions, **overrides: Unpack[RunOptions]) -> Result:
    """``execute`` for a question to Slurm, with the caller's keywords and some of our own.

    It is asked as ``Queries`` would, except where the keywords name a user or variables.
    """
    engine = state.engine()
    merged: RunOptions = {**options, **overrides}
    hidden_too = {} if merged.get("user") else {"SCONTROL_ALL": "1"}
    merged["user"] = merged.get("user") or engine.backend.login.admin
    merged["chdir"] = merged.get("chdir") or "/"
    launch = Launch.prepare(words, merged.get("quiet", False), merged)
    if not merged.get("env_vars"):
        command, env = engine.queries.prepare(words, hidden_too, merged["user"])
        launch = launch._replace(command=command, env=env)
    return _finish(launch, merged, despite_hidden_nodes)


def _finish(
    launch: Launch, options: RunOptions, amend: Callable[[Result], Result] = lambda result: result
) -> Result:
    if unknown := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"run_command() has no keyword argument {min(unknown)!r}")
    quiet, timeout = options.get("quiet", False), options.get("timeout", default_command_timeout)
    result = amend(replace(launch.spawn().wait(timeout), command=launch.text))
    session, host = state.engine().session, options.get("host")
    session.events.ran(result, launch.user, None if host is None else str(host), launch.input)
    session.history.note_result(result)
    log.log(TRACE if quiet else logging.DEBUG, "%s", result)
    launch.explain(result)
    judge(result, fatal=options.get("fatal", False), xfail=options.get("xfail", False), quiet=quiet)
    return result


def judge(result: Result, *, fatal: bool, xfail: bool, quiet: bool) -> None:
    """Fail or warn about an unexpected outcome, which a time-out always is."""
    if result.timed_out or not (result.ok or xfail):
        unexpected(CommandError(result), fatal=fatal, quiet=quiet)
    elif result.ok and xfail:
        unexpected(SlurmError(f"Expected a failure, but {result}"), fatal=fatal, quiet=quiet)


def result_dict(result: Result, start_time: float) -> ResultDict:
    """The result as flat functions return it."""
    return {
        "command": result.command,
        "start_time": round(start_time, 3),
        "duration": round(result.duration, 3),
        "exit_code": TIMED_OUT if result.timed_out else result.exit_code,
        "stdout": _universal_newlines(result.stdout),
        "stderr": _universal_newlines(result.stderr),
    }


@flat
def run_command(
    command: str,
    fatal: bool = False,
    timeout: float | None = default_command_timeout,
    quiet: bool = False,
    chdir: StrPath | None = None,
    user: str | None = None,
    input: str | None = None,
    xfail: bool = False,
    env_vars: str | None = None,
    background: bool = False,
    *,
    host: str | Node | None = None,
) -> ResultDict:
    """Run bash text on the login host, or on ``host``: a node's name or ``"controller"``.

    ``run_command("echo hi")`` gives ``{"exit_code": 0, "stdout": "hi\\n", "stderr": "", ...}``.
    An unexpected outcome fails the test if ``fatal``, and ``xfail`` expects a non-zero exit.
    After ``timeout`` seconds the command is killed with all that it started, and ``exit_code``
    is 110. With ``background`` the call returns at once, with a ``Popen`` under ``process``.
    """
    if not isinstance(command, str):
        raise UsageError(f"A command is one string of bash text, not {command!r}.")
    how = LaunchOptions(chdir=chdir, user=user, input=input, env_vars=env_vars, host=host)
    started = state.engine().clock.time()
    if daemons := _DAEMON_LAUNCH.findall(command):
        state.engine().crashes.self_launched.update(daemons)
    if background:
        if fatal or xfail or timeout != default_command_timeout:
            raise UsageError("background=True cannot be combined with fatal, xfail or timeout.")
        return _in_background(Launch.prepare(command, quiet, how))
    result = execute(command, fatal=fatal, timeout=timeout, quiet=quiet, xfail=xfail, **how)
    limit = {"duration": float(timeout or 0)} if result.timed_out else {}
    return result_dict(result, started) | limit


def run_command_output(command: str, **run_command_kwargs: Unpack[RunOptions]) -> str:
    """The standard output of ``run_command``."""
    return str(run_command(command, **run_command_kwargs)["stdout"])


def run_command_error(command: str, **run_command_kwargs: Unpack[RunOptions]) -> str:
    """The standard error of ``run_command``."""
    return str(run_command(command, **run_command_kwargs)["stderr"])


def run_command_exit(command: str, **run_command_kwargs: Unpack[RunOptions]) -> int:
    """The exit code of ``run_command``."""
    code: int = run_command(command, **run_command_kwargs)["exit_code"]
    return code


@flat
def make_bash_script(script_name: StrPath, script_contents: str) -> None:
    """Write ``#!/bin/bash`` and the contents to a file that everyone may run."""
    path = shlex.quote(os.path.join(".", script_name))
    script = f"rm -f {path} 2>/dev/null; cat >{path} && chmod 755 {path}"
    execute(script, input=f"#!/bin/bash\n{script_contents}", fatal=True, quiet=True)


def _in_background(launch: Launch) -> ResultDict:
    launch.try_out()
    env = dict(launch.env)
    process = backgrounds.popen(
        launch.host, launch.text, user=launch.user, cwd=launch.cwd, env=env, input=launch.input
    )
    state.current().cleanup.callback(process.discard)
    state.engine().session.events.started(launch.text, launch.user)
    nothing_yet = result_dict(Result(launch.text, 0, b"", b"", 0.0), state.engine().clock.time())
    return nothing_yet | {"exit_code": None, "process": process}


def _universal_newlines(text: str) -> str:
    """As a text-mode pipe reads, which tests of ``srun --pty`` rely on."""
    return text.replace("\r\n", "\n").replace("\r", "\n")
