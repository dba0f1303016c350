"""Faults of daemons, nodes and devices, in a sandbox whose nodes share one host."""

import os
from pathlib import Path

import pytest
from rigs.runs import eventually

import atf
from atf._backends.base import Consent

pytestmark = pytest.mark.slurm(nodes=2, gres="gpu:2")


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def start_jobs(slurm, *nodes):
    """On each a job, with its slurmstepd, its script, a task and a process that it detached."""
    script = f"""
        export PIDS={Path.cwd()}/$SLURMD_NODENAME
        setsid -f sh -c 'echo $$ >>$PIDS; exec sleep 999'
        printf '%s\\n' $PPID $$ >>$PIDS
        srun sh -c 'echo $$ >>$PIDS; exec sleep 999'
    """

    def pids(node):
        return Path(node).read_text().split() if Path(node).exists() else []

    jobs = [slurm.jobs.submit(script, nodelist=node, no_requeue=True) for node in nodes]
    eventually(lambda: all(len(pids(node)) == 4 for node in nodes))
    return zip(jobs, map(pids, nodes), strict=True)


def devices(slurm, node):
    """As a job sees them."""
    script = 'for d in /dev/gpu*; do test -c "$d" && echo "$d"; done'
    return slurm.run(["srun", "-w", node, "sh", "-c", script]).stdout.splitlines()


def test_a_crash_ends_all_of_one_node_and_nothing_of_another(slurm):
    slurm.config.set("ReturnToService", 1)
    (job, doomed), (other, spared) = start_jobs(slurm, "node1", "node2")
    started = slurm.nodes["node1"].record["SlurmdStartTime"]
    with slurm.scope():
        with slurm.faults.crash_node("node1"):
            assert not any(map(is_alive, doomed))
            assert not slurm.daemons.is_running("slurmd", "node1")
            assert job.state == "RUNNING"  # Nobody has told the controller.
        node = slurm.nodes["node1"]
        assert node.record["BootTime"] > started
        assert (node.state, node.reason) == ("DOWN", "Node unexpectedly rebooted")
        job.wait_for("NODE_FAIL")
    slurm.nodes.wait_for("node1", exactly="IDLE")
    assert all(map(is_alive, spared))
    assert other.state == "RUNNING"


def test_no_process_of_a_crashed_node_gets_a_last_word(slurm):
    """The kernel wakes a frozen process group, with SIGHUP, once its parent is dead."""
    script = """
        for _ in {1..200}; do
            (trap 'echo awake' HUP; echo ready; while :; do sleep 999 & wait; done) &
        done
        wait
    """
    job = slurm.jobs.submit(script, nodelist="node1", no_requeue=True)
    eventually(lambda: job.output.count("ready") == 200)
    with slurm.faults.crash_node("node1"):
        assert set(job.output.splitlines()) == {"ready"}


def test_devices_change_on_one_node_only(slurm):
    faults, both = slurm.faults, ["/dev/gpu0", "/dev/gpu1"]
    with (
        faults.rename_device("node1", "/dev/gpu0", "/dev/gpu $x"),
        faults.add_device("node1", Path("/dev/gpu7")),
    ):
        assert slurm.run("test -c '/dev/gpu $x' && ! test -e /dev/gpu0", host="node1").ok
        with faults.remove_device("node1", "/dev/gpu $x"):
            assert devices(slurm, "node1") == ["/dev/gpu1", "/dev/gpu7"]
            assert devices(slurm, "node2") == both
            assert all(map(os.path.exists, both))
    assert devices(slurm, "node1") == both


def test_a_device_that_was_repaired_meanwhile_stays_repaired(slurm):
    with slurm.faults.rename_device("node2", "/dev/gpu1", "/dev/gpu5"):
        slurm.run("mv /dev/gpu5 /dev/gpu1", host="node2", user="root")
    assert devices(slurm, "node2") == ["/dev/gpu0", "/dev/gpu1"]


@pytest.mark.parametrize("program", ["slurmctld", "slurmd"])
def test_a_killed_daemon_is_no_crash_and_comes_back(slurm, slurm_faults, program):
    before = slurm.daemons.pids(program)
    with slurm_faults.kill_daemon(program):
        assert slurm.daemons.pids(program) == []
    assert len(set(slurm.daemons.pids(program)) - set(before)) == len(before)
    assert slurm.jobs.run("true", nodes=2).ok


def test_faults_end_with_their_scope_in_an_order_that_works(slurm):
    with pytest.raises(KeyboardInterrupt), slurm.scope():
        slurm.faults.remove_device("node1", "/dev/gpu0")  # Without it, slurmd would not start.
        slurm.faults.crash_node("node1")
        with slurm.faults.pause_daemon("slurmctld") as pause:
            assert slurm.run(["sinfo"], timeout=0.5, check=False).timed_out
            raise KeyboardInterrupt
    assert repr(pause) == "<Fault: the pause of slurmctld, ended>"
    assert slurm.jobs.run("true", nodes=2, gres="gpu:2").ok
    events = [(e.subject, e.text) for e in slurm._engine.session.events.all() if e.kind == "fault"][
        -6:
    ]
    names = ["removal of /dev/gpu0 on node1", "crash of node1", "pause of slurmctld"]
    assert events[:3] == [(name, "began") for name in names]
    assert sorted(events[3:]) == [(name, "ended") for name in sorted(names)]


@pytest.fixture(scope="class")
def no_controller(slurm_faults):
    with slurm_faults.kill_daemon("slurmctld"):
        yield


@pytest.mark.usefixtures("no_controller")
class TestWiderScope:
    def test_a_mark_does_not_mend_the_fault_of_a_class(self, slurm):
        assert not slurm.daemons.is_running("slurmctld")
        with pytest.raises(atf.DaemonError, match="slurmctld is not possible: it is not running"):
            slurm.faults.pause_daemon("slurmctld")


def test_bad_arguments_are_named_and_change_nothing(slurm):
    faults = slurm.faults
    for fault, arguments, complaint in [
        (faults.kill_daemon, ["slurmstepd"], "no daemon 'slurmstepd'. Choose from"),
        (faults.kill_daemon, [None], "Name the daemon"),
        (faults.pause_daemon, ["slurmctld", "node1"], "slurmctld has no nodes"),
        (faults.crash_node, ["node9"], "no node 'node9'. The nearest is"),
        (faults.crash_node, [1], "Name nodes with a hostlist"),
        (faults.reboot_node, [[]], "names no node"),
        (faults.remove_device, ["node1", "/dev/gpu2"], r"gres.conf gives it /dev/gpu\[0-1\]"),
        (faults.remove_device, ["node1", "/dev/null"], "not a GRES device of node1"),
        (faults.remove_device, ["node[1-2]", "/dev/gpu0"], "belongs to one node"),
        (faults.rename_device, ["node1", "/dev/gpu0", "/dev/gpu1"], "already exists"),
        (faults.add_device, ["node1", "/dev/../etc/passwd"], "must be below /dev"),
        (faults.add_device, ["node1", "/dev/none/gpu0"], "no directory /dev/none"),
        (faults.add_device, ["node1", 0], "by its path"),
        (faults.cut_network, ["contoller"], "The nearest is 'controller'"),
        (faults.cut_network, ["node1", "node[1-2]"], "node1 cannot be on both sides"),
        (faults.cut_network, ["controller,node[1-2]"], "No host is left"),
        (faults.stop_munge, ["node[1-2]"], "one host at a time"),
    ]:
        with pytest.raises(atf.UsageError, match=complaint):
            fault(*arguments)
    assert not slurm._engine.undo.has_fault


def test_a_fault_beyond_the_owners_consent_is_unavailable(slurm, monkeypatch):
    faults = slurm.faults
    theirs = "sbatch -w node1 -o /dev/null --wrap 'sleep 999'"  # Unknown to the run.
    slurm._engine.backend.login.run(theirs, user="user1", cwd="/").check()
    slurm.nodes.wait_for("node1", "MIXED")
    for consent, fault, arguments, needed in [
        (Consent.READ_ONLY, faults.kill_daemon, ["slurmctld"], "modify"),
        (Consent.READ_ONLY, faults.add_device, ["node2", "/dev/gpu9"], "modify"),
        (Consent.READ_ONLY, faults.stop_munge, [], "modify"),
        (Consent.READ_ONLY, faults.fail_over, [], "modify"),
        (Consent.MODIFY, faults.crash_node, ["node1"], "disposable"),
        (Consent.MODIFY, faults.remove_device, ["node1", "/dev/gpu0"], "disposable"),
        (Consent.MODIFY, faults.cut_network, ["node2"], "disposable"),
        (Consent.MODIFY, faults.stop_database, [], "disposable"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(slurm._engine.backend, "consent", consent)
            with pytest.raises(atf.Unavailable, match=f"needs `consent: {needed}`"):
                fault(*arguments)
    assert not slurm._engine.undo.has_fault
