"""The cluster that ``atf doctor``, ``restore`` and ``sweep`` act on."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from atf._cluster.recovery.access import ClusterAccess, Outcome

FINE, PROBLEMS = 0, 1


def add_option(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--atf-cluster",
        "--cluster",
        metavar="NAME",
        help=f"local, or an entry of atf.yaml (default: {default})",
    )


def is_attached(name: str | None) -> bool:
    """Whether the cluster outlives its runs. An unknown name raises ``UsageError``."""
    from atf._backends.settings import lookup, model

    return name not in (None, "sandbox") and isinstance(
        lookup.cluster(str(name), Path.cwd()), model.Attached
    )


@contextmanager
def visiting(name: str, slurm: str | None = None) -> Iterator[ClusterAccess]:
    """Open a cluster without taking its lock."""
    from atf._backends.choice import open_backend
    from atf._cluster.recovery.access import ClusterAccess

    access = ClusterAccess(open_backend(name, slurm=slurm, directory=Path.cwd()))
    try:
        yield access
    finally:
        access.leave()


def report(outcome: Outcome, name: str, verb: str = "Cleared") -> int:
    """Print what clearing up came to, and return the exit status."""
    for item in outcome.done:
        print(f"{verb} {item}")
    for problem in outcome.problems:
        print(problem)
    if outcome.is_pending:
        print(
            "What was not undone stays in the journal, and is tried again by each run. Once you "
            f"have put it right by hand, run `atf restore --atf-cluster {name} --forget`."
        )
    return PROBLEMS if outcome.problems else FINE
