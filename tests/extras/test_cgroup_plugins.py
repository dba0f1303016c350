"""cgroup plugins. Which half of these tests runs depends on the host's cgroups."""

from pathlib import Path

import pytest

import atf

pytestmark = pytest.mark.thorough

HOST_HAS_V1 = len(Path("/proc/self/cgroup").read_text().splitlines()) > 1

on_v1 = pytest.mark.skipif(not HOST_HAS_V1, reason="needs a host with cgroup v1")


def test_task_cgroup_needs_no_cgroups_until_it_constrains(slurm):
    slurm.config.set("TaskPlugin", "task/cgroup")
    job = slurm.run("srun cat /proc/self/cgroup")
    assert (job.stdout, job.stderr) == (Path("/proc/self/cgroup").read_text(), "")


def test_devices_cannot_be_constrained(slurm):
    slurm.config.set("ConstrainDevices", "yes", file="cgroup.conf")
    with pytest.raises(atf.Unavailable, match="ConstrainDevices takes a privilege"):
        slurm.config.set("TaskPlugin", "task/cgroup")
    assert slurm.config.get("TaskPlugin") is None
    assert slurm.run("srun true").ok


@on_v1
@pytest.mark.parametrize("value", ["proctrack/cgroup", None])
def test_a_v1_host_skips_with_the_reason(slurm, value):
    with pytest.raises(atf.Unavailable, match=r"proctrack/cgroup, but .* v1 cannot be delegated"):
        slurm.config.set("ProctrackType", value)


def test_a_job_sees_only_the_subtree(slurm):
    slurm.config.set("ProctrackType", "proctrack/cgroup")
    cgroup = slurm.run("srun cat /proc/self/cgroup").stdout
    assert cgroup.startswith("0::/system.slice/node1_slurmstepd.scope/")
    assert {path.parent.name for path in Path("/sys/fs/cgroup").glob("*/cgroup.procs")} == {
        "init",
        "system.slice",
    }


def test_slurmd_can_be_reconfigured_and_restarted(slurm):
    slurm.config.set("ProctrackType", "proctrack/cgroup")
    slurm.daemons.reconfigure()
    slurm.daemons.reconfigure()
    slurm.daemons.restart("slurmd")
    assert "node1_slurmstepd.scope" in slurm.run("srun cat /proc/self/cgroup").stdout


def test_a_job_that_exceeds_its_memory_is_killed(slurm):
    with slurm.config.batch():
        slurm.config.update({"TaskPlugin": "task/cgroup", "SelectTypeParameters": "CR_CPU_Memory"})
        limits = {"ConstrainRAMSpace": "yes", "ConstrainSwapSpace": "yes"}
        slurm.config.update(limits, file="cgroup.conf")
    job = slurm.jobs.submit("head -c 100M /dev/zero | tail -n 1 >/dev/null", mem=20)
    assert job.wait().state == "OUT_OF_MEMORY"


def test_a_task_gets_only_its_core(slurm):
    with slurm.config.batch():
        slurm.config.set("TaskPlugin", "task/cgroup")
        slurm.config.set("ConstrainCores", "yes", file="cgroup.conf")
    allowed = slurm.run("srun -c1 nproc").stdout
    assert int(allowed) < int(slurm.run("nproc").stdout)


@on_v1
def test_a_flat_requirement_skips_too():
    atf.require_slurm_running()
    with pytest.raises(pytest.skip.Exception, match="Needs cgroups for jobacct_gather/cgroup"):
        atf.require_config_parameter("JobAcctGatherType", "jobacct_gather/cgroup")
