"""Whether a build's results can be trusted at all, and how repeated runs of it add up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from copy import deepcopy

from atf._report.record import Attempt, Build, Case, Tone

CANCELLED = "The run was cancelled before it finished."
#: For sorting, with the gravest first.
GRAVITY: dict[Tone, int] = {"bad": 0, "doubtful": 1, "good": 2}

#: pytest's exit statuses.
_OK, _TESTS_FAILED, _STOPPED, _NO_TESTS = 0, 1, 2, 5


def troubles(build: Build) -> list[str]:
    """What went wrong with the run as a whole, beyond what its tests report."""
    if build.problems:
        return list(build.problems)
    if build.exit_status is None:
        return ["pytest did not finish."]
    # -x under xdist, and a module that cannot be imported, make it stop.
    has_failures = any(attempt.is_bad for _, attempt in build.attempts())
    if build.exit_status in ((_TESTS_FAILED, _STOPPED, _OK) if has_failures else (_OK, _NO_TESTS)):
        return [] if build.tests or build.uncollected else ["No test was selected."]
    return [f"pytest exited with status {build.exit_status}, which no test accounts for."]


def joined(first: Build, later: Build) -> Build:
    """One build with the attempts of two runs, and the troubles of both."""
    whole = deepcopy(first)
    whole.problems = list(dict.fromkeys([*troubles(first), *troubles(later)]))
    if first.version and later.version and first.version != later.version:
        whole.problems.append(f"Slurm changed from {first.version} to {later.version} meanwhile.")
    if not first.version:
        whole.version, whole.origin, whole.backend = later.version, later.origin, later.backend
    if first.exit_status == _OK:
        whole.exit_status = later.exit_status
    whole.notes = list(dict.fromkeys([*first.notes, *later.notes]))
    _add_attempts(whole.tests, later.tests)
    _add_attempts(whole.uncollected, later.uncollected)
    return whole


def body_passed(attempt: Attempt) -> bool:
    """Whatever its teardown then did. A skip always leaves a reason."""
    if attempt.outcome == "error":
        return not attempt.reason and all(f.phase == "teardown" for f in attempt.failures)
    return attempt.outcome in ("passed", "xpassed")


def tally(cases: Iterable[Case]) -> Counter[str]:
    """How many tests have each label."""
    return Counter(case.judgement.label for case in cases if case.judgement)


def listing(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.most_common())


def _add_attempts(cases: list[Case], later: list[Case]) -> None:
    by_id = {case.id: case for case in cases}
    for case in deepcopy(later):
        if case.id in by_id:
            by_id[case.id].attempts += case.attempts
        else:
            cases.append(case)
