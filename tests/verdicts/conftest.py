import subprocess
from textwrap import dedent

import pytest
from rigs.runs import ATF

from atf._report import storage


class Project:
    """A user's folder, in which `atf` is run."""

    def __init__(self, path):
        self.path = path
        self.artifacts = path / "atf-artifacts"
        self.write({"pytest.ini": "[pytest]"})

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(dedent(text))

    def record(self):
        return storage.read(self.artifacts)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture(scope="module")
def record_of(tmp_path_factory):
    """The build that a real pytest run records, by the name of each test or module."""

    def record_of(files, *options):
        project = Project(tmp_path_factory.mktemp("recorded"))
        project.write(files)
        command = [*ATF, "run", "--atf-artifacts=atf-artifacts", *options]
        subprocess.run(command, cwd=project.path, timeout=240, check=False)
        (build,) = project.record().builds
        return {case.id.rpartition("::")[2]: case for case in (*build.tests, *build.uncollected)}

    return record_of
