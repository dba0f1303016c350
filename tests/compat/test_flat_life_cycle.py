"""What happens around flat tests and modules, seen through whole pytest runs."""

from xml.etree import ElementTree

import pytest

from atf._runtimes import cache_dir

CACHE = cache_dir()


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("ATF_CACHE_DIR", str(CACHE))  # pytester moves HOME.

    def run(source, *options):
        pytester.makepyfile(test_module=source)
        return pytester.runpytest_subprocess("-ra", *options)

    return run


def test_jobs_are_cancelled_after_the_tests_own_fixtures(run, pytester):
    source = """
        import atf, pytest

        def queue():
            return atf.run_command_output("squeue -h -o %T").split()

        @pytest.fixture
        def watcher():
            yield
            assert queue() == ["PENDING"]

        def test_first(watcher):
            '''Leaves a job.'''
            atf.require_slurm_running()
            atf.run_command("sbatch --hold --wrap true", fatal=True)

        def test_second():
            assert queue() == []
    """
    run(source, "--junitxml=report.xml").assert_outcomes(passed=2)
    report = ElementTree.parse(pytester.path / "report.xml")
    [description] = report.findall(".//property[@name='description']")
    assert description.get("value") == "Leaves a job."


def test_a_fixtures_cluster_keeps_the_jobs_of_module_fixtures(run):
    source = """
        import atf, pytest

        @pytest.fixture(scope="module", autouse=True)
        def lasting(slurm):
            atf.require_slurm_running()
            return atf.submit_job_sbatch("--hold --wrap true")

        @pytest.mark.parametrize("_", range(2))
        def test_queue(lasting, _):
            assert atf.run_command_output("squeue -h -o %i") == f"{lasting}\\n"
            assert atf.submit_job_sbatch("--hold --wrap true")
    """
    run(source).assert_outcomes(passed=2)


def test_a_flat_job_ends_with_its_test_whoever_started_the_cluster(run):
    source = """
        import atf, pytest

        @pytest.mark.parametrize("stopped", [None, "slurmctld", "slurmd", None])
        def test_queue(slurm, stopped):
            assert atf.run_command_output("squeue -h") == ""
            job = atf.submit_job_sbatch("--wrap 'sleep infinity'", fatal=True)
            atf.wait_for_step(job, "batch", fatal=True)
            if stopped:
                slurm.daemons.stop(stopped)
    """
    run(source, "--atf-warp=10").assert_outcomes(passed=4)


def test_the_flat_clean_up_leaves_a_module_fixture_its_job(run):
    source = """
        import atf, pytest

        @pytest.fixture(scope="module", autouse=True)
        def started():
            atf.require_slurm_running()

        @pytest.fixture(scope="module")
        def lasting(slurm):
            return slurm.jobs.submit("true", hold=True)

        @pytest.mark.parametrize("_", range(2))
        def test_queue(lasting, _):
            assert atf.run_command_output("squeue -h -o %i") == f"{lasting}\\n"
            assert atf.submit_job_sbatch("--hold --wrap true")
            atf.run_command("sbatch --hold --wrap true", fatal=True)
    """
    run(source).assert_outcomes(passed=2)


def test_local_config_changes_nothing_and_cancels_only_recorded_jobs(run):
    source = """
        import atf, pytest

        @pytest.mark.parametrize("change", [
            lambda: atf.require_config_parameter("KillWait", 1, skip_message="My reason"),
            lambda: atf.require_config_parameter_includes("DebugFlags", "Steps"),
            lambda: atf.require_config_file("topology.yaml", "- a"),
            lambda: atf.set_config_parameter("KillWait", 1),
            lambda: atf.require_nodes(9),
            lambda: atf.require_auto_config("for fun"),
            lambda: atf.stop_slurmd("node1"),
            atf.restart_slurm,
        ])
        def test_skips(change):
            change()

        def test_submit():
            atf.require_config_parameter("SlurmUser", "slurm")
            atf.require_slurm_running()
            atf.submit_job_sbatch("-J recorded --hold --wrap true")
            atf.run_command("sbatch -J foreign --hold --wrap true")

        def test_queue():
            assert atf.run_command_output("squeue -h -o %j") == "foreign\\n"
    """
    result = run(source, "--local-config")
    result.assert_outcomes(passed=2, skipped=8)
    result.stdout.fnmatch_lines_random(["SKIP*My reason", "SKIP*for fun", "SKIP*9 node(s)*"])


def test_a_version_requirement_skips_at_import_unless_it_is_ignored(run):
    source = """
        import atf

        atf.require_version((99, 1), reason="Too old")

        def test_runs():
            pass

        def test_capabilities_still_count():
            atf.require_config_parameter("SwitchType", "switch/pigeon")
    """
    result = run(source)
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["SKIPPED*test_module.py*Too old"])
    run(source, "--atf-ignore-version").assert_outcomes(passed=1, skipped=1)


@pytest.mark.parametrize(("condition", "outcome"), [(True, "xfailed"), (False, "errors")])
@pytest.mark.thorough
def test_a_job_that_outlasts_the_module_fails_its_teardown(run, condition, outcome):
    source = f"""
        import functools, atf, pytest
        from atf._compat import lifecycle

        lifecycle.cancel_all = functools.partial(lifecycle.cancel_all, timeout=0.1)
        pytestmark = pytest.mark.xfail_teardown(
            reason="Known", known_fail_msg="Not all jobs", condition={condition}
        )

        def test_job():
            atf.make_bash_script("epilog", "sleep 99")
            atf.require_config_parameter("Epilog", atf.run_command_output("realpath epilog"))
            atf.require_slurm_running()
            atf.run_job("true", fatal=True)
    """
    result = run(source)
    result.assert_outcomes(passed=1, **{outcome: 1})
    result.stdout.fnmatch_lines(["XFAIL*Known" if condition else "Not all jobs were*cancelled*"])


def test_plain_setup_and_teardown_run_once_around_the_module(run, pytester):
    source = f"""
        import atf, os

        def note(text):
            with open({str(pytester.path / "calls")!r}, "a") as file:
                print(text, file=file)

        def setup():
            assert os.path.samefile(".", atf.module_tmp_path)
            note("setup")

        def teardown(): note("teardown")
        def test_first(): note("first")
        def test_second(): atf.log_die("no association")
    """
    result = run(source)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*Failed: no association"])
    assert (pytester.path / "calls").read_text().split() == ["setup", "first", "teardown"]
