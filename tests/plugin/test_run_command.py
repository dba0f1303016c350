"""``atf run`` in a checkout that still has a harness of its own."""

import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.thorough

ATF = Path(sys.executable).with_name("atf")
MODULE = """
import atf
import site_helper

def test_ours(pytestconfig, from_own_conftest):
    assert atf.__file__.endswith("__init__.py")
    assert atf.node_range_to_list("n[1-2]") == ["n1", "n2"]
    assert site_helper.ANSWER == from_own_conftest
    assert pytestconfig.getini("junit_family") == "xunit1"
"""
FILES = {
    "conftest.py": "raise RuntimeError('the harness was loaded')",
    "lib/atf.py": "raise RuntimeError('the library was loaded')",
    "lib/site_helper.py": "import atf\nANSWER = 42",
    "tox.ini": "[pytest]\njunit_family = xunit1",
    "tests/conftest.py": "import pytest\n@pytest.fixture\ndef from_own_conftest(): return 42",
    "tests/test_1_1.py": MODULE,
}


@pytest.fixture
def checkout(pytester):
    root = pytester.path / "my slurm"
    for name, text in FILES.items():
        file = root / "testsuite/python" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return root


@pytest.mark.parametrize(
    ("folder", "arguments"),
    [
        (".", ["testsuite/python/tests"]),
        (".", ["testsuite/python/tests", "-n", "2"]),
        (".", []),
        (".", ["--atf-artifacts", ".."]),
        ("..", ["my slurm/testsuite/python/tests/test_1_1.py::test_ours"]),
        ("testsuite/python", ["tests"]),
        ("testsuite/python", []),
        ("testsuite/python/tests", []),
        ("testsuite/python/lib", ["../tests", "-n", "1"]),
    ],
    ids=str,
)
def test_harness_stays_out_and_lib_is_importable(
    pytester, checkout, monkeypatch, folder, arguments
):
    monkeypatch.chdir(checkout / folder)
    monkeypatch.setattr("os.getcwd", lambda: str(pytester.path))  # pytester's PYTHONPATH
    pytester.run(ATF, "run", *arguments).assert_outcomes(passed=1)


def test_renamed_copy_of_the_suite(pytester, checkout):
    (checkout / "testsuite/python").rename(pytester.path / "qa")
    pytester.run(ATF, "run", "qa/tests").assert_outcomes(passed=1)


def test_plain_pytest_points_to_atf_run(pytester, checkout):
    result = pytester.runpytest(checkout / "testsuite/python/tests")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*conftest.py belongs to Slurm's own harness*", "*: atf run *"])


def test_plain_pytest_runs_other_tests_of_the_checkout(pytester, checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    (checkout / "test_mine.py").write_text("def test_mine(): pass")
    pytester.runpytest("test_mine.py").assert_outcomes(passed=1)
