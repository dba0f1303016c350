"""The time from asking a sandbox for accounting until slurmdbd answers.

python benchmarks/accounting.py [SPEC]
"""

from __future__ import annotations

import sys
from contextlib import closing
from pathlib import Path
from statistics import median
from time import perf_counter

from atf import Cluster
from atf._backends.choice import open_backend


def seconds_until_ready(spec: str | None) -> float:
    """In a new sandbox: MariaDB from its template, and slurmdbd with the tables that it makes."""
    with closing(Cluster(open_backend("sandbox", slurm=spec, directory=Path.cwd()))) as slurm:
        start = perf_counter()
        accounting = slurm.accounting
        slurm.daemons.start("slurmdbd")
        assert accounting.qos() == ["normal"]
        return perf_counter() - start


if __name__ == "__main__":
    # The first round may have to fetch MariaDB and make the template.
    rounds = [seconds_until_ready(next(iter(sys.argv[1:]), None)) for _ in range(6)][1:]
    print(f"median {median(rounds):.2f} s, slowest {max(rounds):.2f} s")
