import shutil
from pathlib import Path

import pytest

OBSERVATORY = Path(__file__).parents[2] / "testsuite/sites/observatory"
SMALLEST = """\
ClusterName=lab
SlurmctldHost=head
NodeName=n[1-2]
PartitionName=all Nodes=ALL Default=YES
"""


class Folder:
    """A site's folder. A name without a slash is beside slurm.conf."""

    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        return str(self.path)

    def __getitem__(self, name):
        is_config = "/" not in name and name != "sacctmgr-dump.cfg"
        return self.path / ("etc/slurm" if is_config else "") / name

    def __setitem__(self, name, text):
        self[name].parent.mkdir(parents=True, exist_ok=True)
        self[name].write_bytes(text.encode())
        self[name].chmod(0o755 if text.startswith("#!") else 0o644)

    def append(self, name, text):
        self[name] = self[name].read_text() + text

    def replace(self, name, old, new):
        assert old in self[name].read_text()
        self[name] = self[name].read_text().replace(old, new)


@pytest.fixture
def lab(tmp_path):
    """The smallest site, in four lines."""
    folder = Folder(tmp_path / "lab")
    folder["slurm.conf"] = SMALLEST
    return folder


@pytest.fixture
def observatory(tmp_path):
    return Folder(Path(shutil.copytree(OBSERVATORY, tmp_path / "observatory")))
