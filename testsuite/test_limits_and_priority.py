"""Changes to the accounting database reach the jobs that are already queued."""

import pytest

pytestmark = pytest.mark.slurm(nodes=1, accounting=True)


@pytest.fixture(scope="module")
def account(slurm):
    slurm.config.update(
        {
            "AccountingStorageEnforce": "limits,qos",
            "PriorityType": "priority/multifactor",
            "PriorityWeightQOS": 1000,
        }
    )
    name = slurm.accounting.add_account("optics")
    slurm.accounting.add_user(slurm.user, name, QOS=["normal"])
    return name


def test_raising_a_limit_lets_the_waiting_job_start(slurm, account):
    slurm.accounting.modify_user(slurm.user, account, MaxJobs=1)
    slurm.jobs.submit("sleep infinity", account=account).wait_for("RUNNING")
    second = slurm.jobs.submit("true", account=account)
    second.wait_for("PENDING", reason="AssocMaxJobsLimit")

    slurm.accounting.modify_user(slurm.user, account, MaxJobs=2)

    second.wait_for("COMPLETED", timeout=120)


def test_the_priority_of_a_qos_counts_against_the_highest(slurm, account):
    slurm.accounting.add_qos("urgent", Priority=40)
    slurm.accounting.modify_qos("normal", Priority=10, MaxJobsPerUser=0)

    job = slurm.jobs.submit("true", account=account)

    assert job.priority_factors["qos"] == 250


def test_accounts_divide_the_cluster_by_their_shares(slurm, account):
    rival = slurm.accounting.add_account("acoustics", Fairshare=10)
    slurm.accounting.modify_account(account, Fairshare=30)

    def shares():
        return {s["Account"]: s for s in slurm.accounting.shares() if not s["User"]}

    assert (shares()[account]["RawShares"], shares()[rival]["RawShares"]) == ("30", "10")
    ratio = float(shares()[account]["NormShares"]) / float(shares()[rival]["NormShares"])
    assert ratio == pytest.approx(3, rel=0.01)


def test_a_cluster_gets_its_part_of_a_remote_licence(slurm, account):
    name = slurm.accounting.add_resource("cad", count=10, server="flex", allowed=40)

    slurm.jobs.submit("sleep infinity", account=account, licenses=f"{name}:3").wait_for("RUNNING")

    assert (slurm.licenses[name].total, slurm.licenses[name].free) == (4, 1)
