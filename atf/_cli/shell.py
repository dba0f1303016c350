"""``atf exec`` and ``atf shell``: a sandbox without pytest."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn

from atf._cli.parser import Parser
from atf._errors import AtfError, UsageError

_NOT_FOUND = 127
_CANNOT_RUN = 126
_NO_CLUSTER = 125
_PROMPT = r"[\u@sandbox \W]\$ "


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    cluster = Parser(add_help=False)
    add = cluster.add_argument
    add("--atf-slurm", "--slurm", metavar="SPEC", help="as for pytest")
    add("--atf-warp", "--warp", type=float, default=1, metavar="N", help="as for pytest")
    add("--atf-site", "--site", type=Path, dest="site", metavar="DIR", help="as for pytest")
    add(
        "--atf-writable",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="as for pytest",
    )
    add("--enter", type=int, metavar="PID", help="use a sandbox that --atf-keep left")
    add = cluster.add_argument_group("requirements, as for the slurm mark").add_argument
    add("--nodes", type=int, metavar="N", help="default: 1, or a site's own")
    add("--cpus", type=int, metavar="N", help="for each node")
    add("--memory", type=int, metavar="MB", help="for each node")
    add("--gres", help="for each node, such as gpu:2")
    add("--features", type=_names, action="extend", metavar="A,B", help="for each node")
    add("--version", metavar="RANGE", help="such as '>=24.11'")
    add("--plugins", type=_names, action="extend", metavar="A,B", help="such as mpi/pmix")
    switch = partial(add, action="store_true", default=None)
    switch("--accounting", help="start slurmdbd")
    switch("--separate-hosts", help="give each node a host of its own")
    switch("--backup-controller", help="start a second slurmctld")
    switch("--clock", help="add a command that lets time pass: advance days=14 minutes=1")

    single = commands.add_parser(
        "exec",
        parents=[cluster],
        help="run one command on a new cluster",
        usage="%(prog)s [options] -- CMD...",
        description="Run one command inside a new sandbox.",
        epilog=f"Exits with its status, or {_NO_CLUSTER} if the cluster could not be had.",
    )
    single.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    single.set_defaults(handler=_exec)
    shell = commands.add_parser(
        "shell",
        parents=[cluster],
        help="open a shell on a new cluster",
        usage="%(prog)s [options]",
        description="Open a shell inside a new sandbox, which ends with it.",
    )
    shell.set_defaults(handler=_shell)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _exec(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise UsageError("Give a command: atf exec --nodes 2 -- srun -N2 hostname")
    return _run(options, command)


def _shell(options: argparse.Namespace) -> int:
    return _run(options, ["env", f"PS1={_PROMPT}", "bash", "--norc"])


def _run(options: argparse.Namespace, command: Sequence[str]) -> int:
    from atf._backends import notices
    from atf._backends.sandbox.backend import SandboxBackend
    from atf._backends.sandbox.machine import Machine
    from atf._backends.sandbox.namespaces import Sandbox
    from atf._backends.sandbox.twins import twin_of
    from atf._cli import advance
    from atf._cluster.engine import Engine
    from atf._cluster.features.requirements import requirements
    from atf._runtimes import resolve
    from atf._site.folder import SiteFolder

    asked = {key: vars(options)[key] for key in requirements.Requirements.__annotations__}
    shape = {key: value for key, value in asked.items() if value is not None}
    if options.enter is not None:
        if shape or options.atf_writable or options.given.keys() - {"enter", "command"}:
            raise UsageError("--enter uses a sandbox as it is. Leave out the other options.")
        _enter(options.enter, command)
    requirements.validate(shape)
    writable = [path.resolve() for path in options.atf_writable]
    runtime = resolve(options.atf_slurm)
    twin = twin_of(SiteFolder.read(options.site), runtime) if options.site else None
    machine = Machine(
        runtime,
        [Path.cwd()],
        warp=options.atf_warp,
        writable=writable,
        can_jump=bool(options.clock),
        twin=twin,
    )
    for notice in notices.about(machine):
        print(f"atf: {notice}", file=sys.stderr)

    here, inside = Pipe()

    def call_outside(function: Callable[[], object]) -> object:
        inside.send(function)
        if isinstance(outcome := inside.recv(), AtfError):
            raise outcome
        return outcome

    def worker() -> int:
        try:
            engine = Engine(SandboxBackend.inside(machine, call_outside))
            engine.supplier.provide(shape)
        except AtfError as error:
            print(f"atf: {error}", file=sys.stderr)
            return _NO_CLUSTER
        inside.close()
        if options.clock:
            advance.provide(engine.extras.clock)
        return _become(command)

    with inside:
        sandbox = Sandbox(machine, worker)
    try:
        _relay_signals(sandbox.signal_worker)
        _serve_calls(here)
        return sandbox.wait()
    finally:
        sandbox.close()


def _relay_signals(relay: Callable[[int], None]) -> None:
    # A terminal sends Ctrl-C to the command by itself.
    at_terminal = any(map(os.isatty, range(3)))
    signal.signal(signal.SIGINT, signal.SIG_IGN if at_terminal else lambda number, _: relay(number))


def _become(command: Sequence[str]) -> int:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        print(f"atf: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN


def _enter(pid: int, command: Sequence[str]) -> NoReturn:
    from atf._backends.sandbox.host import entry_command
    from atf._backends.sandbox.init import is_init
    from atf._backends.sandbox.machine import SUDO
    from atf._backends.sandbox.users import TEST_USER

    if not is_init(pid):
        raise UsageError(f"Process {pid} is no sandbox. Use the id that --atf-keep printed.")
    as_test_user = [str(SUDO), "-i", "-u", TEST_USER, "--"]
    raise SystemExit(_become([*entry_command(pid), *as_test_user, *command]))


def _serve_calls(link: Connection) -> None:
    """Fetch what the sandbox asks for, such as MariaDB, until it has become the command."""
    with link, suppress(EOFError, ConnectionError):
        while function := link.recv():
            try:
                link.send(function())
            except AtfError as error:
                link.send(error)
