"""Seeing that a cluster has accounting, and turning it on in a sandbox."""

from __future__ import annotations

from typing import TYPE_CHECKING

from atf._cluster.undo import Scope
from atf._errors import Unavailable

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

STORAGE_KEY = "AccountingStorageType"
STORAGE_TYPE = "accounting_storage/slurmdbd"


def is_configured(cluster: Cluster) -> bool:
    """Whether slurm.conf names slurmdbd."""
    return STORAGE_TYPE.endswith(cluster.config.get(STORAGE_KEY, "none").lower() or "none")


def require_programs(cluster: Cluster) -> None:
    """Raise ``Unavailable`` unless this build of Slurm can run slurmdbd."""
    __tracebackhide__ = True
    build = cluster._backend.build
    if "slurmdbd" not in build.programs or "accounting_storage/mysql" not in build.plugins:
        raise Unavailable(
            f"Needs slurmdbd with accounting_storage/mysql, which this build of Slurm "
            f"{build.version} lacks. Build it with MariaDB's development files installed."
        )


def provide(cluster: Cluster) -> None:
    """Turn accounting on for the rest of a sandbox's life. Any other cluster must have it."""
    __tracebackhide__ = True
    if is_configured(cluster):
        return
    if not cluster._backend.elastic:
        raise Unavailable(
            f"Needs accounting, but cluster {cluster._backend.name} has no "
            f"{STORAGE_KEY}={STORAGE_TYPE}."
        )
    require_programs(cluster)
    with cluster._undo.recording_in(Scope()):  # A scope that never ends.
        cluster.config.set(STORAGE_KEY, STORAGE_TYPE)
