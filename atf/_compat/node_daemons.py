"""Starting and stopping one node's slurmd."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from atf._backends.base import SLURMCTLD, Daemon
from atf._cluster.control.daemons.ready import Registrations
from atf._cluster.read.settings import dormant_nodes
from atf._compat import state
from atf._compat.commands import ResultDict, execute, judge, result_dict
from atf._compat.config_writing import write_file
from atf._compat.node_tokens import provide_tokens
from atf._compat.nodes_live import wait_for_node_state
from atf._compat.outcomes import flat, problems_of, unexpected
from atf._compat.records import coerced
from atf._compat.waiting import default_polling_timeout, reached
from atf._errors import DaemonError, UsageError
from atf._formats.output import parse_one_line_records

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

_WAITS = ("registered", "idle", "process", None)
_FUTURE_OPTION = re.compile(r"-F.*")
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
    named = Daemon("slurmd", slurmd_name or "")
    daemon = Daemon("slurmd") if any(map(_FUTURE_OPTION.fullmatch, words)) else named
    with state.changing("Starting a slurmd") as cluster:
        cluster.daemons._control.guard.check_start([named], words)
        if slurmd_name:
            cluster.daemons._stop([named])
            provide_tokens(cluster, [slurmd_name])
        control, started = cluster.daemons._control, cluster._clock.time()
        registers = slurmd_name and wait in _WAITS[:2] and control.responsive([SLURMCTLD])
        before, mark = control.readiness.roll() if registers else None, control.crashes.mark()
        cluster.daemons._note_start([named])
        control.stopped.discard(named)
        result = cluster._backend.start([daemon], cluster.config.read(), words)[daemon]
        control.arguments[named] = words if result.ok else control.arguments.get(named, ())
    state.current().properties["slurmds-started"].append(slurmd_name)
    if result.ok and wait and not xfail:
        for problem in problems_of(lambda: _await_slurmd(cluster, named, before, mark)):
            control.crashes.excuse(mark, [named])
            unexpected(DaemonError(problem), fatal=fatal, quiet=quiet)
        if before and wait == "idle":
            wait_for_node_state(named.node, "IDLE", fatal=fatal)
    else:
        control.crashes.excuse(mark, [named])
    judge(result, fatal=fatal, xfail=xfail, quiet=quiet)
    return result_dict(result, started)


@flat
def slurmd_pids(slurmd_name: str | None) -> list[int]:
    """The processes of a node's slurmd, whoever started it. ``None`` is for those without -N."""
    if slurmd_name is None:
        listing = execute(["pgrep", "-ax", "slurmd"], quiet=True).stdout.splitlines()
        return [int(line.split()[0]) for line in listing if " -N" not in line]
    daemon = Daemon("slurmd", slurmd_name)
    return list(state.cluster()._backend.pids([daemon]).get(daemon, ()))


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
    with state.changing("Stopping a slurmd") as cluster:
        chosen = [Daemon("slurmd", slurmd_name)] if slurmd_name else cluster.daemons._slurmds()
        names = (signal, "KILL") if kill_on_timeout else (signal,)
        return any(_ends_on(cluster, chosen, name, timeout, quiet) for name in names)


def start_dynamic_slurmd(
    node_name: str, extra_conf: str = "", wait_for_usable: bool = True
) -> None:
    """Start a slurmd that adds its own node, with fields such as ``"Port=7001 Gres=gpu:2"``."""
    words = ["-Z", "--conf", extra_conf] if extra_conf else ["-Z"]
    start_slurmd(node_name, shlex.join(words), wait="idle" if wait_for_usable else "process")


@flat
def restart_slurmd_with_fake_gpus(node_name: str, *devices: Sequence[Any]) -> None:
    """Restart a slurmd so that it detects each ``(tty, uuid)`` or ``(tty, type, uuid)``."""
    cluster, lines = state.cluster(), []
    cpus = int(cluster.config.read().nodes().get(node_name, {}).get("cpus", 1))
    for device in devices:
        if len(device) not in (2, 3):
            raise UsageError(f"A GPU is (tty, uuid) or (tty, type, uuid), not {device!r}.")
        kind, path = device[1] if len(device) == 3 else "(null)", f"/dev/tty{device[0]}"
        cluster._backend.stand_in_devices([path])
        lines.append(f"{kind}|{cpus}|(null)|(null)|{path}|{device[-1]}\n")
    write_file("fake_gpus.conf", "".join(lines))
    start_slurmd(node_name, shlex.join(_last_arguments(cluster, node_name)))


@flat
def get_slurmd_C() -> dict[str, Any]:
    """The host's own hardware, as ``slurmd -C`` describes it."""
    backend = state.cluster()._backend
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
    if not (name or any(map(_FUTURE_OPTION.fullmatch, words))):
        raise UsageError("Name the slurmd's node, or pass -F to let the controller choose one.")
    return words


def _ends_on(
    cluster: Cluster, daemons: Sequence[Daemon], signal: str, timeout: float, quiet: bool
) -> bool:
    told: set[int] = set()

    def survivors() -> set[int]:
        pids = {pid for own in cluster._backend.pids(daemons).values() for pid in own}
        if pids - told:  # A slurmd that was starting or reconfiguring has a successor.
            told.update(pids)
            with suppress(DaemonError):  # It has just ended.
                cluster.daemons._signal(daemons, signal)
        return pids

    return reached(
        survivors,
        lambda pids: not pids or timeout == 0,
        wanted=f"slurmd to end on SIG{signal}",
        timeout=timeout,
        quiet=quiet,
    )


def _last_arguments(cluster: Cluster, node: str) -> Sequence[str]:
    return cluster.daemons._control.arguments.get(Daemon("slurmd", node), ())


def _await_slurmd(
    cluster: Cluster, daemon: Daemon, before: Registrations | None, mark: int
) -> None:
    """Wait for the process and, given the roll from ``before`` its launch, for it to register."""
    control = cluster.daemons._control
    if not reached(
        lambda: slurmd_pids(daemon.node or None),
        wanted=f"the process of {daemon}",
        hopeless=lambda _: "it has ended" if control.crashes.since(mark) else None,
        quiet=True,
    ):
        raise control.readiness.error({daemon: "would not start"}, mark)
    if before:
        dormant = dormant_nodes(cluster.config.read().nodes())
        control.readiness.await_registration([daemon], before, dormant, mark)
