"""From the name of a cluster to its backend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.base import Backend
from atf._errors import UsageError
from atf._site.folder import SiteFolder

if TYPE_CHECKING:
    from atf._backends.settings.model import Attached
    from atf._hosts.base import StrPath

SANDBOX = "sandbox"


def open_backend(
    name: str,
    *,
    slurm: str | None,
    directory: Path,
    writable: Sequence[StrPath] = (),
    site: StrPath | SiteFolder | None = None,
    warp: float = 1,
    can_jump: bool = False,
) -> Backend:
    """Create or attach to a cluster. ``directory`` is the project's.

    A sandbox may change that and the ``writable`` ones, and nothing else of the host's.
    """
    from atf._runtimes import resolve

    if name == SANDBOX:
        from atf._backends.sandbox.backend import SandboxBackend
        from atf._backends.sandbox.machine import Machine
        from atf._backends.sandbox.twins import twin_of

        if isinstance(writable, str | Path):
            raise UsageError(f"writable takes a list of folders, as in [{str(writable)!r}].")
        folders = [Path(path).expanduser().absolute() for path in writable]
        folder = site if site is None or isinstance(site, SiteFolder) else SiteFolder.read(site)
        runtime = resolve(slurm)
        twin = twin_of(folder, runtime) if folder else None
        return SandboxBackend.launch(
            Machine(runtime, [directory], warp=warp, writable=folders, can_jump=can_jump, twin=twin)
        )
    if warp != 1:
        raise UsageError(f"Only a sandbox's clock can be warped, not that of cluster {name}.")
    if site is not None:
        raise UsageError(f"Only a sandbox can be a site's twin, not cluster {name}. Leave one out.")

    from atf._backends.settings import lookup, model

    settings = lookup.cluster(name, directory)
    if isinstance(settings, model.Owned):
        from atf._backends.containers.owned import OwnedContainers

        return OwnedContainers(settings, resolve(slurm or settings.slurm))
    return _attach(settings) if slurm is None else _attach_expecting(settings, slurm)


def sweep_containers(name: str, *, directory: Path, dry_run: bool = False) -> list[str] | None:
    """Sweep the engine of a cluster that is made for each run, without making one.

    Returns ``None`` for any other kind of cluster, whose backend must be opened to sweep it.
    """
    from atf._backends.containers.engine import Engine
    from atf._backends.containers.sweeping import sweep_engine
    from atf._backends.settings import lookup, model

    if name == SANDBOX or not isinstance(settings := lookup.cluster(name, directory), model.Owned):
        return None
    return sweep_engine(Engine(settings.engine), dry_run)


def _attach(settings: Attached) -> Backend:
    if settings.backend == "container":
        from atf._backends.containers.existing import ExistingContainers

        return ExistingContainers(settings)

    from atf._backends.attached.backend import AttachedBackend
    from atf._backends.attached.ssh_fleet import SshFleet

    return AttachedBackend(settings, SshFleet(settings))


def _attach_expecting(settings: Attached, slurm: str) -> Backend:
    """An attached cluster has its own Slurm, so a SPEC can only find it or check it."""
    from atf._runtimes import spec

    wanted = spec.parse(slurm)
    backend = _attach(replace(settings, prefix=wanted) if isinstance(wanted, Path) else settings)
    if isinstance(wanted, spec.DebianSpec):
        version = str(backend.build.version)
        if not (wanted.wanted and wanted.accepts(version)):
            backend.close()
            raise UsageError(
                f"Cluster {settings.name} runs its own Slurm {version}, so it cannot be given "
                f"{slurm}. Leave out --atf-slurm, or use the sandbox."
            )
    return backend
