"""Requirements that take further hosts: one for each node, and one for a backup controller."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD
from atf._errors import Unavailable, UsageError

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster
    from atf._formats.config import ConfigFile


def separate_nodes(cluster: Cluster) -> None:
    """Where the backend makes hosts, move each node to one with its own name, network and /dev."""
    backend, before = cluster._backend, cluster.config.read().nodes()
    addresses = backend.make_hosts(list(before))
    if moving := [name for name in addresses if before[name].get("nodeaddr") != addresses[name]]:
        _require_no_jobs(cluster, "separate_hosts=True")
        with cluster.config.edit() as config:
            for name in moving:
                config.set_node(name, NodeHostname=name, NodeAddr=addresses[name])
            _name_accounting_host(config)
        made = cluster._shape
        if made and made.nodes == before and cluster._undo.current is cluster._undo.outermost:
            cluster._shape = replace(made, nodes=cluster.config.read().nodes())


def on_own_hosts(cluster: Cluster, nodes: Sequence[str]) -> list[str]:
    """Those of the nodes that share a host neither with the controller nor with an earlier one."""
    hosts = {cluster._backend.host_of(SLURMCTLD): ""}
    for node in nodes:
        hosts.setdefault(cluster._backend.node_host(node), node)
    return list(filter(None, hosts.values()))


def provide_backup(cluster: Cluster) -> None:
    """Have slurm.conf name a backup controller, or raise ``Unavailable``."""
    controllers = cluster.config.read().get_all("SlurmctldHost")
    with cluster.config.batch():
        if len(controllers) < 2 and not cluster.config.get("BackupController"):
            if not (name := cluster._backend.make_backup_host()):
                cause = f"cluster {cluster._backend.name} has only one SlurmctldHost"
                raise Unavailable(f"Needs a backup controller, but {cause}.")
            _require_no_jobs(cluster, "backup_controller=True")
            cluster.config.set("SlurmctldHost", [*controllers, name])
        separate_nodes(cluster)  # From the backup's host, localhost would not lead to them.


def _name_accounting_host(config: ConfigFile) -> None:
    if config.get("AccountingStorageHost", "localhost") == "localhost":
        config.set("AccountingStorageHost", config.get_all("SlurmctldHost")[0].partition("(")[0])


def _require_no_jobs(cluster: Cluster, keyword: str) -> None:
    """A running step would stay on the old host, and know only the old controller."""
    control = cluster.daemons._control
    if control.stopped and control.running(control.arguments):
        obstacle = "while a daemon is stopped or paused"
    elif control.running([SLURMCTLD]) and cluster._as_admin("squeue", "-ah", "-tR,S,CG").stdout:
        obstacle = "under running jobs"
    else:
        return
    raise UsageError(
        f"This takes further hosts in the sandbox, which cannot be added {obstacle}. "
        f"Ask for them beforehand: @pytest.mark.slurm({keyword})."
    )
