"""Usage counts against an account's share, and fades by half in each half-life."""

from math import log

import pytest

pytestmark = pytest.mark.slurm(nodes=1, cpus=2, accounting=True, clock=True)

DAY = 86400
HALF_LIFE = 7 * DAY


@pytest.fixture(scope="module", autouse=True)
def fair_share(slurm):
    slurm.config.update(
        {
            "PriorityType": "priority/multifactor",
            "PriorityDecayHalfLife": "7-0",
            "PriorityWeightFairshare": 10_000,
            "AccountingStorageEnforce": "associations",
        }
    )
    for account in ("busy", "idle"):
        slurm.accounting.add_user(slurm.user, account=slurm.accounting.add_account(account))


def share(slurm, account, field):
    command = ["sshare", "-nP", "-U", "-u", slurm.user, "-A", account, "-o", field]
    return float(slurm.run(command, user=slurm.slurm_user).stdout)


def reported_seconds(slurm, account):
    command = ["sreport", "-nP", "-t", "seconds", "cluster", "AccountUtilizationByUser"]
    choice = [f"Accounts={account}", "Start=now-30days", "End=now+1days", "Format=Used"]
    return int(slurm.run([*command, *choice], user=slurm.slurm_user).stdout.split()[0])


def test_usage_is_booked_and_then_fades(slurm):
    job = slurm.jobs.submit(f"sleep {2 * DAY}", account="busy", ntasks=2).wait_for("RUNNING")
    cpus = int(job.record["NumCPUs"])

    slurm.clock.advance(days=2, minutes=10)

    assert job.state == "COMPLETED"
    # Each second of the job has been fading since it passed.
    booked = cpus * HALF_LIFE / log(2) * (1 - 0.5 ** (2 * DAY / HALF_LIFE))
    assert share(slurm, "busy", "RawUsage") == pytest.approx(booked, rel=0.02)
    assert share(slurm, "busy", "FairShare") < share(slurm, "idle", "FairShare")

    slurm.clock.advance(seconds=2 * HALF_LIFE)

    assert share(slurm, "busy", "RawUsage") == pytest.approx(booked / 4, rel=0.02)
    assert reported_seconds(slurm, "busy") == pytest.approx(cpus * 2 * DAY, rel=0.02)
