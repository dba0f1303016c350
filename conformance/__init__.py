"""Run SchedMD's test suite on slurm-atf, and compare the outcomes with a reference file."""

from conformance.comparison import Comparison, compare
from conformance.outcomes import (
    Case,
    Outcome,
    Outcomes,
    format_reference,
    read_junit,
    read_reference,
)

__all__ = [
    "Case",
    "Comparison",
    "Outcome",
    "Outcomes",
    "compare",
    "format_reference",
    "read_junit",
    "read_reference",
]
