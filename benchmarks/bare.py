"""Floors: a row's work as a plain script, with no harness, in a sandbox that is already up."""

from __future__ import annotations

import sys
from contextlib import closing
from time import perf_counter

from atf._backends.sandbox.backend import SandboxBackend
from atf._backends.sandbox.machine import SCRATCH, Machine
from atf._runtimes import Runtime

_START = """
sudo mkdir -p /var/spool/slurm/slurmd.node0 /var/spool/slurm/tmp.node0
sudo -u slurm slurmctld -c -i
until scontrol ping >/dev/null; do :; done
sudo slurmd -N node0
until [ "$(sinfo -h -o %t)" = idle ]; do :; done
"""
_STOP = """
daemons=$(cat /run/slurm/slurmctld.pid /run/slurm/slurmd.node0.pid)
sudo kill $daemons
for pid in $daemons; do while [ -e /proc/$pid ]; do sleep 0.002; done; done
"""
_ONE_SRUN = f"""
import subprocess

def test_srun():
    subprocess.run(["bash", "-ec", {_START + "srun echo ran" + _STOP!r}], check=True)
"""
#: The launches that take most of the sample's time. pexpect sleeps as it lets go of each child.
_MANY_SRUNS = """
import pexpect

direct = "sudo -u slurm bash -lc 'srun -N1 -w node0 -Z sleep {}'"
commands = ["srun -N1 -w node0 true", direct.format(0.5), direct.format(0.25)]
children = {}
for _ in range(100):
    for command in commands:
        children[command] = pexpect.spawn(command)
    for child in children.values():
        child.expect(pexpect.EOF)
        assert child.wait() == 0
"""


def one_srun(runtime: Runtime) -> float:
    """The seconds of a pytest without plugins, whose test starts Slurm, runs srun and stops it."""
    with closing(SandboxBackend.launch(Machine(runtime))) as backend:
        backend.start_munge()
        backend.login.write(SCRATCH / "test_bare.py", _ONE_SRUN.encode())
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "test_bare.py"]
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return backend.login.run(command, cwd=SCRATCH, env=env).check().duration


def many_sruns(runtime: Runtime, warp: float) -> float:
    """The real seconds of a script that launches 300 tasks, three at a time, with that warp."""
    script = _START + '"$0" -c "$1"' + _STOP
    command = ["bash", "-ec", script, sys.executable, _MANY_SRUNS]
    with closing(SandboxBackend.launch(Machine(runtime, warp=warp))) as backend:
        backend.start_munge()
        start = perf_counter()
        backend.login.run(command, cwd=SCRATCH, timeout=None).check()
        return perf_counter() - start
