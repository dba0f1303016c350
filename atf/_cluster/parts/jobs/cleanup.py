"""The registry, for callers that have a whole cluster."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from atf._cluster.parts.jobs.registry import OurJob as OurJob
from atf._cluster.parts.jobs.registry import recorded

if TYPE_CHECKING:
    from atf._backends.owner import Owner
    from atf._cluster.cluster import Cluster
    from atf._cluster.read.queue import QueueRow


def find_unfinished(changes: Sequence[OurJob], queue: Sequence[QueueRow]) -> dict[int, str]:
    ours = recorded(changes, queue)
    return {row.group: row.state for row in queue if row.is_active and row.group in ours}


def find_left_by(cluster: Cluster, owner: Owner, known: Sequence[OurJob]) -> list[OurJob]:
    return cluster._registry.left_by(owner, known)


def read_queue(cluster: Cluster, user: str | None, *, uids: Iterable[int]) -> list[QueueRow]:
    return cluster._queries.queue(uids=uids)
