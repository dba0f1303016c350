"""The run that the kill trial interrupts. It makes every kind of change, in every scope."""

import pytest


@pytest.fixture(scope="module", autouse=True)
def for_the_module(slurm):
    slurm.config.set("MinJobAge", 77)
    slurm.accounting.add_account("trial")


def test_files_and_hooks(slurm):
    with slurm.config.batch():
        slurm.config.set("KillWait", 3)
        slurm.config.delete("notes.conf")
        slurm.config.write("added.conf", "# Ours.\n")
        prolog = slurm.hooks.record("Prolog")
    job = slurm.jobs.submit("sleep 600", nodes=2)
    prolog.wait_for(job)
    slurm.logs.rotate()


def test_nodes_reservations_and_accounts(slurm):
    slurm.accounting.add_qos("hurried")
    slurm.accounting.add_user("atf", "trial")
    name = slurm.reservations.create(nodes="node1")
    slurm.jobs.submit("sleep 600", reservation=name).wait_for("RUNNING")
    slurm.jobs.allocate(hold=True)
    slurm.nodes.drain("node1", "a trial")
    slurm.nodes.down("node2", "a trial")


def test_live_settings_and_records(slurm):
    slurm.partitions.create("trial", nodes="node1")
    slurm.nodes.update("node2", weight=7)
    slurm.accounting.modify_qos("normal", Priority=5)
    slurm.host("node1").write("/var/tmp/atf-trial/file", "Ours.")
    slurm.config.set("KillWait", 4)  # The controller must keep the first two meanwhile.


def test_daemons(slurm):
    slurm.config.set("SlurmdPort", 6900)  # This takes a restart of them all.
    slurm.daemons.stop("slurmd", "node2")
    slurm.daemons.signal("STOP", "slurmd", "node1")
    slurm.daemons.stop("slurmctld")
