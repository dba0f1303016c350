"""Twins and plain sandboxes of 1,000 and 10,000 nodes.

``python -m benchmarks.sites [SPEC]`` prints their table alone, and needs no checkout of Slurm.
"""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

import atf

_ROUNDS = 3
_JOB_NODES = 64
_USERS, _USERS_PER_ACCOUNT, _NODES_PER_SWITCH = 200, 10, 50

_SLURM_CONF = """\
ClusterName=large
SlurmctldHost=head.large.invalid
SlurmUser=slurm
StateSaveLocation=/state
SelectType=select/cons_tres
PriorityType=priority/multifactor
PriorityWeightFairshare=1000
TopologyPlugin=topology/tree
GresTypes=gpu
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageEnforce=associations,limits
AccountingStorageTRES=gres/gpu
NodeName=DEFAULT Sockets=2 CoresPerSocket=32 RealMemory=250000
NodeName=n[1-{plain}]
NodeName=n[{first_gpu}-{count}] Gres=gpu:a100:4
PartitionName=all Nodes=ALL Default=YES
"""


class Measured(NamedTuple):
    ready: float
    megabytes: float
    job: float
    megabytes_after: float

    @property
    def meets_targets(self) -> bool:
        return self.ready <= 10 and self.megabytes < 1000 and self.job <= 30


def table(slurm: str | None) -> Iterator[tuple[str, Measured]]:
    """The medians for each kind of cluster."""
    with tempfile.TemporaryDirectory() as directory:
        for count in (1000, 10_000):
            site = _write_site(Path(directory, str(count)), count)
            for title, keywords in (("A twin", {"site": site}), ("A sandbox", {"nodes": count})):
                rounds = [_measure(slurm, **keywords) for _ in range(_ROUNDS)]
                figures = Measured(*map(median, zip(*rounds, strict=True)))
                yield f"{title} of {count:,} nodes", figures


def _measure(slurm: str | None, **keywords: object) -> Measured:
    start = perf_counter()
    with atf.Cluster.open(slurm=slurm, **keywords) as cluster:
        ready, megabytes = perf_counter() - start, _megabytes(cluster)
        assert set(cluster.run("sinfo -ho %T").stdout.split()) == {"idle"}
        start = perf_counter()
        names = cluster.run(f"srun -N{_JOB_NODES} printenv SLURMD_NODENAME").stdout.split()
        job = perf_counter() - start
        assert len(set(names)) == _JOB_NODES
        return Measured(ready, megabytes, job, _megabytes(cluster))


def _megabytes(cluster: atf.Cluster) -> float:
    """The proportional set size of this process and of all in the sandbox."""
    inside = cluster.run("cat /proc/[0-9]*/smaps_rollup", user="root", check=False).stdout
    text = inside + Path("/proc/self/smaps_rollup").read_text()
    return sum(map(int, re.findall(r"^Pss: +(\d+) kB", text, re.MULTILINE))) * 1024 / 1e6


def _write_site(folder: Path, count: int) -> Path:
    """A tenth of its nodes have GPUs."""
    plain, firsts = count * 9 // 10, range(1, count, _NODES_PER_SWITCH)
    switches = [f"SwitchName=s{n} Nodes=n[{n}-{n + _NODES_PER_SWITCH - 1}]" for n in firsts]
    switches.append("SwitchName=top Switches=" + ",".join(f"s{n}" for n in firsts))
    dump = ["Cluster - 'large'"]
    for user in range(_USERS):
        account = f"group{user // _USERS_PER_ACCOUNT}"
        if not user % _USERS_PER_ACCOUNT:
            dump += ["Parent - 'root'", f"Account - '{account}'", f"Parent - '{account}'"]
        dump.append(f"User - 'person{user}':DefaultAccount='{account}'")
    folder.mkdir()
    for name, lines in {
        "slurm.conf": [_SLURM_CONF.format(plain=plain, first_gpu=plain + 1, count=count)],
        "gres.conf": ["AutoDetect=nvml"],
        "topology.conf": switches,
        "sacctmgr-dump.cfg": dump,
    }.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    return folder


def main() -> int:
    print("| Cluster | Ready | Memory | A 64-node job | Memory after it |\n|---|---|---|---|---|")
    rows = []
    for title, row in table(sys.argv[1] if sys.argv[1:] else None):
        rows.append(row)
        cells = f"{row.ready:.1f} s", f"{row.megabytes:.0f} MB", f"{row.job:.1f} s"
        print(f"| {title} | {' | '.join(cells)} | {row.megabytes_after:.0f} MB |", flush=True)
    return 0 if all(row.meets_targets for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
