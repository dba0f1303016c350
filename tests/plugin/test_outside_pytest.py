"""The package in a plain Python."""

import subprocess
import sys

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


def test_under_pytest_a_star_brings_the_attributes_too(run):
    run("from atf import *\ndef test_it(): assert properties['slurm-user']").assert_outcomes(
        passed=1
    )
