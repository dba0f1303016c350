"""`atf repro` and `atf new` as a user runs them."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from atf._cli import main
from atf._report import sources

GUIDE = (Path(__file__).parents[2] / "docs/how-to/ticket.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1]
BUILDS = ["--bad", "22.05", "--good", "24.11"]


def test_the_guides_example_and_its_bundle_elsewhere(project, tmp_path_factory, capfd):
    gated = "import helper\npytestmark = pytest.mark.slurm(version=helper.SINCE)\n"
    project.write({"it's/test_a.py": EXAMPLE + gated, "it's/helper.py": "SINCE = '>=24.11'"})
    elsewhere = tmp_path_factory.mktemp("else where")
    assert main(["repro", "it's", *BUILDS, "--bundle", str(elsewhere / "b.tar.gz")]) == 0
    printed = capfd.readouterr().out
    assert 'assert nodes, "The Epilog has no SLURM_JOB_NODELIST"' in printed
    assert "Verdict: REPRODUCED" in printed

    shutil.rmtree(project.path / "it's")
    subprocess.run(["tar", "-xf", "b.tar.gz"], cwd=elsewhere, check=True)
    versions = json.loads((elsewhere / "b/versions.json").read_text())
    assert [build["version"][:5] for build in versions["builds"]] == ["22.05", "24.11"]
    assert list(elsewhere.glob("b/evidence/**/slurm.conf"))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = ["sh", "b/run.sh", "--format=json", "--good", "26.05", "--atf-artifacts=out"]
    again = subprocess.check_output(command, cwd=elsewhere, env=os.environ | path, timeout=240)
    assert json.loads(again)["verdict"] == "reproduced"
    assert json.loads(again)["builds"][1]["name"] == "good build 26.05"


def test_a_table_says_which_of_several_builds_have_the_bug(project, capfd):
    project.write({"test_a.py": EXAMPLE})
    assert main(["repro", *(f"--atf-slurm={slurm}" for slurm in ("22.05", "24.11", "26.05"))]) == 0
    rows = re.findall(r"^(2\d\.\d\d) +\1\.\d+ +(\w+) *(\S*)$", capfd.readouterr().out, re.MULTILINE)
    test = "test_a.py::test_epilog_gets_the_node_list"
    assert rows == [("22.05", "yes", test), ("24.11", "no", ""), ("26.05", "no", "")]
    assert f"| `yes` | `{test}` |" in (project.artifacts / "verdict.md").read_text()


def test_an_open_ticket_has_bad_builds_only_and_its_bundle_keeps_them_all(project):
    project.write({"test_a.py": "def test_a(slurm): assert not slurm.version"})
    assert main(["repro", "--bad=22.05", "--bad=24.11", "--bundle=b"]) == 0
    assert project.record().verdict.result == "reproduced"
    assert "set -- --bad=22.05 --bad=24.11 " in (project.path / "b/run.sh").read_text()


def test_a_bundle_in_the_project_is_not_collected_with_it(project):
    project.write({"test_a.py": "def test_a(slurm): pass"})
    assert main(["repro", *BUILDS, "-k", "test_a", "--bundle=ticket", "--", "test_a.py"]) == 1
    assert "\n    -- " not in (project.path / "ticket/run.sh").read_text()
    assert (project.path / "ticket/suite/test_a.py").is_file()
    assert main(["gate"]) == 0
    assert [case.id for case in project.record().builds[0].cases] == ["test_a.py::test_a"]


def test_the_starter_runs_and_so_the_bug_is_absent(project):
    assert main(["new", "25958"]) == 0
    assert main(["repro", "test_ticket_25958.py", "--bisect", "--atf-slurm=24.11"]) == 0
    assert project.record().verdict.result == "bug absent"


def test_a_race_under_bisection(project, capfd):
    source = """
        def test_race():
            with open("runs", "a") as runs:
                runs.write("x")
                assert runs.tell() != 2
    """
    project.write({"test_a.py": source})
    assert main(["repro", "--bisect", "--repeat", "2"]) == 1
    assert "in 1 of 2 runs (50%)" in capfd.readouterr().out


def test_a_symptom_comes_back_from_a_worker_that_has_no_cluster(project):
    source = "import pytest\n@pytest.mark.ticket(1, symptom='GPU')\ndef test_a(): assert 0"
    project.write({"test_a.py": source})
    assert main(["repro", "--bisect", "-n1"]) == 125
    assert project.record().builds[0].tests[0].tickets[0].symptom == "GPU"


@pytest.mark.parametrize("option", ["--atf-slurm=./unbuilt", "--repeat=0", "--bad=22.05"])
def test_git_is_never_told_bad_by_mistake(project, option):
    assert main(["repro", "--bisect", option]) == 125


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Give --bad BUILD, or --atf-slurm"),
        (["--good=24.11"], "Give --bad BUILD too"),
        (["--bad=22.05", "--good=locl"], "Did you mean 'local'"),
        ([*BUILDS, "--atf-slurm=26.05"], "Leave out --atf-slurm"),
        (["--bad=sandbox", "--atf-slurm=22.05", "--atf-slurm=26.05"], "takes one value"),
        (["--bad=local", "--good=sandbox", "--atf-cluster=lab"], "Leave out --atf-cluster"),
        ([*BUILDS, "--expect=("], "not a regular expression"),
        ([*BUILDS, "--expect="], "would match every failure"),
        ([*BUILDS, "--bundle=pytest.ini"], "never overwritten"),
        ([*BUILDS, "--bundle=."], "never overwritten"),
    ],
    ids=str,
)
def test_wrong_usage(project, capfd, arguments, complaint):
    assert main(["repro", *arguments]) == 2
    assert complaint in capfd.readouterr().err


def test_what_a_bundle_takes_along(project):
    wanted = {
        "conftest.py": "pytest_plugins = ['plugins.site']",
        "plugins/site.py": "from . import more",
        "plugins/more.py": "",
        "a/test_a.py": "import atf, os, shared\nLUA = HERE / 'lua'\nopen('atf.yaml'), '.', '..'",
        "a/lua/switch.lua": "",
        "lib/shared.py": "",
    }
    others = ["a/test_b.py", "a/atf.yaml", "a/lua/jwt.key", "b/conftest.py", "lib/atf.py"]
    others += ["a/lua/jwks.json", "a/lua/host.keytab"]
    project.write(wanted | dict.fromkeys(others, ""))
    root = project.path
    assert sources.needed_by([root / "a/test_a.py"], root, [root / "lib"]) == {
        root / name for name in wanted
    }


def test_upstreams_harness_stays_out_of_a_bundle(project):
    names = ["conftest.py", "lib/atf.py", "lib/helper.py", "scripts/a.c"]
    project.write({f"testsuite/python/{name}": "" for name in names})
    suite = project.path / "testsuite/python"
    assert sources.of_checkout(suite) == {suite / name for name in names[2:]}


@pytest.mark.parametrize("ticket", ["007", "SLURM-12", '../a"""\\ {x}\nimport os'])
def test_any_ticket_makes_one_sound_module(project, ticket):
    assert main(["new", ticket]) == 0
    (file,) = project.path.glob("test_ticket_*.py")
    assignment = next(n for n in ast.parse(file.read_text()).body if isinstance(n, ast.Assign))
    assert assignment.value.value == ticket

    file.write_text("mine")
    assert main(["new", ticket]) == 2
    assert file.read_text() == "mine"
