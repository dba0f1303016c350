"""How a run differs from the reference."""

from __future__ import annotations

from dataclasses import dataclass

from conformance.outcomes import Case, Outcome, Outcomes

_NOT_RUN = Outcome("error", "the run has no such test")


@dataclass(frozen=True)
class Comparison:
    #: The tests that pass in the reference and in the run.
    matched: list[Case]
    #: The tests that pass only in the reference, each with its outcome in the run.
    misses: Outcomes
    #: The tests that pass only in the run, each with its outcome in the reference, if any.
    beyond: dict[Case, Outcome | None]

    @property
    def expected(self) -> int:
        """How many tests pass in the reference."""
        return len(self.matched) + len(self.misses)

    def __str__(self) -> str:
        lines = [
            *(
                f"BEYOND {case} ({f'reference: {was}' if was else 'not in the reference'})"
                for case, was in self.beyond.items()
            ),
            *(f"MISS {case} ({outcome})" for case, outcome in self.misses.items()),
            f"{len(self.matched)} of the reference's {self.expected} passes pass, "
            f"{len(self.misses)} missed, {len(self.beyond)} beyond the reference",
        ]
        return "\n".join(lines)


def compare(reference: Outcomes, run: Outcomes) -> Comparison:
    """Only a pass matches a pass: a skip, an xfail and a test that never ran are misses."""
    found = {case: _outcome(case, run) for case, outcome in reference.items() if outcome.passed}
    return Comparison(
        matched=[case for case, outcome in found.items() if outcome.passed],
        misses={case: outcome for case, outcome in found.items() if not outcome.passed},
        beyond={
            case: reference.get(case)
            for case in sorted(run)
            if run[case].passed and case not in found
        },
    )


def _outcome(case: Case, run: Outcomes) -> Outcome:
    """What stopped a module's import is the outcome of all its tests."""
    return run.get(case) or run.get(Case(case.module, "")) or _NOT_RUN
