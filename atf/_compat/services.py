"""Starting and stopping slurmdbd and sackd."""

from __future__ import annotations

from atf._cluster.control.daemons.services import Service
from atf._cluster.features.accounting import setup as accounting_setup
from atf._compat import state
from atf._compat.outcomes import flat, problems_of

_SACK_SOCKET = "/run/slurm/sack.socket"


@flat
def start_slurmdbd(clean: bool = False, quiet: bool = False) -> None:
    """Start slurmdbd unless it is up, and wait until it answers. ``clean`` has no effect."""
    with state.changing("Starting slurmdbd") as cluster:
        cluster.daemons.start("slurmdbd")


@flat
def stop_slurmdbd(quiet: bool = False) -> list[str] | None:
    """Stop slurmdbd in good order. Returns the problems, if any."""
    with state.changing("Stopping slurmdbd") as cluster:
        if not cluster.daemons.is_running("slurmdbd"):
            return ["slurmdbd was not running."]
        return problems_of(lambda: cluster.daemons.stop("slurmdbd")) or None


@flat
def start_sackd(quiet: bool = False) -> None:
    """Start sackd as SlurmUser, in place of an earlier one, and wait for its socket."""
    with state.changing("Starting sackd") as cluster:
        listening = ["grep", "-q", f" {_SACK_SOCKET}$", "/proc/net/unix"]
        Service(cluster, "sackd").start(
            ["-D"], user=cluster.slurm_user, ready=lambda: cluster.run(listening, check=False).ok
        )


@flat
def stop_sackd(quiet: bool = False) -> list[str] | None:
    """Stop the sackd that ``start_sackd`` started. Returns the problems, if any."""
    return stop_service("sackd") or None


def start_supports(quiet: bool, *, slurmdbd: bool) -> None:
    """Start what the configuration calls for ahead of the controller, unless it is up."""
    cluster = state.cluster()
    # Without this, each of the other daemons answers for sackd.
    needs_sackd = "disable_sack" in cluster.config.get("AuthInfo", "").lower()
    if needs_sackd and not Service(cluster, "sackd").is_running():
        start_sackd(quiet)
    if slurmdbd and accounting_setup.is_configured(cluster):
        start_slurmdbd(quiet=quiet)


def stop_supports(quiet: bool) -> list[str]:
    """Stop the daemons other than the controller and the slurmds, and return the problems."""
    cluster, problems = state.cluster(), list[str]()
    # One that is no longer configured must not live on. One that is down must be reported.
    leftover = cluster._backend.supplies_database and cluster.daemons.is_running("slurmdbd")
    if leftover or accounting_setup.is_configured(cluster):
        problems += stop_slurmdbd(quiet) or []
    for program in ("slurmrestd", "sackd"):
        if Service(cluster, program).is_running():
            problems += stop_service(program)
    return problems


def stop_service(program: str) -> list[str]:
    with state.changing(f"Stopping {program}") as cluster:
        service = Service(cluster, program)
        return (
            problems_of(service.stop) if service.is_running() else [f"{program} was not running."]
        )
