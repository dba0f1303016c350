"""The steps of a job."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from atf._formats import hostlist
from atf._hosts.base import CommandError
from atf._wait import DEFAULT_TIMEOUT, wait_until

if TYPE_CHECKING:
    from atf._clock import Clock
    from atf._cluster.read.queries import Queries
    from atf._hosts.base import Process, Result

_LAUNCHED = re.compile(rb"^srun: launching (?:StepId=)?(\S+) on host", re.MULTILINE)


@dataclass(frozen=True)
class Step:
    """A step as the controller listed it at one moment."""

    #: Such as ``12.0`` or ``12.batch``.
    id: str
    name: str
    state: str
    nodes: list[str]
    #: The fields of ``scontrol show step``.
    record: Mapping[str, str] = field(repr=False)


class BackgroundStep:
    """The srun that ``Job.start`` left running. It is ended with the scope that started it."""

    def __init__(self, clock: Clock, srun: Process) -> None:
        self._clock = clock
        self._srun = srun
        # A short step may never be seen in the controller's list, but `srun --verbose` names it.
        wait_until(
            clock,
            srun.output,
            lambda streams: _LAUNCHED.search(streams[1]) or srun.poll() is not None,
            wanted="srun to launch the step",
            describe=lambda streams: streams[1].decode(errors="replace").strip().split("\n")[-1],
        )
        if not (launched := _LAUNCHED.search(srun.output()[1])):
            raise CommandError(srun.wait())
        #: Such as ``12.0``.
        self.id: str = launched[1].decode()

    @property
    def output(self) -> str:
        """What its tasks have written to stdout so far."""
        return self._srun.output()[0].decode(errors="replace")

    def wait(self, *, timeout: float = DEFAULT_TIMEOUT) -> Result:
        """Wait for the end, however it goes. The result's stderr has srun's progress lines too."""
        wait_until(
            self._clock,
            lambda: self._srun.poll() is not None,
            wanted=f"step {self.id} to end",
            timeout=timeout,
            describe=lambda _: "srun is running",
        )
        return self._srun.wait()

    def cancel(self) -> None:
        """Have srun kill the step, without waiting for it. The job goes on."""
        self._srun.signal(signal.SIGTERM)

    def __repr__(self) -> str:
        return f"<BackgroundStep {self.id}>"


def read_steps(queries: Queries, job: str) -> list[Step]:
    """The steps that have not ended."""
    return [
        Step(fields["StepId"], fields["Name"], fields["State"], _nodes(fields), fields)
        for fields in queries.show("step", job)
    ]


def _nodes(fields: Mapping[str, str]) -> list[str]:
    return [] if fields["NodeList"] == "(null)" else hostlist.expand(fields["NodeList"])
