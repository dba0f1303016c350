"""A slow Epilog holds its node, and a failing one drains it."""

import shlex

import pytest
from scratch import scratch_directory
from teardown_scenarios import Teardown, check_drains_node, check_holds_node

pytestmark = pytest.mark.slurm(nodes=1)


def test_a_slow_epilog_holds_the_node(slurm):
    node = slurm.require(nodes=1)[0]
    # The Epilog lasts for as long as this directory does, so the test is in no race with it.
    with scratch_directory(slurm, node, slurm.user) as gate:
        epilog = slurm.hooks.record("Epilog", f"while [ -d {shlex.quote(gate)} ]; do sleep 1; done")
        teardown = Teardown(
            calls=lambda job: len(epilog.runs(job)),
            release=lambda: slurm.run(["rmdir", gate], host=node, cwd="/"),
        )
        check_holds_node(slurm, teardown, calls=1)


def test_a_failing_epilog_drains_the_node(slurm):
    epilog = slurm.hooks.record("Epilog", "exit 1")
    teardown = Teardown(calls=lambda job: len(epilog.runs(job)))
    check_drains_node(slurm, teardown, calls=1, reason="Epilog error")
