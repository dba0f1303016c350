"""One command over SSH, beside OpenSSH with ControlMaster, to a host in a network namespace."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from atf._clock import Clock
from atf._errors import Unavailable
from atf._hosts.ssh import SshHost
from atf._wait import wait_until
from benchmarks.bench import Bench, Figure
from benchmarks.timing import medians
from tests.rigs.ssh import SshRig

_HOST = "login"


def ssh(_: Bench) -> Figure:
    if os.geteuid():
        raise Unavailable("Only root can make the host to connect to.")
    # Not the bench's directory, whose name may be too long for a socket's.
    with (
        tempfile.TemporaryDirectory() as folder,
        SshRig(folder, [_HOST]) as rig,  # type: ignore[no-untyped-call]
        rig.as_client(),
    ):
        ours, openssh = _compare(rig.ssh_config, Path(folder, "control"))
    return Figure(f"{ours * 1000:.1f} ms against {openssh * 1000:.1f} ms", ours <= openssh)


def _compare(ssh_config: Path, control: Path) -> list[float]:
    """The seconds that ``/bin/true`` takes each way, on connections that are open."""
    client = ["ssh", "-F", str(ssh_config), "-o", "BatchMode=yes", "-S", str(control)]
    with (
        closing(SshHost(_HOST, ssh_config=ssh_config)) as host,
        subprocess.Popen([*client, "-M", "-N", _HOST]) as master,
    ):
        ways: list[Callable[[], object]] = [
            lambda: host.run("/bin/true").check(),
            lambda: subprocess.run([*client, "-n", _HOST, "/bin/true"], check=True),
        ]
        try:
            wait_until(Clock(), control.exists, wanted="OpenSSH's master connection")
            return medians(ways, rounds=200)
        finally:
            master.kill()  # OpenSSH may miss a SIGTERM that comes as a session closes.
