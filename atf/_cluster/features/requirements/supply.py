"""Supplying nodes: making them where a cluster is elastic, and finding them elsewhere."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, Consent
from atf._cluster.features.requirements import hosts
from atf._cluster.features.requirements.nodes import Wanted
from atf._cluster.parts.config import NODE_MEMORY
from atf._cluster.read.settings import dormant_nodes
from atf._errors import ConfigRejected, EnvironmentFailure, Unavailable
from atf._formats import hostlist
from atf._formats.node_state import parse_node_state
from atf._wait import DEFAULT_TIMEOUT

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

MAX_NODES = 10_000
MAX_GPUS = 1024

_CPUS = 4
#: Megabytes for a job's CPU. With no default, the first job on a node would take all its memory.
_MEMORY_PER_CPU = 100
#: A node is UNKNOWN for a few seconds after slurmctld starts, and then takes jobs.
_USABLE = ("IDLE", "MIXED", "ALLOCATED", "UNKNOWN")
_HARMLESS_FLAGS = {"COMPLETING", "PLANNED", "CLOUD", "DYNAMIC_NORM", "DYNAMIC_FUTURE"}

_Nodes = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class CreatedNodes:
    """The nodes that requirements have made so far, which later ones are free to replace."""

    #: What they were all made for, if they were made at once.
    wanted: Wanted | None = None
    nodes: _Nodes = field(default_factory=dict)
    gres_lines: tuple[str, ...] = ()


def supply(cluster: Cluster, wanted: Wanted) -> list[str]:
    """Make sure that the cluster runs and has the wanted nodes, and return all that qualify."""
    if not cluster._backend.elastic:
        _bring_up(cluster)
        _add_hosts(cluster, wanted)
        return _find(cluster, wanted)
    with cluster._undo.recording_in(cluster._undo.outermost):  # Later tests can use the nodes.
        _shape(cluster, wanted)
        _add_hosts(cluster, wanted)
    _bring_up(cluster)
    return _qualifying(cluster.config.read().nodes(), wanted)


def _add_hosts(cluster: Cluster, wanted: Wanted) -> None:
    if wanted.backup_controller:
        hosts.provide_backup(cluster)
    elif wanted.separate_hosts:
        hosts.separate_nodes(cluster)


def _bring_up(cluster: Cluster) -> None:
    """Start a cluster that is down. In one of our own, also revive daemons that have died."""
    backend, daemons = cluster._backend, cluster.daemons
    if cluster._undo.has_fault:
        return
    if backend.throwaway:
        if not daemons.is_running("slurmctld"):
            daemons._control.stopped.clear()
        daemons._revive()
    elif not (ping := cluster._queries.ask("scontrol", "ping")).ok:
        if backend.consent >= Consent.MODIFY:
            with cluster._undo.recording_in(cluster._undo.outermost):
                daemons.start()
            ping = cluster._queries.ask("scontrol", "ping")  # It may run, but be stuck.
        if not (ping.ok or SLURMCTLD in daemons._control.frozen):
            raise EnvironmentFailure(f"The controller of cluster {backend.name} is down. {ping}")


def _find(cluster: Cluster, wanted: Wanted) -> list[str]:
    usable, unusable, absent = list[str](), list[str](), cluster._backend.absent_nodes()
    try:
        records = cluster._queries.show("node")
    except Unavailable:  # The site hides them, which matters only to a test that asks for some.
        if wanted != Wanted():
            raise
        return []
    for node in records:
        fields = {
            "cpus": node.get("CPUEfctv") or node["CPUTot"],
            "realmemory": node["RealMemory"],
            "features": node.get("AvailableFeatures", ""),
            "gres": node.get("Gres", ""),
        }
        if wanted.fits(fields):
            state = parse_node_state(node["State"])
            up = state.base in _USABLE and _HARMLESS_FLAGS.issuperset(state.flags)
            up = up and node["NodeName"] not in absent
            (usable if up and "Partitions" in node else unusable).append(node["NodeName"])
    if wanted.separate_hosts:
        usable = hosts.on_own_hosts(cluster, usable)
    if wanted != Wanted() and len(usable) < wanted.count:
        idle = f" Not in service: {hostlist.compress(unusable)}." if unusable else ""
        name = cluster._backend.name
        raise Unavailable(f"Needs {wanted}, but cluster {name} has {len(usable)}.{idle}")
    return usable


def _qualifying(nodes: _Nodes, wanted: Wanted) -> list[str]:
    dormant = dormant_nodes(nodes)
    return [name for name, fields in nodes.items() if name not in dormant and wanted.fits(fields)]


def _shape(cluster: Cluster, wanted: Wanted) -> None:
    gpus = sum(item.amount for item in wanted.resources if item.name == "gpu")
    if wanted.count > MAX_NODES or gpus > MAX_GPUS:
        raise Unavailable(
            f"Needs {wanted}, but a sandbox has at most {MAX_NODES:,} nodes of {MAX_GPUS:,} GPUs."
        )
    nodes, made = cluster.config.read().nodes(), cluster._shape or CreatedNodes()
    untouched = list(nodes) == ["node0"] and set(nodes["node0"]) <= {"nodehostname", "port"}
    if wanted == Wanted() and not (untouched and not cluster.daemons._control.running([SLURMCTLD])):
        return
    if untouched or (nodes and nodes == made.nodes):
        if made.wanted == wanted and not untouched:
            return
        with suppress(ConfigRejected):  # Something, such as a partition, needs the present nodes.
            _replace_nodes(cluster, wanted, list(nodes), made)
            return
    if (missing := wanted.count - len(_qualifying(nodes, wanted))) > 0:
        free = (name for name in map("node{}".format, count(1)) if name not in nodes)
        names = list(islice(free, missing))
        with cluster.config.batch():
            added = _add_nodes(cluster, wanted, names)
        lines = made.gres_lines + added.gres_lines
        cluster._shape = CreatedNodes(None, {**made.nodes, **added.nodes}, lines)


def _replace_nodes(
    cluster: Cluster, wanted: Wanted, present: list[str], made: CreatedNodes
) -> None:
    config, daemons = cluster.config, cluster.daemons
    # 24.11 crashes on the saved state of a finished job whose shards are no longer there.
    shared = any(re.search(r" Name=(shard|mps) ", line) for line in made.gres_lines)
    clean = shared and daemons.is_running("slurmctld") and not _has_jobs(cluster)
    if clean:
        daemons._control.halt(daemons._select(None, None))
    with config.batch():
        config.remove_node(present)
        if present == ["node0"] and config.get("ReturnToService") == "1":
            config.set("ReturnToService", 2)  # A restarted slurmd then needs no resume.
        if made.wanted and made.wanted.backup_controller:
            config.set("SlurmctldHost", config.read().get_all("SlurmctldHost")[0])
        if made.gres_lines:
            lines = config.text("gres.conf").splitlines(keepends=True)
            if kept := "".join(x for x in lines if x.strip() not in made.gres_lines):
                config.write("gres.conf", kept)
            else:
                config.delete("gres.conf")
        shape = _add_nodes(cluster, wanted, [f"node{n + 1}" for n in range(wanted.count)])
    cluster._shape = shape
    if clean:
        daemons.start(clean=True)


def _has_jobs(cluster: Cluster) -> bool:
    """Whether a clean start would lose any. One that has just ended gets time to complete."""
    cluster._registry.await_completing(timeout=DEFAULT_TIMEOUT)
    return bool(cluster._queries.queue(active=True))


def _add_nodes(cluster: Cluster, wanted: Wanted, names: list[str]) -> CreatedNodes:
    config, cpus, nodes = cluster.config, wanted.cpus or _CPUS, hostlist.compress(names)
    config.add_node(
        nodes,
        CPUs=cpus,
        RealMemory=max(wanted.memory or NODE_MEMORY, cpus * _MEMORY_PER_CPU),
        Gres=wanted.gres or None,
        Features=wanted.features or None,
    )
    with config.edit() as main:
        if not any(map(main.get, ("DefMemPerCPU", "DefMemPerNode", "DefMemPerGPU"))):
            main.set("DefMemPerCPU", _MEMORY_PER_CPU)
        for item in wanted.resources:
            main.add("GresTypes", item.name)
    lines = _gres_lines(cluster, wanted, nodes)
    with config.edit("gres.conf") as gres:
        gres.append_text("\n".join(lines))
    defined = config.read().nodes()
    return CreatedNodes(wanted, {name: defined[name] for name in names}, tuple(lines))


def _gres_lines(cluster: Cluster, wanted: Wanted, nodes: str) -> list[str]:
    """gres.conf's lines for new nodes, whose GPUs are given stand-in devices."""
    described = {record.name for record in cluster.config.read("gres.conf").records("Name")}
    lines, devices = [], list[str]()
    for item in wanted.resources:
        if item.name in described:  # A line without NodeName is for every node.
            continue
        if item.name == "gpu":
            own = [f"/dev/gpu{len(devices) + index}" for index in range(item.amount)]
            devices += own
            backing = f"File={hostlist.fold(own)}"
        else:
            backing = f"Count={item.amount}"
        kind = f" Type={item.type}" if item.type else ""
        lines.append(f"NodeName={nodes} Name={item.name}{kind} {backing}")
    if devices:
        cluster._backend.stand_in_devices(devices)
    return lines
