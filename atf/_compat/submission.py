"""Submitting and running jobs. Arguments are shell text."""

from __future__ import annotations

import os
import re
import shlex
import threading
from typing import TYPE_CHECKING

from atf._compat import state
from atf._compat.commands import TIMED_OUT, Launch, ResultDict, RunOptions, run_command
from atf._compat.outcomes import flat, unexpected
from atf._compat.waiting import reached
from atf._errors import SlurmError
from atf._formats import hostlist

if TYPE_CHECKING:
    from typing_extensions import Unpack

_BACKGROUND_TIMEOUT = 30
#: A pipe that its reader holds open too. At the end of its input, salloc's shell would end the job.
_ENDLESS_STDIN = "exec <> <(:)"
# A site's banner may speak of other jobs, so these hold the clients' own words.
_SBATCH_ID = re.compile(r"(?s:.*)Submitted batch job (\d+)")
_GRANTED_ID = re.compile(r"salloc: Granted job allocation (\d+)")
# The number must be seen to end, as a running command's output may stop in the middle of it.
_SALLOC_ID = re.compile(r"salloc: (?:Granted|Pending) job allocation (\d+)\D")
_SRUN_ID = re.compile(
    r"srun: (?:job (?=\d+ (?:queued and waiting|has been allocated))|jobid (?=\d+: nodes)"
    r"|.*(?:[Ss]tep|created|allocation) for job )(\d+)\D"
)
_QUEUED_ID = re.compile(r"^srun: job (\d+) queued", re.MULTILINE)
_recording = threading.Lock()
_SRUN_NODES = re.compile(r"nodes\(\d+\):`([^']+)'")


@flat
def submit_job_sbatch(
    sbatch_args: str = '--wrap "sleep 60"', **run_command_kwargs: Unpack[RunOptions]
) -> int:
    """Run sbatch, and return the job's id, or 0 if it reported none."""
    run_command_kwargs.pop("background", None)
    result = run_command(f"sbatch {sbatch_args}", **run_command_kwargs)
    return _record(_SBATCH_ID, result["stdout"])


@flat
def submit_job_srun(srun_args: str, **run_command_kwargs: Unpack[RunOptions]) -> int:
    """Run srun, and return the job's id even if the job failed, or 0 if there was none.

    With ``background``, return as soon as the id shows.
    """
    if not run_command_kwargs.get("background"):
        result = run_command(f"srun -v {srun_args}", **run_command_kwargs)
        return _record(_SRUN_ID, result["stderr"], result["command"])
    # Before 25.11, only a job that has to wait is sure to print its id while srun runs. That
    # second may be over when the controller looks, so -v is needed too.
    option = "-v" if state.engine().version >= (25, 11) else "-v --begin=now+1"
    return _submit_in_background(f"srun {option} {srun_args}", _SRUN_ID, run_command_kwargs)


@flat
def submit_job_salloc(salloc_args: str, **run_command_kwargs: Unpack[RunOptions]) -> int:
    """Run salloc, and return the id of the allocation that was granted, or 0.

    With ``background``, return as soon as an id shows, even that of a pending job.
    """
    command = f"salloc {salloc_args}"
    if run_command_kwargs.get("background"):
        return _submit_in_background(command, _SALLOC_ID, run_command_kwargs)
    stderr = run_command(command, **run_command_kwargs)["stderr"]
    job_id = _record(_SALLOC_ID, stderr)
    return job_id if _GRANTED_ID.search(stderr) else 0


def submit_job(
    command: str,
    job_param: str,
    job: str,
    *,
    wrap_job: bool = True,
    **run_command_kwargs: Unpack[RunOptions],
) -> int:
    """Submit ``job`` with sbatch, srun or salloc. ``wrap_job`` passes it to sbatch's ``--wrap``."""
    if command not in _SUBMITTERS:
        raise AssertionError(f"The command must be sbatch, srun or salloc, not {command!r}.")
    if command == "sbatch" and wrap_job:
        job = f"--wrap {shlex.quote(str(job))}"
    return _SUBMITTERS[command](f"{job_param} {job}", **run_command_kwargs)


@flat
def run_job(srun_args: str, **run_command_kwargs: Unpack[RunOptions]) -> ResultDict:
    """``run_command`` for srun."""
    result = run_command(f"srun {srun_args}", **run_command_kwargs)
    if result["exit_code"] == TIMED_OUT and not state.engine().backend.throwaway:
        _record(_QUEUED_ID, result["stderr"])  # Or it would stay in someone's queue.
    return result


def run_job_output(srun_args: str, **run_command_kwargs: Unpack[RunOptions]) -> str:
    """The standard output of ``run_job``."""
    return str(run_job(srun_args, **run_command_kwargs)["stdout"])


def run_job_error(srun_args: str, **run_command_kwargs: Unpack[RunOptions]) -> str:
    """The standard error of ``run_job``."""
    return str(run_job(srun_args, **run_command_kwargs)["stderr"])


def run_job_exit(srun_args: str, **run_command_kwargs: Unpack[RunOptions]) -> int:
    """The exit code of ``run_job``."""
    code: int = run_job(srun_args, **run_command_kwargs)["exit_code"]
    return code


@flat
def run_job_nodes(srun_args: str, **run_command_kwargs: Unpack[RunOptions]) -> list[str]:
    """The nodes that srun was given, or none if it failed."""
    result = run_job(f"-v {srun_args}", **run_command_kwargs)
    nodes = _SRUN_NODES.search(result["stderr"])
    return hostlist.expand(nodes[1]) if nodes and result["exit_code"] == 0 else []


_SUBMITTERS = {"sbatch": submit_job_sbatch, "srun": submit_job_srun, "salloc": submit_job_salloc}


def _record(pattern: re.Pattern[str], output: str, command: str = "") -> int:
    """The job id in a command's output, noted for the clean-up if the command made that job."""
    match = pattern.search(output)
    job_id = int(match[1]) if match else 0
    if not job_id:
        return 0
    current = state.current()
    engine, is_swept = current.engine, current.properties["slurm-started"]
    launch = command and f"SLURM_JOB_ID={os.getenv('SLURM_JOB_ID')} {command}"
    joined = re.search(rf"(--jobid[= ]+|JOB_?ID=)\W?{job_id}\b", launch)
    if is_swept and engine.backend.throwaway:
        change = None
    elif joined:
        return job_id
    else:
        change = engine.registry.identify(job_id)
    current.properties["submitted-jobs"].append(job_id)
    current.known_jobs.add(job_id)
    if change:  # So that it is cancelled even if this run dies.
        with _recording, engine.undo.recording_in(engine.undo.outermost):
            engine.undo.record(change)
    return job_id


def _submit_in_background(command: str, pattern: re.Pattern[str], options: RunOptions) -> int:
    fatal, xfail, quiet = (bool(options.get(key)) for key in ("fatal", "xfail", "quiet"))
    launch = Launch.prepare(command, quiet, options)
    launch.try_out()
    if launch.input is None:
        launch = launch._replace(command=f"{_ENDLESS_STDIN}; {launch.text}")
    process = launch.spawn()
    state.current().cleanup.callback(process.wait, 0)
    state.engine().session.events.started(launch.text, launch.user)

    def stderr() -> str:
        return process.output()[1].decode(errors="replace")

    reached(
        lambda: process.poll() is not None or pattern.search(stderr()),
        wanted=f"a job id from `{command}`",
        timeout=options.get("timeout", _BACKGROUND_TIMEOUT),
        quiet=True,
    )
    job_id = _record(pattern, stderr(), launch.text)
    if bool(job_id) == xfail:
        outcome = f"unexpectedly made job {job_id}" if job_id else "reported no job"
        unexpected(SlurmError(f"`{command}` {outcome}.\n{stderr()}"), fatal=fatal, quiet=quiet)
    return job_id
