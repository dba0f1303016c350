"""Starting and stopping the whole cluster, and its controller."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Consent, Daemon
from atf._cluster.control.roster import Mark, slurmds_of
from atf._compat import rest, services, state
from atf._compat.commands import execute
from atf._compat.node_tokens import provide_tokens
from atf._compat.outcomes import flat, problems_of, unexpected
from atf._errors import AtfError, DaemonError, SlurmError, UsageError

if TYPE_CHECKING:
    from atf._cluster.engine import Engine

#: The one node of a sandbox's first slurm.conf. It makes way for the nodes that tests ask for.
PLACEHOLDER_NODE = "node0"


@flat
def start_slurm(clean: bool = False, quiet: bool = False) -> None:
    """Start every daemon that the configuration calls for. ``clean`` discards jobs and states."""
    state.require_auto("Starting Slurm")
    services.start_supports(quiet, slurmdbd=True)
    if state.engine().backend.elastic:
        clean_slurm_conf_nodes(quiet)
    start_slurmctld(clean, quiet, also_slurmds=True)
    rest.start_if_required()
    state.current().unapplied = False


@flat
def stop_slurm(fatal: bool = True, quiet: bool = False) -> bool:
    """Stop every daemon, and leave the jobs alone. It is a problem if they were not running."""
    problems = stop_slurmctld(quiet, also_slurmds=True) or []
    problems += services.stop_supports(quiet)
    if problems:
        unexpected(DaemonError("\n".join(problems)), fatal=fatal, quiet=quiet)
    return not problems


@flat
def restart_slurm(clean: bool = False, quiet: bool = False) -> None:
    """``stop_slurm``, and then ``start_slurm``."""
    with _starting(clean):  # Skip before the stop, and not with the cluster down.
        stop_slurm(quiet=quiet)
        start_slurm(clean, quiet)


def cycle_cluster() -> None:
    """Restart for the sake of a new configuration, whichever daemons are up."""
    stop_slurm(fatal=False, quiet=True)
    start_slurm()


@flat
def clean_slurm_conf_nodes(quiet: bool = False) -> None:
    """Delete the line of node0 from slurm.conf, unless it is the only node line."""
    if _placeholder_has_company():
        with state.editing("slurm.conf", f"Removing {PLACEHOLDER_NODE}") as config:
            config.remove_node(PLACEHOLDER_NODE)


def placeholder_is_doomed() -> bool:
    """Whether the next ``start_slurm`` will remove node0."""
    return state.engine().backend.elastic and _placeholder_has_company()


@flat
def is_slurmctld_running(quiet: bool = False) -> bool:
    """Whether a controller answers a ping."""
    engine = state.engine()
    # A ping to a controller that is down takes as long as MessageTimeout.
    if engine.backend.throwaway and not engine.daemons.pids("slurmctld"):
        return False
    return "is UP" in execute(["scontrol", "ping"], chdir="/", quiet=quiet).stdout


@flat
def start_slurmctld(
    clean: bool = False,
    quiet: bool = False,
    also_slurmds: bool = False,
    full_recovery: bool = False,
) -> None:
    """Start a controller, in place of any that is up, and wait until it answers.

    ``also_slurmds`` starts a slurmd for each node in slurm.conf, and waits until they register.
    """
    if clean and full_recovery:
        raise UsageError("clean discards the state that full_recovery reads. Pass only one.")
    with _starting(clean) as engine:
        services.start_supports(quiet, slurmdbd=False)
        engine.supervisor.stop([SLURMCTLD, *(engine.roster.slurmds() if also_slurmds else ())])
        if also_slurmds:  # They follow at once, so no job is left without its slurmd.
            engine.roster.unmark(
                [d for d in engine.roster.marked(Mark.STOPPED) if d.node], Mark.STOPPED
            )
        once = ("-R",) if full_recovery else ()
        engine.supervisor.start([SLURMCTLD], arguments=(), once=once, clean=clean)
        if also_slurmds:
            _start_slurmds(engine)


@flat
def stop_slurmctld(
    quiet: bool = False, also_slurmds: bool = False, signal: str | None = None
) -> list[str] | None:
    """Stop the controller, in good order or with ``signal``. Returns the problems, if any."""
    with state.changing("Stopping slurmctld") as engine:
        daemons = engine.daemons
        problems = [] if daemons.pids("slurmctld") else ["slurmctld was not running."]
        if signal:
            problems += problems_of(lambda: daemons.stop("slurmctld", signal=signal))
        chosen = [SLURMCTLD, *(engine.roster.slurmds() if also_slurmds else ())]
        problems += problems_of(lambda: engine.supervisor.stop(chosen))
    return problems or None


@flat
def restart_slurmctld(
    clean: bool = False, quiet: bool = False, full_recovery: bool = False
) -> None:
    """Restart the controller, while slurmds and jobs keep running."""
    start_slurmctld(clean, quiet, full_recovery=full_recovery)


@flat
def get_run_dir_path() -> str:
    """The directory of ``SlurmdPidFile``."""
    template = state.engine().config.get("SlurmdPidFile", "/var/run/slurmd.pid")
    # The property is the whole template, on which tests have come to depend.
    state.current().properties["slurm-run-dir"] = template
    return str(PurePosixPath(template).parent)


@flat
def get_log(daemon: str, fatal: bool = False) -> str:
    """The whole log of ``"slurmctld"``, ``"slurmdbd"``, or the slurmd of the node named."""
    engine = state.engine()
    owner = Daemon(daemon) if daemon in ("slurmctld", "slurmdbd") else Daemon("slurmd", daemon)
    try:
        path = engine.logs.path(owner.program, owner.node or None)
        return engine.backend.host_of(owner).read(path).decode(errors="replace")
    except (AtfError, OSError) as error:
        unexpected(SlurmError(f"Cannot read the log of {daemon}: {error}"), fatal=fatal)
        return ""


def _starting(clean: bool) -> AbstractContextManager[Engine]:
    if clean:
        return state.changing("A clean start", Consent.DISPOSABLE)
    return state.changing("Starting slurmctld")


def _start_slurmds(engine: Engine) -> None:
    """Start one for each node in slurm.conf: in a sandbox, even for a cloud or future node."""
    if not engine.backend.elastic:
        engine.daemons.start("slurmd")
    elif nodes := list(engine.config.read().nodes()):
        provide_tokens(engine, nodes)
        engine.supervisor.start(engine.roster.down(slurmds_of(nodes)), arguments=())


def _placeholder_has_company() -> bool:
    lines = [name for name, _ in state.engine().config.read().records("NodeName")]
    others = [name for name in lines if name.upper() != "DEFAULT" and name != PLACEHOLDER_NODE]
    return PLACEHOLDER_NODE in lines and bool(others)
