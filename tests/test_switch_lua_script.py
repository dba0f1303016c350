"""testsuite's switch.lua under a real Lua, since no obtainable Slurm has the plugin for it."""

import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

SCENARIOS = runpy.run_path(str(Path(__file__).parents[1] / "testsuite" / "teardown_scenarios.py"))
SUCCESS, EAGAIN = "0", "11"


@pytest.fixture
def call(tmp_path):
    """Evaluate Lua in a fresh state that has loaded the script, as slurmctld does for each call."""
    lua = shutil.which("lua5.4") or pytest.fail("These tests need lua5.4.")

    def evaluate(expression, *, directory=tmp_path, network="ours", holds_nodes=True):
        script = SCENARIOS["lua_script"](
            "switch.lua", DIRECTORY=str(directory), NETWORK=network, HOLDS_NODES=holds_nodes
        )
        (tmp_path / "switch.lua").write_text(script)
        program = f"""
            slurm = {{ SUCCESS = {SUCCESS}, EAGAIN = {EAGAIN} }}
            dofile("switch.lua")
            print({expression})
        """
        result = subprocess.run([lua, "-e", program], cwd=tmp_path, capture_output=True, check=True)
        return result.stdout.decode().split()

    return evaluate


def plan(directory, *outcomes):
    (directory / "plan").write_text("".join(f"{outcome}\n" for outcome in outcomes))
    (directory / "calls").write_text("")


def test_only_our_jobs_get_a_teardown(call):
    code, table, _address = call('slurm_switch_job_start({ network = "ours" })')
    assert (code, table) == (SUCCESS, "table:")
    assert call('slurm_switch_job_start({ network = "theirs" })') == [SUCCESS, "nil"]
    assert call("slurm_switch_job_start({})") == [SUCCESS, "nil"]


@pytest.mark.parametrize("holds_nodes", [True, False])
def test_it_says_whether_it_holds_nodes(call, holds_nodes):
    answer = call("slurm_switch_block_job_complete()", holds_nodes=holds_nodes)
    assert answer == [str(holds_nodes).lower()]


@pytest.mark.parametrize(
    ("outcomes", "codes"),
    [
        (["retry", "retry", "succeed"], [EAGAIN, EAGAIN, SUCCESS]),
        (["retry"], [EAGAIN] * 4),
        (["fail", "succeed"], ["-1", SUCCESS, SUCCESS]),
    ],
)
def test_calls_follow_the_plan_and_are_counted(call, tmp_path, outcomes, codes):
    plan(tmp_path, *outcomes)
    assert [code for _ in codes for code in call("slurm_switch_job_complete({}, {})")] == codes
    assert len((tmp_path / "calls").read_text().split()) == len(codes)


def test_text_stays_text(call, tmp_path):
    directory = tmp_path / 'a" .. error() .. "\\1\n2]] é --'
    directory.mkdir()
    plan(directory, "retry")
    assert call("slurm_switch_job_complete({}, {})", directory=directory) == [EAGAIN]
