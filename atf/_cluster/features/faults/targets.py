"""The nodes and hosts that a test names, and whose work a fault on them would harm."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from atf._backends.base import SLURMDBD, Consent
from atf._cluster.features.requirements.hosts import separate_nodes
from atf._cluster.read.node import NodeSet, names_of, unknown
from atf._errors import Unavailable

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._hosts.base import Host

CONTROLLER = "controller"
#: slurmdbd's host. No node can have this name.
ACCOUNTING = "accounting host"


def known(cluster: Cluster, nodes: NodeSet, also: Sequence[str] = ()) -> list[str]:
    """The names, each of which is a node's or one of ``also``. It needs no controller."""
    names, valid = names_of(nodes), [*cluster.daemons._nodes(), *also]
    for name in names:
        if name not in valid:
            raise unknown("host" if also else "node", name, valid)
    return names


def permit(cluster: Cluster, action: str, nodes: Sequence[str]) -> None:
    """Raise ``Unavailable`` unless the cluster's owner allows harm to the jobs on these nodes."""
    cluster._require_consent(Consent.MODIFY, action)
    cluster.daemons._control.guard.check_outage(action, nodes)


def host_at(cluster: Cluster, place: str) -> Host:
    """The host of a node, of the controller, or of slurmdbd."""
    return cluster._backend.host_of(SLURMDBD) if place == ACCOUNTING else cluster._host(place)


def set_apart(cluster: Cluster, action: str, chosen: Sequence[str], rest: Sequence[str]) -> None:
    """Have no chosen place share its host with any of the rest, or raise ``Unavailable``."""
    separate_nodes(cluster)
    hosts = {host_at(cluster, place): place for place in chosen}
    for other in rest:
        if place := hosts.get(host_at(cluster, other)):
            raise Unavailable(f"{action} is not possible: {place} and {other} share a host.")


def others(cluster: Cluster, chosen: Sequence[str]) -> list[str]:
    """The controller and the nodes that should have a slurmd, less the chosen."""
    nodes = [daemon.node for daemon in cluster.daemons._select("slurmd", None, dormant=False)]
    return [place for place in (CONTROLLER, *nodes) if place not in chosen]


def nodes_among(chosen: Iterable[str]) -> list[str]:
    return [place for place in chosen if place not in (CONTROLLER, ACCOUNTING)]
