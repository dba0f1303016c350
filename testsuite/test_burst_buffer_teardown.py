"""burst_buffer/lua retries a failed teardown twice, without holding the job's nodes."""

import pytest
from scratch import scratch_directory
from teardown_scenarios import LuaPlan, Teardown, check_leaves_node_free, lua_script

pytestmark = pytest.mark.slurm(nodes=1, plugins="burst_buffer/lua")

# Both are fixed in the plugin's source.
RETRIES = 2
INTERVAL = 10
GAVE_UP = "We won't retry teardown anymore"


@pytest.fixture(scope="module")
def plan(slurm):
    with scratch_directory(slurm, "controller", slurm.slurm_user) as directory:
        script = lua_script("burst_buffer.lua", DIRECTORY=directory)
        with slurm.config.batch():
            slurm.config.write("burst_buffer.lua", script)
            slurm.config.write("burst_buffer.conf", "Directive=PLANNED\n")
            slurm.config.set("BurstBufferType", "burst_buffer/lua")
            # In 22.05 only these periodic passes move a burst buffer job on.
            slurm.config.add("SchedulerParameters", "bf_interval=1,sched_interval=1")
        yield LuaPlan(slurm, directory)


@pytest.fixture
def teardown(plan):
    return Teardown(plan.calls, ["--bb=#PLANNED"], INTERVAL)


def test_success_on_the_last_retry(slurm, plan, teardown):
    plan.start(*["fail"] * RETRIES, "succeed")
    log = slurm.logs.bookmark()

    check_leaves_node_free(slurm, teardown, calls=1 + RETRIES)

    assert log.findall(r"as the test planned\. Retrying .* retry count=(\d)") == ["0", "1"]
    log.assert_absent(GAVE_UP)


def test_slurm_gives_up_when_the_retries_are_exhausted(slurm, plan, teardown):
    plan.start("fail")
    log = slurm.logs.bookmark()

    check_leaves_node_free(slurm, teardown, calls=1 + RETRIES)

    log.wait_for(GAVE_UP)
