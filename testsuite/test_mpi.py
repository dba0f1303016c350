"""srun launches a real MPI program on two nodes, through PMIx."""

from pathlib import Path

import pytest

import atf

pytestmark = pytest.mark.slurm(nodes=2, cpus=2, plugins=["mpi/pmix"])


@pytest.fixture(scope="module")
def ring(slurm):
    if not slurm.run("command -v mpicc", check=False).ok:
        pytest.skip("Needs mpicc, as from libopenmpi-dev.")
    program = str(atf.module_tmp_path / "ring")
    if not slurm.run(["test", "-d", str(atf.module_tmp_path)], check=False).ok:
        pytest.skip("Needs a directory that pytest and the cluster share.")
    source = (Path(__file__).parent / "mpi/ring.c").read_text()
    slurm.run(["mpicc", "-x", "c", "-", "-x", "none", "-o", program], input=source)
    return program


@pytest.mark.parametrize(
    "hosts", ["any", pytest.param("separate", marks=pytest.mark.slurm(separate_hosts=True))]
)
def test_ranks_on_two_nodes_form_one_world(slurm, ring, hosts):
    result = slurm.jobs.run([ring], mpi="pmix", nodes=2, ntasks_per_node=2)
    first, second = result.job.nodes
    assert sorted(result.stdout.splitlines()) == [
        f"{first}: rank 0 of 4 follows 3, sum 6",
        f"{first}: rank 1 of 4 follows 0, sum 6",
        f"{second}: rank 2 of 4 follows 1, sum 6",
        f"{second}: rank 3 of 4 follows 2, sum 6",
    ]


def test_an_abort_on_one_node_ends_the_ranks_on_the_other(slurm, ring, tmp_path):
    last_words = tmp_path / "aborting"
    result = slurm.jobs.run([ring, str(last_words)], mpi="pmix", nodes=2, ntasks=2, check=False)
    assert last_words.exists(), "It failed before the abort"
    assert not result.timed_out
    assert not result.ok
