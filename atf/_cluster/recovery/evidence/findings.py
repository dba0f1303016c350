"""What has been gathered, and the deadline under which that is done."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from threading import Thread
from typing import TYPE_CHECKING

from atf._clock import Clock

if TYPE_CHECKING:
    from atf._backends.base import Daemon
    from atf._cluster.core.events import Event

#: Real seconds for all of the evidence of one failure.
TIME_LIMIT = 20.0
#: Of a longer file, the end is kept.
MOST_FILE_BYTES = 2 << 20
_THREADS = 6

#: What a step gets, to complete "... is missing", and the step.
Step = tuple[str, Callable[[], None]]


@dataclass
class Log:
    """A daemon's lines within the window."""

    daemon: Daemon
    lines: list[str]
    #: When each was written, on the cluster's clock.
    times: list[float | None]


@dataclass
class Findings:
    """Nothing in here is redacted yet."""

    #: The window, on the cluster's clock.
    began: float
    ended: float
    #: Also those from before the window, which tell how things stood at its start.
    events: list[Event]
    #: Whether the controller also logs other people's jobs.
    is_shared: bool = False
    #: By file name.
    logs: dict[str, Log] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    #: What is missing or cut short, and why.
    gaps: list[str] = field(default_factory=list)


class ParallelSteps:
    """Runs steps side by side. One that fails or hangs costs only its own evidence."""

    def __init__(self, findings: Findings, seconds: float) -> None:
        self._findings = findings
        self._clock = Clock()
        self._began = self._clock.now()
        self._seconds = seconds

    def run(self, steps: Iterable[Step], share: float = 1) -> None:
        """Return when all have ended, or once that share of the whole time has passed."""
        deadline = self._began + self._seconds * share
        waiting = deque(steps)
        unfinished = dict(waiting)

        def work() -> None:
            while self._clock.now() < deadline:
                try:
                    what, step = waiting.popleft()
                except IndexError:
                    return
                try:
                    step()
                except Exception as error:
                    self._findings.gaps.append(f"Missing {what}: {error or type(error).__name__}")
                unfinished.pop(what, None)

        # A host that does not answer cannot be interrupted, so its thread is left behind.
        threads = [Thread(target=work, daemon=True) for _ in range(min(len(waiting), _THREADS))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(deadline - self._clock.now(), 0))
        self._findings.gaps += [f"Missing {what}: time ran out." for what in list(unfinished)]
