"""Runs of slurm-atf as a user starts them, in processes of their own."""

import json
import subprocess
import sys
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from atf._backends.base import Consent

#: In a PID namespace, a run is as far out of sight as one on another machine.
ELSEWHERE = ["unshare", "--pid", "--fork", "--kill-child"]


class Ended(NamedTuple):
    status: int
    output: str

    def __repr__(self):
        return f"exit {self.status}:\n{self.output}"


class Workstation:
    """A project whose atf.yaml has one entry for each level of consent, named after it."""

    def __init__(self, directory, site):
        self.directory = Path(directory)
        entry = {"backend": "ssh", "login": "login", "shared_dir": str(site.shared_dir)}
        entry["ssh"] = {"config": str(site.ssh_config)}
        clusters = {level.key: entry | {"consent": level.key} for level in Consent}
        del clusters["read-only"]["consent"]
        self.write("atf.yaml", json.dumps({"version": 1, "clusters": clusters}))
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, text):
        (self.directory / name).write_text(dedent(text))

    def atf(self, *arguments):
        return self.python("-m", "atf", *arguments)

    def pytest(self, cluster, source, *options):
        self.write("test_it.py", source)
        options = ["-ra", "-p", "no:cacheprovider", f"--atf-cluster={cluster}", *options]
        return self.python("-m", "pytest", *options)

    def python(self, *arguments):
        with self.start([sys.executable, *arguments]) as process:
            output = process.communicate()[0]
            return Ended(process.returncode, output)

    @contextmanager
    def start(self, command, **options):
        """The process gets SIGKILL when the block ends."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=self.directory, text=True, **pipes, **options) as child:
            try:
                yield child
            finally:
                child.kill()

    @contextmanager
    def script(self, cluster, statements, *, then="", elsewhere=False, lease=None):
        """A script that has run ``statements``. A line on its stdin makes it go on."""
        source = "import atf\nfrom atf._cluster.recovery import lock\n"
        source += f"lock.LOCK_LEASE = lock.JOBS_LEASE = {lease}\n" if lease else ""
        source += f"slurm = atf.Cluster.open({cluster!r})\n{dedent(statements)}\n"
        source += f"print('ready'); input()\n{dedent(then)}"
        with self.start([*ELSEWHERE * elsewhere, sys.executable, "-uc", source]) as process:
            said = list(takewhile("ready\n".__ne__, process.stdout))
            assert process.poll() is None and "Traceback" not in "".join(said), "".join(said)
            yield process

    def killed_after(self, cluster, statements, **options):
        with self.script(cluster, statements, **options):
            pass
