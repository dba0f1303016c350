"""The slurm and ticket marks, and the scopes in which changes are undone."""

import pytest


def test_marks_shape_the_cluster_and_the_nearest_wins(run):
    result = run(
        """
        import pytest

        pytestmark = pytest.mark.slurm(nodes=3, gres="gpu:2")

        def shape(slurm):
            return slurm.run("sinfo -h -o '%N %G'").stdout.strip()

        def test_module_mark(slurm): assert shape(slurm) == "node[1-3] gpu:2"

        @pytest.mark.slurm(nodes=2)
        def test_own_mark(slurm): assert shape(slurm) == "node[1-2] gpu:2"
        """
    )
    result.assert_outcomes(passed=2)


@pytest.mark.parametrize(("options", "skipped"), [((), 2), (("--atf-ignore-version",), 1)])
def test_ignoring_versions_never_bypasses_a_capability(run, options, skipped):
    result = run(
        """
        import pytest

        @pytest.mark.slurm(version=">=99.01")
        def test_version(slurm): pass

        @pytest.mark.slurm(version=">=26.11", plugins="switch/lua")
        def test_plugin(slurm): pass
        """,
        "-rs",
        *options,
    )
    result.assert_outcomes(skipped=skipped, passed=2 - skipped)
    if options:
        result.stdout.fnmatch_lines(["SKIPPED*test_module.py*switch/lua*"])


@pytest.mark.parametrize(
    "mark",
    [
        "slurm(2)",
        "slurm(nods=2)",
        "slurm(nodes='two')",
        "ticket()",
        "ticket(1, fixed='26.05')",
        "ticket(1, fixed_in=26.05)",
        "ticket(1, symptom='(')",
        "ticket(1, symptom='')",
        "xfail_teardown('it hangs')",
    ],
)
def test_a_malformed_mark_shows_the_signature(run, mark):
    result = run(f"import pytest\n@pytest.mark.{mark}\ndef test_it(slurm): pass")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*test_module.py::test_it: *"])
    assert f"{mark.partition('(')[0]}(" in result.stderr.str()


def test_a_ticket_expects_only_its_symptom_and_only_before_the_fix(run):
    result = run(
        """
        import time, pytest, atf

        def ticket(fixed_in):
            return pytest.mark.ticket("T-1", fixed_in=fixed_in, symptom="wrong list|Timeout")

        @pytest.fixture
        def broken():
            raise AssertionError("wrong list")

        @ticket("26.05.6")
        def test_symptom(): assert False, "wrong list"
        @ticket(None)
        def test_open(): assert False, "wrong list"
        @ticket("26.05.6")
        def test_other_failure(): assert False, "wrong count"
        @ticket("26.05.6")
        def test_no_failure(): pass
        @ticket("26.05.6")
        def test_broken_setup(broken): pass
        @ticket("26.05.6")
        @pytest.mark.timeout(0.2, func_only=True)
        def test_hang(): time.sleep(60)
        @ticket(["24.11.1", "26.05.6"])
        def test_backported(): assert False, "wrong list"
        @ticket("23.02.0")
        def test_fixed(): pass
        """,
        "-v",
        "--atf-slurm=24.11",
    )
    outcomes = ["XFAIL", "XFAIL", "FAILED", "FAILED", "ERROR", "FAILED", "FAILED", "PASSED"]
    result.stdout.fnmatch_lines([f"test_module.py::* {outcome}*" for outcome in outcomes])
    result.assert_outcomes(xfailed=2, failed=4, errors=1, passed=1)


def test_a_ticket_judges_flat_functions_as_it_does_the_fixtures(run):
    result = run(
        """
        import pytest, atf

        @pytest.mark.ticket(1, symptom="^WaitError")
        def test_flat_wait(): atf.repeat_until(bool, bool, timeout=0, fatal=True)
        @pytest.mark.ticket(1)
        def test_any_failure_of_slurm(slurm): slurm.run("false")
        @pytest.mark.ticket(1, symptom="wrong")
        def test_one_subtest_of_two(subtests):
            with subtests.test(): pass
            with subtests.test(): assert False, "wrong"
        @pytest.mark.ticket(1, symptom="Cannot read")
        def test_flat_environment(slurm):
            slurm.run(["mkdir", atf.properties["slurm-config-dir"] + "/odd.conf"], user="root")
            atf.backup_config_file("odd")
        @pytest.mark.ticket(1, symptom="no daemon")
        def test_mistake(slurm): slurm.daemons.stop("slurmx")
        """,
        "-v",
    )
    outcomes = ["XFAIL", "XFAIL", "SUBXFAIL", "FAILED", "FAILED"]
    result.stdout.fnmatch_lines([f"test_module.py::* {outcome}*" for outcome in outcomes])
    assert result.parseoutcomes()["failed"] == 2


def test_a_crash_fails_a_test_unless_its_mark_names_it(run):
    result = run(
        """
        import pytest, atf

        def crash(slurm):
            slurm.run(f"kill -SEGV {slurm.daemons.pids('slurmd')[0]}", user="root")
            exits = slurm._engine.backend.exits
            atf.repeat_until(exits, lambda ends: len(ends) > len(SEEN), fatal=True)
            SEEN.append(1)

        SEEN = []

        @pytest.fixture(scope="module")
        def last_of_all(slurm):
            yield
            crash(slurm)

        @pytest.mark.xfail
        def test_xfail(slurm): crash(slurm)
        @pytest.mark.ticket(1)
        def test_ticket(slurm): crash(slurm)
        @pytest.mark.ticket(1, symptom="slurmd on node1 crashed")
        def test_named(slurm): crash(slurm)
        def test_module_ends(last_of_all): pass
        """
    )
    result.assert_outcomes(failed=2, xfailed=1, passed=1, errors=1)
    result.stdout.fnmatch_lines(["*teardown of test_module_ends*", "*node1 crashed*SIGSEGV*"])


def test_a_mark_that_does_nothing_is_pointed_out(run):
    result = run("import pytest\n@pytest.mark.slurm(version='>=99.01')\ndef test_it(): pass")
    result.stdout.fnmatch_lines(["*The slurm mark does nothing here*"])


def test_changes_last_as_long_as_the_scope_that_made_them(pytester):
    pytester.makepyfile(
        test_a="""
        import pytest, atf

        KEYS = ("KillWait", "MinJobAge", "WaitTime", "MaxArraySize")

        def state(slurm):
            return [slurm.config.get(key) for key in KEYS]

        @pytest.fixture(scope="module")
        def for_module(slurm_config):
            slurm_config.set("KillWait", 11)

        @pytest.fixture(scope="class")
        def for_class(slurm_config):
            slurm_config.set("MinJobAge", 22)

        class TestInner:
            def test_first(self, request, slurm, for_class):
                slurm.config.set("WaitTime", 33)
                request.getfixturevalue("for_module")
                atf.set_config_parameter("MaxArraySize", 44)
                assert state(slurm) == ["11", "22", "33", "44"]

            def test_second(self, slurm):
                assert state(slurm) == ["11", "22", None, "44"]

        def test_after_the_class(slurm):
            assert state(slurm) == ["11", None, None, "44"]
        """,
        test_b="def test_next_module(slurm): assert slurm.config.get('KillWait') is None",
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=4)


def test_a_module_may_shadow_slurm(run):
    result = run(
        """
        import pytest

        @pytest.fixture
        def slurm():
            return "a REST client"

        def test_it(slurm, slurm_nodes):
            slurm_nodes.wait_for("node1", "IDLE")
            assert slurm == "a REST client"
        """
    )
    result.assert_outcomes(passed=1)
