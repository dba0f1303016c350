"""Faults that take a host for each node."""

import socket

import pytest

import atf


def reaches(slurm, source, target, port):
    return slurm.run(f": </dev/tcp/{target}/{port}", host=source, check=False).ok


def links(slurm):
    """Which of the three hosts can open a connection to which."""
    ports = {name: slurm.nodes[name].record["Port"] for name in ("node1", "node2")}
    targets = {"controller": (socket.gethostname(), 6817), **{n: (n, p) for n, p in ports.items()}}
    pairs = ((a, b) for a in targets for b in targets if a != b)
    return {(a, b) for a, b in pairs if reaches(slurm, a, *targets[b])}


def host_names(slurm):
    return sorted(slurm.jobs.run("uname -n", nodes=2).stdout.split())


@pytest.mark.slurm(nodes=2)
def test_a_cut_gets_its_hosts_unless_jobs_are_running(slurm):
    with slurm.scope():
        slurm.jobs.submit("sleep infinity").wait_for("RUNNING")
        with pytest.raises(atf.UsageError, match=r"mark.slurm\(separate_hosts=True\)"):
            slurm.faults.cut_network("node1")
    with slurm.scope():
        slurm.faults.cut_network("node1")
        assert links(slurm) == {("controller", "node2"), ("node2", "controller")}
    assert host_names(slurm) == ["sandbox", "sandbox"]


@pytest.mark.slurm(nodes=2, separate_hosts=True)
def test_cuts_that_overlap_heal_one_by_one(slurm):
    assert host_names(slurm) == ["node1", "node2"]
    everything, between_nodes = links(slurm), {("node1", "node2"), ("node2", "node1")}
    assert len(everything) == 6
    with slurm.faults.cut_network("node1", "node2"):
        assert links(slurm) == everything - between_nodes
        slurm.faults.cut_network("node1").heal()
        assert links(slurm) == everything - between_nodes
    assert links(slurm) == everything


@pytest.mark.slurm(nodes=2, separate_hosts=True)
def test_the_controller_gives_up_on_a_node_that_is_cut_off(slurm):
    job = slurm.jobs.submit("echo started; exec sleep infinity", nodelist="node1", no_requeue=True)
    job.wait_for_output("started")  # It is RUNNING before it has reached its node.
    with slurm.faults.cut_network("node1", "controller"):
        slurm.config.set("SlurmdTimeout", 3)  # This must not wait for node1 to take it up.
        slurm.nodes.wait_for("node1", "DOWN", reason="Not responding")
        job.wait_for("NODE_FAIL")


@pytest.mark.slurm(nodes=2, separate_hosts=True)
def test_munge_stops_on_one_host(slurm):
    def authenticates(host):
        return slurm.run(["scontrol", "ping"], host=host, check=False).ok

    with slurm.faults.stop_munge("node1"):
        assert [authenticates(host) for host in ("node1", "node2")] == [False, True]
    with slurm.faults.stop_munge():
        assert not authenticates("controller")
    assert host_names(slurm) == ["node1", "node2"]
