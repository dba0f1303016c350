"""What the ``slurm`` mark and ``Cluster.require`` ask of a cluster."""

import pytest

import atf
from atf._backends.base import Consent
from atf._cluster.features.requirements.nodes import Wanted
from atf._cluster.features.requirements.requirements import validate


def listing(slurm, form="%N %c %m %G %f %t"):
    return slurm.run(["sinfo", "-hN", "-o", form]).stdout.splitlines()


def test_with_no_mark_there_is_one_node_that_two_jobs_can_share(slurm):
    assert listing(slurm) == ["node1 4 4096 (null) (null) idle"]
    slurm.run(
        "salloc --immediate -n1 env -u SLURM_JOB_ID -u SLURM_JOBID salloc --immediate -n1 true"
    )


def test_each_request_reshapes_the_cluster_exactly(slurm):
    assert slurm.require(nodes=3, gres="gpu:2") == ["node1", "node2", "node3"]
    assert listing(slurm, "%N %G %t") == [f"node{n} gpu:2 idle" for n in (1, 2, 3)]
    shown = slurm.run("srun -N3 --gres=gpu:2 printenv CUDA_VISIBLE_DEVICES").stdout
    assert shown.split() == ["0,1"] * 3
    slurm.run("test -c /dev/gpu0 -a -c /dev/gpu1")

    slurm.require(nodes=2, gres="gpu:1")
    assert listing(slurm, "%N %G %t") == ["node1 gpu:1 idle", "node2 gpu:1 idle"]
    assert slurm.require(cpus=2, memory=1000, features=["a", "b"], gres=None) == ["node1"]
    assert listing(slurm) == ["node1 2 1000 (null) a,b idle"]
    assert slurm.daemons.pids("slurmd", "node[2-3]") == []
    slurm.run("srun -C 'a&b' true")


def test_typed_and_several_resources(slurm):
    slurm.require(gres="gpu:a100:2,gpu:t4:1,shard:6,link:fast:no_consume:1K")
    assert listing(slurm, "%t") == ["idle"]
    assert slurm.run("srun --gres=gpu:t4:1 printenv CUDA_VISIBLE_DEVICES").stdout == "2\n"
    slurm.run("srun --gres=shard:1 true && srun --gres=link:fast:1000 true")


def test_shards_can_go_while_their_last_job_is_completing(slurm):
    slurm.require(gres="gpu:1,shard:2")
    slurm.hooks.install("Epilog", "sleep 1")
    slurm.run("srun --gres=shard:1 true")
    slurm.require(nodes=2)
    slurm.require(nodes=1)
    assert listing(slurm, "%N %G %t") == ["node1 (null) idle"]


def test_the_same_shape_or_none_costs_nothing(slurm):
    slurm.require(nodes=2)
    before = slurm.daemons.pids("slurmctld"), slurm.config.text()
    assert slurm.require(nodes=2) == slurm.require(version=">=22.05") == ["node1", "node2"]
    assert (slurm.daemons.pids("slurmctld"), slurm.config.text()) == before


def test_shaping_outlasts_a_scope_whose_own_changes_are_undone(slurm):
    slurm.require(nodes=1)
    with slurm.scope():
        slurm.config.set("KillWait", 7)
        slurm.require(nodes=2, gres="gpu:1")
    assert slurm.config.live("KillWait") == "30 sec"
    assert listing(slurm, "%N %G %t") == ["node1 gpu:1 idle", "node2 gpu:1 idle"]


def test_nodes_that_a_test_edited_are_only_added_to(slurm):
    slurm.require(nodes=2)
    with slurm.scope():
        slurm.config.set_node("node2", Features="fast")
        assert slurm.require(nodes=1) == ["node1", "node2"]
        assert slurm.require(nodes=2, features="fast") == ["node2", "node3"]
        assert slurm.require(gres="gpu:1") == ["node4"]
        assert slurm.run("srun --gres=gpu:1 printenv SLURMD_NODENAME").stdout == "node4\n"
    assert listing(slurm, "%N %f") == ["node1 (null)", "node2 (null)", "node3 fast", "node4 (null)"]
    assert slurm.require(nodes=1) == ["node1"]


def test_a_node_that_a_partition_names_is_not_taken_away(slurm):
    slurm.require(nodes=2)
    slurm.config.set_partition("second", Nodes="node2")
    assert slurm.require(nodes=1) == ["node1", "node2"]


def test_a_stopped_cluster_is_started(slurm):
    slurm.daemons.stop()
    slurm.require(nodes=2)
    assert listing(slurm, "%t") == ["idle", "idle"]


def test_ignoring_the_version_never_bypasses_a_plugin(slurm, monkeypatch):
    with pytest.raises(atf.Unavailable, match=f"Slurm >=99.05, but this is {slurm.version}"):
        slurm.require(version=">=99.05")
    monkeypatch.setattr(slurm._engine.supplier, "_ignore_version", True)
    assert slurm.require(version=">=99.05", plugins="select/linear")
    with pytest.raises(atf.Unavailable, match="the plugin switch/absent, which"):
        slurm.require(version=">=99.05", plugins=["select/linear", "switch/absent"])


def test_a_cluster_that_cannot_grow_offers_its_usable_nodes(slurm, monkeypatch):
    slurm.require(nodes=3, gres="gpu:a100:2")
    slurm.nodes.drain("node2", "broken")
    with monkeypatch.context() as patch:
        patch.setattr(slurm._engine.backend, "elastic", False)
        patch.setattr(slurm._engine.backend, "throwaway", False)
        patch.setattr(slurm._engine.backend, "consent", Consent.READ_ONLY)
        assert slurm.require(nodes=2, gres="gpu:2", cpus=4, memory=4096) == ["node1", "node3"]
        with pytest.raises(
            atf.Unavailable, match=r"Needs 3 nodes, .* has 2. Not in service: node2"
        ):
            slurm.require(nodes=3)
        with pytest.raises(atf.Unavailable, match=r"Needs 1 node with gres gpu:t4:1, .* has 0"):
            slurm.require(gres="gpu:t4:1")


@pytest.mark.parametrize("asked", [{"nodes": 10**9}, {"gres": "gpu:1M"}])
def test_a_sandbox_has_limits(slurm, asked):
    with pytest.raises(atf.Unavailable, match="at most 10,000 nodes of 1,024 GPUs"):
        slurm.require(**asked)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"node": 2}, r"(?s)Try 'nodes'.*slurm\(nodes=2"),
        ({"nodes": "2"}, "whole number"),
        ({"nodes": 0}, "1 or more"),
        ({"cpus": True}, "whole number"),
        ({"gres": 2}, "must be text"),
        ({"gres": "gpu:2 CPUs=9"}, "gres must be like"),
        ({"gres": "gpu:0"}, "gres must be like"),
        ({"features": ["a", 1]}, "must be names"),
        ({"features": "a|b"}, "not a feature's name"),
        ({"version": 24.11}, "must be text"),
        ({"version": "newest"}, "not a version requirement"),
    ],
)
def test_a_malformed_requirement_is_a_usage_error(asked, message):
    with pytest.raises(atf.UsageError, match=message):
        validate(asked)


@pytest.mark.parametrize(
    ("asked", "fields", "fits"),
    [
        ({"gres": "gpu:3"}, {"gres": "gpu:a:2(S:0,1),gpu:b:1(S:1)"}, True),
        ({"gres": "gpu:a:2,gpu:1"}, {"gres": "gpu:a:2"}, False),
        ({"gres": "gpu:1080:1"}, {"gres": "gpu:1080"}, False),
        ({"gres": "gpu"}, {"gres": "(null)"}, False),
        ({"gres": "bw:1024"}, {"gres": "bw:no_consume:1K"}, True),
        ({"cpus": 8}, {"sockets": "2", "corespersocket": "2", "threadspercore": "2"}, True),
        ({"memory": 2}, {}, False),
        ({"features": "a,b"}, {"feature": "b,c,a"}, True),
    ],
)
def test_whether_a_node_will_do(asked, fields, fits):
    assert Wanted.of(asked).fits(fields) is fits
