"""``slurm.accounting`` against a real slurmdbd and MariaDB."""

import dataclasses
import json

import pytest

import atf
from atf._backends.base import Consent

pytestmark = pytest.mark.slurm(nodes=1, accounting=True)


def contents(accounting):
    return {
        "accounts": accounting.accounts(),
        "users": accounting.show("user", "User", "DefaultAccount"),
        "qos": accounting.qos(),
        "associations": accounting.show("association", "Account", "User", "QOS"),
    }


def test_limits_bind_the_very_next_job_and_are_deleted_despite_it(slurm):
    accounting = slurm.accounting
    before = contents(accounting)
    with slurm.scope():
        slurm.config.set("AccountingStorageEnforce", "limits,qos")
        qos = accounting.add_qos("One", max_jobs_per_user=1)
        parent = accounting.add_account("Science", Description="Two words")
        account = accounting.add_account("physics", parent=parent, GrpTRES={"cpu": 3})
        accounting.add_user(slurm.user, account, QOS=[qos, "normal"], DefaultQOS=qos)
        first, second = (slurm.jobs.submit("sleep infinity") for _ in range(2))
        first.wait_for("RUNNING")
        second.wait_for("PENDING", reason="QOSMaxJobsPerUserLimit")

        record = accounting.wait_for(first, "running")
        assert (record["Account"], record["QOS"], record["User"]) == ("physics", "one", slurm.user)
        assert accounting.show("account", "Description", name="science") == [
            {"Description": "two words"}
        ]
        assert accounting.show("association", "ParentName", "GrpTRES", account=account)[0] == {
            "ParentName": "science",
            "GrpTRES": "cpu=3",
        }
    assert contents(accounting) == before


def test_a_user_who_existed_keeps_associations_and_default(slurm, slurm_accounting):
    slurm_accounting.add_user("user1", slurm_accounting.add_account("old"))
    before = contents(slurm_accounting)
    with slurm.scope():
        new = slurm_accounting.add_account("new")
        slurm_accounting.add_user("user1", new, default_account=new)
        assert {"User": "user1", "DefaultAccount": "new"} in contents(slurm_accounting)["users"]
        with pytest.raises(atf.UsageError, match="AdminLevel could not be undone"):
            slurm_accounting.add_user("user1", "root", AdminLevel="Admin")
    assert contents(slurm_accounting) == before


@pytest.mark.parametrize(
    ("method", "arguments", "settings", "complaint"),
    [
        ("add_account", ["ROOT"], {}, "exists already"),
        ("add_qos", ["normal"], {}, "exists already"),
        ("add_user", ["root", "root"], {}, "exists already"),
        ("add_account", ["mine,root"], {}, "cannot name one account"),
        ("add_user", ["", "root"], {}, "cannot name one user"),
        ("add_qos", ["mine"], {"Na": "normal"}, "Na is no setting"),
        ("add_account", ["mine"], {"Description": "it's"}, "cannot hold a quote"),
        ("records", ["1,2"], {}, "is no job"),
        ("wait_for", [1, "DONE"], {}, "has no state 'DONE'"),
        ("show", ["qos"], {}, "Name the fields"),
    ],
)
def test_bad_requests_change_nothing(slurm, method, arguments, settings, complaint):
    with pytest.raises(atf.UsageError, match=complaint):
        getattr(slurm.accounting, method)(*arguments, **settings)
    assert not slurm._engine.undo.current.changes


def test_an_addition_that_slurm_refuses_leaves_nothing_to_undo(slurm):
    before = contents(slurm.accounting)
    with slurm.scope():
        with pytest.raises(atf.UsageError, match="nowhere"):
            slurm.accounting.add_user("user2", "nowhere")
        with pytest.raises(atf.UsageError, match="Nonsense"):
            slurm.accounting.add_qos("odd", Nonsense=1)
    assert contents(slurm.accounting) == before


def test_changes_are_plain_data_that_can_be_undone_twice(slurm):
    before = contents(slurm.accounting)
    slurm.accounting.add_user("user3", slurm.accounting.add_account("journalled"))
    stored = [
        (type(c), json.dumps(dataclasses.asdict(c))) for c in slurm._engine.undo.current.changes
    ]
    for kind, text in reversed(stored):
        slurm._engine.undo.handler_of(kind)([kind(**json.loads(text))])
    assert contents(slurm.accounting) == before


def test_a_read_only_cluster_can_only_be_read(slurm, monkeypatch):
    monkeypatch.setattr(slurm._engine.backend, "consent", Consent.READ_ONLY)
    with pytest.raises(atf.Unavailable, match="consent: modify"):
        slurm.accounting.add_account("mine")
    assert slurm.accounting.accounts() == ["root"]


def test_records_of_a_job_and_its_steps(slurm, slurm_accounting):
    job = slurm.jobs.submit("srun true; exit 3", job_name="a|b c")
    record = slurm_accounting.wait_for(job, fields=["NCPUS"])
    assert (record["State"], record["ExitCode"]) == ("FAILED", "3:0")
    assert (record["JobName"], record["NCPUS"]) == ("a|b c", "1")
    assert slurm_accounting.wait_for(job.id, "COMPLETED", step=0)["JobID"] == f"{job}.0"
    listed = [each["JobID"] for each in slurm_accounting.records(job)]
    assert listed == [f"{job}", f"{job}.batch", f"{job}.0"]
    with pytest.raises(atf.WaitError, match="it ended as FAILED"):
        slurm_accounting.wait_for(job, "COMPLETED")
    with pytest.raises(atf.WaitError, match="no record"):
        slurm_accounting.wait_for(999_999, timeout=0.1)
