"""The limits of QOS and associations, by names that sacctmgr both shows and takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from atf._hosts.base import Result

Row = dict[str, str]

_BOTH = (
    *("GrpJobs", "GrpJobsAccrue", "GrpSubmitJobs", "GrpTRES", "GrpTRESMins", "GrpTRESRunMins"),
    *("GrpWall", "MaxTRESPerJob", "MaxTRESPerNode", "MaxTRESMinsPerJob", "MaxWallDurationPerJob"),
    *("MinPrioThresh", "Priority"),
)
QOS = (
    *_BOTH,
    *("Flags", "GraceTime", "LimitFactor", "MinTRESPerJob", "Preempt", "PreemptExemptTime"),
    *("PreemptMode", "UsageFactor", "UsageThreshold", "MaxTRESRunMinsPA", "MaxTRESRunMinsPU"),
    *(
        f"Max{what}Per{whom}"
        for what in ("Jobs", "JobsAccrue", "SubmitJobs", "TRES")
        for whom in ("Account", "User")
    ),
)
ASSOCIATION = (
    *_BOTH,
    *("DefaultQOS", "Fairshare", "MaxJobs", "MaxJobsAccrue", "MaxSubmitJobs", "QOS"),
)
ASSOCIATION_NAME = ("Account", "User", "Partition")
USER = ("DefaultAccount", "DefaultWCKey", "AdminLevel", "Coordinators")


def show(run: Callable[[list[str]], Result], words: str, fields: Sequence[str]) -> list[Row]:
    """The rows of ``sacctmgr show WORDS``. Raises ``CommandError``."""
    command = ["sacctmgr", "-nP", "show", *words.split(), f"format={','.join(fields)}"]
    rows = (line.split("|") for line in run(command).check().stdout.splitlines())
    return [dict(zip(fields, row, strict=True)) for row in rows if len(row) == len(fields)]
