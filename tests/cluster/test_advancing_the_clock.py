"""``slurm.clock``. testsuite/ has limits, reservations, decay, budgets and power saving."""

import re
import time
from datetime import timedelta
from itertools import pairwise

import pytest

from atf import UsageError
from atf._cluster.features.clock.timers import seconds

pytestmark = [pytest.mark.thorough, pytest.mark.slurm(nodes=2, cpus=4, accounting=True, clock=True)]

HOUR, DAY = 3600, 86400
LATE = 120


def stamps(job):
    """The seconds from the first time that a job printed to each later one."""
    first, *later = map(int, re.findall(r"^\d{10}$", job.output, re.MULTILINE))
    return [each - first for each in later]


def test_everything_reads_the_advanced_time(slurm):
    before = slurm.clock.now()
    slurm.clock.advance(timedelta(days=3))
    after = slurm.clock.now()

    assert after.tzinfo and timedelta(days=3) <= after - before < timedelta(days=3, minutes=2)
    readings = [time.time(), slurm.run("date +%s").stdout, slurm.jobs.run("date +%s").stdout]
    assert [float(each) for each in readings] == [pytest.approx(after.timestamp(), abs=LATE)] * 3


def test_weeks_pass_without_a_complaint(slurm):
    job = slurm.jobs.submit("srun sleep infinity", nodes=2).wait_for("RUNNING")
    job.wait_for_step(0)
    slurm.clock.advance(minutes=1)  # A first state file is complained of until it is saved.
    marks = [slurm.logs.bookmark(daemon) for daemon in ("slurmctld", "slurmdbd")]
    marks += [slurm.logs.bookmark("slurmd", node=node) for node in slurm.nodes.names]

    slurm.clock.advance(weeks=3)

    assert job.run("hostname", overlap=True).ok
    assert [mark.findall(".*error.*") for mark in marks] == [[]] * len(marks)
    assert not [node for node in slurm.nodes if node.state == "DOWN" or node.flags]


def test_each_way_to_wait_ends_on_time(slurm):
    ways = [
        "sleep 1h",
        "timeout 1h sleep infinity",
        "read -t 3600 <> <(:)",
        "perl -e 'alarm 3600; 1 while sleep'",
        "for _ in {1..10}; do sleep 360; done",
        "srun --time=60 sleep infinity",
    ]
    jobs = [slurm.jobs.submit(f"date +%s; {way}; date +%s") for way in ways]

    slurm.clock.advance(days=1)

    assert [stamps(job) for job in jobs] == [[pytest.approx(HOUR, abs=LATE)]] * len(ways)


def test_a_queue_drains_in_order_and_each_job_knows_its_end(slurm):
    slurm.config.set("MinJobAge", 2)
    script = "date +%s; sleep 5h; exit $SLURM_ARRAY_TASK_ID"
    array = slurm.jobs.submit(script, array="0-2", nodes=2, exclusive=True, time="6:00:00")
    last = slurm.jobs.submit("date +%s", dependency=f"afterany:{array.id}")
    doomed = slurm.jobs.submit("true", nodes=2, exclusive=True, time=600, deadline="now+11hours")

    slurm.clock.advance(days=2)

    assert slurm.run("squeue -h -t all", user="root").stdout == ""
    assert [task.exit_code for task in array.tasks] == [0, 1, 2]
    assert (last.state, doomed.state) == ("COMPLETED", "DEADLINE")
    starts = [int(job.output.split()[0]) for job in (*array.tasks, last)]
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    assert gaps == [pytest.approx(5 * HOUR, abs=LATE)] * 3


def test_a_job_that_ignores_its_end_is_killed_after_killwait(slurm):
    stubborn = slurm.jobs.submit("trap '' TERM; date +%s; sleep infinity", time=60, nodes=2)
    stubborn.wait_for("RUNNING")
    follower = slurm.jobs.submit("date +%s", nodes=2, exclusive=True)

    slurm.clock.advance(days=1)

    assert stubborn.state == "TIMEOUT"
    waited = int(follower.output) - int(stubborn.output.split()[0])
    assert waited == pytest.approx(HOUR + 30, abs=LATE)


def test_a_job_knows_the_runs_that_nobody_watched(slurm):
    again = '[ "$SLURM_RESTART_COUNT" = 2 ] || { scontrol requeue $SLURM_JOB_ID; sleep 99; }'
    job = slurm.jobs.submit(f"sleep 2h; {again}", requeue=True)

    slurm.clock.advance(days=1)

    runs = [(attempt.state, len(attempt.nodes)) for attempt in job.attempts]
    assert runs == [("REQUEUED", 1), ("REQUEUED", 1), ("COMPLETED", 1)]


def test_preemption_keeps_its_exempt_time_and_its_grace(slurm):
    with slurm.config.batch():
        slurm.config.update({"PreemptType": "preempt/partition_prio", "PreemptMode": "CANCEL"})
        slurm.config.update({"PreemptExemptTime": "5:00:00", "SlurmdTimeout": 10})
        slurm.config.set_partition("primary", GraceTime=600)
        slurm.config.set_partition("high", Nodes="ALL", PriorityTier=9)
    whole = {"nodes": 2, "exclusive": True}
    low = slurm.jobs.submit("trap '' TERM; date +%s; sleep infinity", **whole).wait_for("RUNNING")
    high = slurm.jobs.submit("date +%s", partition="high", **whole)

    slurm.clock.advance(days=1)

    assert low.state == "PREEMPTED"
    waited = int(high.output) - int(low.output.split()[0])
    assert waited == pytest.approx(5 * HOUR + 600 + 30, abs=2 * LATE)


def test_gang_scheduling_takes_turns(slurm):
    with slurm.config.batch():
        slurm.config.update({"PreemptMode": "GANG", "SchedulerTimeSlice": HOUR // 2})
        slurm.config.set_partition("primary", OverSubscribe="FORCE:2")
    slurm.clock.advance(minutes=10)
    whole = {"nodelist": slurm.nodes.names[0], "cpus_per_task": 4, "mem": 1}
    first = slurm.jobs.submit("sleep infinity", **whole).wait_for("RUNNING")
    second = slurm.jobs.submit("sleep infinity", **whole).wait_for("SUSPENDED")

    slurm.clock.advance(hours=2)

    # A job that has filled a gap keeps the next slice: the turns end at 60, 90 and 120 minutes.
    run_times = [seconds(job.record["RunTime"]) for job in (first, second)]
    assert run_times == [pytest.approx(minutes * 60, abs=LATE) for minutes in (50 + 30, 30 + 10)]


def test_an_unused_reservation_is_purged_on_time(slurm):
    name = slurm.reservations.create(
        nodes="ALL",
        users="root",
        start_time="now+1hours",
        duration="2-0",
        flags="PURGE_COMP=1:00:00",
    )
    slurm.clock.advance(hours=2, seconds=-LATE)
    assert name in slurm.reservations
    slurm.clock.advance(seconds=2 * LATE)
    assert name not in slurm.reservations


def test_mail_about_a_time_limit_is_sent_on_time(slurm, tmp_path):
    slurm.hooks.install("MailProg", f"date +%s >>{tmp_path}/sent")
    job = slurm.jobs.submit("sleep infinity", time="10:00:00", mail_type="TIME_LIMIT_50")
    job.wait_for("RUNNING")
    start = slurm.clock.now().timestamp()

    slurm.clock.advance(days=1)

    sent = (tmp_path / "sent").read_text().split()
    assert [int(each) - start for each in sent] == [pytest.approx(5 * HOUR, abs=LATE)]


def test_usage_is_reset_at_midnight(slurm):
    slurm.config.update(
        {
            "PriorityType": "priority/multifactor",
            "PriorityDecayHalfLife": 0,
            "PriorityUsageResetPeriod": "DAILY",
        }
    )
    slurm.accounting.add_account("night")
    slurm.accounting.add_user(slurm.user, account="night")
    slurm.jobs.submit("sleep infinity", account="night").wait_for("RUNNING")
    now = slurm.clock.now()
    morning = (now + timedelta(days=2)).replace(hour=9, minute=0, second=0)

    slurm.clock.advance(morning - now)

    used = slurm.run("sshare -nP -A night -o RawUsage", user="root").stdout.split()[0]
    assert int(used) == pytest.approx(9 * HOUR, rel=0.02)


def test_a_dead_node_goes_down_when_it_would_have(slurm):
    node = slurm.nodes.names[0]
    slurm.daemons.stop("slurmd", nodes=node)
    stopped = slurm.clock.now().timestamp()

    slurm.clock.advance(days=1)

    down = slurm.run(f"SLURM_TIME_FORMAT=%s sinfo -h -n {node} -t down -O TimeStamp:20").stdout
    assert 0 < int(down) - stopped < 300 + 2 * 100 + LATE  # SlurmdTimeout, and two pings.


def test_time_passes_while_the_controller_is_down(slurm):
    job = slurm.jobs.submit("date +%s; sleep 2h; date +%s").wait_for("RUNNING")
    job.wait_for_output(r"\d+")
    slurm.daemons.stop("slurmctld")
    slurm.clock.advance(hours=1)
    slurm.daemons.start("slurmctld")
    slurm.clock.advance(hours=2)

    assert job.state == "COMPLETED"
    assert stamps(job) == [pytest.approx(2 * HOUR, abs=LATE)]


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((), {}, "Give a timedelta"),
        ((60,), {}, "Give a timedelta"),
        ((timedelta(1),), {"days": 1}, "Give a timedelta"),
        ((), {"months": 1}, "months=1"),
        ((), {"days": "1"}, "days='1'"),
        ((), {"days": float("nan")}, "days=nan"),
        ((), {"hours": -1}, "cannot go back"),
        ((), {"days": 40_000}, "times end in"),
    ],
)
def test_mistakes(slurm, arguments, keywords, message):
    with pytest.raises(UsageError, match=message):
        slurm.clock.advance(*arguments, **keywords)
