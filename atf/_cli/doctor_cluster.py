"""``atf doctor`` on a cluster that outlives its runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from atf._cli.findings import Finding, Level
from atf._cluster.recovery.access import ClusterAccess, Locked
from atf._cluster.recovery.health.checkup import Checkup
from atf._cluster.recovery.health.drift import Drift
from atf._cluster.recovery.health.health import treat
from atf._cluster.recovery.journal_format import Unreadable


def examine(access: ClusterAccess, *, heal: bool) -> Iterator[Finding]:
    """The lock is taken only if there is something to heal, so that runs rarely wait for it."""
    backend = access.backend
    about = f"Slurm {backend.build.version}, consent {backend.consent.key}"
    yield Finding(Level.OK, f"reached cluster {backend.name} on {backend.login.name} ({about})")
    if backend.login.admin is None and access.is_exclusive:
        remedy = "Unless that user owns the installation, give it sudo without a password."
        yield Finding(Level.NOTE, f"{backend.test_user} cannot become root", remedy)
    try:
        if access.is_exclusive:
            access.require_no_live_holder()
        yield from _examine_idle(access, heal)
    except Locked as lock:
        yield Finding(Level.NOTE, f"{lock.headline} It is left alone until that has ended.")
    except Unreadable as problem:
        yield Finding(Level.PROBLEM, str(problem))


def _examine_idle(access: ClusterAccess, heal: bool) -> Iterator[Finding]:
    name = access.backend.name
    leftovers = access.clear_up(dry_run=True)
    checkup = Checkup(access.engine())
    found = checkup.examine()
    if heal and (leftovers.done or any(not drift.spared for drift in found)):
        yield from _heal(access)
        return
    for item in leftovers.done:
        remedy = f"Run `atf restore --atf-cluster {name}`."
        yield Finding(Level.PROBLEM, f"a dead run has left {item}", remedy)
    yield from (Finding(Level.PROBLEM, failure) for failure in leftovers.failures)
    yield from _problems(found, f"Run `atf doctor --atf-cluster {name} --heal`.")
    if not found:
        daemons = f"{len(checkup.state.running)} daemons run, " * bool(checkup.state.running)
        yield Finding(Level.OK, f"{daemons}the controller answers, and no node is out of service")


def _heal(access: ClusterAccess) -> Iterator[Finding]:
    if access.is_exclusive:
        access.lock("atf doctor", brief=True)
    outcome = access.clear_up()
    yield from (Finding(Level.HEALED, f"a dead run had left {item}") for item in outcome.done)
    yield from (Finding(Level.PROBLEM, text) for text in outcome.problems)
    engine = access.engine()
    treatment = treat(engine, Checkup(engine).examine)
    yield from (Finding(Level.HEALED, str(drift)) for drift in treatment.healed)
    yield from _problems(treatment.spared, "")
    if treatment.failures:
        yield Finding(Level.PROBLEM, "healing failed:", "\n".join(treatment.failures))


def _problems(drifts: Sequence[Drift], otherwise: str) -> Iterator[Finding]:
    return (Finding(Level.PROBLEM, str(drift), drift.spared or otherwise) for drift in drifts)
