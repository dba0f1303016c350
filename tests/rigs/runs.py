"""Whole pytest runs as child processes, and what they leave behind."""

import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
ATF = [sys.executable, "-m", "atf"]


def eventually(probe, timeout=30):
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, f"{probe} stayed false for {timeout} s"
        time.sleep(0.02)
    return value


def members(pid_namespace):
    """The ids of all processes in a PID namespace, named as in /proc/self/ns/pid."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if os.readlink(f"/proc/{pid}/ns/pid") == pid_namespace:
                found.append(int(pid))
        except OSError:
            continue
    return found


class WatchedRun:
    """A command whose sandbox says where it is, by writing its PID namespace to `$BEACON`."""

    def __init__(self, command, directory):
        self.beacon = Path(directory, f"beacon-{uuid.uuid4().hex}")
        self.log = self.beacon.with_suffix(".log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=directory,
                env={**os.environ, "BEACON": str(self.beacon)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.log.read_text())

    def wait_until_up(self):
        name = eventually(lambda: self.beacon.exists() and self.beacon.read_text().strip())
        pid = members(name)[0]
        # Holding the namespace keeps its number from going to another run's sandbox.
        self._held = open(f"/proc/{pid}/ns/pid")  # noqa: SIM115
        self._namespace = name

    def survivors(self):
        return members(self._namespace)
