"""Requiring accounting, running slurmdbd, and reading what it has recorded."""

from __future__ import annotations

import re
from datetime import datetime
from typing import TYPE_CHECKING, overload

from atf._backends.base import Consent
from atf._cluster.features.accounting.setup import STORAGE_KEY, STORAGE_TYPE
from atf._cluster.read.settings import has_accounting
from atf._compat import context, state
from atf._compat.commands import RunOptions, query
from atf._compat.config_requiring import require_config_parameter
from atf._compat.outcomes import flat
from atf._compat.records import Record, json_list
from atf._compat.waiting import WaitOptions, reached
from atf._errors import Unavailable, UsageError

if TYPE_CHECKING:
    from typing_extensions import Unpack

_RETRIED = re.compile(r"Step completed in JobId=(\d+), retrying")
#: srun prints this only for a step that it did not get at the first attempt.
_CREATED_LATE = re.compile(r"Step created for (?:StepId=|job )(\d+)")


@flat
def require_accounting(modify: bool = False, enabled: bool = True) -> None:
    """Make slurmdbd part of the cluster, or without ``enabled`` make it no part.

    A module that changes the database says ``modify``. A cluster that outlives the module then has
    its database saved and put back, or in local-config needs ``--allow-slurmdbd-modify``.
    """
    current, auto = state.current(), context.current().auto_config
    engine = current.engine
    if enabled and auto:
        _prepare_database(modify)
    if has_accounting(engine.config.read()) != enabled:
        require_config_parameter(
            STORAGE_KEY,
            STORAGE_TYPE if enabled else None,
            skip_message=f"Needs a cluster {'with' if enabled else 'without'} accounting.",
        )
    if enabled and modify and not auto:
        if not current.properties["allow-slurmdbd-modify"]:
            raise Unavailable("Changes the accounting database, so needs --allow-slurmdbd-modify.")
        engine.session.permit(Consent.MODIFY, "Changing the accounting database")
    current.properties["accounting"] = enabled


@flat
def wait_for_job_accounted(
    job_id: int | str,
    field: str = "Start",
    value: str | None = None,
    **repeat_until_kwargs: Unpack[WaitOptions],
) -> bool:
    """Whether sacct's ``field`` for the job comes to match ``value``, or to be anything but blank.

    ``Unknown`` is not blank, so ``field="End"`` alone does not prove that the job has ended.
    """
    try:
        pattern = re.compile(r"\S" if value is None else str(value))
    except re.error as error:
        raise UsageError(f"The value {value!r} is no regular expression: {error}.") from None
    return reached(
        lambda: _sacct(job_id, field, "--allocations").strip(),
        pattern.search,
        wanted=f"sacct's {field} for job {job_id} to {f'match {value!r}' if value else 'be set'}",
        **repeat_until_kwargs,
    )


@flat
def wait_for_step_accounted(
    job_id: int | str, step_id: int | str, **repeat_until_kwargs: Unpack[WaitOptions]
) -> bool:
    """Whether sacct comes to list the step, finished or not."""
    # A task of an array or a part of a heterogeneous job has two ids, and such a step has parts.
    step = re.compile(rf"{re.escape(f'{job_id}.{step_id}')}(\+\d+)?")
    return reached(
        lambda: _sacct(job_id, "JobID,JobIDRaw").replace("|", " ").split(),
        lambda listed: any(map(step.fullmatch, listed)),
        wanted=f"sacct to list step {job_id}.{step_id}",
        describe=lambda listed: ", ".join(dict.fromkeys(listed)) or "no record",
        **repeat_until_kwargs,
    )


@overload
def check_steps_delayed(
    job_id: int | str,
    expected_delayed: int,
    first_parallel_step: int = 0,
    min_delay_seconds: float = 2,
    **repeat_until_kwargs: Unpack[WaitOptions],
) -> bool: ...
@overload
def check_steps_delayed(job_id: int | str, job_output: str, expected_delayed: int, /) -> bool: ...
@flat
def check_steps_delayed(
    job_id: int | str,
    expected_delayed: int | str,
    first_parallel_step: int = 0,
    min_delay_seconds: float = 2,
    **repeat_until_kwargs: Unpack[WaitOptions],
) -> bool:
    """Whether just so many of the job's steps started ``min_delay_seconds`` after the first.

    The form ``(job_id, job_output, expected_delayed)`` of 24.11 judges by the output of
    ``srun --verbose``, and needs no accounting.
    """
    if isinstance(expected_delayed, str):
        return _delays_in(expected_delayed, str(job_id)) == first_parallel_step
    if not wait_for_job_accounted(job_id, "End", **repeat_until_kwargs):
        return False
    # The steps' records come before the job's end, which may not have reached slurmdbd yet.
    if not state.engine().queries.queue(ids=[job_id], active=True):
        wait_for_job_accounted(job_id, "End", r"\d", **repeat_until_kwargs)
    steps = re.findall(r"^[^|]+\.(\d+)\|(.*)", _sacct(job_id, "JobID,Start"), re.MULTILINE)
    try:
        starts = [datetime.fromisoformat(at) for n, at in steps if int(n) >= first_parallel_step]
    except ValueError:
        return False
    delays = [(start - min(starts)).total_seconds() for start in starts]
    return bool(starts) and sum(d >= min_delay_seconds for d in delays) == expected_delayed


@flat
def get_qos(name: str | None = None, **run_command_kwargs: Unpack[RunOptions]) -> dict[str, Record]:
    """The JSON records of every QOS, or of one, by name."""
    one = [] if name is None else [f"name={name}"]
    result = query(["sacctmgr", "--json", "show", "qos", *one], run_command_kwargs)
    fatal = run_command_kwargs.get("fatal", False)
    return {qos["name"]: qos for qos in json_list(result, "qos", fatal=fatal)} if result.ok else {}


def _prepare_database(modify: bool) -> None:
    engine = state.engine()
    if engine.backend.throwaway:
        engine.accounting_setup.supply_database()  # The test may run slurmdbd or mysql.
    elif modify:
        with state.changing("Changing the accounting database"):
            engine.dumps.save()


def _sacct(job_id: int | str, fields: str, *options: str) -> str:
    """The rows, each with a bar between its fields. A banner, unlike a row, ends with none."""
    command = ["sacct", "--noheader", "--parsable", f"--jobs={job_id}", f"--format={fields}"]
    lines = query([*command, *options], {"quiet": True}).stdout.splitlines()
    return "".join(f"{line[:-1]}\n" for line in lines if line.endswith("|"))


def _delays_in(output: str, job_id: str) -> int:
    """How many steps srun got only after it had waited for another to complete."""
    return min(pattern.findall(output).count(job_id) for pattern in (_RETRIED, _CREATED_LATE))
