"""Querying and awaiting job steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from atf._compat.commands import RunOptions, query
from atf._compat.outcomes import flat
from atf._compat.records import Record, by_name
from atf._compat.state import current
from atf._compat.waiting import WaitOptions, reached

if TYPE_CHECKING:
    from typing_extensions import Unpack

_ASYNC_STEP_TIMEOUT = 30
_ORDINARY_STEPS = ("0", "batch", "extern", "interactive")


class _Default(str):
    """Text that the caller did not pass."""


_RUNNING = _Default("RUNNING")


@flat
def get_steps(
    job_id: int | str | None = None, **run_command_kwargs: Unpack[RunOptions]
) -> dict[str, Record]:
    """The steps of a job, one step, or all steps, by ids such as ``"7.0"``. Empty on an error."""
    one = [] if job_id is None else [str(job_id)]
    result = query(["scontrol", "-d", "show", "steps", *one], run_command_kwargs)
    return by_name(result.stdout, "StepId") if result.ok else {}


def get_step_parameter(
    step_id: str, parameter_name: str, default: Any = None, quiet: bool = False
) -> Any:
    """One field of a step such as ``"7.0"``, or ``default`` if step or field is missing."""
    return get_steps(step_id, quiet=quiet).get(str(step_id), {}).get(parameter_name, default)


@flat
def wait_for_step(
    job_id: int | str,
    step_id: int | str,
    state: str | None = _RUNNING,
    **repeat_until_kwargs: Unpack[WaitOptions],
) -> bool:
    """Whether the step, or a component of it, reaches ``state``. ``None`` is any state.

    That is also the default in the editions of SchedMD's suite that had no ``state``.
    """
    if state is _RUNNING and current().suite.awaits_any_step:
        state = None

    def probe() -> list[str]:
        steps = get_steps(job_id, quiet=True).items()
        return [step["State"] for name, step in steps if _step_of(name) == str(step_id)]

    return reached(
        probe,
        lambda states: states if state is None else state in states,
        wanted=f"step {job_id}.{step_id} to be {state or 'listed'}",
        describe=lambda states: ", ".join(states) or "not listed",
        **repeat_until_kwargs,
    )


@flat
def get_pending_async_step(job_id: int) -> str | None:
    """The id of a further step that is pending, or ``None`` if none appears in 30 s."""
    pending: list[str] = []

    def probe() -> list[str]:
        pending.extend(
            name
            for name, step in get_steps(job_id, quiet=True).items()
            if step.get("State") == "PENDING" and _step_of(name) not in _ORDINARY_STEPS
        )
        return pending

    reached(probe, wanted=f"a pending step of job {job_id}", timeout=_ASYNC_STEP_TIMEOUT)
    return next(iter(pending), None)


def _step_of(name: str) -> str:
    """``0`` for ``7.0``, and for its component ``7.0+1``."""
    return name.rpartition(".")[2].partition("+")[0]
