"""What we take slurm.conf to give each live setting is what Slurm gives it."""

import pytest

import atf
from atf._formats.live_settings import Configured, Key, same

PARTITIONS = """
NodeSet=quick Feature=fast
PartitionName=DEFAULT MaxTime=1-0 DefMemPerCPU=50
PartitionName=a Nodes=node[1-2] DefaultTime=1:30 OverSubscribe=FORCE AllowAccounts=x,y Hidden=yes
PartitionName=b Nodes=quick MaxTime=INFINITE State=down Priority=7 MaxMemPerNode=99 LLN=True
PartitionName=c Nodes=ALL OverSubscribe=EXCLUSIVE DenyAccounts=z MaxNodes=2 DefCpuPerGPU=2
PartitionName=d ExclusiveUser=YES GraceTime=9 OverTimeLimit=3 MaxTime=2-3:04 Alternate=a
"""


@pytest.fixture(scope="module", params=["22.05", "24.11", "26.05"])
def cluster(request):
    with atf.Cluster.open(slurm=request.param, nodes=3, gres="gpu:a100:2") as cluster:
        with cluster.config.edit() as config:
            config.set_node("node2", Features="fast,big", Weight=4, CpuBind="core")
            config.set("SlurmctldDebug", 5)
            config.set("DebugFlags", "gres,backfill")
            config.append_text(PARTITIONS)
        yield cluster


def overridden(cluster):
    live = cluster._engine.overrides.live.read()
    configured = Configured(cluster.config.read(), live)
    given = {key: configured.get(key) for key in live}
    return {k: v for k, v in live.items() if given[k] is not None and not same(k, v, given[k])}


def test_what_scontrol_changed_is_found_and_can_be_set_again(cluster):
    assert overridden(cluster) == {}
    for change in (
        "update partitionname=a state=drain maxtime=9 nodes=node3 allowaccounts=ALL hidden=no",
        "update partitionname=c defmempernode=8 oversubscribe=yes:2 denyaccounts=",
        "update nodename=node[1,3] weight=9 availablefeatures=x,y activefeatures=y",
        "update nodename=node1 comment='two words=1'",
        "create partitionname=e nodes=node1 rootonly=yes",
        "delete partitionname=d",
        "setdebug info",
        "setdebugflags -gres",
        "setdebugflags +priority",
    ):
        cluster.run(f"scontrol {change}", user="root")
    changed = overridden(cluster)
    assert changed[Key("node", "node1", "Comment")] == "two words=1"
    assert {key.name for key in changed} == {"", "a", "c", "e", "node1", "node3"}

    cluster.daemons.restart("slurmctld")
    live = cluster._engine.overrides.live
    assert live.set(changed, live.read()) == []
    assert overridden(cluster) == changed
