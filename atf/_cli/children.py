"""Running ``atf run`` as a child that cleans up, however this process is told to end."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic

#: `-m atf` would put the current directory, perhaps with upstream's atf.py, on the path.
_ATF = "import sys; sys.path[:] = filter(None, sys.path); import atf.__main__"
#: Each signal, and the seconds that the child gets before the next. pytest tears its fixtures
#: down on the first, and cuts that short on the second.
_ESCALATION = ((signal.SIGINT, 60), (signal.SIGINT, 5), (signal.SIGTERM, 5), (signal.SIGKILL, 0))
#: `timeout` signals its command and then the whole group. Within these seconds that counts once.
_ECHO = 0.5
_PR_SET_PDEATHSIG = 1
_NO_ASSERTS = "PYTHONOPTIMIZE"


class Children:
    """Runs one child at a time, in a session of its own, so that only we decide what it is sent."""

    def __init__(self) -> None:
        #: The signal that cancelled the command. No child starts after it.
        self.cancelled_by: int | None = None
        self._group: int | None = None
        self._steps = list(_ESCALATION)
        self._last_signal = -_ECHO

    @contextmanager
    def supervising(self) -> Iterator[None]:
        """In this block a signal cancels the child, and never interrupts this process."""
        endings = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
            endings.append(signal.SIGHUP)
        previous = {number: signal.signal(number, self._cancel) for number in endings}
        previous[signal.SIGALRM] = signal.signal(signal.SIGALRM, self._escalate)
        try:
            yield
        finally:
            signal.alarm(0)
            for number, handler in previous.items():
                signal.signal(number, handler)

    def run(self, arguments: Sequence[str]) -> int:
        """The child's exit status, or minus its signal. All its output goes to standard error."""
        interrupt_if_orphaned = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGINT)
        with subprocess.Popen(
            [sys.executable, "-c", _ATF, "run", *arguments],
            stdout=sys.stderr,
            env={name: text for name, text in os.environ.items() if name != _NO_ASSERTS},
            start_new_session=True,
            preexec_fn=interrupt_if_orphaned,  # noqa: PLW1509 (it takes no lock)
        ) as child:
            self._group = child.pid
            if self.cancelled_by:
                self._escalate()
            # Until the child is reaped, its number cannot go to another process group.
            ending = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            if self.cancelled_by or (ending and ending.si_code != os.CLD_EXITED):
                self._send(signal.SIGTERM)  # xdist's workers may have outlived it.
            self._group = None
        return child.returncode

    def _cancel(self, number: int, _: object) -> None:
        self.cancelled_by = self.cancelled_by or number
        if monotonic() - self._last_signal > _ECHO:
            self._last_signal = monotonic()
            self._escalate()

    def _escalate(self, *_: object) -> None:
        if self._group and self._steps:
            number, patience = self._steps.pop(0)
            self._send(number)
            signal.alarm(patience)

    def _send(self, number: int) -> None:
        assert self._group
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._group, number)
