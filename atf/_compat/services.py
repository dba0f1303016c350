"""Starting and stopping slurmdbd and sackd."""

from __future__ import annotations

from atf._cluster.read.settings import has_accounting
from atf._compat import state
from atf._compat.outcomes import flat, problems_of

_SACK_SOCKET = "/run/slurm/sack.socket"


@flat
def start_slurmdbd(clean: bool = False, quiet: bool = False) -> None:
    """Start slurmdbd unless it is up, and wait until it answers. ``clean`` has no effect."""
    with state.changing("Starting slurmdbd") as engine:
        engine.daemons.start("slurmdbd")


@flat
def stop_slurmdbd(quiet: bool = False) -> list[str] | None:
    """Stop slurmdbd in good order. Returns the problems, if any."""
    with state.changing("Stopping slurmdbd") as engine:
        if not engine.daemons.is_running("slurmdbd"):
            return ["slurmdbd was not running."]
        return problems_of(lambda: engine.daemons.stop("slurmdbd")) or None


@flat
def start_sackd(quiet: bool = False) -> None:
    """Start sackd as SlurmUser, in place of an earlier one, and wait for its socket."""
    with state.changing("Starting sackd") as engine:
        listening = ["grep", "-q", f" {_SACK_SOCKET}$", "/proc/net/unix"]
        engine.services.start(
            "sackd",
            ["-D"],
            user=engine.store.slurm_user,
            ready=lambda: engine.session.run(listening).ok,
        )


@flat
def stop_sackd(quiet: bool = False) -> list[str] | None:
    """Stop the sackd that ``start_sackd`` started. Returns the problems, if any."""
    return stop_service("sackd") or None


def start_supports(quiet: bool, *, slurmdbd: bool) -> None:
    """Start what the configuration calls for ahead of the controller, unless it is up."""
    engine = state.engine()
    # Without this, each of the other daemons answers for sackd.
    needs_sackd = "disable_sack" in engine.config.get("AuthInfo", "").lower()
    if needs_sackd and not engine.services.is_running("sackd"):
        start_sackd(quiet)
    if slurmdbd and has_accounting(engine.config.read()):
        start_slurmdbd(quiet=quiet)


def stop_supports(quiet: bool) -> list[str]:
    """Stop the daemons other than the controller and the slurmds, and return the problems."""
    engine, problems = state.engine(), list[str]()
    # One that is no longer configured must not live on. One that is down must be reported.
    leftover = engine.backend.supplies_database and engine.daemons.is_running("slurmdbd")
    if leftover or has_accounting(engine.config.read()):
        problems += stop_slurmdbd(quiet) or []
    for program in ("slurmrestd", "sackd"):
        if engine.services.is_running(program):
            problems += stop_service(program)
    return problems


def stop_service(program: str) -> list[str]:
    with state.changing(f"Stopping {program}") as engine:
        if not engine.services.is_running(program):
            return [f"{program} was not running."]
        return problems_of(lambda: engine.services.stop(program))
