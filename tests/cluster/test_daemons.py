"""Starting, stopping and signalling real daemons."""

import signal

import pytest
from rigs.runs import eventually

import atf
from atf._backends.base import Consent

pytestmark = pytest.mark.slurm(nodes=2)


def node_field(slurm, node, key):
    words = slurm.run(["scontrol", "show", "node", node]).stdout.split()
    return next(word.partition("=")[2] for word in words if word.startswith(f"{key}="))


def registrations(slurm):
    line = slurm.run("sdiag | grep MESSAGE_NODE_REGISTRATION_STATUS").stdout
    return int(line.split("count:")[1].split()[0])


def assert_works(slurm):
    assert slurm.run("srun -N2 printenv SLURMD_NODENAME | sort").stdout.split() == [
        "node1",
        "node2",
    ]


def test_one_slurmd_stops_and_starts_alone(slurm, slurm_daemons):
    first, second = slurm_daemons.pids("slurmd")
    slurm_daemons.stop("slurmd", "node2")
    assert slurm_daemons.pids("slurmd") == [first]
    assert slurm_daemons.is_running("slurmd", ["node1"])
    assert not slurm_daemons.is_running("slurmd")

    slurm_daemons.start()
    assert slurm_daemons.pids("slurmd", "node1") == [first]
    assert slurm_daemons.pids("slurmd", "node2") not in ([], [second])
    assert_works(slurm)


def test_restarts_within_one_second_each_wait_for_the_registration(slurm, slurm_daemons):
    for _ in range(4):
        before = registrations(slurm)
        slurm_daemons.restart("slurmd", "node[1-2]")
        assert registrations(slurm) >= before + 2


def test_a_restart_keeps_running_jobs_and_drained_nodes(slurm, slurm_daemons):
    job = slurm.jobs.submit("echo started; exec sleep infinity", nodelist="node1")
    job.wait_for_output("started")  # It is RUNNING before it has reached its node.
    slurm.nodes.drain("node2", "maintenance")
    before = slurm_daemons.pids("slurmctld") + slurm_daemons.pids("slurmd")
    slurm_daemons.restart()
    assert set(before).isdisjoint(slurm_daemons.pids("slurmctld") + slurm_daemons.pids("slurmd"))
    assert job.state == "RUNNING"
    assert node_field(slurm, "node2", "State") == "IDLE+DRAIN"


def test_a_clean_restart_forgets_jobs_and_drains(slurm, slurm_daemons):
    slurm.run("sbatch --hold --wrap true")
    slurm.run("scontrol update nodename=node2 state=drain reason=old", user="root")
    slurm_daemons.restart(clean=True)
    assert slurm.run("squeue -h").stdout == ""
    assert node_field(slurm, "node2", "State") == "IDLE"


def test_the_controller_restarts_alone_and_the_next_scope_finds_its_nodes(slurm, slurm_daemons):
    slurmds = slurm_daemons.pids("slurmd")
    with slurm.scope():
        slurm_daemons.restart("slurmctld")
        assert slurm_daemons.pids("slurmd") == slurmds
        slurm.run("scontrol ping")
    assert slurm.run("sinfo -ho %t").stdout == "idle\n"


def test_a_reconfigure_can_be_followed_by_anything(slurm, slurm_daemons):
    slurm_daemons.reconfigure()
    slurm_daemons.reconfigure()
    assert len(slurm_daemons.pids("slurmd")) == 2
    slurm.run("scontrol reconfigure", user="root")
    slurm_daemons.stop()
    assert slurm_daemons.pids("slurmd") + slurm_daemons.pids("slurmctld") == []
    with pytest.raises(atf.DaemonError, match="Start it first"):
        slurm_daemons.reconfigure()


def test_a_scope_revives_what_it_stopped_killed_or_froze(slurm, slurm_daemons):
    [frozen] = slurm_daemons.pids("slurmd", "node2")
    with slurm.scope():
        slurm_daemons.stop("slurmctld")
        slurm_daemons.signal(signal.SIGKILL, "slurmd", "node1")
        slurm_daemons.signal("sigstop", "slurmd", "node2")
        eventually(lambda: slurm.run(f"ps -o stat= -p {frozen}").stdout.startswith("T"))
    assert_works(slurm)


def test_a_scope_replaces_a_daemon_that_has_yet_to_die_of_its_signal(slurm, slurm_daemons):
    before = slurm_daemons.pids("slurmd", "node1")
    with slurm.scope():
        slurm_daemons.signal("STOP", "slurmd", "node1")
        slurm_daemons.signal("TERM", "slurmd", "node1")
    assert slurm_daemons.pids("slurmd", "node1") not in ([], before)


def test_a_scope_stops_what_it_started(slurm, slurm_daemons):
    slurm_daemons.stop("slurmd", "node2")
    with slurm.scope():
        slurm_daemons.start("slurmd", "node2")
    slurm.require()
    assert not slurm_daemons.is_running("slurmd", "node2")


def test_arguments_last_through_a_restart_until_the_scope_ends(slurm, slurm_daemons):
    def command():
        return slurm.run(f"ps -o args= -p {slurm_daemons.pids('slurmd', 'node1')[0]}").stdout

    with slurm.scope():
        slurm_daemons.stop("slurmd", "node1")
        slurm_daemons.start("slurmd", "node1", arguments=["-vv"])
        slurm_daemons.restart()
        assert command().split()[1:] == ["-N", "node1", "-vv"]
    assert command().split()[1:] == ["-N", "node1"]


def test_a_daemon_that_the_test_froze_itself_still_stops(slurm, slurm_daemons):
    slurm.run(["kill", "-STOP", *map(str, slurm_daemons.pids("slurmctld"))], user="root")
    slurm_daemons.stop("slurmctld")
    assert not slurm_daemons.is_running("slurmctld")


def test_a_daemon_that_ignores_its_signal_is_killed(slurm_daemons, monkeypatch):
    monkeypatch.setattr("atf._cluster.control.daemons.launcher._GRACE", {"slurmd": 0.3})
    slurm_daemons.stop("slurmd", "node1", signal="USR2")
    assert not slurm_daemons.is_running("slurmd", "node1")


@pytest.mark.parametrize(
    ("program", "key", "value"),
    [("slurmctld", "SelectType", "select/absent"), ("slurmd", "ProctrackType", "proctrack/absent")],
)
def test_a_failed_start_gives_status_and_log_and_is_undone(slurm, program, key, value):
    with slurm.scope():
        slurm.daemons.stop()
        slurm.config.set(key, value)
        with pytest.raises(atf.DaemonError, match=f"{program}.* would not start") as raised:
            slurm.daemons.start()
        assert "exit status 1" in str(raised.value)
        assert value in str(raised.value)
    assert slurm._engine.crashes.new() == []
    assert_works(slurm)


def test_a_crash_is_reported_once_with_its_log(slurm, slurm_daemons):
    [pid] = slurm_daemons.pids("slurmd", "node2")
    slurm.run(f"kill -SEGV {pid}; while kill -0 {pid}; do sleep 0.01; done", user="root")
    [crash] = slurm_daemons._crashes.new()
    assert str(crash).startswith("slurmd on node2 crashed: killed by SIGSEGV.")
    assert "slurmd started on" in str(crash)
    assert slurm_daemons._crashes.new() == []
    slurm.require()
    assert_works(slurm)


def test_signals_that_the_test_sent_are_no_crashes(slurm, slurm_daemons):
    slurm_daemons.stop("slurmd", "node1", signal="SEGV")
    [pid] = slurm_daemons.pids("slurmd", "node2")
    slurm.run(f"kill -KILL {pid}; while kill -0 {pid}; do sleep 0.01; done", user="root")
    assert slurm_daemons._crashes.new() == []


def test_an_expected_crash_is_awaited_excused_and_undone(slurm, slurm_daemons):
    with slurm.scope():
        with slurm_daemons.expect_crash("slurmctld"):
            slurm.run(f"kill -SEGV {slurm_daemons.pids('slurmctld')[0]}", user="root")
        assert not slurm_daemons.is_running("slurmctld")
    assert slurm_daemons._crashes.new() == []
    assert slurm_daemons.is_running("slurmctld")


def test_an_expected_crash_must_happen(slurm_daemons):
    expectation = slurm_daemons.expect_crash("slurmd", timeout=0.05)
    with pytest.raises(atf.WaitError, match=r"slurmd on node\[1-2\] to crash"), expectation:
        pass


def test_future_and_cloud_nodes_get_a_slurmd_only_when_named(slurm, slurm_daemons):
    with slurm.config.batch():
        slurm.config.add_node("later", State="FUTURE")
        slurm.config.add_node("cloud", State="CLOUD")
    slurm_daemons.restart()
    assert len(slurm_daemons.pids("slurmd")) == 2
    assert slurm_daemons.is_running("slurmd")
    slurm_daemons.start("slurmd", "later,cloud")
    assert len(slurm_daemons.pids("slurmd")) == 4
    slurm_daemons.reconfigure()


def test_a_dynamic_node_joins_and_leaves_with_its_scope(slurm, slurm_daemons):
    slurm.config.set("MaxNodeCount", 8)
    with slurm.scope():
        slurm_daemons.start("slurmd", "extra", arguments=["-Z", "--conf", "CPUs=2"])
        assert node_field(slurm, "extra", "State").startswith("IDLE")
        assert len(slurm_daemons.pids("slurmd")) == 3
    assert not slurm_daemons.is_running("slurmd", "extra")
    slurm.run("scontrol delete nodename=extra", user="root")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.start("slurmcltd"), "Choose from: slurmdbd, slurmctld, slurmd"),
        (lambda d: d.stop("slurmd", "node9"), r"no node node9. It has: node\[1-2\]"),
        (lambda d: d.stop("slurmd", []), "names no node"),
        (lambda d: d.stop("slurmd", 1), "with a hostlist"),
        (lambda d: d.restart("slurmctld", "node1"), "slurmctld has no nodes"),
        (lambda d: d.signal("NOPE", "slurmd"), "no signal 'NOPE'"),
        (lambda d: d.start("slurmd", arguments="-v -b"), "list of words"),
    ],
)
def test_mistakes_are_refused_before_anything_is_done(slurm_daemons, call, message):
    before = slurm_daemons.pids("slurmd")
    with pytest.raises(atf.UsageError, match=message):
        call(slurm_daemons)
    assert slurm_daemons.pids("slurmd") == before


def test_the_owners_consent_limits_what_is_done(slurm, slurm_daemons, monkeypatch):
    before = slurm_daemons.pids("slurmctld")
    monkeypatch.setattr(slurm._engine.backend, "consent", Consent.MODIFY)
    with pytest.raises(atf.Unavailable, match="consent: disposable"):
        slurm_daemons.restart(clean=True)
    monkeypatch.setattr(slurm._engine.backend, "consent", Consent.READ_ONLY)
    for call in (slurm_daemons.stop, slurm_daemons.restart, slurm_daemons.reconfigure):
        with pytest.raises(atf.Unavailable, match="consent: modify"):
            call()
    assert slurm_daemons.pids("slurmctld") == before


@pytest.mark.parametrize("wait", [True, False])
def test_arguments_that_a_daemon_refused_are_not_given_again(slurm, wait):
    slurm.daemons.stop("slurmd", "node1")
    with pytest.raises(atf.DaemonError):
        slurm.daemons.start("slurmd", "node1", arguments=["--bogus"], wait=wait)
    slurm.daemons.start("slurmd", slurm.nodes["node1"])
    assert slurm.daemons.is_running("slurmd", [slurm.nodes["node1"]])


def test_what_cannot_apply_is_a_mistake(slurm):
    with pytest.raises(atf.UsageError, match="cannot be given -v"):
        slurm.daemons.start("slurmd", arguments=["-v"])
    with pytest.raises(atf.UsageError, match="restart"):
        slurm.daemons.start("slurmctld", clean=True)
    for question in (slurm.daemons.is_running, slurm.daemons.pids):
        with pytest.raises(atf.UsageError, match="no node typo"):
            question("slurmd", "typo")
