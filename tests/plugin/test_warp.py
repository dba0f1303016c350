"""The warped clock. These tests compare clocks with each other, and none is a race."""

import re
import xml.etree.ElementTree as ET

import pytest

ONE_CLOCK = """
    import copy, datetime, pickle, sys, time
    from datetime import datetime as moment
    import atf

    def test_everything_reads_the_same_clock(slurm):
        epilog = slurm.hooks.record("Epilog", 'date +%s > /tmp/hook')
        start = time.time()
        time.sleep(30)
        assert time.time() - start >= 30
        assert time.time() - time.clock_gettime(time.CLOCK_REALTIME) > 10, "no warp"

        before = int(moment.now().timestamp())
        job = slurm.jobs.submit("sleep 5; date +%s", export="NONE")
        epilog.wait_for(job)
        job.wait_for("COMPLETED")
        readings = [
            job.output,
            atf.run_command_output(f"SLURM_TIME_FORMAT=%s squeue -h -t all -j {job.id} -o %e"),
            atf.run_command_output("env -i date +%s", user="root"),
            atf.run_command_output("cat /tmp/hook"),
            time.strftime("%s"),
        ]
        after = datetime.datetime.now(datetime.timezone.utc).timestamp()
        assert all(before + 4 <= int(reading) <= after for reading in readings), readings

    def test_time_outs_count_cluster_seconds():
        assert atf.run_command("sleep 20", timeout=5)["exit_code"] == 110
        assert atf.run_command("sleep 5", timeout=20)["duration"] >= 5

    def test_work_gets_real_time():
        # times(2) is not warped. Unlike a second of CPU time, its second is as long under load.
        spin = "import os\\nend = os.times().elapsed + 1\\nwhile os.times().elapsed < end: pass"
        atf.run_command(f"{sys.executable} -c '{spin}'", timeout=15, fatal=True)

    def test_dates_are_ordinary():
        now = moment.now()
        assert isinstance(now, datetime.date) and isinstance(now + datetime.timedelta(1), moment)
        assert pickle.loads(pickle.dumps(now)) == copy.deepcopy(now) == now
        assert moment.fromisoformat(now.isoformat()) == now
"""


@pytest.mark.parametrize("series", ["22.05", "24.11", "26.05"])
def test_the_whole_sandbox_shares_one_clock(run, series):
    run(ONE_CLOCK, "--atf-warp=20", "--atf-slurm", series).assert_outcomes(passed=4)


def test_reports_and_pytest_timeout_stay_real(pytester, run):
    source = """
        import time

        def test_it(slurm_nodes):
            time.sleep(300)
    """
    result = run(source, "--atf-warp=100", "--timeout=200", "--junitxml=report.xml")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["slurm-atf: *, warp 100"])
    case = ET.parse(pytester.path / "report.xml").find(".//testcase")
    assert float(case.get("time")) < result.duration
    assert case.find(".//property[@name='warp']").get("value") == "100"


def test_slurm_finds_no_fault_with_the_times_of_its_files(run):
    source = """
        import os, time

        def host_time():
            return os.fstat(os.memfd_create("now")).st_mtime

        def test_it(slurm):
            while time.time() - host_time() < 20:
                time.sleep(5)
            for _ in range(3):
                slurm.jobs.run("true")
                time.sleep(6)
            log = slurm.run("cat /var/log/slurm/slurmctld.log", user="root").stdout
            assert "clock of the file system" not in log

            # slurmd takes a step's socket for a stray one by its age.
            submitted = int(time.time())
            slurm.jobs.submit("echo up; sleep infinity").wait_for_output("up")
            find = "find /var/spool/slurm -type s -name 'node*' -printf '%Ts '"
            sockets = slurm.run(find, user="root")
            assert max(map(int, sockets.stdout.split())) >= submitted
    """
    run(source, "--atf-warp=50").assert_outcomes(passed=1)


def test_only_the_mark_gives_a_clock_to_advance(run):
    source = """
        def test_it(slurm):
            assert slurm.clock.now().tzinfo
            slurm.clock.advance(days=1)
    """
    result = run(source, "--atf-warp=10")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*UsageError*pytest.mark.slurm(clock=True)*"])


def test_endless_work_neither_stops_the_clock_nor_upsets_other_jobs(run):
    source = """
        import pytest

        @pytest.mark.slurm(nodes=2, clock=True)
        def test_it(slurm):
            spinning = slurm.jobs.submit("while :; do :; done", time=120).wait_for("RUNNING")
            other = slurm.jobs.submit("date +%s; sleep 30m; sleep 30m; date +%s")
            slurm.clock.advance(hours=3)
            assert spinning.state == "TIMEOUT"
            start, end = map(int, other.output.split())
            assert end - start == pytest.approx(3600, abs=120)
    """
    run(source).assert_outcomes(passed=1)


def test_realtime_opts_a_module_out(run):
    source = """
        import os, pytest, atf

        pytestmark = pytest.mark.realtime

        def test_it():
            assert not os.path.exists("/etc/ld.so.preload")
    """
    result = run(source, "--atf-warp=10")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["slurm-atf: *, warp 1"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--atf-warp=0"], "takes 1 to 100"),
        (["--atf-warp=fast"], "takes 1 to 100"),
        (["--atf-warp=nan"], "takes 1 to 100"),
        (["--atf-warp=10", "--atf-cluster=local"], "Only a sandbox"),
    ],
)
def test_refusals(run, options, message):
    result = run("def test_it(slurm): pass", *options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert re.search(message, result.stderr.str())
