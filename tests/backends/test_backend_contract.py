"""One suite, run by pytest as a user would, on every kind of cluster."""

import shlex
import sys
from pathlib import Path

import pytest
from rigs.containers import sole_sweeper

from backends.projects import (
    OWNED,
    Project,
    in_compose,
    let_login_host_reach_nodes,
    outcome,
    over_ssh,
)

CONTRACT = Path(__file__).with_name("contract.py")
ALL_PASSED = f"{CONTRACT.read_text().count('def test_')} passed"
MISLEADING = {"SBATCH_PARTITION": "nowhere", "SINFO_FORMAT": "%Z", "SLURM_JOB_ID": "4242"}
TESTSUITE = Path(__file__).parents[2] / "testsuite"


def run_on(project, entry, *modules):
    project.define(entry)
    project.add(*modules)
    return project.pytest("--atf-cluster=lab", env=MISLEADING)


def test_sandbox(project):
    project.add(CONTRACT)
    output = project.pytest("--atf-slurm=24.11", env=MISLEADING)
    assert outcome(output) == ALL_PASSED, output


@pytest.mark.thorough
def test_local(site):
    (directory := site.shared_dir / "project").mkdir()
    project = Project(directory)
    project.define({"backend": "local", "consent": "modify", "shared_dir": str(site.shared_dir)})
    project.add(CONTRACT)
    let_login_host_reach_nodes(site)
    command = ["env", *map("=".join, MISLEADING.items()), sys.executable, "-m", "pytest", "-ra"]
    command += ["--atf-cluster=lab", "-p", "no:cacheprovider", str(directory)]
    done = site.console("login", shlex.join(command), user="atf", check=False, timeout=600)
    assert outcome(done.stdout) == ALL_PASSED, done.stdout + done.stderr


def test_ssh(project, site):
    output = run_on(project, over_ssh(site, consent="modify"), CONTRACT)
    assert outcome(output) == ALL_PASSED, output


@sole_sweeper()
@pytest.mark.thorough
def test_own_containers(project):
    output = run_on(project, OWNED, CONTRACT)
    assert outcome(output) == ALL_PASSED, output


@sole_sweeper()
@pytest.mark.thorough
def test_compose_project(project, compose):
    output = run_on(project, in_compose(compose, consent="modify"), CONTRACT)
    assert outcome(output) == ALL_PASSED, output
