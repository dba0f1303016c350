"""May this build ship? Pure functions from a record, a policy and a baseline to a verdict.

A judgement's tone is also its weight: one that is bad fails the gate, and one that is doubtful
keeps it from passing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from copy import deepcopy

from atf._backends.settings.document import nearest
from atf._formats.version import Version
from atf._report.blame import Blame, blame, is_excused, may_be_symptom
from atf._report.policy import Policy, Rule, naming
from atf._report.record import NOT_RUN, Attempt, Build, Case, Failure, Judgement, Run, Tone, Verdict
from atf._report.terms import terms_of
from atf._report.validity import CANCELLED, GRAVITY, body_passed, listing, tally, troubles

PASSED, NOW_PASSES, FLAKY = "passed", "now passing", "flaky"
KNOWN, EXPECTED, SKIPPED = "known to fail", "expected to fail", "skipped"
FAILED, REGRESSED, BROKEN, MISSING = "failed", "regressed", "broken", "missing"

_RESULTS: dict[Tone, str] = {"good": "pass", "bad": "fail", "doubtful": "inconclusive"}
#: Each takes a noticeable time in a large suite.
_MOST_HINTS = 5


def judge(run: Run, policy: Policy, baseline: Run | None = None) -> Run:
    """A copy of the record with its verdict, and a judgement of each test."""
    run = deepcopy(run)
    tones: set[Tone] = set()
    reasons = [CANCELLED] if run.interrupted else []
    for build in run.builds:
        problems = _Court(build, policy, baseline).sit(run.interrupted)
        blocking = [c for c in build.cases if c.judgement and c.judgement.tone != "good"]
        tones |= {case.judgement.tone for case in blocking if case.judgement}
        if problems:
            tones.add("doubtful")
        if blocking:
            problems.insert(0, f"{listing(tally(blocking))}.")
        reasons += [f"{build.name}: {problem}" for problem in problems]
    tone: Tone = "bad" if "bad" in tones else "doubtful" if tones - {"good"} else "good"
    if run.interrupted or not run.builds:
        tone = "doubtful"
    run.verdict = Verdict(_RESULTS[tone], tone, [*reasons, *_remarks(run, policy)])
    run.terms = terms_of(run, policy)
    return run


def worth_rerunning(build: Build, policy: Policy) -> list[str]:
    """The tests whose last attempt went wrong in a way that the policy does not accept."""
    court = _Court(build, policy, None)
    return [
        case.id
        for case in build.tests
        if case.attempts
        and case.attempts[-1].is_bad
        and court.weigh(case, case.attempts[-1]).tone != "good"
    ]


def counterpart(build: Build, baseline: Run) -> Build:
    """The baseline's build of the same name, or else the same series, or else the newest."""
    ours = Version.parse(build.version or "0.0")

    def closeness(other: Build) -> tuple[object, ...]:
        theirs = Version.parse(other.version or "0.0")
        same = other.name == build.name, theirs.series == ours.series
        return bool(other.tests), *same, other.cluster == build.cluster, theirs

    return max(baseline.builds, key=closeness)


class _Court:
    """Judges one build."""

    def __init__(self, build: Build, policy: Policy, baseline: Run | None) -> None:
        self._build = build
        self._policy = policy
        # Where the version is not known, a range neither lifts a requirement nor excuses anything.
        self._required = self._in_force(policy.required, in_doubt=True)
        self._known = self._in_force(policy.known_failures)
        self._allowed = self._in_force(policy.allowed_skips or ())
        self._earlier = counterpart(build, baseline) if baseline else None
        self._before = {c.id: c.outcome for c in self._earlier.tests} if self._earlier else {}

    def sit(self, interrupted: bool) -> list[str]:
        """Give each test its judgement, add those that are missing, and return other problems."""
        build = self._build
        for case in build.cases:
            case.judgement = self._judge(case)
        problems = list(build.problems) if interrupted else troubles(build)
        if build.tests or not (problems or interrupted):
            build.tests += list(self._missing())
        earlier = self._earlier
        build.baseline = f"{earlier.name} (Slurm {earlier.version})" if earlier else None
        for case in build.cases:
            case.required = bool(naming(self._required, case.id))
            case.baseline = self._before.get(case.id)
        return problems if problems or interrupted else list(_unproven(build))

    def weigh(self, case: Case, attempt: Attempt) -> Judgement:
        """What one attempt means by itself."""
        if attempt.outcome == "interrupted":
            return Judgement(NOT_RUN, "doubtful", "It was interrupted.")
        known = naming(self._known, case.id)
        others = [f for f in attempt.failures if not any(is_excused(f, r.text) for r in known)]
        if faults := [failure for failure in others if not _is_excused_by_mark(failure, known)]:
            if blamed := next(filter(_fails_the_gate, faults), None):
                return self._failed(case, blamed.text)
            first = faults[0]
            reason = f"In {first.phase}: {first.text}\n{blame(first).value}"
            return Judgement(BROKEN, "doubtful", reason)
        skips = [self._skipped(case, f"Part of it skipped: {why}") for why in attempt.subtest_skips]
        if objection := next((skip for skip in skips if skip.tone != "good"), None):
            return objection
        if len(others) < len(attempt.failures):
            if _reached_its_body(attempt) or not naming(self._required, case.id):
                return Judgement(KNOWN, "good", _tickets(known))
            return self._skipped(case, attempt.reason or attempt.failures[0].text)
        if attempt.outcome == "passed" and known:
            return Judgement(NOW_PASSES, "good", f"{_tickets(known)} Update {known[0].place}.")
        if attempt.outcome == "passed":
            had_failed = self._before.get(case.id) in ("failed", "error", "xfailed")
            reason = "It failed in the baseline." if had_failed else ""
            label = NOW_PASSES if had_failed else PASSED
            return Judgement(label, "good", skips[0].reason if skips else reason)
        if attempt.outcome == "xpassed":
            return Judgement(NOW_PASSES, "good", attempt.reason or "It is marked to fail.")
        if attempt.outcome == "skipped" or attempt.failure_in("setup"):
            return self._skipped(case, attempt.reason)
        if attempt.outcome == "xfailed":
            return self._expected(case, attempt)
        return self._failed(case, "The record does not say why.")

    def _judge(self, case: Case) -> Judgement:
        if not case.attempts:
            return Judgement(NOT_RUN, "doubtful", "The run ended before its turn.")
        *earlier, last = (self.weigh(case, attempt) for attempt in case.attempts)
        setbacks = [judgement for judgement in earlier if judgement.tone != "good"]
        if setbacks and last.label in (PASSED, NOW_PASSES):
            if left := next(filter(_left_a_mess, case.attempts), None):
                return self.weigh(case, left)
            reason = f"It passed only on attempt {len(case.attempts)}. {setbacks[0].reason}"
            return Judgement(FLAKY, self._policy.flaky, reason)
        # Only a pass makes up for a setback. A rerun that skips or breaks does not.
        return min((last, *earlier), key=lambda judgement: GRAVITY[judgement.tone])

    def _failed(self, case: Case, reason: str) -> Judgement:
        if self._before.get(case.id) == "passed":
            return Judgement(REGRESSED, "bad", f"It passed in the baseline. {reason}")
        if self._before.get(case.id) in ("failed", "error"):
            reason = f"It failed in the baseline too. {reason}"
        return Judgement(FAILED, "bad", reason)

    def _expected(self, case: Case, attempt: Attempt) -> Judgement:
        """A mark in the suite cannot waive what the policy or the baseline demands."""
        if naming(self._required, case.id) or self._before.get(case.id) == "passed":
            return self._failed(
                case, f"It must pass, or be under known_failures, but xfailed: {attempt.reason}"
            )
        return Judgement(EXPECTED, "good", attempt.reason)

    def _skipped(self, case: Case, reason: str) -> Judgement:
        if naming(self._required, case.id):
            objection = "It is required."
        elif any(rule.accepts(reason) for rule in naming(self._allowed, case.id)):
            objection = ""
        elif any(self._passed_before_in(case.id)):
            objection = "It passed in the baseline."
        else:
            objection = "" if self._policy.allowed_skips is None else "It is not in allowed_skips."
        tone: Tone = "doubtful" if objection else "good"
        return Judgement(SKIPPED, tone, f"{objection} {reason}".strip())

    def _missing(self) -> Iterator[Case]:
        build = self._build
        present = dict.fromkeys(case.id for case in build.cases)
        reasons = {
            test: "It is required, but was deselected."
            for test in build.deselected
            if any(_demands(rule, test) for rule in self._required)
        }
        unmet = [rule for rule in self._required if not any(map(rule.names, [*present, *reasons]))]
        for number, rule in enumerate(unmet):
            hint = nearest(rule.test, _comparable(rule, present)) if number < _MOST_HINTS else ""
            reasons[rule.test] = f"{rule.place} requires it, but no test has this name.{hint}"
        accounted = {test for case in build.uncollected for test in self._passed_before_in(case.id)}
        for test, outcome in self._before.items():
            excused = any(rule.text is None for rule in naming(self._allowed, test))
            if outcome == "passed" and test not in accounted and not excused:
                reasons.setdefault(test, "It passed in the baseline, but is not in this run.")
        for test, reason in reasons.items():
            if test not in present:
                yield Case(test, judgement=Judgement(MISSING, "doubtful", reason))

    def _passed_before_in(self, node: str) -> Iterator[str]:
        """The test itself, or those of a folder, module or class."""
        for test, outcome in self._before.items():
            if outcome == "passed" and f"{test}::".startswith((f"{node}::", f"{node}/")):
                yield test

    def _in_force(self, rules: Iterable[Rule], *, in_doubt: bool = False) -> list[Rule]:
        if version := self._build.version:
            return [rule for rule in rules if rule.holds_on(version)]
        return [rule for rule in rules if in_doubt or rule.versions is None]


def _demands(rule: Rule, node: str) -> bool:
    """A wildcard does not reach for other folders, which may hold other suites."""
    is_folder = "::" not in node and not node.endswith(".py")
    return rule.names(node) and not (is_folder and "*" in rule.test)


def _is_excused_by_mark(failure: Failure, known: list[Rule]) -> bool:
    """Where the policy says how a test fails, a mark cannot widen that."""
    if not failure.expected:
        return False
    if failure.phase != "call":  # xfail(run=False) and xfail_teardown give up. They do not fail.
        return failure.exception == "XFailed" and blame(failure) is Blame.SLURM
    if known and all(rule.text for rule in known):
        return False
    return may_be_symptom(failure) if failure.named else is_excused(failure, None)


def _fails_the_gate(failure: Failure) -> bool:
    """A body that nothing expected to fail has failed, unless the fault is clearly not Slurm's."""
    whose = blame(failure)
    is_plain = failure.phase == "call" and not failure.expected
    return whose is Blame.SLURM or (is_plain and whose in (Blame.UNCLEAR, Blame.TIMEOUT))


def _left_a_mess(attempt: Attempt) -> bool:
    """Whether its clean-up was cut short, which the pass of a rerun does not make whole."""
    teardowns = (failure for failure in attempt.failures if failure.phase == "teardown")
    return any(blame(failure) in (Blame.ENVIRONMENT, Blame.TIMEOUT) for failure in teardowns)


def _unproven(build: Build) -> Iterator[str]:
    """Why a build whose tests raise no objection has still not been put to the test."""
    ran = [attempt for _, attempt in build.attempts() if _reached_its_body(attempt)]
    if not ran:
        yield "No test ran."
    elif not (build.version and any(a.slurm is None or build.version in a.slurm for a in ran)):
        if others := build.other_versions:
            yield f"No test ran on Slurm {build.version}, but only on {', '.join(others)}."
        else:
            yield f"No test ran Slurm on cluster {build.cluster}."


def _reached_its_body(attempt: Attempt) -> bool:
    """``pytest.xfail()`` gives up as a skip does, so it does not count."""
    if failures := [failure for failure in attempt.failures if failure.phase == "call"]:
        return attempt.subtests_passed > 0 or any(f.exception != "XFailed" for f in failures)
    return body_passed(attempt)


def _tickets(known: list[Rule]) -> str:
    return f"Ticket {', '.join(dict.fromkeys(rule.ticket for rule in known))}."


def _comparable(rule: Rule, tests: Iterable[str]) -> set[str]:
    """Names of the shape that a mistyped entry has: modules, functions or whole ids."""
    if "::" in rule.test:
        return set(tests)
    modules = "/" in rule.test or "." in rule.test
    return {test.partition("::")[0] if modules else test.rpartition("::")[2] for test in tests}


def _remarks(run: Run, policy: Policy) -> Iterator[str]:
    """What deserves a look, but leaves the verdict as it is."""
    cases = [case for build in run.builds for case in build.cases]
    accepted = tally(case for case in cases if case.judgement and case.judgement.tone == "good")
    del accepted[PASSED]
    if accepted:
        yield f"Accepted: {listing(accepted)}."
    left_out = {node for build in run.builds for node in build.deselected}
    if count := sum("::" in node for node in left_out):
        yield f"The verdict does not cover what was deselected ({count})."
    for shard in dict.fromkeys(str(build.shard) for build in run.builds if build.shard):
        yield f"This is shard {shard} alone. `atf gate --merge` judges the whole suite."
    for build in run.builds:
        if others := build.other_versions:
            yield f"{build.name}: tests installed or upgraded to Slurm {', '.join(others)}."
    if tests := {case.id for case in cases if case.attempts} | left_out:
        yield from _idle_rules(policy, tests, [b.version for b in run.builds if b.version])


def _idle_rules(policy: Policy, tests: set[str], versions: list[str]) -> Iterator[str]:
    """The entries that did nothing. A ``required`` that is in force and unmet is no mere remark."""
    excuses = {"known failure": policy.known_failures, "allowed skip": policy.allowed_skips or ()}
    for kind, rules in {"requirement": policy.required, **excuses}.items():
        for rule in rules:
            entry = f"{rule.place}: the {kind} {rule.test}"
            is_in_force = not versions or any(map(rule.holds_on, versions))
            if not any(map(rule.names, tests)) and (kind in excuses or not is_in_force):
                yield f"{entry} names no test of this run."
            elif not is_in_force:
                yield f"{entry} is for Slurm {rule.versions}, which was not tested."
