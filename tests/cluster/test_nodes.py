"""Node states, against real daemons."""

import json
import re

import pytest

import atf
from atf._backends.base import Consent

pytestmark = pytest.mark.slurm(nodes=3)

AWKWARD = '"fan" 2\'s State=DOWN [me@noon] $(id) größe"'


def as_admin(slurm, *words):
    slurm.run(["scontrol", "update", *words], user="root")


def summary(slurm):
    return [(node.name, node.state, node.flags, node.reason) for node in slurm.nodes]


def test_nodes_are_listed_and_looked_up(slurm_nodes):
    assert slurm_nodes.names == ["node1", "node2", "node3"]
    assert len(slurm_nodes) == 3
    assert "node2" in slurm_nodes
    assert "node4" not in slurm_nodes
    node = slurm_nodes["node2"]
    assert (node.name, node.state, node.flags, node.reason) == ("node2", "IDLE", set(), None)
    assert node.record["Partitions"] == "primary"


@pytest.fixture(scope="class")
def drained(slurm_nodes):
    slurm_nodes.drain("node1", "bad fan")


@pytest.mark.usefixtures("drained")
class TestConditions:
    @pytest.mark.parametrize(
        ("condition", "holds"),
        [
            ({"any_of": "IDLE"}, True),
            ({"any_of": ["down", "drain"]}, True),
            ({"any_of": ["DOWN", "MIXED+DRAIN"]}, False),
            ({"all_of": ["IDLE", "DRAIN"]}, True),
            ({"all_of": ["IDLE", "COMPLETING"]}, False),
            ({"exactly": "DRAIN+IDLE"}, True),
            ({"exactly": "IDLE"}, False),
            ({"none_of": ["DOWN", "COMPLETING"]}, True),
            ({"any_of": "IDLE", "none_of": "DRAIN"}, False),
            ({"reason": "bad fan"}, True),
            ({"reason": "bad"}, False),
            ({"reason": re.compile("f.n$")}, True),
        ],
        ids=str,
    )
    def test_match(self, slurm_nodes, condition, holds):
        if holds:
            assert slurm_nodes.wait_for("node1", **condition, timeout=0) == [slurm_nodes["node1"]]
        else:
            with pytest.raises(atf.WaitError, match=r"node1 IDLE\+DRAIN, reason 'bad fan'"):
                slurm_nodes.wait_for("node1", **condition, timeout=0)


def test_every_node_must_qualify(slurm_nodes):
    slurm_nodes.drain(["node[1-2]"], "x")
    found = slurm_nodes.wait_for(["node2", slurm_nodes["node1"]], "DRAIN")
    assert [node.name for node in found] == ["node2", "node1"]
    with pytest.raises(atf.WaitError, match=r"(?s)node\[1-3\] to be DRAIN after.*; node3 IDLE$"):
        slurm_nodes.wait_for("node[1-3]", "DRAIN", timeout=0.1)


def test_a_state_that_does_not_last_is_noticed(slurm, tmp_path):
    slurm.nodes.assert_stays("node[1-3]", exactly="IDLE", seconds=0.1)
    script = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; sleep 0.2"
    job = slurm.jobs.allocate(script, nodelist="node2", exclusive=True)
    slurm.nodes.wait_for("node2", "ALLOCATED")
    (tmp_path / "go").touch()
    with pytest.raises(atf.WaitError, match="Expected node2 to stay ALLOCATED for 30 s, but"):
        slurm.nodes.assert_stays("node2", "ALLOCATED", seconds=30)
    assert job.wait().state == "COMPLETED"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda nodes: nodes["nod2"], "no node 'nod2'. The nearest is 'node2'"),
        (lambda nodes: nodes["node[1-2]"], "names 2 nodes"),
        (lambda nodes: nodes.wait_for("node[3-4]", "IDLE"), "no node 'node4'"),
        (lambda nodes: nodes.wait_for("node1", "DRAINED"), "The nearest is 'DRAIN'"),
        (lambda nodes: nodes.wait_for("node1"), "Say what to look for"),
        (lambda nodes: nodes.wait_for([], "IDLE"), "names no node"),
        (lambda nodes: nodes.wait_for(None, "IDLE"), "names no node"),
        (lambda nodes: nodes.wait_for("node[1-", "IDLE"), "Bad hostlist"),
        (lambda nodes: nodes.wait_for("node1", all_of=["IDLE", "DOWN"]), "one base state"),
        (lambda nodes: nodes.wait_for("node1", exactly="DRAIN"), "needs a base state"),
        (lambda nodes: nodes.drain("node1", " "), "needs a reason"),
        (lambda nodes: nodes.drain("node1,ALL", "x"), "no node 'ALL'"),
    ],
)
def test_mistakes_are_refused_at_once(slurm, call, message):
    before = summary(slurm)
    with pytest.raises(atf.UsageError, match=re.escape(message)):
        call(slurm.nodes)
    assert summary(slurm) == before


def test_a_node_that_has_just_come_back_does_not_fail_a_resume(slurm):
    slurm.nodes.drain("node2", "x")
    slurm._engine.node_states.resume_for_good(list(slurm.nodes))
    assert slurm.nodes["node2"].reason is None


def test_changes_are_undone_to_the_earlier_state_and_reason(slurm):
    slurm.config.set("ReturnToService", 1)  # With 2, any ping would revive a node that is DOWN.
    healthy = summary(slurm)
    with slurm.scope():
        slurm.nodes.drain("node1", AWKWARD)
        slurm.nodes.down("node2", "no power")
        outer = summary(slurm)
        assert outer[0] == ("node1", "IDLE", {"DRAIN"}, AWKWARD)
        with slurm.scope():
            slurm.nodes.resume("node[1-3]")
            slurm.nodes.assert_stays("node[1-3]", exactly="IDLE", seconds=0)
            slurm.nodes.drain("node[2-3]", "inner")
            slurm.nodes.down("node1", "inner")
        assert summary(slurm) == outer
    assert summary(slurm) == healthy
    assert slurm.jobs.run("true", nodes=3, immediate=5).job.nodes == slurm.nodes.names


def test_resuming_gives_back_only_a_drain_that_is_older_than_the_scope(slurm):
    as_admin(slurm, "NodeName=node1", "State=DRAIN", "Reason=the site's")
    slurm.nodes.assert_stays("node1", "DRAIN", seconds=2)  # Slurm's stamp has whole seconds.
    with slurm.scope():
        as_admin(slurm, "NodeName=node2", "State=DRAIN", "Reason=the test's")
        slurm.nodes.resume("node[1-2]")
    assert [node.reason for node in slurm.nodes] == ["the site's", None, None]
    slurm.nodes.resume("node1")
    slurm.nodes.assert_stays("node[1-2]", exactly="IDLE", seconds=0)


def test_a_resumed_node_has_registered_anew(slurm):
    slurm.nodes.drain("node1", "for a moment")
    slurm.nodes.resume("node1")
    assert slurm.nodes["node1"].record["BootTime"] != "None"


def test_an_earlier_reason_does_not_hide_the_next(slurm):
    with slurm.scope():
        slurm.nodes.drain("node1", "earlier")
    slurm.hooks.install("Epilog", "exit 1")
    slurm.jobs.run("true", nodelist="node1")
    (node,) = slurm.nodes.wait_for("node1", "DRAIN", none_of="COMPLETING")
    slurm.nodes.resume(node)
    assert node.reason == "Epilog error"


def test_consent(slurm, monkeypatch):
    slurm._engine.backend.login.run("salloc --no-shell -w node1 -J theirs", cwd="/").check()
    with monkeypatch.context() as patch:
        patch.setattr(slurm._engine.backend, "consent", Consent.MODIFY)
        with pytest.raises(atf.Unavailable, match=r"harm job \d+ of atf.*consent: disposable"):
            slurm.nodes.down("node1", "x")
        patch.setattr(slurm._engine.backend, "consent", Consent.READ_ONLY)
        with pytest.raises(atf.Unavailable, match="consent: modify"):
            slurm.nodes.drain("node1", "x")
    slurm.run("scancel -n theirs")
    assert slurm.nodes["node1"].reason is None


@pytest.mark.slurm(version=">=23.02")
def test_the_text_says_the_same_as_the_json(slurm):
    slurm.config.set("ReturnToService", 1)
    slurm.jobs.allocate(nodelist="node1").wait_for("RUNNING")
    slurm.nodes.drain("node[1-3]", AWKWARD)
    slurm.nodes.down("node2", "two\nlines")
    reservation = ["ReservationName=r", "Nodes=node3", "Users=root", "Flags=MAINT", "Duration=5"]
    slurm.run(["scontrol", "create", "reservation", "StartTime=now", *reservation], user="root")
    try:
        slurm.nodes.wait_for("node3", all_of=["MAINTENANCE", "RESERVED"])
        records = json.loads(slurm.run("scontrol --json show nodes").stdout)["nodes"]
        assert summary(slurm) == [
            (each["name"], each["state"][0], set(each["state"][1:]), each["reason"] or None)
            for each in records
        ]
    finally:
        slurm.run("scontrol delete ReservationName=r", user="root")
