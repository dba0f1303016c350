"""A gate's policy as its record keeps it, so that a report says what was asked."""

from __future__ import annotations

from atf._report.policy import Policy, Rule
from atf._report.record import Run, Term, Terms
from atf._report.redaction import redact


def terms_of(run: Run, policy: Policy) -> Terms:
    kinds = {
        "required": policy.required,
        "known_failures": policy.known_failures,
        "allowed_skips": policy.allowed_skips or (),
    }
    entries = [_term(run, kind, rule) for kind, rules in kinds.items() for rule in rules]
    file, baseline = (str(path or "") for path in (policy.file, policy.baseline))
    return Terms(file, baseline, entries, policy.reruns, policy.flaky)


def _term(run: Run, kind: str, rule: Rule) -> Term:
    builds = (build for build in run.builds if not build.version or rule.holds_on(build.version))
    tests = {case.id for b in builds for case in b.cases if case.attempts and rule.names(case.id)}
    text = redact(rule.text.pattern) if rule.text else ""
    return Term(kind, rule.test, rule.versions or "", rule.ticket, text, rule.place, len(tests))
