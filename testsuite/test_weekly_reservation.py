"""A weekly reservation keeps other jobs out each week, and only for its hours."""

import pytest

pytestmark = pytest.mark.slurm(nodes=1, clock=True)

HOUR, DAY = 3600, 86400


@pytest.fixture
def window(slurm):
    """When the node is first root's for four hours, as it then is every seven days."""
    name = slurm.reservations.create(
        nodes="ALL", users="root", start_time="now+1days", duration="4:00:00", flags="WEEKLY"
    )
    return name, slurm.clock.now().timestamp() + DAY


def test_it_comes_back_every_week(slurm, window):
    name, _ = window
    slurm.clock.advance(days=1, hours=2)
    for _ in range(3):
        assert slurm.reservations[name]["State"] == "ACTIVE"
        slurm.clock.advance(days=3)
        assert slurm.reservations[name]["State"] == "INACTIVE"
        slurm.clock.advance(days=4)


def test_a_job_that_would_reach_into_it_waits_for_its_end(slurm, window):
    _, start = window
    short, long = (
        slurm.jobs.submit("date +%s", begin="now+7days", time=limit) for limit in ("60", "2-0")
    )

    slurm.clock.advance(days=10)

    assert int(short.output) == pytest.approx(start + 6 * DAY, abs=120)
    # Slurm keeps the hour of the day when summer time begins or ends.
    late = int(long.output) - (start + 7 * DAY + 4 * HOUR)
    assert any(late == pytest.approx(shift, abs=120) for shift in (0, -HOUR, HOUR))
