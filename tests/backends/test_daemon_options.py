import pytest

from atf._backends.attached.processes import read_options


@pytest.mark.parametrize(
    ("line", "lasting"),
    [
        ("slurmctld -c -i", "slurmctld -i"),
        ("slurmctld -Dcvv -f -c", "slurmctld -Dvv -f -c"),
        ("slurmd -bcNnode-c -Z --conf Feature=c", "slurmd -Nnode-c -Z --conf Feature=c"),
        ("slurmd -cN n1 -Fbig -b", "slurmd -N n1 -Fbig"),
        ("slurmd --conf-server ctl -F", "slurmd --conf-server ctl -F"),
        ("slurmdbd -DRcluster", "slurmdbd -D"),
    ],
)
def test_options_that_would_discard_state_are_not_repeated(line, lasting):
    assert read_options(line.split()[0], line.split())[1] == lasting.split()


@pytest.mark.parametrize("options", ["-N n1", "-Nn1", "-DvN n1", "-L -Nx -N n1"])
def test_the_node_name_is_found_however_it_is_written(options):
    assert read_options("slurmd", ["slurmd", *options.split()])[0]["N"] == "n1"
