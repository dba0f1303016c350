import os
import shutil
import tempfile
from pathlib import Path

import pytest
from rigs.container_compose import ComposeRig
from rigs.container_systemd import SystemdRig
from rigs.ssh_slurm import SlurmRig

from backends.projects import Project


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    monkeypatch.delenv("ATF_CONFIG", raising=False)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def _running(rig_class, **options):
    """In a directory that every user may enter, which pytest's are not."""
    directory = Path(tempfile.mkdtemp(prefix="rig-"))
    os.chmod(directory, 0o755)
    try:
        with rig_class(directory, **options) as rig:
            yield rig
    finally:
        shutil.rmtree(directory)


@pytest.fixture(scope="package")
def site():
    """Hosts with sshd, each with its own copy of the config."""
    yield from _running(SlurmRig, config="copied")


@pytest.fixture(scope="package")
def bare_site():
    """Hosts with sshd that are configless and have no directory in common."""
    yield from _running(SlurmRig, config="configless", shared_dir=None)


@pytest.fixture(scope="package")
def compose():
    yield from _running(ComposeRig)


@pytest.fixture(scope="module")
def systemd_box():
    yield from _running(SystemdRig)
