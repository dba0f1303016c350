"""Whose fault a failure is, and whether it fits a symptom. Marks, gate and repro all ask here."""

from __future__ import annotations

import re
from enum import Enum

from atf._report.record import Failure

Symptom = str | re.Pattern[str] | None

#: By the name of an exception's class, or of one of its bases.
_OF_SLURM = frozenset({"AssertionError", "Failed", "SlurmError", "XFailed"})
_MISTAKES = frozenset({"UsageError", "Unavailable", "NameError", "ImportError", "SyntaxError"})
#: By the class alone. A full disk has no subclass of ``OSError``, but a file that is missing has.
_OF_THE_MACHINE = frozenset({"OSError", "MemoryError"})


class Blame(Enum):
    """Each value says so in a sentence."""

    SLURM = "Slurm misbehaved."
    ENVIRONMENT = "The environment broke."
    TEST = "The test itself has a mistake."
    TIMEOUT = "It timed out."
    #: Such as a ``KeyError``.
    UNCLEAR = "It raised an error that may be the test's own. Name that in a symptom if it is not."


def blame(failure: Failure) -> Blame:
    """Only an assertion, a failed flat function or a ``SlurmError`` is evidence by itself."""
    classes = {failure.exception, *failure.bases}
    if failure.cause == "environment" or failure.exception in _OF_THE_MACHINE:
        return Blame.ENVIRONMENT
    if failure.cause == "timeout":
        return Blame.TIMEOUT
    if classes & _MISTAKES or failure.phase == "collect":
        return Blame.TEST
    return Blame.SLURM if classes & _OF_SLURM else Blame.UNCLEAR


def may_be_symptom(failure: Failure) -> bool:
    """Whether it shows a bug in Slurm, once somebody has named it as that bug's sign."""
    whose = blame(failure)
    return whose is Blame.SLURM or (whose is Blame.UNCLEAR and failure.phase == "call")


def fits(failure: Failure, symptom: Symptom) -> bool:
    """Whether it shows the bug. With no symptom, Slurm must have misbehaved in the test's body."""
    if symptom is None:
        return failure.phase == "call" and blame(failure) is Blame.SLURM
    return may_be_symptom(failure) and bool(re.search(symptom, failure.text))


def is_excused(failure: Failure, symptom: Symptom) -> bool:
    """Whether a known bug lets it go by. A daemon's crash must have been named for that."""
    return fits(failure, symptom) and not (failure.is_crash and symptom is None)
