"""Starting and stopping one node's slurmd."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Any

from atf._backends.base import Daemon
from atf._cluster.control.daemons.launcher import Until, learns_its_name
from atf._cluster.control.roster import describe_daemons
from atf._cluster.parts.daemons import signal_name
from atf._compat import state
from atf._compat.commands import ResultDict, execute, judge, result_dict
from atf._compat.config_writing import write_file
from atf._compat.node_tokens import provide_tokens
from atf._compat.nodes_live import wait_for_node_state
from atf._compat.outcomes import flat, problems_of, unexpected
from atf._compat.records import coerced
from atf._compat.waiting import default_polling_timeout, reached
from atf._errors import DaemonError, UsageError, WaitError
from atf._formats.output import parse_one_line_records

_WAITS = ("registered", "idle", "process", None)
_HARDWARE = (
    *("NodeName", "CPUs", "Boards", "SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore"),
    *("RealMemory", "Gres"),
)


@flat
def start_slurmd(
    slurmd_name: str | None = None,
    args: str = "",
    wait: str | None = "registered",
    fatal: bool = True,
    xfail: bool = False,
    quiet: bool = False,
) -> ResultDict:
    """Start a node's slurmd, in place of any that runs, and return how the launch went.

    ``wait`` is ``"registered"``, ``"idle"``, ``"process"`` or ``None``. With ``-F`` in ``args``
    the controller assigns the node, and ``slurmd_name`` is only what it is expected to assign.
    """
    words = _arguments(slurmd_name, args, wait)
    daemon = Daemon("slurmd", slurmd_name or "")
    with state.changing("Starting a slurmd") as engine:
        engine.guard.check_start([daemon], words)  # Skip before the stop.
        until: Until = "launched"
        if slurmd_name:
            engine.supervisor.stop([daemon])
            provide_tokens(engine, [slurmd_name])
            if wait and not xfail:
                registers = wait != "process" and engine.roster.controller_answers()
                until = "ready" if registers else "process"
        started, mark = engine.clock.time(), engine.crashes.mark()
        engine.roster[daemon].last_launch = None
        problems = problems_of(
            lambda: engine.supervisor.start([daemon], arguments=words, until=until)
        )
    state.current().properties["slurmds-started"].append(slurmd_name)
    if not (result := engine.roster[daemon].last_launch):
        engine.roster.require_reach([daemon])
        raise DaemonError("\n".join(problems))
    if problems or until == "launched":
        engine.crashes.excuse(mark, [daemon])
    if result.ok and problems:
        unexpected(DaemonError(problems[0]), fatal=fatal, quiet=quiet)
    elif until == "ready" and wait == "idle" and result.ok:
        wait_for_node_state(daemon.node, "IDLE", fatal=fatal)
    elif result.ok and wait and not (slurmd_name or xfail):
        reached(lambda: slurmd_pids(None), wanted="slurmd's process", fatal=fatal, quiet=quiet)
    judge(result, fatal=fatal, xfail=xfail, quiet=quiet)
    return result_dict(result, started)


@flat
def slurmd_pids(slurmd_name: str | None) -> list[int]:
    """The processes of a node's slurmd, whoever started it. ``None`` is for those without -N."""
    if slurmd_name is None:
        listing = execute(["pgrep", "-ax", "slurmd"], quiet=True).stdout.splitlines()
        return [int(line.split()[0]) for line in listing if " -N" not in line]
    daemon = Daemon("slurmd", slurmd_name)
    return list(state.engine().backend.pids([daemon]).get(daemon, ()))


@flat
def stop_slurmd(
    slurmd_name: str | None = None,
    signal: str = "TERM",
    timeout: float = default_polling_timeout,
    kill_on_timeout: bool = True,
    quiet: bool = False,
) -> bool:
    """Signal a node's slurmd, or every slurmd, and return whether it ended in time.

    With ``timeout=0`` there is no wait.
    """
    with state.changing("Stopping a slurmd") as engine:
        chosen = [Daemon("slurmd", slurmd_name)] if slurmd_name else engine.roster.slurmds()
        if timeout == 0:
            if running := engine.roster.running(chosen):
                engine.supervisor.signal(running, signal_name(signal))
            return True
        for name in (signal_name(signal), "KILL")[: 1 + kill_on_timeout]:
            if not (chosen := engine.supervisor.stop(chosen, name, grace=timeout)):
                return True
            problem = f"{describe_daemons(chosen)} outlasted SIG{name} by {timeout:g} s."
            unexpected(WaitError(problem), fatal=False, quiet=quiet)
        return False


def start_dynamic_slurmd(
    node_name: str, extra_conf: str = "", wait_for_usable: bool = True
) -> None:
    """Start a slurmd that adds its own node, with fields such as ``"Port=7001 Gres=gpu:2"``."""
    words = ["-Z", "--conf", extra_conf] if extra_conf else ["-Z"]
    start_slurmd(node_name, shlex.join(words), wait="idle" if wait_for_usable else "process")


@flat
def restart_slurmd_with_fake_gpus(node_name: str, *devices: Sequence[Any]) -> None:
    """Restart a slurmd so that it detects each ``(tty, uuid)`` or ``(tty, type, uuid)``."""
    engine, lines = state.engine(), []
    cpus = int(engine.config.read().nodes().get(node_name, {}).get("cpus", 1))
    for device in devices:
        if len(device) not in (2, 3):
            raise UsageError(f"A GPU is (tty, uuid) or (tty, type, uuid), not {device!r}.")
        kind, path = device[1] if len(device) == 3 else "(null)", f"/dev/tty{device[0]}"
        engine.backend.stand_in_devices([path])
        lines.append(f"{kind}|{cpus}|(null)|(null)|{path}|{device[-1]}\n")
    write_file("fake_gpus.conf", "".join(lines))
    start_slurmd(node_name, shlex.join(engine.roster.arguments(Daemon("slurmd", node_name))))


@flat
def get_slurmd_C() -> dict[str, Any]:
    """The host's own hardware, as ``slurmd -C`` describes it."""
    backend = state.engine().backend
    command = [str(backend.build.sbin_dir / "slurmd"), "-C"]
    shown = execute(command, chdir="/", fatal=True, quiet=True)
    fields = next(iter(parse_one_line_records(shown.stdout.partition("\n")[0])), {})
    return coerced({key: fields[key] for key in _HARDWARE if key in fields})


def _arguments(name: str | None, args: str, wait: str | None) -> tuple[str, ...]:
    if wait not in _WAITS:
        raise UsageError(f"wait must be 'registered', 'idle', 'process' or None, not {wait!r}.")
    try:
        words = tuple(shlex.split(args))
    except ValueError as error:
        raise UsageError(f"Cannot split slurmd's arguments {args!r}: {error}.") from None
    if not (name or learns_its_name(words)):
        raise UsageError("Name the slurmd's node, or pass -F to let the controller choose one.")
    return words
