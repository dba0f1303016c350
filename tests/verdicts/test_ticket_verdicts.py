"""The logic of `atf repro`, on what pytest really recorded."""

from dataclasses import replace
from functools import reduce

import pytest

from atf._report import ticket
from atf._report.record import Build, Run
from atf._report.validity import joined

SUITE = {
    "test_a.py": """
        import pytest, re
        from atf import EnvironmentFailure

        @pytest.fixture
        def no_setup(): assert False, "wrong GPU"
        @pytest.fixture
        def no_teardown():
            yield
            assert False, "wrong GPU"

        def test_passes(): pass
        def test_bug():
            gpu = 0
            assert gpu == 1, "wrong GPU"
        def test_other(): {}["key"]
        def test_typo(): slrum
        def test_skips(): pytest.skip("no plugin")
        def test_unplugged(): raise EnvironmentFailure("wrong GPU")
        def test_setup(no_setup): pass
        def test_teardown(no_teardown): pass
        def test_skips_teardown(no_teardown): pytest.skip()
        def test_bug_teardown(no_teardown): assert 0, "wrong GPU"
        @pytest.mark.timeout(0.2, func_only=True)
        def test_hangs():
            while True: pass
        @pytest.mark.xfail
        def test_xfail():
            pytest.xfail("known")
            assert 0, "wrong GPU"
        @pytest.mark.ticket(1, symptom="wrong node")
        def test_marked(): assert 0, "wrong GPU"
        @pytest.mark.ticket(1, symptom="wrong node")
        def test_marked_passes(): pass
        @pytest.mark.ticket(1, symptom=re.compile("WRONG gpu", re.IGNORECASE))
        def test_marked_with_flags(): assert 0, "wrong GPU"
        def test_disk_full():
            with open("/dev/full", "w") as file: file.write("x")
        def test_gives_up(): pytest.xfail("not here")
        def test_subtest_skips(subtests):
            with subtests.test(): pytest.skip("no GPU")
    """
}


@pytest.fixture(scope="module")
def cases(record_of):
    return record_of(SUITE, "--runxfail", "--atf-selection=absent.json")


@pytest.fixture
def run(cases):
    """Each build is the names of what one test did in each round."""

    def one(version, name):
        case = replace(cases[f"test_{name}"], id="test_a.py::test_x")
        return Build(version, version, tests=[case], exit_status=0)

    def run(*builds):
        versions = zip(("22.05.8", "24.11.5", "26.05.5"), builds, strict=False)
        return Run([reduce(joined, [one(v, n) for n in names.split()]) for v, names in versions])

    return run


@pytest.mark.parametrize(
    ("bad", "good", "expected"),
    [
        ("bug", "passes", "reproduced"),
        ("other", "passes", "inconclusive"),
        ("disk_full", "passes", "inconclusive"),
        ("bug", "gives_up", "inconclusive"),
        ("bug", "subtest_skips", "inconclusive"),
        ("xfail", "passes", "reproduced"),
        ("bug_teardown", "passes", "reproduced"),
        ("bug_teardown", "teardown", "reproduced"),
        ("bug_teardown", "bug_teardown", "not fixed"),
        ("bug", "bug", "not fixed"),
        ("passes", "passes", "not reproduced"),
        ("passes", "bug", "not reproduced"),
        ("bug_teardown", "skips_teardown", "inconclusive"),
    ],
)
def test_verdicts(run, bad, good, expected):
    assert ticket.compare(run(bad, good)).verdict.result == expected


@pytest.mark.parametrize("name", ["skips", "unplugged", "setup", "teardown", "hangs", "typo"])
@pytest.mark.parametrize("expect", [None, "wrong GPU"])
def test_what_is_neither_a_pass_nor_the_bug(run, name, expect):
    assert ticket.compare(run(name, "passes"), expect).verdict.result == "inconclusive"
    assert ticket.compare(run("bug", name), expect).verdict.result == "inconclusive"
    assert ticket.examine(run(name), expect).verdict.result == "untestable"


@pytest.mark.parametrize(
    ("name", "expect", "expected"),
    [
        ("bug", "^AssertionError: wrong GPU", "bug present"),
        ("bug", "gpu == 1", "untestable"),  # The source is not the symptom.
        ("other", "wrong GPU", "untestable"),
        ("other", "KeyError: 'key'", "bug present"),
        ("disk_full", "No space", "untestable"),
        ("marked", None, "untestable"),
        ("marked", "GPU", "bug present"),
        ("marked_with_flags", None, "bug present"),
        ("passes", "GPU", "bug absent"),
    ],
)
def test_symptoms(run, name, expect, expected):
    assert ticket.examine(run(name), expect).verdict.result == expected


def test_the_failing_assertion_is_quoted(run):
    reason = ticket.examine(run("bug")).builds[0].tests[0].judgement.reason
    assert reason.startswith('test_a.py:15: assert gpu == 1, "wrong GPU"\nAssertionError: wrong')


@pytest.mark.parametrize(("position", "expected"), [(1, "reproduced"), (0, "inconclusive")])
def test_a_teardown_error_in_a_later_test_of_the_module(run, cases, position, expected):
    record = run("bug", "passes")
    for build in record.builds:
        build.tests.insert(position, cases["test_teardown"])
    assert ticket.compare(record).verdict.result == expected


def test_an_unmarked_neighbour_is_not_the_ticket(run, cases):
    record = run("bug", "passes")
    for build in record.builds:
        build.tests.append(cases["test_marked_passes"])
    assert ticket.compare(record).verdict.result == "inconclusive"


@pytest.mark.parametrize(
    "change",
    [{"tests": []}, {"exit_status": None}, {"problems": ["no Slurm"]}, {"version": "22.05.8"}],
    ids=str,
)
def test_a_good_build_that_proves_nothing(run, change):
    record = run("bug", "passes")
    record.builds[1] = replace(record.builds[1], **change)
    assert ticket.compare(record).verdict.result == "inconclusive"


def test_the_good_build_must_run_the_same_test(run, cases):
    record = run("bug", "passes")
    record.builds[1].tests = [cases["test_passes"]]
    assert ticket.compare(record).verdict.result == "inconclusive"


def test_a_cancelled_run(run):
    record = replace(run("bug", "passes"), interrupted=True)
    assert ticket.compare(record).verdict.result == "inconclusive"
    assert ticket.examine(record).verdict.result == "untestable"


def test_a_race_has_a_rate(run):
    verdict = ticket.compare(run("passes bug passes passes", "passes " * 4), repeat=4).verdict
    assert verdict.result == "reproduced"
    assert verdict.reasons[0] == "22.05.8 showed the bug in 1 of 4 runs (25%)."
    assert "50% of the time" in verdict.reasons[-1]
    assert ticket.compare(run("bug bug", "passes bug"), repeat=2).verdict.result == "not fixed"
    assert ticket.compare(run("bug bug", "passes"), repeat=2).verdict.result == "inconclusive"


@pytest.mark.parametrize(
    ("roles", "builds", "expected", "column"),
    [
        ("bad", "bug", "reproduced", "yes"),
        ("bad", "passes", "not reproduced", "no"),
        ("bad", "skips", "inconclusive", "unclear"),
        ("bad bad good", "bug bug passes", "reproduced", "yes yes no"),
        ("bad bad good", "bug passes passes", "not reproduced", "yes no no"),
        ("bad good good", "bug passes bug", "not fixed", "yes no yes"),
        ("bad good good", "bug passes typo", "inconclusive", "yes no unclear"),
        ("", "passes bug passes", "reproduced", "no yes no"),
        ("", "passes passes", "not reproduced", "no no"),
        ("", "bug unplugged passes", "inconclusive", "yes unclear no"),
    ],
)
def test_any_number_of_builds(run, roles, builds, expected, column):
    judged = ticket.compare(run(*builds.split()), roles=roles.split())
    assert judged.verdict.result == expected
    assert [build.judgement.label for build in judged.builds] == column.split()
