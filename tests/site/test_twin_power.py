"""A twin whose nodes are powered up and down. Its folder is relative to this module."""

import pytest

from atf._clock import Clock
from atf._wait import wait_until

pytestmark = pytest.mark.slurm(site="burst")


def until(probe):
    return wait_until(Clock(), probe, wanted="the twin")


def test_a_cloud_node_is_a_real_slurmd_while_it_is_up(slurm):
    slurm.run("scontrol update NodeName=spot-2 State=POWER_UP", user="root")
    until(lambda: slurm.nodes["spot-2"].record["State"] == "IDLE+CLOUD")

    slurm.daemons.reconfigure()

    assert slurm.jobs.run("hostname", nodelist="spot-2").stdout == "spot-2\n"
    slurm.run("scontrol update NodeName=spot-2 State=POWER_DOWN", user="root")
    until(lambda: not slurm.daemons.is_running("slurmd", "spot-2"))
    for key in ("ResumeProgram", "SuspendProgram"):
        assert [call.args for call in slurm.site.calls(key)] == [["spot-2"]]
    assert until(lambda: slurm.site.calls("JobCompLoc"))[0].env["NODES"] == "spot-2"


def test_a_reboot_brings_a_new_slurmd(slurm):
    before = slurm.daemons.pids("slurmd", "fixed")

    slurm.run("scontrol reboot fixed", user="root")

    until(lambda: slurm.site.calls("RebootProgram") and not slurm.nodes["fixed"].flags)
    assert slurm.daemons.pids("slurmd", "fixed") not in ([], before)


@pytest.mark.slurm(site=None, nodes=300)
def test_a_plain_sandbox_with_many_nodes_starts_them_on_demand(slurm):
    assert slurm.site.changes == []
    assert [node.state for node in slurm.nodes] == ["IDLE"] * 300

    slurm.jobs.run("true", nodelist="node[299-300]", nodes=2)

    assert len(slurm.daemons.pids("slurmd")) == 3
