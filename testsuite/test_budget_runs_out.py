"""An account's GrpTRESMins ends the job that spends the last of it, and holds back the next."""

import pytest

pytestmark = pytest.mark.slurm(nodes=1, accounting=True, clock=True)

BUDGET_MINUTES = 3 * 24 * 60


@pytest.fixture
def account(slurm):
    slurm.config.update(
        {
            "PriorityType": "priority/multifactor",
            "PriorityDecayHalfLife": 0,
            "PriorityUsageResetPeriod": "NONE",
            "PriorityCalcPeriod": 1,
            "AccountingStorageEnforce": "limits",
        }
    )
    name = slurm.accounting.add_account("grant", GrpTRESMins=f"node={BUDGET_MINUTES}")
    slurm.accounting.add_user(slurm.user, account=name)
    return name


def test_the_budget_ends_one_job_and_holds_the_next(slurm, account):
    slurm.jobs.submit("sleep 1d", account=account, time="2-0").wait_for("RUNNING")
    slurm.clock.advance(days=2)
    last = slurm.jobs.submit("sleep infinity", account=account, time="60:00:00").wait_for("RUNNING")

    slurm.clock.advance(days=5)

    assert last.state == "TIMEOUT"
    elapsed = slurm.accounting.wait_for(last, "TIMEOUT", fields=["ElapsedRaw"])["ElapsedRaw"]
    # Slurm books usage once a minute here, and checks limits twice a minute.
    assert int(elapsed) / 60 == pytest.approx(BUDGET_MINUTES - 24 * 60, abs=3)
    refused = slurm.jobs.submit("true", account=account, time=1)
    refused.wait_for("PENDING", reason="AssocGrpNodeMinutes")
