"""Options whose value is a path."""

import pytest


@pytest.mark.parametrize("workers", [[], ["-n1"]])
def test_a_folder_after_an_option_does_not_hide_the_project(
    pytester, run, tmp_path_factory, workers
):
    pytester.makeini("[pytest]\npython_functions = check_*")
    pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--mine')")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "conftest.py").write_text("raise SystemExit('not a test folder')")
    result = run(
        f"""
        def check_options(pytestconfig):
            assert pytestconfig.getoption("mine") == "x"
            assert pytestconfig.getoption("atf_artifacts") == {str(elsewhere)!r}
        """,
        *("--atf-artifacts", elsewhere, "--mine=x", "-Werror", *workers),
    )
    result.assert_outcomes(passed=1)


def test_workers_agree_about_an_artifacts_folder_that_the_run_creates(pytester, run):
    result = run("def test_it(): pass", "--atf-artifacts", "new", "-n1")
    result.assert_outcomes(passed=1)
    assert (pytester.path / "new/run.json").exists()


def test_a_prefix_in_the_ini_file_is_relative_to_the_project(pytester, monkeypatch):
    pytester.makeini("[pytest]\natf_slurm = builds/rc")
    module = pytester.makepyfile(**{"deep/test_module": "def test_it(slurm): pass"})
    monkeypatch.chdir(module.parent)
    result = pytester.runpytest_subprocess()
    result.stderr.fnmatch_lines([f"*{pytester.path}/builds/rc is not a folder*"])
