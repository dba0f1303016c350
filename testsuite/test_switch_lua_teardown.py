"""Retries of switch/lua's teardown, new in Slurm 26.11.

These follow the plugin's documentation and have not yet run against the plugin itself.
"""

import pytest
from scratch import scratch_directory
from teardown_scenarios import LuaPlan, Teardown, check_drains_node, check_holds_node, lua_script

pytestmark = pytest.mark.slurm(nodes=1, plugins="switch/lua")

RETRIES = 2
#: slurmctld retries at its next tick, and they are this many seconds apart.
TICK = 30
NETWORK = "planned-teardown"
REASON = "Switch job complete failed"


@pytest.fixture
def switch(slurm):
    """Call this with the outcome of each teardown call, to configure such a switch."""
    with scratch_directory(slurm, "controller", slurm.slurm_user) as directory, slurm.scope():
        plan = LuaPlan(slurm, directory)

        def configure(*outcomes, holds_nodes=True):
            plan.start(*outcomes)
            constants = {"DIRECTORY": directory, "NETWORK": NETWORK, "HOLDS_NODES": holds_nodes}
            with slurm.config.batch():
                slurm.config.write("switch.lua", lua_script("switch.lua", **constants))
                slurm.config.set("SwitchType", "switch/lua")
                slurm.config.add("SlurmctldParameters", f"switch_retries={RETRIES}")
                slurm.config.remove("SlurmctldParameters", "switch_drain_on_failure,switch_timeout")
            return Teardown(plan.calls, [f"--network={NETWORK}"], TICK)

        yield configure


def test_success_on_the_last_retry_frees_the_node(slurm, switch):
    teardown = switch(*["retry"] * RETRIES, "succeed")
    check_holds_node(slurm, teardown, calls=1 + RETRIES)


def test_exhausted_retries_drain_the_node(slurm, switch):
    teardown, log = switch("retry"), slurm.logs.bookmark()
    check_drains_node(slurm, teardown, calls=1 + RETRIES, reason=REASON)
    log.wait_for("switch teardown still not done after")


def test_a_hard_failure_is_not_retried(slurm, switch):
    teardown, log = switch("fail", "succeed"), slurm.logs.bookmark()
    check_drains_node(slurm, teardown, calls=1, reason=REASON)
    log.wait_for("switch teardown failed for")


def test_a_teardown_that_does_not_hold_its_nodes_gets_no_retry(slurm, switch):
    teardown = switch("retry", "succeed", holds_nodes=False)
    check_drains_node(slurm, teardown, calls=1, reason=REASON)
