"""Seeing that a cluster has accounting, and turning it on in a sandbox."""

from __future__ import annotations

from typing import TYPE_CHECKING

from atf._cluster.core.undo import Scope
from atf._errors import Unavailable

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

STORAGE_KEY = "AccountingStorageType"
STORAGE_TYPE = "accounting_storage/slurmdbd"


def is_configured(cluster: Cluster) -> bool:
    """Whether slurm.conf names slurmdbd."""
    return cluster.config.get(STORAGE_KEY, "").lower().endswith("slurmdbd")


def provide(cluster: Cluster) -> None:
    """Turn accounting on for the rest of a sandbox's life. Any other cluster must have it."""
    if not is_configured(cluster):
        supply_database(cluster)
        with cluster._undo.recording_in(Scope()):  # A scope that never ends.
            cluster.config.set(STORAGE_KEY, STORAGE_TYPE)


def supply_database(cluster: Cluster) -> None:
    """Start the backend's own database, or raise ``Unavailable`` if slurmdbd could not run."""
    backend, build = cluster._backend, cluster._backend.build
    if not backend.supplies_database:
        raise Unavailable(
            f"Needs accounting, but cluster {backend.name} has no {STORAGE_KEY}={STORAGE_TYPE}."
        )
    if "slurmdbd" not in build.programs or "accounting_storage/mysql" not in build.plugins:
        raise Unavailable(
            "Needs slurmdbd with accounting_storage/mysql, which this build of Slurm "
            f"{build.version} lacks. Build it with MariaDB's development files installed."
        )
    backend.start_database()
