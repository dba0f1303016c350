"""A suite that does not use atf runs as if the plugin were not installed."""


def test_nothing_is_loaded_or_added(run):
    result = run(
        """
        import os, sys
        import pytest

        @pytest.mark.slurm("the suite's own mark")
        @pytest.mark.ticket(1)
        def test_plain(request):
            "import atf"
            assert request.fixturenames == ["request"]
            assert request.node.get_closest_marker("timeout") is None
            assert os.getcwd() == str(request.config.rootpath)
            loaded = {name.split(".")[1] for name in sys.modules if name.startswith("atf.")}
            assert loaded == {"_plugin", "_checkout", "_errors", "_providers"}
        """
    )
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("slurm-atf:*")


def test_a_suite_keeps_its_own_options_and_fixtures(pytester, run):
    pytester.makeconftest(
        """
        import pytest

        def pytest_addoption(parser):
            parser.addoption("--no-color", default="unset")

        @pytest.fixture
        def slurm():
            return "mine"
        """
    )
    result = run(
        """
        def test_own(request, slurm):
            assert (slurm, request.config.getoption("--no-color")) == ("mine", "x")
        """,
        "--no-color=x",
    )
    result.assert_outcomes(passed=1)


def test_classes_alone_need_no_sandbox(run):
    result = run(
        """
        import socket
        import atf

        def test_file(tmp_path):
            (tmp_path / "slurm.conf").write_text("KillWait=5")
            assert atf.ConfigFile(tmp_path / "slurm.conf").get("killwait") == "5"
            assert socket.gethostname() != "sandbox"
        """
    )
    result.assert_outcomes(passed=1)


def test_other_modules_of_a_mixed_suite_stay_on_the_host(pytester):
    pytester.makeconftest(
        """
        import pytest

        @pytest.fixture(scope="session")
        def shared(request):
            yield
            with open(request.config.rootpath / "teardowns", "a") as log:
                log.write("x")
        """
    )
    outside = "import socket\ndef test_it(shared): assert socket.gethostname() != 'sandbox'"
    inside = "import atf, socket\ndef test_it(shared): assert socket.gethostname() == 'sandbox'"
    pytester.makepyfile(**{"a/test_a": outside, "b/test_b": inside, "c/test_c": outside})
    pytester.runpytest_subprocess().assert_outcomes(passed=3)
    assert (pytester.path / "teardowns").read_text() == "x"


def test_our_modules_load_from_plain_byte_code(pytester):
    # As pytest does for an installed plugin, though not for an editable one.
    pytester.makepyfile(as_installed="import pytest; pytest.register_assert_rewrite('atf')")
    pytester.makepyfile("""
        import sys

        def test_it():
            assert hasattr(sys.modules["atf._plugin"], "@pytest_ar")
            assert not hasattr(sys.modules["atf._plugin.options"], "@pytest_ar")
    """)
    pytester.runpytest_subprocess("-p", "as_installed").assert_outcomes(passed=1)
