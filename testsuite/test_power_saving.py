"""An idle node is powered down after SuspendTime, and powered up again for a job."""

import pytest
from scratch import scratch_directory

pytestmark = pytest.mark.slurm(nodes=1, clock=True)

HOUR = 3600
#: With -b, the new slurmd takes the old one's place and reports a fresh boot.
#: Slurm may ignore one in the very second of its request.
PROGRAMS = {
    "suspend": 'date +%s >>"$0.log"',
    "resume": 'date +%s >>"$0.log"; sleep 1; sudo slurmd -b -N "$1"',
}


@pytest.fixture
def calls(slurm):
    """Turns power saving on, and tells when each program was called."""
    where = {"host": "controller", "user": slurm.slurm_user}
    with scratch_directory(slurm, **where) as folder:
        for name, body in PROGRAMS.items():
            install = f"cat >{name}; chmod +x {name}; : >{name}.log"
            slurm.run(install, input=f"#!/bin/sh\n{body}\n", cwd=folder, **where)
        with slurm.scope():
            programs = {f"{name.title()}Program": f"{folder}/{name}" for name in PROGRAMS}
            slurm.config.update({**programs, "SuspendTime": 6 * HOUR})
            yield lambda name: [
                int(line) for line in slurm.run(f"cat {folder}/{name}.log", **where).stdout.split()
            ]


def test_a_node_sleeps_when_idle_and_wakes_for_work(slurm, calls):
    (node,) = slurm.nodes.names
    idle_since = int(slurm.jobs.submit("date +%s").wait_for("COMPLETED").output)

    slurm.clock.advance(days=1)

    assert "POWERED_DOWN" in slurm.nodes[node].flags
    assert calls("suspend") == [pytest.approx(idle_since + 6 * HOUR, abs=120)]
    assert calls("resume") == []

    due = slurm.clock.now().timestamp() + 12 * HOUR
    job = slurm.jobs.submit("date +%s", begin="now+12hours")
    slurm.clock.advance(hours=13)

    assert job.state == "COMPLETED"
    assert calls("resume") == [pytest.approx(due, abs=120)]
    assert int(job.output) >= calls("resume")[0]
    assert "POWERED_DOWN" not in slurm.nodes[node].flags
