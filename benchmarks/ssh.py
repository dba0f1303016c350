"""One command over SSH, beside OpenSSH with ControlMaster.

python benchmarks/ssh.py SSH_CONFIG DESTINATION
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median
from time import perf_counter

from atf._clock import Clock
from atf._hosts.ssh import SshHost
from atf._wait import wait_until


def compare(ssh_config: Path, destination: str, rounds: int = 200) -> dict[str, float]:
    """The median seconds that ``/bin/true`` takes each way, on connections that are open.

    The two take turns, so that other load on the machine hits both alike.
    """
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(SshHost(destination, ssh_config=ssh_config)) as host,
    ):
        control = Path(directory, "control")
        ssh = ["ssh", "-F", str(ssh_config), "-o", "BatchMode=yes", "-S", str(control)]
        ways: dict[str, Callable[[], object]] = {
            "atf": lambda: host.run("/bin/true").check(),
            "openssh": lambda: subprocess.run(
                [*ssh, "-n", "--", destination, "/bin/true"], check=True
            ),
        }
        with subprocess.Popen([*ssh, "-M", "-N", "--", destination]) as master:
            try:
                wait_until(Clock(), control.exists, wanted="OpenSSH's master connection")
                samples = [[_seconds(way) for way in ways.values()] for _ in range(1 + rounds)]
            finally:
                master.terminate()
    return dict(zip(ways, map(median, zip(*samples[1:], strict=True)), strict=True))


def _seconds(action: Callable[[], object]) -> float:
    start = perf_counter()
    action()
    return perf_counter() - start


if __name__ == "__main__":
    for name, seconds in compare(Path(sys.argv[1]), sys.argv[2]).items():
        print(f"{name:8} {seconds * 1000:.1f} ms")
