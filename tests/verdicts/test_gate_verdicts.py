"""The gate's logic, on what pytest really recorded."""

import re
from dataclasses import replace

import pytest

from atf._report import gate
from atf._report.policy import Policy, Rule
from atf._report.record import Build, Run
from atf._report.validity import joined

SUITE = {
    "test_a.py": """
        import pytest
        from atf import DaemonError, EnvironmentFailure

        @pytest.fixture
        def no_disk(): raise OSError("no disk")
        @pytest.fixture
        def no_start(): raise DaemonError("slurmd would not start")
        @pytest.fixture
        def crash():
            yield
            raise DaemonError("slurmd crashed")
        @pytest.fixture
        def mess():
            yield
            raise EnvironmentFailure("Clean-up was incomplete")

        def test_passes(): pass
        def test_fails(): assert 1 == 2, "wrong GPU"
        def test_skips(): pytest.skip("no switch/lua")
        def test_unplugged(): raise EnvironmentFailure("no route")
        def test_no_disk(no_disk): pass
        def test_no_start(no_start): pass
        def test_crashes_after(crash): pass
        def test_fails_and_crashes(crash): assert 1 == 2, "wrong GPU"
        def test_skips_and_crashes(crash): pytest.skip("later")
        def test_gives_up(): pytest.xfail("later")
        @pytest.mark.timeout(0.2, func_only=True)
        def test_hangs():
            while True: pass
        @pytest.mark.xfail(reason="old bug")
        def test_xfails(): assert False
        @pytest.mark.xfail(reason="old bug")
        def test_xpasses(): pass
        @pytest.mark.xfail(reason="old bug", run=False)
        def test_xfail_unrun(): pass
        @pytest.mark.xfail
        def test_xfail_unplugged(): raise EnvironmentFailure("no route")
        @pytest.mark.xfail
        @pytest.mark.timeout(0.2, func_only=True)
        def test_xfail_hangs():
            while True: pass
        @pytest.mark.xfail
        def test_xfail_no_disk(no_disk): pass
        @pytest.mark.xfail
        def test_xfail_no_start(no_start): pass
        @pytest.mark.xfail
        def test_xfail_slips(): {}["key"]
        @pytest.mark.xfail(raises=KeyError)
        def test_xfail_names_it(): {}["key"]
        def test_typo(): slrum
        def test_messy(mess): pass
        def test_subtests_skip(subtests):
            for _ in range(2):
                with subtests.test(): pytest.skip("no GPU")
        def test_a_subtest_skips(subtests):
            with subtests.test(): pass
            with subtests.test(): pytest.skip("no GPU")
    """,
    "test_unimportable.py": "import no_such_module",
    "test_absent.py": "import pytest; pytest.skip('no GPU', allow_module_level=True)",
}
STRICT = Policy(allowed_skips=())


@pytest.fixture(scope="module")
def build(record_of):
    cases = record_of(SUITE, "--continue-on-collection-errors")
    for case in cases.values():  # These do without a cluster, to be quick.
        case.attempts[0].slurm = None

    def build(*names, **fields):
        chosen = [cases[name if "." in name else f"test_{name}"] for name in names]
        tests = [case for case in chosen if "::" in case.id]
        others = [case for case in chosen if case not in tests]
        fields = {"name": "b", "version": "24.11.5", "exit_status": 0, **fields}
        return Build(tests=tests, uncollected=others, **fields)

    return build


def outcome(build, policy=None, before=None):
    """The verdict, and the labels of all that did not simply pass."""
    run = gate.judge(Run([build]), policy or Policy(), before and Run([before]))
    cases = [*run.builds[0].uncollected, *run.builds[0].tests]
    labels = [case.judgement.label for case in cases if case.judgement.label != "passed"]
    return ", ".join([run.verdict.result, *labels])


def as_test(build, test="test_a.py::test_x"):
    return replace(build, tests=[replace(build.tests[0], id=test)])


def known(test, symptom=None, versions=None):
    return Policy(known_failures=(Rule(test, versions, symptom and re.compile(symptom), "7"),))


@pytest.mark.parametrize(
    ("name", "lenient", "required"),
    [
        ("fails", "fail, failed", "fail, failed"),
        ("hangs", "fail, failed", "fail, failed"),
        ("no_start", "fail, failed", "fail, failed"),
        ("crashes_after", "fail, failed", "fail, failed"),
        ("no_disk", "inconclusive, broken", "inconclusive, broken"),
        ("unplugged", "inconclusive, broken", "inconclusive, broken"),
        ("xfail_unplugged", "inconclusive, broken", "inconclusive, broken"),
        ("test_unimportable.py", "inconclusive, broken", "inconclusive, broken"),
        ("skips", "pass, skipped", "inconclusive, skipped"),
        ("xfail_unrun", "pass, skipped", "inconclusive, skipped"),
        ("test_absent.py", "pass, skipped", "inconclusive, skipped"),
        ("xfails", "pass, expected to fail", "fail, failed"),
        ("gives_up", "pass, expected to fail", "fail, failed"),
        ("xpasses", "pass, now passing", "pass, now passing"),
        ("typo", "inconclusive, broken", "inconclusive, broken"),
        ("xfail_hangs", "inconclusive, broken", "inconclusive, broken"),
        ("xfail_no_disk", "inconclusive, broken", "inconclusive, broken"),
        ("xfail_no_start", "fail, failed", "fail, failed"),
        ("xfail_slips", "inconclusive, broken", "inconclusive, broken"),
        ("xfail_names_it", "pass, expected to fail", "fail, failed"),
        ("subtests_skip", "pass, skipped", "inconclusive, skipped"),
        ("a_subtest_skips", "pass", "inconclusive, skipped"),
    ],
)
def test_each_outcome_beside_a_pass(build, name, lenient, required):
    assert outcome(build("passes", name)) == lenient
    assert outcome(build("passes", name), Policy(required=(Rule("*"),))) == required


@pytest.mark.parametrize(
    "names", [(), ("skips",), ("gives_up",), ("subtests_skip",), ("test_absent.py",)], ids=str
)
def test_a_build_on_which_nothing_ran_does_not_pass(build, names):
    run = gate.judge(Run([build("passes"), build(*names)]), Policy())
    assert run.verdict.result == "inconclusive"


@pytest.mark.parametrize(
    "fields",
    [
        {"exit_status": None},
        {"exit_status": 1},
        {"problems": ["no Slurm"]},
        {"cluster": "lab", "version": None},
    ],
    ids=str,
)
def test_a_run_that_ended_badly_does_not_pass(build, fields):
    assert outcome(build("passes", **fields)) == "inconclusive"


def test_a_test_whose_turn_never_came(build):
    cut_short = build("passes", "fails")
    cut_short.tests[1] = replace(cut_short.tests[1], attempts=[])
    assert outcome(cut_short, known("test_fails")) == "inconclusive, not run"


def test_a_failure_outweighs_a_doubt_unless_the_run_was_cancelled(build):
    run = Run([build("unplugged"), build("fails")])
    assert gate.judge(run, Policy()).verdict.result == "fail"
    assert gate.judge(replace(run, interrupted=True), Policy()).verdict.result == "inconclusive"
    assert run.verdict is run.builds[0].tests[0].judgement is None


def test_a_mistyped_requirement_is_missing_and_gets_a_hint(build):
    run = gate.judge(Run([build("passes")]), Policy(required=(Rule("test_pases"),)))
    assert run.verdict.result == "inconclusive"
    assert "Did you mean 'test_passes'?" in run.builds[0].tests[-1].judgement.reason


def test_a_required_module_must_run_whole(build):
    narrowed = build("passes", deselected=["test_a.py::test_fails"])
    assert outcome(narrowed) == "pass"
    assert outcome(narrowed, Policy(required=(Rule("test_a.py"),))) == "inconclusive, missing"


def test_a_wildcard_requires_no_other_suite(build):
    assert outcome(build("passes", deselected=["other"]), Policy(required=(Rule("*"),))) == "pass"


@pytest.mark.parametrize(
    ("version", "excused", "required"),
    [("24.11.5", "pass", "inconclusive"), ("26.05.5", "fail", "pass"), (None, "fail", "inconc")],
)
def test_version_ranges(build, version, excused, required):
    old = "<26.05"
    assert outcome(build("fails", version=version), known("*", None, old)).startswith(excused)
    policy = Policy(required=(Rule("test_other", old),))
    assert outcome(build("passes", version=version), policy).startswith(required)


@pytest.mark.parametrize(
    ("name", "symptom", "expected"),
    [
        ("fails", None, "pass, known to fail"),
        ("fails", "^AssertionError: wrong GPU", "pass, known to fail"),
        ("fails", "wrong node", "fail, failed"),
        ("fails_and_crashes", None, "fail, failed"),
        ("hangs", None, "fail, failed"),
        ("hangs", "Timeout", "fail, failed"),
        ("typo", "slrum", "inconclusive, broken"),
        ("unplugged", "no route", "inconclusive, broken"),
        ("skips_and_crashes", "crashed", "inconclusive, skipped"),
        ("xfails", None, "pass, known to fail"),
        ("passes", None, "pass, now passing"),
    ],
)
def test_known_failures_even_if_required(build, name, symptom, expected):
    assert outcome(build(name), replace(known("*", symptom), required=(Rule("*"),))) == expected


def test_a_mark_does_not_widen_a_known_failures_symptom(build):
    assert outcome(build("xfails"), known("test_xfails", "wrong GPU")) == "fail, failed"


def test_entries_that_did_nothing_are_named(build):
    policy = Policy(
        required=(Rule("test_passes", ">=26.11"),),
        known_failures=(Rule("test_fials"),),
        allowed_skips=(Rule("test_skps"),),
    )
    reasons = gate.judge(Run([build("passes")]), policy).verdict.reasons
    assert [reason.removeprefix(": the ") for reason in reasons] == [
        "requirement test_passes is for Slurm >=26.11, which was not tested.",
        "known failure test_fials names no test of this run.",
        "allowed skip test_skps names no test of this run.",
    ]


def test_a_policy_must_allow_each_skip(build):
    def allowing(reason):
        return Policy(allowed_skips=(Rule("test_skips", text=re.compile(reason)),))

    skipping = build("passes", "skips")
    assert outcome(skipping, STRICT) == outcome(skipping, allowing("GPU"))
    assert outcome(skipping, STRICT) == "inconclusive, skipped"
    assert outcome(skipping, allowing("switch/lua")) == "pass, skipped"


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ("passes", "fails", "fail, regressed"),
        ("passes", "xfails", "fail, regressed"),
        ("passes", "skips", "inconclusive, skipped"),
        ("fails", "fails", "fail, failed"),
        ("fails", "passes", "pass, now passing"),
    ],
)
def test_baseline(build, before, now, expected):
    assert outcome(as_test(build(now)), before=as_test(build(before))) == expected


def test_tests_that_vanished_since_the_baseline(build):
    before, now = as_test(build("passes"), "test_absent.py::test_x"), build("passes")
    assert outcome(now, before=before) == "inconclusive, missing"
    assert outcome(build("passes", "test_absent.py"), before=before) == "inconclusive, skipped"
    assert outcome(now, Policy(allowed_skips=(Rule("test_x"),)), before) == "pass"


def test_the_baselines_closest_build_is_used(build):
    versions = {"old": "22.05.8", "new": "26.05.5", "same": "24.11.1"}
    baseline = Run([build("passes", name=name, version=v) for name, v in versions.items()])
    assert gate.counterpart(build(name="old"), baseline).name == "old"
    assert gate.counterpart(build(), baseline).name == "same"
    assert gate.counterpart(build(version="26.11.0"), baseline).name == "new"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("fails", "passes", "pass, flaky"),
        ("unplugged", "passes", "pass, flaky"),
        ("fails", "fails", "fail, failed"),
        ("fails", "skips", "fail, failed"),
        ("fails", "unplugged", "fail, failed"),
        ("fails", "gives_up", "fail, failed"),
    ],
)
def test_only_a_pass_makes_up_for_a_failure(build, first, second, expected):
    both = joined(as_test(build(first)), as_test(build(second)))
    assert outcome(both) == expected
    assert outcome(both, Policy(flaky="bad")).startswith("fail")


@pytest.mark.parametrize(("first", "second"), [("messy", "passes"), ("unplugged", "skips")])
def test_what_no_rerun_makes_up_for(build, first, second):
    both = joined(as_test(build(first)), as_test(build(second)))
    both.tests += build("passes").tests
    assert outcome(both) == "inconclusive, broken"


def test_a_rerun_that_died_does_not_pass(build):
    both = joined(as_test(build("fails")), as_test(build("passes", exit_status=None)))
    assert outcome(both) == "inconclusive, flaky"


def test_what_is_rerun(build):
    mixed = build("passes", "fails", "skips", "xpasses", "unplugged", "hangs")
    rerun = gate.worth_rerunning(mixed, replace(known("test_fails"), allowed_skips=()))
    assert rerun == ["test_a.py::test_unplugged", "test_a.py::test_hangs"]
