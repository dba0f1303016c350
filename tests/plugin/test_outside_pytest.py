"""The package in a plain Python."""

import ast
import subprocess
import sys
from pathlib import Path

from atf import _api

LOOKING = """
import inspect, pydoc, atf
from atf import *

assert "run_command(" in pydoc.plain(pydoc.render_doc(atf))
assert dict(inspect.getmembers(atf))["Cluster"] is Cluster
assert not hasattr(atf, "properties")
try:
    run_command("true")
except UsageError as error:
    print(error)
"""


def test_it_can_be_looked_at(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", LOOKING], cwd=tmp_path, text=True)
    assert "need pytest" in output


def test_type_checkers_see_the_same_names():
    stub = ast.parse(Path(_api.__file__).with_name("__init__.pyi").read_text()).body
    imports = [node for node in stub if isinstance(node, ast.ImportFrom)]
    exported = {a.asname: node.module for node in imports for a in node.names if a.asname}
    assert exported == _api.CLASSES | _api.FLAT
    declared = [node.target.id for node in stub if isinstance(node, ast.AnnAssign)]
    assert sorted(declared) == sorted(_api.ATTRIBUTES)


def test_under_pytest_a_star_brings_the_attributes_too(run):
    run("from atf import *\ndef test_it(): assert properties['slurm-user']").assert_outcomes(
        passed=1
    )
