"""Querying, awaiting and cancelling jobs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from atf._backends.base import SLURMCTLD
from atf._cluster.control.job_registry import describe_jobs
from atf._cluster.read.queries import id_batches
from atf._compat import state
from atf._compat.commands import OptionsButTimeout, RunOptions, default_command_timeout, query
from atf._compat.outcomes import flat, unexpected
from atf._compat.records import Record, coerced, json_list
from atf._compat.waiting import default_polling_timeout, reached
from atf._errors import SlurmError, WaitError
from atf._formats.allocations import parse_allocation_groups
from atf._formats.job_state import ENDED, PURGED
from atf._formats.output import parse_records, split_records

if TYPE_CHECKING:
    from typing_extensions import Unpack

_DONE = (ENDED - {PURGED}) | {"NOT_FOUND"}
_UNKNOWN_ID = "Invalid job id"


@flat
def get_jobs(
    job_id: int | str | None = None,
    dbd: bool = False,
    use_json: bool = False,
    **run_command_kwargs: Unpack[RunOptions],
) -> dict[int, Record]:
    """All jobs, or one, by id: scontrol's fields, its JSON, or with ``dbd`` sacct's JSON."""
    one = [] if job_id is None else [str(job_id)]
    if dbd:
        command = ["sacct", "--json", "-X", *(f"--jobs={each}" for each in one)]
        if not (one or run_command_kwargs.get("user")):  # To root, sacct would show everyone's.
            command += [f"--user={state.current().properties['test-user']}"]
    elif use_json:
        command = ["scontrol", "--json", "-d", "-a", "show", "jobs", *one]
    else:
        shown = query(["scontrol", "-d", "show", "jobs", *one], run_command_kwargs, fatal=True)
        return _by_id(shown.stdout)
    result, fatal = query(command, run_command_kwargs), run_command_kwargs.get("fatal", False)
    return {job["job_id"]: job for job in json_list(result, "jobs", fatal=fatal)}


def get_job(job_id: int, quiet: bool = False) -> Record:
    """One job's fields. An id that scontrol rejects fails the test."""
    return get_jobs(job_id, quiet=quiet).get(job_id, {})


@flat
def get_job_parameter(
    job_id: int | str,
    parameter_name: str,
    default: Any = None,
    **run_command_kwargs: Unpack[RunOptions],
) -> Any:
    """One field of a job, or ``default`` if it has none. An unknown job fails the test."""
    return _require(job_id, _find(job_id, run_command_kwargs)).get(parameter_name, default)


@flat
def get_job_id_from_array_task(
    array_job_id: int, array_task_id: int, fatal: bool = False, quiet: bool = True
) -> int:
    """The task's own job id, or 0 while it is merged in a pending range or does not exist."""
    wanted = (int(array_job_id), int(array_task_id))
    for job_id, job in _by_id(_show(array_job_id, {"quiet": quiet})).items():
        if (job.get("ArrayJobId"), job.get("ArrayTaskId")) == wanted:
            return job_id
    missing = SlurmError(f"Task {array_job_id}_{array_task_id} has no job record of its own.")
    unexpected(missing, fatal=fatal, quiet=quiet)
    return 0


def is_job_state_done(job_state: str) -> bool:
    """Whether a job in this state has ended."""
    return job_state in _DONE


@flat
def get_stepmgr_host(job_id: int, **run_command_kwargs: Unpack[RunOptions]) -> str:
    """The node that manages the job's steps, which is its batch host."""
    if not (host := get_job_parameter(job_id, "BatchHost", **run_command_kwargs)):
        raise SlurmError(f"Job {job_id} has no BatchHost. Wait until it runs.")
    return str(host)


@flat
def get_job_gres_index_blocks(
    job_id: int, **run_command_kwargs: Unpack[RunOptions]
) -> list[set[int]]:
    """The job's GRES indices in each group of nodes that scontrol shows, as ``[{0, 1}, {2}]``."""
    run_command_kwargs.setdefault("fatal", True)
    shown = query(["scontrol", "-d", "show", "job", str(job_id)], run_command_kwargs).stdout
    blocks = [
        {index for gres in share.gres for index in gres.indices}
        for record in split_records(shown, "JobId")
        for _, share in parse_allocation_groups(record)
    ]
    if not any(blocks):
        raise SlurmError(f"Job {job_id} holds no GRES that has an index.\n{shown}")
    return blocks


def get_job_gres_indexes(job_id: int, **run_command_kwargs: Unpack[RunOptions]) -> set[int]:
    """Every GRES index that the job holds, on any node."""
    return set().union(*get_job_gres_index_blocks(job_id, **run_command_kwargs))


@flat
def wait_for_job_state(
    job_id: int,
    desired_job_state: str,
    desired_reason: str | None = None,
    timeout: float = default_polling_timeout,
    poll_interval: float | None = None,
    **run_command_kwargs: Unpack[OptionsButTimeout],
) -> bool:
    """Whether ``JobState``, and ``Reason`` if given, come to match. ``"DONE"`` is any end.

    The wait ends at once if the job has ended in another state. With ``xfail`` it never fails
    the test, except for an unknown job.
    """
    states = _DONE if desired_job_state == "DONE" else {desired_job_state}
    xfail = run_command_kwargs.get("xfail", False)
    known = state.current().known_jobs

    def probe() -> tuple[str, str | None]:
        job = _find(job_id, {"quiet": True, "user": run_command_kwargs.get("user")})
        if job is None and job_id in known and "NOT_FOUND" in states:
            return "NOT_FOUND", None
        job = _require(job_id, job)
        known.add(job_id)
        return job["JobState"], job.get("Reason")

    reason = f" ({desired_reason})" if desired_reason else ""
    return reached(
        probe,
        lambda seen: seen[0] in states and desired_reason in (None, seen[1]),
        wanted=f"job {job_id} to be {desired_job_state}{reason}",
        describe=lambda seen: f"{seen[0]} ({seen[1]})",
        hopeless=lambda seen: "it has ended" if seen[0] in _DONE - states else None,
        context=lambda: recent_log(rf"\bJobId={job_id}\b"),
        timeout=timeout,
        poll_interval=poll_interval,
        xfail=xfail,
        fatal=run_command_kwargs.get("fatal", False) and not xfail,
        quiet=run_command_kwargs.get("quiet", False),
    )


@flat
def cancel_jobs(
    job_list: Iterable[int | str],
    timeout: float = default_polling_timeout,
    poll_interval: float | None = 0.1,
    **run_command_kwargs: Unpack[OptionsButTimeout],
) -> bool:
    """Cancel these jobs, and return whether all have ended and stopped completing in time."""
    ids = [str(job_id) for job_id in job_list if job_id]
    if not ids:
        return True
    engine = state.engine()
    listed = set(map(str, state.current().own_jobs()))
    engine.registry.require_own("Cancelling", [each for each in ids if each not in listed])
    user = run_command_kwargs.get("user") or state.current().test_user or engine.backend.test_user
    options: RunOptions = {"timeout": default_command_timeout, **run_command_kwargs, "user": user}
    for some in id_batches(ids):
        query(["scancel", *some], options)
    return _all_ended(
        lambda: engine.registry.await_end(ids, timeout=timeout, interval=poll_interval),
        fatal=run_command_kwargs.get("fatal", False),
        quiet=run_command_kwargs.get("quiet", False),
    )


@flat
def cancel_all_jobs(
    timeout: float = default_polling_timeout,
    poll_interval: float | None = 0.1,
    fatal: bool = False,
    quiet: bool = False,
) -> bool:
    """``cancel_jobs`` for everyone's jobs, or only for our own unless the cluster is disposable."""
    return cancel_all(timeout=timeout, interval=poll_interval, fatal=fatal, quiet=quiet)


def cancel_all(
    *,
    timeout: float = default_polling_timeout,
    interval: float | None = None,
    fatal: bool,
    quiet: bool,
    held: bool = True,
) -> bool:
    """Without ``held``, leave the jobs that were submitted through ``slurm`` to their scopes."""
    current = state.current()
    engine, registry = current.engine, current.engine.registry
    if engine.backend.throwaway and not engine.daemons.is_running("slurmctld"):
        return True

    def cancel() -> Mapping[int, str]:
        queue = engine.queries.queue(active=True)
        # A pending component of a heterogeneous job cannot be cancelled on its own.
        ids = {row.group for row in queue}
        if engine.session.is_shared:
            ids &= registry.own(queue) | set(map(int, current.own_jobs()))
        spared = set() if held else registry.held(queue) - current.known_jobs
        return registry.cancel(sorted(ids - spared), timeout=timeout, interval=interval)

    return _all_ended(cancel, fatal=fatal, quiet=quiet)


def _all_ended(survivors: Callable[[], Mapping[int, str]], *, fatal: bool, quiet: bool) -> bool:
    try:
        if left := survivors():
            raise WaitError(
                f"Gave up waiting for the cancelled jobs to end: {describe_jobs(left)}."
            )
    except SlurmError as problem:
        unexpected(problem, fatal=fatal, quiet=quiet)
        return False
    return True


def privileged_user() -> str | None:
    """SlurmUser if we can become that, or else the default user."""
    properties = state.current().properties
    return properties["slurm-user"] if properties["sudo-rights"] else None


def recent_log(pattern: str) -> str:
    """The controller's latest lines on a subject, for a failure message."""
    lines = state.engine().log_reader.recent(SLURMCTLD, pattern, 5)
    return "\n".join(f"slurmctld: {line}" for line in lines)


def _by_id(text: str) -> dict[int, Record]:
    jobs = {int(fields["JobId"]): coerced(fields) for fields in parse_records(text, "JobId")}
    for job_id, job in jobs.items():
        reason = None if job.get("Reason") == "None" else job.get("Reason")
        state.engine().session.events.saw(
            "job", job_id, str(job.get("JobState")), reason and str(reason)
        )
    return jobs


def _show(job_id: int | str, options: RunOptions) -> str:
    """The detailed text of a job, with its array tasks or components. Empty for an unknown id."""
    if job_id in (0, "0", ""):  # scontrol would list every job.
        return ""
    command = ["scontrol", "-d", "show", "job", str(job_id)]
    result = query(command, options, fatal=False, xfail=False)
    return "" if _UNKNOWN_ID in result.stderr else result.check().stdout


def _find(job_id: int | str, options: RunOptions) -> Record | None:
    jobs = _by_id(_show(job_id, options))
    return jobs.get(int(job_id)) if str(job_id).isdigit() else next(iter(jobs.values()), None)


def _require(job_id: int | str, job: Record | None) -> Record:
    if job is None:
        cause = "It was never submitted, or has been purged." if job_id else "A submission failed."
        raise SlurmError(f"The controller has no job {job_id}. {cause}")
    return job
