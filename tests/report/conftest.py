import shutil
from pathlib import Path

import pytest
from backends.projects import Project

from atf._report import storage

SUITE = Path(__file__).with_name("suite")


class Recorded:
    """A finished run in a project, and what it left in ``out``."""

    def __init__(self, project, *options):
        self.project = project
        self.output = project.pytest("--atf-artifacts=out", *options)
        print(self.output)
        self.out = project.directory / "out"
        self.run = storage.read(self.out)
        (self.build,) = self.run.builds

    def case(self, name):
        (case,) = (c for c in (*self.build.tests, *self.build.uncollected) if c.id.endswith(name))
        return case

    def attempt(self, name):
        (attempt,) = self.case(name).attempts
        return attempt

    def text(self, name, file):
        return (self.out / self.attempt(name).evidence / file).read_text()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="package")
def failures(tmp_path_factory):
    """One run of the suite that fails in every way, under xdist."""
    project = Project(tmp_path_factory.mktemp("failures"))
    for module in SUITE.glob("*.py"):
        shutil.copy(module, project.directory / f"test_{module.name}")
    options = ("--atf-slurm=24.11", "--atf-warp=5", "--junitxml=junit.xml", "-n1")
    return Recorded(project, *options, "-ojunit_logging=all", "--continue-on-collection-errors")
