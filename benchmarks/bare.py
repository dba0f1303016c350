"""Floors: a row's work as a plain script, with no harness, in a sandbox that is already up."""

from __future__ import annotations

import sys
from contextlib import closing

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
#: The launches that take most of the sample's time. {0} and {1} are their sleeps.
_MANY_SRUNS = """
for turn in $(seq 100); do
    srun -N1 -w node0 true &
    for seconds in {0} {1}; do sudo -u slurm srun -N1 -w node0 -Z sleep $seconds 2>/dev/null & done
    wait
done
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
    """The seconds of a shell that launches 300 tasks, three at a time, with shortened sleeps."""
    script = _START + _MANY_SRUNS.format(0.5 / warp, 0.25 / warp) + _STOP
    with closing(SandboxBackend.launch(Machine(runtime))) as backend:
        backend.start_munge()
        return backend.login.run(["bash", "-ec", script], cwd=SCRATCH, timeout=600).check().duration
