"""pytest behaves as usual although modules are imported and run in a sandbox."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from rigs.runs import ATF, PYTEST, eventually

pytestmark = pytest.mark.thorough

SELECTION = """
    import pytest, atf

    pytestmark = pytest.mark.slow

    @pytest.fixture(scope="module", params=["a", "b"])
    def variant(request):
        return request.param

    def test_one(variant): pass
    def test_two(variant): pass

    class TestGroup:
        @pytest.mark.realtime
        def test_three(self): pass
"""


def passed(result):
    return re.findall(r"::(\S+) PASSED", result.stdout.str())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), ["test_one[a]", "test_two[a]", "test_one[b]", "test_two[b]", "TestGroup::test_three"]),
        (("-k", "two and b"), ["test_two[b]"]),
        (("-m", "slow and realtime"), ["TestGroup::test_three"]),
        (("test_module.py::test_one",), ["test_one[a]", "test_one[b]"]),
    ],
)
def test_selection_and_order(run, options, expected):
    assert passed(run(SELECTION, "-v", *options)) == expected


def test_import_sees_the_sandbox(run):
    result = run(
        """
        import getpass, pwd, subprocess
        import atf

        SEEN = (getpass.getuser(), pwd.getpwnam("slurm").pw_name)
        CONFIG = open("/etc/slurm/slurm.conf").read()
        VERSION = subprocess.check_output(["sinfo", "-V"], text=True)

        def test_it():
            assert SEEN == ("atf", "slurm") and "node0" in CONFIG and "24.11" in VERSION
        """,
        "--atf-slurm=24.11",
    )
    result.assert_outcomes(passed=1)


def test_flat_use_through_a_helper_or_conftest(pytester):
    pytester.makeconftest(
        """
        import pytest, atf

        VERSION = atf.get_version()

        @pytest.fixture
        def user():
            return atf.run_command_output("id -un")
        """
    )
    pytester.makepyfile(
        helper="import atf\ndef host(): return atf.run_command_output('hostname')",
        test_a="def test_it(user): assert user == 'atf\\n'",
        test_b="from helper import host\ndef test_it(): assert host() == 'sandbox\\n'",
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=2)


def test_collection_errors_and_skips(pytester):
    pytester.makepyfile(
        test_broken="import atf\nraise RuntimeError('no good')",
        test_dying="import atf, os\nos._exit(7)",
        test_skipping="import atf, pytest\npytest.skip('not today', allow_module_level=True)",
        test_sound="import atf\ndef test_it(): pass",
    )
    result = pytester.runpytest_subprocess("--continue-on-collection-errors", "-ra")
    result.assert_outcomes(errors=2, skipped=1, passed=1)
    result.stdout.fnmatch_lines(["*RuntimeError: no good", "*exited 7 while importing*"])
    result.stdout.fnmatch_lines(["SKIPPED*test_skipping.py:2: not today"])


def test_marks_from_conftest_and_random_ids_reach_the_test(pytester, run):
    pytester.makeconftest(
        """
        import pytest

        def pytest_collection_modifyitems(items):
            items[0].add_marker(pytest.mark.skip(reason="by conftest"))
        """
    )
    result = run(
        """
        import uuid, pytest, atf

        @pytest.mark.parametrize("n, _", [(0, str(uuid.uuid4())), (1, str(uuid.uuid4()))])
        def test_it(n, _): assert n == 1
        """
    )
    result.assert_outcomes(skipped=1, passed=1)


def test_output_warnings_and_junit(pytester, run):
    result = run(
        """
        import warnings, atf

        def test_it(record_property):
            record_property("odd", lambda: None)
            warnings.warn("mind the gap")
            print("said inside")
            assert False
        """,
        "--junitxml=report.xml",
    )
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["said inside", "*UserWarning: mind the gap", "slurm-atf: Slurm *"])
    assert 'name="slurm_version"' in (pytester.path / "report.xml").read_text()


def test_without_capture_output_comes_in_order(run):
    source = "import atf\ndef test_a(): print('A')\ndef test_b(): print('B')"
    result = run(source, "-sv", "-o", "faulthandler_timeout=100")
    result.stdout.fnmatch_lines(["*test_a A", "PASSED", "*test_b B", "PASSED"], consecutive=True)


def test_exitfirst_tears_down_and_last_failed_reruns(run, pytester):
    source = """
        import pytest, atf

        @pytest.fixture(scope="module", autouse=True)
        def setup():
            yield
            print("torn down")

        def test_a(): pass
        def test_b(): assert False
        def test_c(): pass
    """
    result = run(source, "-xs")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*torn down"])
    pytester.runpytest_subprocess("--lf").assert_outcomes(failed=1)


def test_pytest_exit_keeps_its_status(run):
    assert run("import pytest, atf\ndef test_it(): pytest.exit('enough', 42)").ret == 42


def test_a_dying_test_fails_alone(run):
    result = run("import os, atf\ndef test_a(): os.abort()\ndef test_b(): pass")
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(["*killed by signal 6 during this test*"])


def test_pdb_works_on_the_live_cluster(pytester):
    pytester.makepyfile("def test_it(slurm): assert False")
    child = pytester.spawn_pytest("--pdb", expect_timeout=60)
    child.expect("Pdb")
    child.sendline("slurm.run('scontrol ping').stdout")
    child.expect("is UP")
    child.sendline("continue")
    child.expect("1 failed")
    assert child.wait() == 1


def test_in_process_runs_work(pytester):
    pytester.makepyfile("def test_it(slurm): assert slurm.run('srun id -un').stdout == 'atf\\n'")
    pytester.runpytest_inprocess().assert_outcomes(passed=1)


def test_backstop_yields_to_any_configured_timeout(run):
    source = "import atf\ndef test_it(request): print(request.node.get_closest_marker('timeout'))"
    run(source, "-s").stdout.fnmatch_lines(["*args=(1200,)*"])
    run(source, "-s", "--timeout=0").stdout.fnmatch_lines(["* None"])


def test_artifacts_hold_a_failed_tests_logs(pytester, run):
    run("def test_it(slurm): assert False\ndef test_fine(slurm): pass", "--atf-artifacts=out")
    (folder,) = (pytester.path / "out").glob("test_*")
    assert folder.name == "test_module.py_test_it"
    assert {"slurmctld.log", "slurmd.node1.log", "slurm.conf"} <= set(os.listdir(folder))


def test_keep_leaves_the_cluster_as_the_test_left_it(run):
    result = run(
        """
        def test_it(slurm):
            slurm.jobs.submit("sleep 600", job_name="evidence")
            assert False
        def test_next(slurm): pass
        """,
        "--atf-keep",
    )
    pid = int(re.search(r"atf shell --enter (\d+)", result.stdout.str())[1])
    try:
        result.assert_outcomes(failed=1, passed=1)
        command = [*ATF, "exec", "--enter", str(pid), "--", "squeue", "-ho", "%j %u"]
        assert subprocess.check_output(command, text=True) == "evidence atf\n"
    finally:
        os.kill(pid, signal.SIGTERM)
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))


def test_collect_file(pytester, run):
    run(SELECTION, "--collect-only", "--collect-file=modules.json")
    listing = json.loads((pytester.path / "modules.json").read_text())
    assert listing == [{"file": "test_module.py", "marks": ["realtime", "slow"]}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--atf-slurm=nonsense"], "*nonsense*"),
        (["-o", "atf_slurm=nonsense"], "*nonsense*"),
        (["--atf-cluster=nowhere"], "*nowhere*"),
        (["--auto-config", "--local-config"], "*not both*"),
    ],
)
def test_bad_options_are_reported_once(run, options, message):
    result = run("def test_a(slurm): pass\ndef test_b(slurm): pass", *options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can map ids without newuidmap")
def test_forbidden_namespaces_are_explained(pytester):
    pytester.makepyfile("import atf\ndef test_it(): pass")
    # The limit is set inside a user namespace of our own, once it has its ids.
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    command = ["unshare", "--user", "sh", "-c", 'echo; read _; exec "$@"', "sh"]
    command += ["sh", "-c", forbid, "sh", *PYTEST]
    with pytester.popen(command, stdin=subprocess.PIPE, text=True) as child:
        child.stdout.readline()
        for kind in ("uid", "gid"):
            Path(f"/proc/{child.pid}/{kind}_map").write_text("0 0 1000000")
        output, _ = child.communicate("\n")
    assert child.returncode == 3
    assert "user.max_user_namespaces is 0" in output


def test_each_live_log_starts_on_its_own_line(run):
    result = run(
        """
        import logging, atf, pytest

        @pytest.mark.parametrize("number", [1, 2])
        def test_logs(number):
            logging.warning("hello")
        """,
        "-olog_cli=true",
    )
    result.assert_outcomes(passed=2)
    result.stdout.no_fnmatch_line("*::test_logs* live log call *")


def test_a_property_of_the_suite_reaches_the_junit_file(pytester, run):
    source = """
        import atf

        def test_records(record_testsuite_property):
            record_testsuite_property("build", 7)
        """
    run(source, "--junitxml=report.xml").assert_outcomes(passed=1)
    assert '<property name="build" value="7"' in (pytester.path / "report.xml").read_text()
