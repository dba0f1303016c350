"""The check after each test, in a sandbox and over SSH."""

import re

import pytest

from atf._runtimes import cache_dir

CACHE = cache_dir()

#: Each kind of harm, done behind the fixtures' backs, and then a test that needs it gone.
HARMFUL = """
    import pytest

    pytestmark = pytest.mark.slurm(nodes=2, gres="gpu:2")

    def slurmd(slurm):
        return slurm.daemons.pids("slurmd", "node1")[0]

    def gpu(slurm):
        return slurm.config.text("gres.conf").split("File=")[1].split("[")[0] + "1"

    UNTIL_FROZEN = "until grep -q '^State:.T' /proc/$p/status; do sleep .02; done"
    HARM = {
        "drain": lambda slurm: "scontrol update NodeName=node2 State=DRAIN Reason=oops",
        "kill": lambda slurm: f"p={slurmd(slurm)}; kill $p; tail -s .02 --pid=$p -f /dev/null",
        "freeze": lambda slurm: f"p={slurmd(slurm)}; kill -STOP $p; {UNTIL_FROZEN}",
        "edit": lambda slurm: f"echo Bogus=1 >>{slurm._engine.backend.config_dir}/slurm.conf",
        "device": lambda slurm: f"umount {gpu(slurm)}; rm {gpu(slurm)}",
    }

    @pytest.fixture(scope="module", autouse=True)
    def set_up_by_the_module(slurm):
        return slurm.run("sbatch --parsable --hold -o /dev/null --wrap true").stdout.strip()

    @pytest.mark.parametrize("harm", HARM)
    def test_harm(slurm, harm):
        slurm.run(HARM[harm](slurm), user="root", host="node1")

    def test_job(slurm):
        slurm.run("sbatch -o /dev/null --wrap 'sleep 600'")

    def test_innocent(slurm, set_up_by_the_module):
        assert slurm.run("squeue --me -ho %i").stdout.split() == [set_up_by_the_module]
        slurm.jobs.run(["test", "-c", gpu(slurm)], nodes=2, gres="gpu:2", timeout=30)
"""
HEALED = {
    "test_harm[drain]": r"node2 is IDLE\+DRAIN, reason 'oops'",
    "test_harm[kill]": "slurmd on node1 is down",
    "test_harm[freeze]": "slurmd on node1 is frozen",
    "test_harm[edit]": r"\S+/slurm.conf has changed on .*",
    "test_harm[device]": r"/dev/\w+1 is missing on .*",
    "test_job": r"job \d+ is still queued or running",
}
FLAT = """
    import atf

    def test_first():
        atf.require_slurm_running()
        atf.run_command("scontrol update NodeName=ALL State=DRAIN Reason=carried", user="root")

    def test_second():
        assert "carried" in atf.run_command_output("sinfo -R")
"""


def assert_each_culprit_is_named(output):
    found = dict(re.findall(r"slurm-atf: healed after \w+.py::(\S+): (.*)", output))
    assert found.keys() == HEALED.keys(), output
    for test, drift in HEALED.items():
        assert re.fullmatch(drift, found[test])


@pytest.fixture
def in_sandbox(pytester, monkeypatch):
    monkeypatch.setenv("ATF_CACHE_DIR", str(CACHE))  # pytester moves HOME.

    def run(source):
        pytester.makepyfile(test_it=source)
        return pytester.runpytest_subprocess()

    return run


def test_a_sandbox_is_healed_after_each_test(in_sandbox):
    result = in_sandbox(HARMFUL)
    result.assert_outcomes(passed=7)
    assert_each_culprit_is_named(result.stdout.str())


def test_a_real_cluster_is_healed_after_each_test_and_module(here, own_site):
    ended = here.pytest("modify", HARMFUL)
    assert "7 passed" in ended.output, ended
    assert_each_culprit_is_named(ended.output)
    assert re.search(r"healed after test_it.py: job \d+ is still queued", ended.output)
    assert "the changed slurm.conf is kept as /var/tmp/" in ended.output
    assert (own_site.jobs(), own_site.jobs("guest")) == ([], ["1"])


def test_an_epilog_that_outlasts_its_test_counts_against_that_test(in_sandbox):
    result = in_sandbox("""
        import pytest

        @pytest.fixture(scope="module", autouse=True)
        def slow_and_failing(slurm):
            slurm.hooks.install("Epilog", "sleep 1; exit 1")

        def test_culprit(slurm):
            slurm.run("srun true")

        def test_innocent(slurm):
            assert slurm.run("sinfo -ho %T").stdout == "idle\\n"
    """)
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*healed after test_it.py::test_culprit: node1*Epilog error*"])


def test_what_is_changed_on_purpose_is_no_drift(in_sandbox):
    result = in_sandbox("""
        import pytest

        @pytest.fixture(scope="class")
        def maintenance(slurm):
            slurm.config.set("KillWait", 3)
            slurm.nodes.drain("node1", "for the class")
            slurm.daemons.stop("slurmd")
            return slurm.jobs.submit("true")

        class TestIt:
            def test_late_request(self, slurm, request):
                request.getfixturevalue("maintenance")

            def test_it_lasts(self, slurm, maintenance):
                assert maintenance.state == "PENDING"
                assert not slurm.daemons.is_running("slurmd")

        def test_more_nodes(slurm):
            slurm.require(nodes=2)
            slurm.run("srun -N2 true")
    """)
    result.assert_outcomes(passed=3)
    result.stdout.no_fnmatch_line("*healed*")


def test_a_flat_module_carries_its_state_and_gets_one_line(in_sandbox):
    result = in_sandbox(FLAT)
    result.assert_outcomes(passed=2)
    (line,) = [line for line in result.outlines if "carried" in line]
    assert re.search(r"test_it.py carried state .* reason 'carried' \(since test_first\)", line)


def test_a_failure_is_explained_by_what_was_carried_between_two_looks(in_sandbox):
    result = in_sandbox("""
        import atf, pytest

        @pytest.mark.parametrize("change", ["Comment=a", "Comment=b", "State=DRAIN Reason=third"])
        def test_change(change):
            atf.require_slurm_running()
            atf.run_command(f"scontrol update NodeName=ALL {change}", user="root", fatal=True)

        def test_idle():
            pass

        def test_victim():
            assert "idle" in atf.run_command_output("sinfo")
    """)
    result.assert_outcomes(passed=4, failed=1)
    result.stdout.re_match_lines([r".* carried .* reason 'third' \(since test_change\[State"])


@pytest.mark.thorough
def test_a_flat_module_is_healed_when_it_ends(here, site):
    ended = here.pytest("modify", FLAT)
    assert "2 passed" in ended.output, ended
    assert "healed after test_it.py: node1 is IDLE+DRAIN, reason 'carried'; node2" in ended.output


def test_an_administrator_is_not_fought(here, own_site):
    meanwhile = f"""
        scontrol update NodeName=node1 State=DRAIN Reason='bad fan'
        echo '# Theirs.' >>{own_site.config_dir}/notes.conf
        runuser -u atf -- sbatch --hold -D /tmp --wrap true
    """
    here.write("admin.sh", meanwhile)
    ssh = f"ssh -F {own_site.ssh_config} root@login bash <admin.sh"
    source = f"""
        import subprocess

        def test_meanwhile(slurm, pytestconfig):
            subprocess.run({ssh!r}, shell=True, check=True, cwd=pytestconfig.rootpath)

        def test_next(slurm):
            pass
    """
    ended = here.pytest("modify", source)
    assert ended.status == 0, ended
    (line,) = [line for line in ended.output.splitlines() if "healed" in line]
    assert "not healed after test_it.py::test_meanwhile, as an administrator may" in line
    assert own_site.reason("node1") == "bad fan"
    assert "Theirs" in own_site.config_text(name="notes.conf")
    assert len(own_site.jobs()) == 1


RUINOUS = """
    import pytest

    def test_ruin(slurm):
        (pid,) = slurm.daemons.pids("slurmctld")
        state = slurm.config.get("StateSaveLocation")
        end = f"kill {pid}; tail -s .02 --pid={pid} -f /dev/null"
        slurm.run(f"{end}; rm -r {state}; touch {state}", user="root")

    @pytest.mark.parametrize("number", range(5))
    def test_later(slurm, number):
        slurm.run("sinfo")
"""


def test_a_sandbox_beyond_repair_is_replaced(in_sandbox):
    result = in_sandbox(RUINOUS)
    result.assert_outcomes(passed=6)
    result.stdout.fnmatch_lines(["*test_ruin broke its sandbox, so later tests got a new one*"])


@pytest.mark.thorough
def test_a_cluster_beyond_repair_ends_the_run_with_one_error(here, own_site):
    ended = here.pytest("modify", RUINOUS)
    assert ended.status == pytest.ExitCode.INTERNAL_ERROR, ended
    assert "1 passed, 1 error" in ended.output
    assert "EnvironmentFailure: Cluster modify is out of order after test_it.py::test_ruin" in (
        ended.output
    )
    ended = here.pytest("modify", RUINOUS)
    assert (ended.status, "= 1 error in" in ended.output) == (3, True), ended


@pytest.mark.thorough
def test_a_controller_that_runs_but_does_not_answer_gives_one_error(here, own_site):
    own_site.sh("pkill -x munged; while pgrep -x -r R,S munged; do sleep 0.05; done")
    ended = here.pytest("modify", RUINOUS)
    assert (ended.status, "= 1 error in" in ended.output) == (3, True), ended
    assert "the controller does not answer" in ended.output
