"""Reservations, licences and accounting records are put back as they were."""

import pytest

import atf
from atf._cluster.control.records.difference import Difference, Key

BUILD = """
add qos low priority=5 maxwall=10 grptres=cpu=4,mem=1500M flags=DenyOnLimit gracetime=90
add qos high preempt=low preemptmode=cancel usagefactor=2 maxjobspu=3 description='a b|c'
add account sci description=science grptres=cpu=10 qos=low,normal defaultqos=low
add account phys parent=sci fairshare=7 maxwall=60 qos+=high
add user user1 account=phys,sci defaultaccount=sci adminlevel=operator maxjobs=2
add user user1 account=phys partition=primary maxjobs=9
add coordinator account=sci names=user1
add resource matlab server=flex count=10 type=license cluster=atf percentallowed=50
scontrol create reservation=now users=root nodes=node1 start=now duration=60 flags=maint
scontrol create reservation=daily users=user1 nodecnt=1 start=now+1day duration=60 flags=daily
"""
DISTURB = """
modify qos normal set maxwall=1 flags=NoReserve maxtrespu=cpu=1 gracetime=5 preempt=low
modify qos low set maxwall=-1 grptres=cpu=-1,node=1 flags=NoReserve gracetime=1
modify account phys set fairshare=parent maxjobs=4 qos=low
modify account sci set description=other
modify user user1 set defaultaccount=phys adminlevel=none
modify user user1 where account=phys set maxjobs=1 maxtres=cpu=2
delete coordinator account=sci names=user1
modify resource matlab server=flex set count=20
add user user1 account=root
add cluster other
scontrol update reservation=now users=user2 duration=120 flags=+flex nodes=node2
scontrol delete reservation=daily
"""
# Independent of what the catalog reads.
PICTURE = """
sacctmgr -nP show assoc | sort; sacctmgr -nP show qos | sort; sacctmgr -nP show user
sacctmgr -nP show account withcoord; sacctmgr -nP show cluster format=cluster
sacctmgr -nP show resource withclusters
scontrol show reservations | grep -oE '(ReservationName|EndTime|Users|Flags)=[^ ]*' | sort
"""


def administer(slurm, script):
    for line in script.strip().splitlines():
        slurm.run(line if line.startswith("scontrol") else f"sacctmgr -i {line}", user="root")


@pytest.mark.parametrize("series", ["24.11", "26.05"])
def test_changed_added_and_removed_records_come_back(series):
    with atf.Cluster.open(slurm=series, nodes=2) as slurm:
        catalog = slurm._engine.catalog

        def picture():
            return slurm.run(PICTURE, user="root").stdout

        def go_back(snapshot):
            for _ in range(2):
                catalog.undo(catalog.differences(snapshot, catalog.snapshot()))
            assert catalog.differences(snapshot, catalog.snapshot()) == []
            return picture()

        before_accounting = catalog.snapshot()
        slurm.accounting.accounts()
        empty = picture()
        administer(slurm, BUILD)
        built, snapshot = picture(), catalog.snapshot()
        assert catalog.snapshot().accounting is snapshot.accounting  # It was not listed again.
        administer(slurm, DISTURB)
        assert go_back(snapshot) == built
        assert go_back(before_accounting) == empty
        assert go_back(snapshot) == built


BOB = Key("association", "phys", "bob", "lab")


@pytest.mark.parametrize(
    ("difference", "command", "is_ours"),
    [
        (Difference(BOB, None, {}), "sacctmgr -i add user Bob account=phys", True),
        (Difference(BOB, None, {}), "sacctmgr -i add user bob account=chem", False),
        (Difference(BOB, None, {}), "sacctmgr -i add account phys", False),
        (Difference(BOB, None, {}), "sacctmgr show user bob; sacctmgr add qos x", False),
        (Difference(BOB, {}, None), "sacctmgr -i delete account phys", True),
        (Difference(BOB, {}, None), "sacctmgr -i delete user ann account=phys", False),
        (Difference(Key("qos", "fast"), None, {}), "sacctmgr -i add qos faster", False),
        (Difference(Key("qos", "fast"), None, {}), "sacctmgr -i add account a qos=fast", False),
        (Difference(Key("account", "a"), None, {}), "sacctmgr -i add account b parent=a", False),
        (Difference(Key("account", "a"), None, {}), "sacctmgr -i add user b account=a", False),
        (Difference(Key("account", "a"), None, {}), "sacctmgr -i add account name=b,a", True),
        (Difference(Key("reservation", "r"), None, {}), "scontrol create res=r nodes=all", True),
        (Difference(Key("reservation", "r"), None, {}), "scontrol show res r", False),
        (Difference(Key("reservation", "all"), None, {}), "scontrol create res=r nodes=all", False),
    ],
)
def test_a_record_is_ours_if_a_command_did_that_to_it(difference, command, is_ours):
    assert difference.split([command]) == ((difference, None) if is_ours else (None, difference))


def test_each_setting_has_its_own_author():
    now = {"MaxWall": "00:01:00", "GrpTRES": "cpu=2", "Priority": "9"}
    difference = Difference(Key("qos", "normal"), {}, now, tuple(now))
    ours, theirs = difference.split(["sacctmgr -i mod qos normal set maxwall=1 GrpCPUs=2"])
    assert str(ours) == "QOS normal has MaxWall=00:01:00, GrpTRES=cpu=2"
    assert str(theirs) == "QOS normal has Priority=9"
