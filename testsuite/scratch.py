"""Somewhere for a test's files on a host of the cluster."""

from contextlib import contextmanager


@contextmanager
def scratch_directory(slurm, host, user):
    """A directory for one user on one host, as hosts may share none."""
    path = slurm.run(["mktemp", "-d"], host=host, user=user, cwd="/").stdout.strip()
    try:
        yield path
    finally:
        slurm.run(["rm", "-rf", "--", path], host=host, user=user, cwd="/")
