"""A daemon's crash fails the test also where nobody can be asked for its exit status."""

import re

import pytest
from rigs.containers import ENGINE, sole_sweeper

from backends.projects import OWNED, outcome, over_ssh

HELPERS = """
import time

def end(slurm, signal, node, program="slurmd"):
    (pid,) = slurm.daemons.pids(program, node)
    gone = f"while grep -qs '^State:.[^Z]' /proc/{pid}/status; do sleep .05; done"
    command = f"ulimit -c 0; prlimit --core=0 -p {pid}; kill -{signal} {pid}; {gone}"
    slurm.run(command, user="root", host=node or "controller", check=False)
"""


def failed(output):
    return re.findall(r"^(?:FAILED|ERROR) \S+::(\w+)", output, re.MULTILINE)


def run(project, entry, source):
    project.define(entry)
    (project.directory / "test_it.py").write_text(HELPERS + source)
    return project.pytest("--atf-cluster=lab")


def test_over_ssh(project, site):
    source = """
def test_crash(slurm): end(slurm, "SEGV", "node1")
def test_next_is_not_blamed(slurm): slurm.jobs.run("true", nodes=2)
def test_crash_before_a_restart(slurm):
    end(slurm, "ABRT", "node2")
    slurm.daemons.restart("slurmd")
def test_own_kill(slurm): end(slurm, "KILL", "node1")
def test_own_reconfigure(slurm):
    slurm.run("scontrol reconfigure", user="root")
    slurm.jobs.run("true", nodes=2)
def test_declared(slurm):
    with slurm.daemons.expect_crash("slurmd", "node1"):
        end(slurm, "SEGV", "node1")
"""
    output = run(project, over_ssh(site, consent="modify"), source)
    assert failed(output) == ["test_crash", "test_crash_before_a_restart"], output
    assert outcome(output) == "2 failed, 4 passed"
    assert "slurmd on node1 crashed" in output


@pytest.mark.parametrize(("signal", "expected"), [("SEGV", "1 failed"), ("TERM", "1 passed")])
@pytest.mark.thorough
def test_a_read_only_run_tells_a_crash_from_an_administrators_restart(
    project, site, signal, expected
):
    pid = site.root("node2").parent.name
    source = f"""
import subprocess
def test_it(slurm):
    enter = ["nsenter", "--target={pid}", "--all"]
    script = "p=$(cat /run/slurm/slurmd.pid); prlimit --core=0 -p $p; kill -{signal} $p"
    script += "; tail -s .05 --pid=$p -f /dev/null; sleep .6; slurmd"
    subprocess.run([*enter, "bash", "-ec", script], check=True)
"""
    output = run(project, over_ssh(site), source)
    site.wait_until_idle()
    assert outcome(output) == expected, output


@pytest.mark.thorough
def test_in_containers(project):
    source = """
def test_crash(slurm): end(slurm, "SEGV", "node1")
def test_next_is_not_blamed(slurm): slurm.jobs.run("true")
"""
    with sole_sweeper():
        output = run(project, OWNED, source)
    assert failed(output) == ["test_crash"], output
    assert "slurmd on node1 crashed" in output


@pytest.mark.skipif("podman" not in ENGINE[0], reason="needs podman's --systemd")
@pytest.mark.thorough
def test_under_systemd_which_restarts_it(project, systemd_box):
    source = """
def test_crash(slurm):
    log = slurm.logs.bookmark("slurmd", "box")
    end(slurm, "SEGV", "box")
    log.wait_for("slurmd started on")
    slurm.daemons.reconfigure()
    slurm.daemons.restart("slurmd")
def test_own_restart(slurm): slurm.run("systemctl restart slurmd", user="root")
"""
    entry = {"backend": "container", "engine": ENGINE, "containers": [systemd_box.name]}
    entry |= {"consent": "disposable", "test_user": "atf", "shared_dir": False}
    with sole_sweeper():
        output = run(project, entry, source)
    assert failed(output) == ["test_crash"], output
    assert "slurmd on box crashed" in output
