"""Does this build have that bug? Pure functions from a record to a verdict."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import combinations, product
from math import comb

from atf._report.blame import blame, fits, may_be_symptom
from atf._report.record import NOT_RUN, Attempt, Build, Case, Failure, Judgement, Run, Verdict
from atf._report.validity import CANCELLED, body_passed, troubles

BUG, PASSED, UNCLEAR = "showed the bug", "passed", "unclear"


def compare(
    run: Run, expect: str | None = None, repeat: int = 1, roles: Sequence[str] = ("bad", "good")
) -> Run:
    """A judged copy of a record. ``roles`` says of each build whether it should have the bug.

    With no roles, the bug is reproduced if any build shows it. ``expect`` replaces the symptoms
    of the ``ticket`` marks.
    """
    run = deepcopy(run)
    builds = list(zip(roles or ["bad"] * len(run.builds), run.builds, strict=True))
    bad = [_Hearing(build, expect, repeat) for role, build in builds if role == "bad"]
    good = [_Hearing(build, expect, repeat, after=bad) for role, build in builds if role == "good"]
    facts = [fact for hearing in (*bad, *good) for fact in hearing.facts()]
    doubts = [doubt for hearing in (*bad, *good) for doubt in hearing.doubts()]
    pairs = product(bad, good) if roles else combinations(bad, 2)
    mismatches = dict.fromkeys(mismatch for pair in pairs for mismatch in _mismatches(*pair))
    shown = [len(hearing.sightings) for hearing in bad]
    persists = any(hearing.sightings for hearing in good)
    if run.interrupted:
        run.verdict = Verdict("inconclusive", "doubtful", [CANCELLED])
    elif doubts or mismatches:
        run.verdict = Verdict("inconclusive", "doubtful", [*(doubts or mismatches), *facts])
    elif not (all(shown) if roles else any(shown)):
        swapped = ["Only a good build failed. Are they swapped?"] * (persists and not any(shown))
        run.verdict = Verdict("not reproduced", "bad", facts + swapped)
    elif persists:
        run.verdict = Verdict("not fixed", "bad", facts)
    else:
        is_compared = good or not all(shown)
        luck = _luck(min(filter(None, shown)), repeat) if is_compared else ()
        run.verdict = Verdict("reproduced", "good", [*facts, *luck])
    return run


def examine(run: Run, expect: str | None = None, repeat: int = 1) -> Run:
    """A judged copy of the record of one build, as a step of a bisection needs it."""
    run = deepcopy(run)
    hearing = _Hearing(run.builds[0], expect, repeat)
    facts = list(hearing.facts())
    if run.interrupted:
        run.verdict = Verdict("untestable", "doubtful", [CANCELLED])
    elif doubts := list(hearing.doubts()):
        run.verdict = Verdict("untestable", "doubtful", doubts + facts)
    elif hearing.sightings:
        run.verdict = Verdict("bug present", "bad", facts)
    else:
        run.verdict = Verdict("bug absent", "good", facts)
    return run


class _Hearing:
    """Judges each test of one build. A good build's hearing comes ``after`` the bad ones'."""

    def __init__(
        self, build: Build, expect: str | None, repeat: int, after: Sequence[_Hearing] = ()
    ) -> None:
        self.build = build
        self._expect = expect
        self._repeat = repeat
        self._has_tickets = any(case.tickets for case in build.tests)
        #: The rounds in which some test showed the bug, and those tests.
        self.sightings: set[int] = set()
        self.showing: set[str] = set()
        #: Each module and round in which it showed.
        self._moments: set[tuple[str, int]] = set()
        #: Each test and exception of a teardown that failed after the bug, in the same module.
        self.aftermath: set[tuple[str, str]] = set()
        self._shared_aftermath = {failure for other in after for failure in other.aftermath}
        for case in build.cases:
            case.judgement = self._judge(case)
        build.judgement = self._sum_up()

    def doubts(self) -> Iterator[str]:
        build = self.build
        unclear = [
            f"{case.id}: {case.judgement.reason}"
            for case in build.cases
            if case.judgement and case.judgement.tone == "doubtful"
        ]
        more = f" (and {len(unclear) - 1} more)" if unclear[1:] else ""
        for doubt in troubles(build) or [text.partition("\n")[0] + more for text in unclear[:1]]:
            yield f"{build.name}: {doubt}"

    def facts(self) -> Iterator[str]:
        name, runs = self.build.name, self._repeat
        if self.sightings:
            count = len(self.sightings)
            rate = f" in {count} of {runs} runs ({count / runs:.0%})" if runs > 1 else ""
            yield f"{name} showed the bug{rate}."
        elif not any(self.doubts()):
            yield f"{name} passed{f', with the bug in 0 of {runs} runs' if runs > 1 else ''}."

    def _sum_up(self) -> Judgement:
        if self.sightings:
            rate = f"in {len(self.sightings)} of {self._repeat} runs" if self._repeat > 1 else ""
            return Judgement("yes", "bad", rate)
        return Judgement(UNCLEAR, "doubtful") if any(self.doubts()) else Judgement("no", "good")

    def _judge(self, case: Case) -> Judgement:
        doubts, bugs = [], []
        for turn, attempt in enumerate(case.attempts):
            # pytest books the teardown of a module's fixture to that module's last test.
            moment = case.id.partition("::")[0], turn
            if doubt := self._doubt(case, attempt, is_after_bug=moment in self._moments):
                doubts.append(doubt)
            elif attempt.failure_in("call"):
                bugs.append(attempt)
                self.sightings.add(min(turn, self._repeat - 1))  # Another plugin may add attempts.
                self.showing.add(case.id)
                self._moments.add(moment)
            if moment in self._moments and (teardown := attempt.failure_in("teardown")):
                self.aftermath.add((case.id, teardown.exception))
        if doubts:
            return Judgement(UNCLEAR, "doubtful", doubts[0])
        if len(case.attempts) < self._repeat:
            reason = f"It had only {len(case.attempts)} of {self._repeat} runs."
            return Judgement(NOT_RUN, "doubtful", reason if case.attempts else "It never ran.")
        if not bugs:
            ignored = next((f for attempt in case.attempts for f in attempt.failures), None)
            return Judgement(PASSED, "good", _aside(ignored))
        rate = f"In {len(bugs)} of {self._repeat} runs." if self._repeat > 1 else ""
        parts = rate, _quote(bugs[0].failures[0]), _aside(bugs[0].failure_in("teardown"))
        return Judgement(BUG, "bad", "\n".join(filter(None, parts)))

    def _doubt(self, case: Case, attempt: Attempt, *, is_after_bug: bool) -> str | None:
        """Why an attempt is neither a pass nor the bug."""
        in_body = [failure for failure in attempt.failures if failure.phase == "call"]
        for failure in in_body:  # Subtests give several.
            if objection := self._objection(case, failure):
                return f"{objection}\n{_quote(failure)}"
        if in_body:
            return None
        if attempt.subtest_skips:
            return f"Part of it skipped: {attempt.subtest_skips[0]}"
        for failure in attempt.failures:
            # A teardown that fails on both builds tells nothing about either.
            is_shared = (case.id, failure.exception) in self._shared_aftermath
            is_aftermath = is_after_bug or (is_shared and not failure.is_crash)
            if not (body_passed(attempt) and is_aftermath):
                return f"It failed in {failure.phase}, not in its body.\n{_quote(failure)}"
        if body_passed(attempt):
            return None
        return f"It was {attempt.outcome}. {attempt.reason}".strip()

    def _objection(self, case: Case, failure: Failure) -> str | None:
        """Why a failure of the body is not the bug."""
        if failure.expected:  # Marks expect nothing here, so the test called pytest.xfail().
            return "It gave up."
        if not may_be_symptom(failure):
            return blame(failure).value
        if self._has_tickets and not (case.tickets or self._expect):
            return "It failed, but the ticket mark is on other tests."
        symptoms = [self._expect] if self._expect else [t.symptom for t in case.tickets] or [None]
        if any(fits(failure, symptom) for symptom in symptoms):
            return None
        if named := " or ".join(filter(None, symptoms)):
            return f"Its failure does not match the symptom {named}"
        return blame(failure).value


def _mismatches(bad: _Hearing, good: _Hearing) -> Iterator[str]:
    """What makes two builds unfit to be compared."""
    for test in sorted(bad.showing - {case.id for case in good.build.tests}):
        yield f"{good.build.name}: there is no test {test}."
    for test in sorted(good.showing - {case.id for case in bad.build.tests}):
        yield f"{bad.build.name}: there is no test {test}."
    first, second = ((h.build.version, h.build.origin, h.build.cluster) for h in (bad, good))
    if first == second and bad.build.version and bad.sightings and not good.sightings:
        yield "Both builds are the same Slurm on the same cluster, so they differ only by chance."


def _luck(sightings: int, runs: int) -> Iterator[str]:
    """Fisher's exact test: how often equal builds would put every failure on the bad one."""
    chance = comb(runs, sightings) / comb(2 * runs, sightings)
    if sightings < runs and chance > 0.05:
        yield (
            f"With no fix at all, so few failures would all fall on the bad build {chance:.0%} of "
            "the time. Raise --repeat to be sure."
        )


def _quote(failure: Failure) -> str:
    statement = ": ".join(filter(None, (failure.location, failure.assertion)))
    return "\n".join(filter(None, (statement, failure.text)))


def _aside(teardown: Failure | None) -> str:
    return f"Its teardown failed, which does not count: {teardown.text}" if teardown else ""
