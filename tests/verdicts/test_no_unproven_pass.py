"""Random tests, run by a real pytest and judged under random policies.

What each proves is worked out here from its recipe, and never from the record.
"""

import random
import re
from dataclasses import dataclass, replace
from functools import reduce

import pytest

from atf._report import gate, ticket
from atf._report.policy import Policy, Rule
from atf._report.record import Attempt, Build, Case, Run
from atf._report.validity import joined

SEED, RECIPES, TRIALS = 20251, 300, 3000
VERSION = "24.11.5"

#: Each failure's text has the word "sign", but for that of `other`.
ACTS = {
    "pass": "pass",
    "assert": "assert False, 'sign'",
    "wait": "flat(atf.WaitError('sign'))",
    "other": "assert False, 'something else'",
    "key": "{}['sign']",
    "crash": "raise atf.DaemonError('sign', is_crash=True)",
    "broken": "raise atf.EnvironmentFailure('sign')",
    "flat_broken": "flat(atf.EnvironmentFailure('sign'))",
    "disk": "raise OSError(28, 'sign')",
    "usage": "raise atf.UsageError('sign')",
    "flat_usage": "flat(atf.UsageError('sign'))",
    "typo": "sign",
    "timeout": "pytest.fail('sign: Timeout (>1.0s) from pytest-timeout.')",
    "skip": "pytest.skip('sign')",
    "give_up": "pytest.xfail('sign')",
}
MARKS = {
    "": "",
    "xfail": "@pytest.mark.xfail(strict=False)",
    "strict": "@pytest.mark.xfail(strict=True)",
    "ticket": "@pytest.mark.ticket(1)",
    "symptom": "@pytest.mark.ticket(1, symptom='sign')",
}
PLAIN = {"assert", "wait", "other"}
SIGNS = {"assert", "wait", "key", "crash"}
HEAD = """
import atf, pytest
from atf._compat.outcomes import unexpected

pytestmark = pytest.mark.usefixtures("module_setup")

def flat(error):
    unexpected(error, fatal=True)
"""


@dataclass(frozen=True)
class Recipe:
    setup: str
    subtests: tuple[str, ...]
    body: str
    teardown: str
    mark: str

    @classmethod
    def random(cls, dice):
        def act(chance):
            return dice.choice(list(ACTS)) if dice.random() < chance else "pass"

        subtests = tuple(act(0.6) for _ in range(dice.choice((0, 0, 1, 2))))
        return cls(act(0.15), subtests, act(0.6), act(0.15), dice.choice(["", *MARKS]))

    def source(self, name):
        lines = ["@pytest.fixture", f"def for_{name}():"]
        lines += [f"    {ACTS[self.setup]}", "    yield", f"    {ACTS[self.teardown]}"]
        lines += [MARKS[self.mark], f"def {name}(for_{name}, subtests):"]
        for act in self.subtests:
            lines += ["    with subtests.test():", f"        {ACTS[act]}"]
        return "\n".join([*lines, f"    {ACTS[self.body]}", ""])

    @property
    def in_body(self):
        return {*self.subtests, self.body} - {"pass"}

    def may_pass_gate(self, known, required, skips_allowed):
        """`known` is None, "any" or "sign"."""
        by_policy = {None: set(), "any": PLAIN | {"give_up"}, "sign": SIGNS | {"give_up"}}[known]
        by_mark = {"": set(), "symptom": SIGNS}.get(self.mark, PLAIN) | {"give_up"}
        in_fixture = SIGNS - {"key"} if known == "sign" else set()
        may_skip = skips_allowed and not required
        if self.setup == "pass":
            accepted = by_policy | (set() if required or known == "sign" else by_mark)
            is_fine = self.in_body <= accepted | ({"skip"} if may_skip else set())
        elif self.setup in in_fixture or (self.setup, known) == ("give_up", "sign"):
            return not required
        else:
            return self.setup in ("skip", "give_up") and may_skip
        return is_fine and self.teardown in {"pass", "skip", "give_up", *in_fixture}

    def passed(self):
        return self.setup == "pass" and not self.in_body

    def showed_bug(self, expect):
        signs = SIGNS if expect or self.mark == "symptom" else PLAIN | {"crash"}
        failures = self.in_body - {"skip", "give_up"}
        return self.setup in ("pass", "give_up") and bool(failures) and failures <= signs


@pytest.fixture(scope="module")
def recorded(record_of):
    """Pairs of a recipe and what pytest made of it."""
    pytest.importorskip("_pytest.subtests", reason="needs pytest 9")
    dice = random.Random(SEED)
    recipes = [Recipe("pass", (), act, "pass", mark) for act in ACTS for mark in MARKS]
    recipes += [Recipe.random(dice) for _ in range(RECIPES - len(recipes))]
    source = HEAD + "".join(recipe.source(f"test_{n}") for n, recipe in enumerate(recipes))
    files = {
        "test_a.py": source,
        # Gathering evidence of hundreds of failures would take most of the time.
        "conftest.py": "import atf._plugin.evidence as e\ne.EvidenceCollector.take = lambda *_: 0",
    }

    def recorded(*options):
        cases = record_of(files, "--atf-selection=absent.json", "--tb=line", "-qq", *options)
        return [(recipe, cases[f"test_{n}"]) for n, recipe in enumerate(recipes)]

    return recorded


def build_of(cases, version=VERSION):
    """One test with an attempt from each case, beside a test that ran Slurm and passed."""
    sound = Case("test_a.py::test_sound", [Attempt("passed", slurm=[version])])
    rounds = [
        Build(version, version, tests=[sound, replace(case, id="test_a.py::test_x")], exit_status=0)
        for case in cases
    ]
    return reduce(joined, rounds)


def test_the_gate(recorded):
    pairs, dice, passes = recorded(), random.Random(SEED), 0
    for _ in range(TRIALS):
        known, required = dice.choice((None, "any", "sign")), dice.random() < 0.3
        skips, flaky = dice.choice((None, (), (Rule("*"),))), dice.choice(("good", "doubtful"))
        rule = Rule("test_x", text=re.compile("sign") if known == "sign" else None, ticket="1")
        policy = Policy((Rule("*"),) * required, (rule,) * bool(known), skips, flaky=flaky)
        tried = [dice.choice(pairs)]
        while tried[2:] == [] and gate.worth_rerunning(build_of([c for _, c in tried]), policy):
            tried.append(dice.choice(pairs))
        run = gate.judge(Run([build_of([case for _, case in tried])]), policy)

        recipes = [recipe for recipe, _ in tried]
        fine = [recipe.may_pass_gate(known, required, skips != ()) for recipe in recipes]
        if run.verdict.result == "pass":
            passes += 1
            last = recipes[-1]
            is_made_up_for = flaky == "good" and last.setup == "pass" and last.in_body <= {"skip"}
            assert fine[-1] and (all(fine) or is_made_up_for), f"{recipes} {policy}"
            cleaned = [r.teardown for r in recipes if r.setup == "pass"]
            assert not {"broken", "flat_broken"}.intersection(cleaned), recipes
        else:
            assert not (len(recipes) == 1 and recipes[0].passed() and recipes[0].teardown == "pass")
    assert TRIALS / 10 < passes < TRIALS * 9 / 10


def test_repro(recorded):
    pairs, dice, reproduced = recorded("--runxfail"), random.Random(SEED), 0
    passing = [pair for pair in pairs if pair[0].body == "pass"]
    for _ in range(TRIALS):
        expect, repeat = dice.choice((None, "sign")), dice.choice((1, 1, 2))
        mark = dice.choice(list(MARKS))
        bad, good = (
            dice.choices([pair for pair in pool if pair[0].mark == mark], k=repeat)
            for pool in (pairs, passing)
        )
        builds = [build_of([c for _, c in bad], "22.05.8"), build_of([c for _, c in good])]
        story = f"{[recipe for recipe, _ in bad + good]} {expect}"
        if ticket.compare(Run(builds), expect, repeat).verdict.result == "reproduced":
            reproduced += 1
            assert any(recipe.showed_bug(expect) for recipe, _ in bad), story
            assert all(recipe.showed_bug(expect) or recipe.passed() for recipe, _ in bad), story
            assert all(recipe.passed() for recipe, _ in good), story
        if ticket.examine(Run(builds[:1]), expect, repeat).verdict.result == "bug absent":
            assert all(recipe.passed() for recipe, _ in bad), story
    assert TRIALS / 50 < reproduced < TRIALS * 9 / 10
