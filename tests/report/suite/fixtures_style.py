"""Tests that fail on purpose. The secrets are made of parts, as tracebacks quote the source."""

import os
import time

import pytest

PASSWORD = "hunter" + "2-of-db"
MARKUP = "</pre></script><img src=x onerror=alert(1)>"


def log(slurm, text):
    slurm.run(["tee", "-a", str(slurm.logs.path())], input=f"{text}\n", user="root")


@pytest.fixture
def breaks_in_setup(slurm):
    slurm.nodes.drain("node1", "drained in set-up")
    raise RuntimeError("set-up broke")


@pytest.fixture
def breaks_in_teardown(slurm):
    yield
    slurm.nodes.drain("node1", "drained in teardown")
    raise RuntimeError("teardown broke")


def test_earlier(slurm):
    log(slurm, "said by an earlier test")


@pytest.mark.ticket("SUP-7", fixed_in="22.05.1")
def test_body(slurm, breaks_in_teardown):
    with slurm.config.batch():
        slurm.config.set("KillWait", 7)
        prolog = slurm.hooks.record("Prolog")
    slurm.config.write("acct_gather.conf", f"# ProfileInfluxDBPass={PASSWORD}\n")
    log(slurm, f"error: cannot log in with {PASSWORD} {MARKUP}")
    print("printed", PASSWORD)
    with slurm.scope():
        script = f"printf 'from the job \\377\\n'; echo $API_TOKEN {PASSWORD}; sleep 600"
        job = slurm.jobs.submit(script, env={"API_TOKEN": "tok-" + "3141592"})
        job.wait_for_output("of-db")
        prolog.wait_for(job)
        assert job.state == "COMPLETED", f"{PASSWORD} \udcff"


def test_setup(breaks_in_setup):
    pass


def test_group(slurm, request):
    request.addfinalizer(lambda: 1 / 0)
    request.addfinalizer(lambda: {}["key"])


def test_under_a_fault(slurm):
    with slurm.faults.pause_daemon("slurmctld"):
        pytest.fail("while it is paused")


@pytest.mark.ticket(1, symptom="the bug")
def test_known(slurm):
    raise RuntimeError("the bug")


@pytest.mark.ticket(2)
def test_fixed_by_surprise(slurm):
    pass


def test_skipped(slurm):
    slurm.require(plugins=["no/such"])


@pytest.mark.timeout(0.2, func_only=True)
def test_too_slow(slurm):
    time.sleep(600)


def test_broken_collector(slurm, monkeypatch):
    monkeypatch.setattr("atf._cluster.recovery.evidence.gather.gather", None)
    raise RuntimeError("its own failure")


def test_dies(slurm):
    slurm.config.write("acct_gather.conf", f"# ProfileInfluxDBPass={PASSWORD}\n")
    log(slurm, f"last words of {PASSWORD}")
    print("dying with", PASSWORD, flush=True)
    os._exit(7)
