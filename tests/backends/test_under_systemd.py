"""Daemons that systemd runs, and restarts when they die."""

import pytest
from rigs.container_systemd import NODE
from rigs.containers import ENGINE, sole_sweeper

from atf import ConfigRejected
from backends.projects import Project

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.slow,
    pytest.mark.skipif("podman" not in ENGINE[0], reason="needs podman's --systemd"),
]


@pytest.fixture(scope="module")
def cluster(systemd_box, tmp_path_factory):
    entry = {"backend": "container", "engine": ENGINE, "containers": [systemd_box.name]}
    entry |= {"consent": "disposable", "test_user": "atf", "shared_dir": False}
    with sole_sweeper():
        opened = Project(tmp_path_factory.mktemp("project")).open(entry)
    with opened:
        yield opened


@pytest.fixture
def box(cluster):
    with cluster.scope():
        yield cluster
    for program in ("slurmctld", "slurmd"):
        assert [int(unit(cluster, program, "MainPID"))] == cluster.daemons.pids(program)
        assert unit(cluster, program, "DropInPaths") == ""
        assert unit(cluster, program, "Restart") == "on-failure"


def unit(box, program, key):
    command = ["systemctl", "show", "--value", f"--property={key}", program]
    return box.run(command, user="root").stdout.strip()


def test_a_clean_start_happens_once(box):
    box.jobs.submit("true", hold=True)
    box.daemons.restart("slurmctld", clean=True)
    assert box.run("squeue --noheader --states=all").stdout == ""

    job = box.jobs.submit("true", hold=True)
    box.daemons.reconfigure()
    box.daemons.restart("slurmctld")
    assert job.state == "PENDING"


def test_a_killed_daemon_stays_down(box):
    mark = box.logs.bookmark("slurmd", NODE)
    with box.faults.kill_daemon("slurmd"):
        mark.assert_absent("slurmd version", seconds=1)
        assert not box.daemons.is_running("slurmd")


def test_a_bare_signal_leaves_the_restart_to_systemd(box):
    mark = box.logs.bookmark("slurmd", NODE)
    box.daemons.signal("KILL", "slurmd")
    mark.wait_for("slurmd started on")


def test_a_crashed_node_stays_down_and_then_boots(box):
    job = box.jobs.submit("echo up; sleep 600", requeue=False)
    job.wait_for_output("up")
    with box.faults.crash_node(NODE):
        assert box.run("pgrep -r R,S,T -x 'sleep|slurmd'", check=False).stdout == ""
    box.nodes.wait_for(NODE, "DOWN", reason="Node unexpectedly rebooted")


def test_munge_is_stopped_and_started_through_its_unit(box):
    with box.faults.stop_munge():
        assert unit(box, "munge", "ActiveState") == "inactive"
    assert unit(box, "munge", "ActiveState") == "active"


def test_a_config_with_which_the_unit_fails_is_rolled_back(box):
    with pytest.raises(ConfigRejected, match="/proc/nowhere"):
        box.config.set("StateSaveLocation", "/proc/nowhere")
    assert box.jobs.run("echo fine").stdout == "fine\n"
