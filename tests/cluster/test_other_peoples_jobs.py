"""Under `consent: modify`, beside jobs of the test user's own that the run did not submit."""

import pytest

import atf
from atf._backends.base import Consent

pytestmark = pytest.mark.slurm(nodes=2, accounting=True)

HARM = r"would harm job \d+ of atf, which this run did not submit.*consent: disposable"


@pytest.fixture
def outside(slurm):
    """Runs a command that the run knows nothing of."""
    yield (
        lambda text, user=None: (
            slurm._engine.backend.login.run(text, user=user, cwd="/").check().stdout
        )
    )
    slurm._engine.registry.cancel([job.id for job in slurm._engine.registry.others()])


@pytest.fixture
def modify(slurm, outside, monkeypatch):
    """Lowers the consent when it is called."""
    with monkeypatch.context() as patch:
        yield lambda: patch.setattr(slurm._engine.backend, "consent", Consent.MODIFY)


def test_a_node_goes_down_only_under_our_own_jobs(slurm, outside, modify):
    outside("salloc --no-shell -w node1")
    ours = slurm.jobs.allocate(nodelist=slurm.nodes["node2"], user="root").wait_for("RUNNING")
    modify()
    with pytest.raises(atf.Unavailable, match=HARM):
        slurm.nodes.down("node[1-2]", "test")
    assert [node.reason for node in slurm.nodes] == [None, None]
    slurm.nodes.drain("node1", "test")
    slurm.nodes.down("node2", "test")
    ours.wait_for("NODE_FAIL")


def test_the_undo_of_a_resume_ends_nobodys_job(slurm, outside, modify):
    modify()
    slurm.nodes.down("node1", "test")
    with slurm.scope():
        slurm.nodes.resume("node1")
        outside("salloc --no-shell -w node1")
    assert [job.state for job in slurm._engine.registry.others()] == ["RUNNING"]
    assert "DRAIN" in slurm.nodes["node1"].flags


@pytest.mark.slurm(nodes=2, accounting=True, version=">=23.02")
def test_what_an_administrator_did_to_a_node_is_kept(slurm, outside, modify):
    outside("scontrol update node=node1 state=down reason=fan", "root")
    outside("scontrol update node=node2 state=drain reason=dimm resumeafter=9000", "root")
    modify()
    with pytest.raises(atf.Unavailable, match="node1, which we did not set DOWN"):
        slurm.nodes.resume("node1")
    with pytest.raises(atf.Unavailable, match="would lose its ResumeAfter"):
        slurm.nodes.drain("node2", "test")
    assert [node.reason for node in slurm.nodes] == ["fan", "dimm"], list(slurm.nodes)
    outside("scontrol update node=node[1-2] state=resume", "root")


def test_only_the_runs_own_jobs_are_cancelled(slurm, outside, modify):
    personal = int(outside("sbatch --parsable -H --wrap true"))
    modify()
    raw = slurm.jobs.get(slurm.run("sbatch --parsable -H --wrap true").stdout)
    with pytest.raises(pytest.skip.Exception, match=HARM):
        atf.cancel_jobs([raw.id, personal])
    assert raw.state == "PENDING"
    assert atf.cancel_all_jobs()
    assert (raw.state, slurm.jobs.get(personal).state) == ("CANCELLED", "PENDING")


def test_accounting_takes_in_and_preempts_nobodys_job(slurm, outside, modify):
    outside("sbatch -H --wrap true")
    modify()
    account, low = slurm.accounting.add_account("lab"), slurm.accounting.add_qos("low")
    slurm.accounting.add_qos("high", preempt=low)
    slurm.accounting.add_user("nobody", account)
    with pytest.raises(atf.Unavailable, match=HARM):
        slurm.accounting.add_user(slurm.user, account)
    with pytest.raises(atf.Unavailable, match="preempts the site's QOS normal"):
        slurm.accounting.add_qos("higher", preempt=[low, "normal"])


def test_a_reservation_neither_attracts_nor_drops_their_jobs(slurm, outside, modify):
    modify()
    kept = pytest.raises(atf.EnvironmentFailure, match=r"Kept reservation ours, which job \d+")
    with kept, slurm.scope():
        slurm.reservations.create("ours", nodes=slurm.nodes["node1"])
        outside("salloc --no-shell --reservation=ours -t 5")
        with pytest.raises(atf.Unavailable, match=HARM):
            slurm.reservations.create(flags=["IGNORE_JOBS", "magnetic"])
        with pytest.raises(atf.Unavailable, match=HARM):
            slurm.reservations.delete("ours")
    [job] = slurm._engine.registry.others()
    assert (job.state, job.reservations) == ("RUNNING", ["ours"])
    slurm._engine.registry.cancel([job.id])
    outside("scontrol delete reservation=ours", "root")
