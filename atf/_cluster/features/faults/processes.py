"""Finding the processes of one node, on a host that may have other nodes and other clusters."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from atf._cluster.core.scripts import run_script
from atf._hosts.base import Host

# Prints lines of the form /proc/PID/FILE:TEXT, and skips what has ended or may not be read.
# Arguments: the node's name and the cluster's.
_SURVEY = r"""
echo "/proc/$$/self:"
LC_ALL=C grep -asHE '^(Name|State|PPid|NSpid):' /proc/[0-9]*/status
for f in $(grep -lsxE 'slurm(step)?d(-wlm)?' /proc/[0-9]*/comm); do
    find "${f%/comm}/fd" -type l -printf '%h:%l\n'
    grep -aHF -- "/$1_" "${f%/comm}/net/unix"
done 2>/dev/null
for f in $(grep -lszxF -- "SLURMD_NODENAME=$1" /proc/[0-9]*/environ); do
    grep -qsizxF -- "SLURM_CLUSTER_NAME=$2" "$f" && echo "$f:"
done
true
"""
_LINE = re.compile(r"^/proc/(\d+)/([\w/]+):(.*)$", re.MULTILINE)


@dataclass
class _Process:
    status: dict[str, str] = field(default_factory=dict)
    #: Such as ``pipe:[1234]``. Empty if we may not see them, as in most containers.
    files: set[str] = field(default_factory=set)
    #: Whether its environment names the node.
    is_marked: bool = False

    @property
    def program(self) -> str:
        return self.status.get("Name", "").removesuffix("-wlm")

    @property
    def parent(self) -> int:
        return int(self.status.get("PPid", 0))

    @property
    def depth(self) -> int:
        """How many PID namespaces it is in."""
        return len(self.status.get("NSpid", "").split())


@dataclass(frozen=True)
class NodeProcesses:
    """A node's slurmd, its slurmstepds, and all that they have started."""

    host: Host
    node: str
    cluster_name: str
    #: SlurmdSpoolDir, as configured.
    spool: str
    #: Whether to count what jobs have detached, and which may therefore be anyone's.
    with_strays: bool

    def find(self, slurmd: Collection[int]) -> list[int]:
        """The live ones, given the node's slurmd. Each is after its parent, and strays are last."""
        action = f"list the processes of {self.node}"
        survey = run_script(self.host, action, _SURVEY, self.node, self.cluster_name)
        return self.select(survey.decode(errors="replace"), slurmd)

    def signal(self, pids: Iterable[int], name: str) -> None:
        """One that has ended in the meantime is passed over."""
        if numbers := [str(pid) for pid in pids]:
            script = 'name=$1; shift; kill -s "$name" "$@" 2>/dev/null; true'
            run_script(self.host, f"signal the processes of {self.node}", script, name, *numbers)

    def select(self, survey: str, slurmd: Collection[int]) -> list[int]:
        table, sockets, depth = self._parse(survey)
        peers = {pid: each for pid, each in table.items() if each.depth == depth}
        found = set(_with_descendants(set(slurmd) & table.keys(), table))
        others = [p for pid, p in peers.items() if p.program == "slurmd" and pid not in found]
        # A slurmstepd detaches at once. It has a pipe to its slurmd until it listens on its socket.
        pipes = {file for pid in found for file in table[pid].files if file.startswith("pipe:")}
        pipes = pipes.difference(*(other.files for other in others))
        for pid, each in peers.items():
            if each.program == "slurmstepd":
                if each.files & (sockets | pipes) or not (each.files or others):
                    found.add(pid)
            elif each.is_marked and self.with_strays:
                found.add(pid)
        found = set(_with_descendants(found, table))
        tops = [pid for pid in found if table[pid].parent not in found]
        tops.sort(key=lambda pid: table[pid].program not in ("slurmd", "slurmstepd"))
        return [pid for top in tops for pid in _with_descendants({top}, table)]

    def _parse(self, survey: str) -> tuple[dict[int, _Process], set[str], int]:
        """The live processes, the sockets of the node's steps, and our own depth."""
        spool = re.escape(self.spool.rstrip("/").replace("%n", self.node, 1)).replace("%h", "[^/]+")
        step_socket = re.compile(rf" (\d+) {spool}/+{re.escape(self.node)}_\d+\.[\d.]+$")
        table: dict[int, _Process] = {}
        sockets, own = set(), _Process()
        for pid, file, text in _LINE.findall(survey):
            process = table.setdefault(int(pid), _Process())
            if file == "self":
                own = process
            elif file == "status":
                key, _, value = text.partition(":\t")
                process.status[key] = value
            elif file == "fd":
                process.files.add(text)
            elif file == "environ":
                process.is_marked = True
            elif listening := step_socket.search(text):
                sockets.add(f"socket:[{listening[1]}]")
        live = {pid: p for pid, p in table.items() if p.status.get("State", "Z")[0] not in "ZX"}
        return live, sockets, own.depth


def _with_descendants(roots: set[int], table: dict[int, _Process]) -> list[int]:
    """One generation after another."""
    found = dict.fromkeys(roots)
    while children := {pid for pid, each in table.items() if each.parent in found} - found.keys():
        found |= dict.fromkeys(children)
    return list(found)
