"""The inherited variables that would change what Slurm's programs do."""

from __future__ import annotations

import re
from collections.abc import Mapping

#: These say where the cluster is, not what its commands should do.
LOCATORS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_SACK_SOCKET")
#: This one lets its holder in, so it is never put on a command line.
TOKEN = "SLURM_JWT"

#: For Python and for bash alike.
STEERS_SLURM = (
    "^(_?SLURM|_?SPANK_|PMIX?_"
    "|S(ACCT(MGR)?|ACKD|ALLOC|ATTACH|BATCH|BCAST|CANCEL|CONTROL|CRONTAB|CRUN|DIAG|INFO|PRIO"
    "|QUEUE|REPORT|RUN|SHARE|STAT|TRIGGER|WAIT)_"
    "|((CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK)$)"
)


def without_slurm_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment less option defaults, output formats and an enclosing job's variables."""
    return {
        name: value
        for name, value in environment.items()
        if name.startswith("SLURM_TESTSUITE_") or not re.match(STEERS_SLURM, name)
    }
