"""Running a sandbox on another build of Slurm, whole or one program at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, SLURMDBD, Daemon
from atf._backends.sandbox.backend import SandboxBackend
from atf._cluster.control.records.catalog import Catalog, Snapshot
from atf._cluster.core.undo import Change, Stage
from atf._cluster.features.accounting import setup as accounting_setup
from atf._errors import Unavailable, UsageError
from atf._wait import wait_until

if TYPE_CHECKING:
    from atf._backends.sandbox.builds import Builds
    from atf._cluster.cluster import Cluster
    from atf._hosts.base import StrPath
    from atf._runtimes import Runtime

#: In the order in which Slurm must be upgraded.
PARTS = ("slurmdbd", "slurmctld", "slurmd", "clients")
#: A record that is made again may bring others along, which the next round takes away.
_ROUNDS = 3


@dataclass(frozen=True)
class ProgramsReplaced(Change):
    """Programs are about to come from another build. Only a sandbox has this, and no journal."""

    stage = Stage.FILES

    before: Mapping[str, Runtime]
    #: The daemons that are stopped for it, and may then fail to start.
    stopped: Sequence[Daemon]
    #: Going back discards all state. This is what wider scopes must find again afterwards.
    records: Snapshot | None = None
    #: Those of the scope's own changes that ``records`` has in it.
    earlier: Sequence[Change] = ()

    @classmethod
    def undo(cls, cluster: Cluster, changes: Sequence[ProgramsReplaced]) -> None:
        stopped = {daemon for change in changes for daemon in change.stopped}
        first = changes[-1]
        reinstall(cluster, first.before, stopped - cluster.daemons._control.stopped, is_undo=True)
        catalog = _catalog(cluster)
        for _ in range(_ROUNDS):
            if lost := first.records and catalog.differences(first.records, _snapshot(cluster)):
                catalog.put_back(lost)
            else:
                break
        for change in reversed(first.earlier):
            change.undo(cluster, [change])


def builds_of(cluster: Cluster) -> Builds:
    """A sandbox's builds. Any other cluster has only what is installed on it."""
    if not isinstance(cluster._backend, SandboxBackend):
        raise Unavailable(f"Changing the version of Slurm needs a sandbox, not {cluster!r}.")
    return cluster._backend.builds


def source_of(cluster: Cluster, program: str, prefix: StrPath = "") -> Runtime | None:
    """The build that has the program in use, or in ``prefix``, where there are several builds."""
    backend = cluster._backend
    if not isinstance(backend, SandboxBackend):
        return None
    builds = backend.builds
    if prefix:
        return {builds.pristine_prefix(each): each for each in builds.having(program)}.get(
            Path(prefix)
        )
    return (
        builds.source_of(program) if builds.source_of(program) in builds.having(program) else None
    )


def twins(cluster: Cluster, program: str) -> list[Path]:
    """The program in each build, where there are several."""
    backend = cluster._backend
    return backend.builds.twins(program) if isinstance(backend, SandboxBackend) else []


def install(cluster: Cluster, runtime: Runtime) -> None:
    """Begin again, with every program from this build."""
    reinstall(cluster, dict.fromkeys(builds_of(cluster).sources, runtime))


def upgrade(cluster: Cluster, part: str | None, spec: str) -> None:
    """Bring one part, or each in turn, to a build that is not older."""
    if part is not None and part not in PARTS:
        raise UsageError(f"There is no {part!r} to upgrade. Choose from: {', '.join(PARTS)}.")
    builds = builds_of(cluster)
    runtime, parts = builds.get(spec), [part] if part else PARTS
    chosen = {n: build for n, build in builds.sources.items() if _part_of(n) in parts}
    for name, present in sorted(chosen.items()):
        if runtime.version.series < present.version.series:
            raise UsageError(
                f"{name} is of Slurm {present.version}, whose state {runtime.version} cannot read. "
                f"Begin on the older one, with slurm.daemons.install({spec!r})."
            )
    for each in parts:
        daemons = [] if each == "clients" else cluster.daemons._select(each, None)
        swap(cluster, [name for name in chosen if _part_of(name) == each], runtime, daemons)


def swap(
    cluster: Cluster, programs: Iterable[str], runtime: Runtime, daemons: Sequence[Daemon]
) -> None:
    """Replace programs, with those of the daemons that run stopped meanwhile."""
    control = cluster.daemons._control
    running = control.running(daemons)
    _note_replacement(cluster, running)
    control.halt(running)
    builds_of(cluster).use(dict.fromkeys(programs, runtime))
    control.launch(running)


def reinstall(
    cluster: Cluster,
    sources: Mapping[str, Runtime],
    revive: Collection[Daemon] = (),
    *,
    is_undo: bool = False,
) -> None:
    """Replace programs and discard all saved state, which an older Slurm could not read."""
    builds, control = builds_of(cluster), cluster.daemons._control
    if all(builds.source_of(n) == b or n not in b.programs for n, b in sources.items()):
        return
    daemons = cluster.daemons._select(None, None)
    running = control.running(daemons)
    if not is_undo:
        _note_replacement(cluster, running)
    if SLURMCTLD in running:
        _end_all_jobs(cluster)
    control.halt(running)
    _discard_state(cluster)
    builds.use(sources)
    control.launch([d for d in daemons if d in running or d in revive], clean=True)


def _note_replacement(cluster: Cluster, running: Sequence[Daemon]) -> None:
    change, undo = ProgramsReplaced(builds_of(cluster).sources, running), cluster._undo
    is_first = not any(isinstance(each, ProgramsReplaced) for each in undo.current.changes)
    if is_first and undo.current is not undo.outermost:
        stages = (Stage.RESERVATIONS, Stage.ACCOUNTING)
        earlier = [each for each in undo.current.changes if each.stage in stages]
        change = replace(change, records=_snapshot(cluster), earlier=earlier)
    undo.record(change)


def _catalog(cluster: Cluster) -> Catalog:
    return Catalog(cluster._session, cluster._queries, cluster.config.read)


def _snapshot(cluster: Cluster) -> Snapshot:
    running = cluster.daemons._control.running([SLURMCTLD, SLURMDBD])
    return _catalog(cluster).snapshot(controller=SLURMCTLD in running, database=SLURMDBD in running)


def _part_of(program: str) -> str:
    if program == "slurmstepd":
        return "slurmd"
    return program if program in PARTS else "clients"


def _end_all_jobs(cluster: Cluster) -> None:
    builds = builds_of(cluster)  # A client that is newer than the controller could not reach it.
    clients = builds.pristine_prefix(builds.source_of("slurmctld")) / "bin"

    def jobs() -> list[str]:
        return cluster._as_admin(str(clients / "squeue"), "-ah", "--format=%A").stdout.split()

    if left := jobs():
        cluster._as_admin(str(clients / "scancel"), *left, check=False)
        wait_until(cluster._clock, jobs, lambda ids: not ids, wanted="all jobs to end")


def _discard_state(cluster: Cluster) -> None:
    backend = cluster._backend
    if directory := cluster.config.get("StateSaveLocation"):
        script = 'cd "$0" && rm -rf -- hash.* *_state* *_usage* clustername dbd.messages last_*'
        cluster._as_admin("sh", "-c", script, directory)
    if accounting_setup.is_configured(cluster):
        backend.start_database()
        name = cluster.config.get("StorageLoc", "slurm_acct_db", file="slurmdbd.conf")
        statement = f"DROP DATABASE IF EXISTS `{name.replace('`', '``')}`"
        cluster._as_admin("mysql", "--no-defaults", "--user=root", "-e", statement)
