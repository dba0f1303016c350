"""``slurm.reservations``."""

import pytest

import atf

pytestmark = pytest.mark.slurm(nodes=2)


def test_a_reservation_is_ours_by_default_and_goes_with_its_scope_and_jobs(slurm):
    with slurm.scope():
        name = slurm.reservations.create()
        fields = slurm.reservations[name]
        assert (fields["Users"], fields["NodeCnt"], fields["State"]) == ("atf", "1", "ACTIVE")
        slurm.jobs.submit("sleep 600", reservation=name).wait_for("RUNNING")
    assert slurm.reservations.names == []


def test_fields_are_scontrols(slurm):
    flags = ["MAINT", "IGNORE_JOBS"]
    slurm.reservations.create("later", nodes="node2", start_time="now+1hour", flags=flags)
    fields = slurm.reservations["later"]
    assert (fields["Nodes"], fields["State"]) == ("node2", "INACTIVE")
    assert set(flags) <= set(fields["Flags"].split(","))
    slurm.reservations.delete("later")
    assert "later" not in slurm.reservations


def test_a_name_that_is_taken_is_refused_and_its_reservation_stays(slurm):
    slurm.reservations.create("taken")
    with slurm.scope(), pytest.raises(atf.UsageError, match="exists"):
        slurm.reservations.create("taken")
    assert "taken" in slurm.reservations


def test_wrong_input(slurm):
    for name, fields in (("a,b", {}), ("", {}), ("a", {"reservation_name": "b"})):
        with pytest.raises(atf.UsageError):
            slurm.reservations.create(name, **fields)
    with pytest.raises(atf.UsageError, match="no node 'absent'"):
        slurm.reservations.create(nodes="absent")
    with pytest.raises(atf.UsageError, match="no reservation 'absent'"):
        slurm.reservations.delete("absent")
