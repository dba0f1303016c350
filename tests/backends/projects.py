"""A user's project, and the entries of its atf.yaml for each rig."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from rigs.containers import ENGINE
from rigs.ssh import put

from atf._backends.choice import open_backend
from atf._cluster.cluster import Cluster
from atf._cluster.engine import Engine

OWNED = {"backend": "container", "engine": ENGINE, "slurm": "24.11"}


def over_ssh(rig, **keys):
    entry = {"backend": "ssh", "login": "login", "ssh": {"config": str(rig.ssh_config)}}
    return entry | ({"shared_dir": str(rig.shared_dir)} if rig.shared_dir else {}) | keys


def in_compose(rig, **keys):
    entry = {"backend": "container", "engine": ENGINE, "project": rig.project}
    return entry | {"test_user": "atf"} | keys


class Project:
    """Its one cluster is called ``lab``."""

    def __init__(self, directory):
        self.directory = Path(directory)
        (self.directory / "pytest.ini").write_text("[pytest]\n")

    def define(self, entry):
        text = json.dumps({"version": 1, "clusters": {"lab": entry}})
        (self.directory / "atf.yaml").write_text(text)

    def open(self, entry, slurm=None):
        self.define(entry)
        return Cluster(Engine(open_backend("lab", slurm=slurm, directory=self.directory)))

    def add(self, *modules):
        for module in modules:
            shutil.copy(module, self.directory / f"test_{module.name.removeprefix('test_')}")

    def pytest(self, *options, env=None):
        """Run pytest, and return what it printed."""
        command = [sys.executable, "-m", "pytest", "-ra", "-p", "no:cacheprovider", *options]
        done = subprocess.run(
            command,
            cwd=self.directory,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        return done.stdout + done.stderr

    @contextmanager
    def doomed_run(self, entry, statements):
        """Another process, which runs ``statements`` on ``slurm`` and gets SIGKILL at the end."""
        self.define(entry)
        source = f"import atf\nslurm = atf.Cluster.open('lab')\n{statements}\nprint('ok'); input()"
        command, pipe = [sys.executable, "-uc", source], subprocess.PIPE
        with subprocess.Popen(command, cwd=self.directory, stdin=pipe, stdout=pipe) as run:
            try:
                assert run.stdout.readline() == b"ok\n"
                yield run
            finally:
                run.kill()


def let_login_host_reach_nodes(rig):
    """Give the user atf on the login host a key, and the other hosts' keys by their names."""
    hosts = "".join(
        f"{name} {(rig.directory / f'{name}.key.pub').read_text()}" for name in rig.addresses
    )
    rig.console(
        "login",
        put("/home/atf/.ssh/id_ed25519", rig.key.read_text(), 0o600, "atf")
        + put("/home/atf/.ssh/known_hosts", hosts, 0o644, "atf"),
    )


def sweep_dead(backend, **options):
    """Sweep as after a restore, when a dead run's changes no longer hold on to its files."""
    return backend.sweep(is_over=lambda owner, pinned: owner.is_dead(), **options)


def outcome(output):
    """pytest's last line, less its frame and the time."""
    lines = [line for line in output.strip().splitlines() if not line.startswith("slurm-atf: ")]
    return lines[-1].strip("= ").rpartition(" in ")[0]
