"""What a test can ask of a cluster, and how that is met."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from atf._errors import Unavailable

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster


class Requirements(TypedDict, total=False):
    nodes: int | None
    gres: str | None
    cpus: int | None
    memory: int | None
    features: str | Sequence[str] | None
    version: str | None
    plugins: str | Sequence[str] | None


def validate(requirements: Mapping[str, Any]) -> Mapping[str, Any]:
    return {key: value for key, value in requirements.items() if value is not None}


def check_build(cluster: Cluster, requirements: Mapping[str, Any]) -> None:
    spec, plugins = requirements.get("version"), requirements.get("plugins") or ()
    if spec and not cluster._ignore_version and not cluster.version.satisfies(spec):
        raise Unavailable(f"Needs Slurm {spec}, and this is {cluster.version}.")
    for plugin in [plugins] if isinstance(plugins, str) else plugins:
        if plugin not in cluster.plugins:
            raise Unavailable(f"Needs the plugin {plugin}, which Slurm {cluster.version} lacks.")


def meet(cluster: Cluster, requirements: Mapping[str, Any]) -> list[str]:
    check_build(cluster, requirements)
    count, gres = requirements.get("nodes") or 1, requirements.get("gres")
    before = cluster.config.read().nodes()
    if "node0" in before or len(before) < count or (gres and "gres" not in before["node1"]):
        cluster.daemons.stop()
        with cluster.config.edit() as config:
            config.remove_node(list(before))
            config.add_node(
                f"node[1-{count}]",
                NodeHostname="localhost",
                Port=f"[17001-{17000 + count}]",
                CPUs=requirements.get("cpus") or 4,
                RealMemory=4096,
                Gres=gres,
            )
            config.set("DefMemPerCPU", 100)
            if gres:
                config.set("GresTypes", "gpu")
                devices = [f"/dev/gpu{n}" for n in range(int(gres.rpartition(":")[2]))]
                cluster._backend.stand_in_devices(devices)
                cluster.config.write("gres.conf", f"Name=gpu File={','.join(devices)}\n")
    cluster.daemons.start()
    return list(cluster.config.read().nodes())
