"""Making the nodes that a test requires, where a cluster is elastic."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import count, islice

from atf._backends.base import SLURMCTLD, Backend
from atf._cluster.control.daemons.launcher import Launcher
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.control.roster import Roster
from atf._cluster.features.requirements.nodes import CreatedNodes, Wanted
from atf._cluster.parts.config import NODE_MEMORY, Config
from atf._cluster.read.queries import Queries
from atf._errors import ConfigRejected, Unavailable
from atf._formats import hostlist
from atf._formats.config_resolve import dormant_nodes
from atf._site.nodes import PATIENT_TIMEOUT, SLOW_TO_START
from atf._wait import DEFAULT_TIMEOUT

MAX_NODES = 10_000
MAX_GPUS = 1024

#: With more nodes than this, each slurmd starts when its node gets work.
_MOST_STARTED = 256
_CPUS = 4
#: Megabytes for a job's CPU. With no default, the first job on a node would take all its memory.
_MEMORY_PER_CPU = 100


class NodeShaper:
    def __init__(
        self,
        backend: Backend,
        queries: Queries,
        roster: Roster,
        launcher: Launcher,
        registry: JobRegistry,
        config: Config,
        created: CreatedNodes,
    ) -> None:
        self._backend = backend
        self._queries = queries
        self._roster = roster
        self._launcher = launcher
        self._registry = registry
        self._config = config
        self._created = created

    def qualifying(self, wanted: Wanted) -> list[str]:
        nodes = self._config.read().nodes()
        dormant = dormant_nodes(nodes)
        return [name for name in nodes if name not in dormant and wanted.fits(nodes[name])]

    def shape(self, wanted: Wanted) -> None:
        """Replace the nodes if requirements made them all, and otherwise add what is missing."""
        gpus = sum(item.amount for item in wanted.resources if item.name == "gpu")
        if wanted.count > MAX_NODES or gpus > MAX_GPUS:
            raise Unavailable(
                f"Needs {wanted}, but a sandbox has at most {MAX_NODES:,} nodes "
                f"of {MAX_GPUS:,} GPUs."
            )
        if wanted.count > _MOST_STARTED:
            self._backend.start_on_demand(_MOST_STARTED)
        self._reshape(wanted)
        if wanted.count > _MOST_STARTED:  # If no daemon ran, the change has not got that far.
            self._backend.provide_hosts(self._config.read())

    def _reshape(self, wanted: Wanted) -> None:
        nodes, made = self._config.read().nodes(), self._created
        untouched = list(nodes) == ["node0"] and set(nodes["node0"]) <= {"nodehostname", "port"}
        if wanted == Wanted() and not (untouched and not self._roster.running([SLURMCTLD])):
            return
        if untouched or (nodes and nodes == made.nodes):
            if made.wanted == wanted and not untouched:
                return
            with suppress(ConfigRejected):  # Something, such as a partition, needs these nodes.
                self._replace_nodes(wanted, list(nodes))
                return
        if (missing := wanted.count - len(self.qualifying(wanted))) > 0:
            free = (name for name in map("node{}".format, count(1)) if name not in nodes)
            with self._config.batch():
                added, lines = self._add_nodes(wanted, list(islice(free, missing)))
            made.wanted, made.nodes, made.gres_lines = (
                None,
                made.nodes | added,
                made.gres_lines + lines,
            )

    def _replace_nodes(self, wanted: Wanted, present: list[str]) -> None:
        config, made = self._config, self._created
        # 24.11 crashes on the saved state of a finished job whose shards are no longer there.
        shared = any(re.search(r" Name=(shard|mps) ", line) for line in made.gres_lines)
        clean = shared and self._roster.running([SLURMCTLD]) and not self._has_jobs()
        if clean:
            self._launcher.halt(self._roster.select())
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
            added = self._add_nodes(wanted, [f"node{n + 1}" for n in range(wanted.count)])
        made.wanted, (made.nodes, made.gres_lines) = wanted, added
        if clean:
            self._launcher.launch(self._roster.select(dormant=False), clean=True)

    def _has_jobs(self) -> bool:
        """Whether a clean start would lose any. One that has just ended gets time to complete."""
        self._registry.await_completing(timeout=DEFAULT_TIMEOUT)
        return bool(self._queries.queue(active=True))

    def _add_nodes(
        self, wanted: Wanted, names: list[str]
    ) -> tuple[dict[str, dict[str, str]], list[str]]:
        """Returns their fields, and their lines in gres.conf."""
        config, cpus, nodes = self._config, wanted.cpus or _CPUS, hostlist.compress(names)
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
            if wanted.count > SLOW_TO_START and not main.get("MessageTimeout"):
                main.set("MessageTimeout", PATIENT_TIMEOUT)
            for item in wanted.resources:
                main.add("GresTypes", item.name)
        lines = self._gres_lines(wanted, nodes)
        with config.edit("gres.conf") as gres:
            gres.append_text("\n".join(lines))
        defined = config.read().nodes()
        return {name: defined[name] for name in names}, lines

    def _gres_lines(self, wanted: Wanted, nodes: str) -> list[str]:
        """gres.conf's lines for new nodes, whose GPUs are given stand-in devices."""
        described = {record.name for record in self._config.read("gres.conf").records("Name")}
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
            self._backend.stand_in_devices(devices)
        return lines
