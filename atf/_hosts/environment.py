"""The inherited variables that would change what Slurm's programs do."""

from __future__ import annotations

import re
from collections.abc import Mapping

_STEERS_SLURM = re.compile(
    r"""
      SLURM(?!_TESTSUITE_)
    | S(ACCT(MGR)?|ACKD|ALLOC|ATTACH|BATCH|BCAST|CANCEL|CONTROL|CRONTAB|CRUN|DIAG|INFO|PRIO
        |QUEUE|REPORT|RUN|SHARE|STAT|TRIGGER|WAIT)_
    | _?SPANK_ | _SLURM_ | PMIX?_
    | (CUDA|ROCR)_VISIBLE_DEVICES$ | GPU_DEVICE_ORDINAL$ | ZE_AFFINITY_MASK$
    """,
    re.VERBOSE,
)


def without_slurm_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment less option defaults, output formats and an enclosing job's variables."""
    return {name: value for name, value in environment.items() if not _STEERS_SLURM.match(name)}
