"""``atf doctor``, and ``atf sweep`` on this machine."""

import os
import re
import signal
import subprocess
import sys

import pytest
from rigs.runs import ATF, PYTEST, eventually

import atf

pytestmark = pytest.mark.thorough

STOP_SLURMD = "p=$(pgrep -x slurmd); kill $p; tail -s .02 --pid=$p -f /dev/null"


def atf_here(*arguments, **environment):
    env = os.environ | environment
    return subprocess.run([*ATF, *arguments], env=env, capture_output=True, text=True, check=False)


def test_this_machine_is_checked_by_running_a_job():
    done = atf_here("doctor")
    assert done.returncode == 0, done.stdout
    assert re.search(r"ok +a new sandbox cluster ran a job on Slurm \d", done.stdout)


def test_a_machine_that_cannot_get_slurm_is_told_what_to_install(tmp_path):
    done = atf_here("doctor", "--atf-slurm=24.11", ATF_CACHE_DIR=str(tmp_path), PATH="/absent")
    assert done.returncode == 1, done.stderr
    assert "PROBLEM  bash is missing" in done.stdout
    assert "Install the package mmdebstrap" in done.stdout


def test_wrong_usage_exits_2():
    for words in (["--watch=0"], ["--watch=nan"], ["--atf-cluster=absent", "--watch=1"]):
        assert atf_here("doctor", *words).returncode == 2


def test_a_sweep_lists_a_kept_sandbox_and_leaves_it_up(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(slurm): assert False")
    command = [*PYTEST, "--atf-keep"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    pid = int(re.search(r"--enter (\d+)", run.stdout)[1])
    try:
        done = atf_here("sweep", "--atf-cluster=sandbox")
        assert (done.returncode, f"Sandbox {pid} was kept" in done.stdout) == (0, True)
        assert atf_here("exec", f"--enter={pid}", "--", "sinfo").returncode == 0
    finally:
        os.kill(pid, signal.SIGTERM)


def test_a_cluster_gets_remedies_and_is_healed_within_consent(here, own_site):
    site = own_site
    here.killed_after("modify", "slurm.reservations.create('left')")
    site.sh(STOP_SLURMD, "node1")
    site.sh("rm /dev/nvidia1", "node2")
    site.sh("scontrol update node=node2 state=drain reason='bad fan'")

    ended = here.atf("doctor", "--atf-cluster=modify")
    assert (ended.status, "PROBLEM  slurmd on node1 is down" in ended.output) == (1, True), ended
    assert "PROBLEM  a dead run has left reservation left" in ended.output
    assert "PROBLEM  /dev/nvidia1 is missing on node2" in ended.output
    assert "run `scontrol update NodeName=node2 State=RESUME`" in ended.output

    ended = here.atf("doctor", "--atf-cluster=modify", "--heal")
    assert (ended.status, "healed   slurmd on node1 is down" in ended.output) == (1, True), ended
    assert "2 problems found" in ended.output
    assert site.reason("node2") == "bad fan"

    assert here.atf("doctor", "--atf-cluster=disposable", "--heal").status == 0
    with atf.Cluster.open("read-only") as slurm:
        slurm.jobs.run("test -c /dev/nvidia1", nodes=2)
        assert slurm.reservations.names == ["upkeep"]


def test_a_cluster_out_of_reach_exits_3(here, own_site):
    own_site.sh("kill $(cat /run/sshd.pid)")
    assert here.atf("doctor", "--atf-cluster=modify").status == 3


def test_watching_keeps_healing_but_leaves_a_live_run_alone(here, site):
    def is_up():
        return site.sh("pgrep -x slurmd", "node1", check=False)

    def await_line(text):
        assert any(text in line for line in watcher.stdout)

    command = [
        sys.executable,
        "-m",
        "atf",
        "doctor",
        "--atf-cluster=modify",
        "--heal",
        "--watch=.2",
    ]
    with here.start(command) as watcher:
        await_line("No problem found")
        site.sh(STOP_SLURMD, "node1")
        await_line("healed   slurmd on node1 is down")
        with atf.Cluster.open("modify") as slurm:
            await_line("is locked by a script")
            slurm.daemons.stop("slurmd", "node1")
            logins = site.logins("login")
            eventually(lambda: site.logins("login") > logins + 2)
            assert not is_up()
        await_line("No problem found")
        watcher.terminate()
        assert watcher.wait() == 0
