"""The record of a run, which ``run.json`` stores and ``report.html`` shows.

The field names are the file's keys. A field may be added, with a default, within a format.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Phase = Literal["collect", "setup", "call", "teardown"]
#: ``test`` is Slurm's fault or the test's own. ``environment`` says nothing about Slurm.
Cause = Literal["test", "environment", "timeout"]
#: ``failed`` is a failure of the test's body, and ``error`` one of its set-up or teardown alone.
Outcome = Literal["passed", "failed", "error", "skipped", "xfailed", "xpassed", "interrupted"]
#: How a verdict or a judgement is coloured.
Tone = Literal["good", "bad", "doubtful"]

NOT_RUN = "not run"


@dataclass
class Failure:
    """What went wrong in one phase of a test."""

    phase: Phase
    cause: Cause = "test"
    #: The name of its class. Empty if there was none, as when the process died.
    exception: str = ""
    message: str = ""
    #: The statement of the test that failed, and its ``file:line``.
    assertion: str = ""
    location: str = ""
    #: As pytest prints it.
    traceback: str = ""
    #: Whether an ``xfail`` or ``ticket`` mark accounted for it.
    expected: bool = False
    #: Whether that mark named it, by a ticket's ``symptom`` or an xfail's ``raises``.
    named: bool = False
    #: The names of the classes that ``exception`` derives from, or that its members have.
    bases: list[str] = field(default_factory=list)
    #: Whether a daemon crashed.
    is_crash: bool = False

    @property
    def text(self) -> str:
        """What a ticket's symptom is searched for in."""
        return f"{self.exception}: {self.message}" if self.exception else self.message


@dataclass
class Attempt:
    """One run of a test on one build."""

    outcome: Outcome
    #: In order, so a teardown error comes after a failure of the body.
    failures: list[Failure] = field(default_factory=list)
    #: Why it was skipped, or was expected to fail.
    reason: str = ""
    #: Whether pytest counted it as a failure that a test which was to fail had passed.
    strict: bool = False
    #: Seconds, with set-up and teardown.
    duration: float = 0.0
    #: Its own clock's rate, which the ``realtime`` mark holds at 1.
    warp: float = 1.0
    #: Its folder, relative to that of ``run.json``.
    evidence: str | None = None
    #: The versions of Slurm that its body ran on, in order. ``None`` if the record does not say.
    slurm: list[str] | None = None
    #: How many subtests passed, and why each that skipped did.
    subtests_passed: int = 0
    subtest_skips: list[str] = field(default_factory=list)

    @property
    def is_bad(self) -> bool:
        """Whether pytest counted it against the run."""
        return self.outcome in ("failed", "error") or self.strict

    def failure_in(self, phase: Phase) -> Failure | None:
        return next((failure for failure in self.failures if failure.phase == phase), None)


@dataclass
class Ticket:
    """A ``ticket`` mark."""

    id: int | str
    #: One version for each release branch. Empty for an open ticket.
    fixed_in: list[str] = field(default_factory=list)
    symptom: str | None = None


@dataclass
class Judgement:
    """What a verdict makes of one test on one build."""

    #: A word or two, such as ``known failure``, ``flaky`` or ``regression``.
    label: str
    tone: Tone
    reason: str = ""


@dataclass
class Case:
    """A test that was selected for a build. With no attempts, it never ran."""

    id: str
    attempts: list[Attempt] = field(default_factory=list)
    tickets: list[Ticket] = field(default_factory=list)
    judgement: Judgement | None = None
    #: Whether a gate's policy required it, and its outcome in the baseline if it was there.
    required: bool = field(default=False, compare=False)
    baseline: str | None = field(default=None, compare=False)

    @property
    def outcome(self) -> str:
        """That of the last attempt."""
        return self.attempts[-1].outcome if self.attempts else NOT_RUN


@dataclass
class Shard:
    """Which part of a suite ``--atf-shard`` chose."""

    index: int
    count: int
    #: A checksum of all shards' tests and of their modules. Empty if they were never collected.
    suite: str = ""
    #: How many tests all shards have.
    tests: int = 0

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


@dataclass
class Build:
    """One Slurm on one cluster, and the tests that were meant to run on it."""

    #: The heading of its column.
    name: str
    #: Exact. ``None`` if the run never got as far as to find out.
    version: str | None = None
    #: Where the binaries came from.
    origin: str = ""
    #: As given to ``--atf-cluster``.
    cluster: str = "sandbox"
    #: ``sandbox``, ``local``, ``ssh`` or ``container``. Empty if it was never reached.
    backend: str = ""
    warp: float = 1.0
    tests: list[Case] = field(default_factory=list)
    #: Modules and classes that failed or skipped while they were collected, each with one attempt.
    uncollected: list[Case] = field(default_factory=list)
    #: Tests, classes, modules and folders that were not chosen. For a verdict or a shard only.
    deselected: list[str] = field(default_factory=list)
    #: What ended the run early or kept it from starting, other than an interruption.
    problems: list[str] = field(default_factory=list)
    #: The lines of the terminal's summary, such as what the health check repaired.
    notes: list[str] = field(default_factory=list)
    #: pytest's. ``None`` if it did not live to give one.
    exit_status: int | None = None
    shard: Shard | None = None
    #: What ``atf repro`` makes of it as a whole.
    judgement: Judgement | None = None
    #: The build of a gate's baseline that it was compared with.
    baseline: str | None = field(default=None, compare=False)

    @property
    def cases(self) -> list[Case]:
        return [*self.uncollected, *self.tests]

    @property
    def other_versions(self) -> list[str]:
        """Those that tests installed or upgraded to."""
        versions = (version for _, attempt in self.attempts() for version in attempt.slurm or ())
        return [version for version in dict.fromkeys(versions) if version != self.version]

    def attempts(self) -> Iterator[tuple[Case, Attempt]]:
        for case in self.cases:
            yield from ((case, attempt) for attempt in case.attempts)

    def move_evidence_under(self, folder: str) -> None:
        """For a record that joins one which is stored further up."""
        for _, attempt in self.attempts():
            if attempt.evidence:
                attempt.evidence = f"{folder}/{attempt.evidence}"


@dataclass
class Verdict:
    """The answer of ``atf gate`` or ``atf repro``."""

    #: Such as ``pass`` or ``not fixed``.
    result: str
    tone: Tone
    reasons: list[str] = field(default_factory=list)


@dataclass
class Term:
    """One entry of a gate's policy."""

    #: The policy's key, such as ``required``.
    kind: str
    test: str
    versions: str = ""
    ticket: str = ""
    #: A known failure's symptom, or an allowed skip's reason.
    text: str = ""
    #: Its ``file:line``.
    place: str = ""
    #: How many tests it applied to, on any build.
    tests: int = 0


@dataclass
class Terms:
    """What a gate judged by."""

    #: The paths, as they were given. Empty for none.
    policy: str = ""
    baseline: str = ""
    entries: list[Term] = field(default_factory=list)
    reruns: int = 0
    flaky: Tone = "good"


@dataclass
class Run:
    builds: list[Build]
    #: The command line, as shell text.
    command: str = ""
    #: ISO 8601, in UTC.
    started: str = ""
    #: Real seconds.
    duration: float = 0.0
    #: Ended by Ctrl-C or a signal. A record also says so for as long as its run goes on.
    interrupted: bool = False
    verdict: Verdict | None = None
    terms: Terms | None = None
