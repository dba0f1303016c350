"""What an administrator sets on partitions and nodes decides where jobs run."""

import pytest

pytestmark = pytest.mark.slurm(nodes=2)


def test_a_partition_that_is_down_keeps_its_jobs_waiting(slurm):
    node = slurm.nodes.names[1]
    name = slurm.partitions.create("night", nodes=node, state="DOWN", max_time=5)
    job = slurm.jobs.submit("sleep infinity", partition=name)
    job.wait_for("PENDING", reason="PartitionDown")

    slurm.partitions.update(name, state="UP")

    assert slurm.partitions.wait_for(name, "UP", max_time=5).nodes == [node]
    assert job.wait_for("RUNNING", timeout=90).nodes == [node]
    assert job.record["TimeLimit"] == "00:05:00"


def test_the_lighter_node_is_taken_first_unless_a_feature_is_asked_for(slurm):
    heavy, light = slurm.nodes.names[:2]
    name = slurm.partitions.create("pair", nodes=[heavy, light])
    slurm.nodes.update(heavy, weight=100, features=["fast"])

    assert slurm.jobs.run("true", partition=name).job.nodes == [light]
    assert slurm.jobs.run("true", partition=name, constraint="fast").job.nodes == [heavy]


def test_a_partition_admits_only_its_group(slurm):
    slurm.config.set("EnforcePartLimits", "ALL")
    member = slurm.users.add("member", groups=["optics"])
    name = slurm.partitions.create("optics", allow_groups="optics")

    assert slurm.jobs.run("id -Gn", partition=name, user=member).stdout.endswith("optics\n")
    assert "group not permitted" in slurm.jobs.run("true", partition=name, check=False).stderr


def test_a_licence_is_held_while_its_job_is_suspended(slurm):
    slurm.config.add("Licenses", "solver:3")
    first = slurm.jobs.submit("sleep infinity", licenses="solver:2").wait_for("RUNNING")
    second = slurm.jobs.submit("true", licenses="solver:2").wait_for("PENDING", reason="Licenses")

    first.suspend()

    assert first.state == "SUSPENDED"
    solver = slurm.licenses["solver"]
    assert (solver.total, solver.used, solver.free) == (3, 2, 1)
    assert {first, second} <= set(slurm.jobs)
    first.resume()
    first.wait_for("RUNNING").cancel()
    second.wait_for("COMPLETED", timeout=90)
    slurm.wait_until(lambda: slurm.licenses["solver"].free == 3)


def test_a_reboot_waits_for_the_job_on_its_node(slurm):
    node = slurm.nodes.names[0]
    job = slurm.jobs.submit("sleep infinity", nodelist=node).wait_for("RUNNING")
    before = slurm.daemons.pids("slurmd", node)

    slurm.nodes.reboot(node, asap=True)

    slurm.nodes.assert_stays(node, all_of=["REBOOT_REQUESTED", "DRAIN"], seconds=2)
    job.cancel()
    slurm.nodes.wait_for(node, exactly="IDLE", timeout=300)
    assert slurm.daemons.pids("slurmd", node) not in ([], before)


def test_a_node_that_is_powered_down_has_no_slurmd_until_it_is_powered_up(slurm):
    node = slurm.nodes.names[0]
    slurm.config.set("SuspendTimeout", 3)

    slurm.nodes.power_down(node)
    slurm.nodes.wait_for(node, "POWERED_DOWN", timeout=300)
    slurm.wait_until(lambda: not slurm.daemons.is_running("slurmd", node))

    slurm.nodes.power_up(node)
    slurm.nodes.wait_for(node, exactly="IDLE", timeout=300)
    assert slurm.jobs.run("true", nodelist=node).ok
