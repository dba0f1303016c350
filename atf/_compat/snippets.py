"""Fragments of bash for job scripts. Each ends with a separator."""

from __future__ import annotations

import os
import shlex

from atf._hosts.base import StrPath

SWAIT_SUBSCRIBED = "subscribed to stepmgr"
SWAIT_SUBSCRIBE_TIMEOUT_RC = 90

_SWAIT_TIMEOUT = 30
# squeue cannot list the steps of a job that has a step manager of its own.
_STEPS = "scontrol -o show steps $SLURM_JOB_ID 2>/dev/null"


def wait_for_step_snippet(step_id: int | str, timeout: int = 30) -> str:
    """Waits until that step of the job is listed, or else prints a marker and exits 1."""
    listed = f'{_STEPS} | grep -q "^StepId=[^ ]*[.]{step_id}[ +]"'
    return _until(listed, timeout, f"echo STEP_{step_id}_NOT_REGISTERED; exit 1") + "\n"


def wait_for_step_count_snippet(count: int, op: str = "-ge", timeout: int = 60) -> str:
    """Waits until the count of numbered steps passes ``test COUNT op count``, or exits 1."""
    enough = f'[ $({_STEPS} | grep -c "^StepId=[^ ]*[.][0-9]") {op} {count} ]'
    return _until(enough, timeout, f"echo STEP_COUNT_NOT_{op}_{count}; exit 1") + "\n"


def hog_allocation_snippet(
    ready_file: StrPath, srun_args: str = "--exclusive -n2", timeout: int = 30
) -> str:
    """Starts an endless step in the background, and waits until it runs, or exits 1."""
    file = shlex.quote(os.fspath(ready_file))
    hog = f'srun {srun_args} sh -c "touch \\"\\$0\\"; exec sleep infinity" {file} &\n'
    return hog + _until(f"[ -e {file} ]", timeout, "echo HOG_NOT_READY; exit 1") + "\n"


def swait_await_subscribe(out_file: StrPath, quote: str = "'") -> str:
    """One line that waits for swait to subscribe, and uses no quote character but ``quote``."""
    subscribed = f"grep -qs {quote}{SWAIT_SUBSCRIBED}{quote} {quote}{os.fspath(out_file)}{quote}"
    # In `sbatch --wrap "..."` a `$` would be expanded too early, and the shell is sh.
    tries = f"seq {_SWAIT_TIMEOUT * 5} | while read -r _; do {subscribed} && break; sleep 0.2; done"
    return f"{tries}; {subscribed} || exit {SWAIT_SUBSCRIBE_TIMEOUT_RC}; "


def _until(test: str, timeout: int, otherwise: str) -> str:
    return (
        f"atf_deadline=$(($(date +%s) + {int(timeout)})); until {test}; do "
        f"[ $(date +%s) -le $atf_deadline ] || {{ {otherwise}; }}; sleep 0.2; done"
    )
