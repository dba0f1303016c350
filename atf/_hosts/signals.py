"""Keeps the signals that this process ignores from being ignored by what it starts.

nohup and a shell's ``&`` ignore some. A slurmd would hand that down to every job, and a script
cannot even trap such a signal.
"""

from __future__ import annotations

import signal
from collections.abc import Callable

#: Python always ignores the other two, and ``subprocess`` restores them.
_INHERITED = set(signal.Signals) - {signal.SIGPIPE, signal.SIGXFSZ}


def signal_reset() -> Callable[[], None] | None:
    """A ``preexec_fn`` for ``Popen``, if it needs one. It takes no lock, so threads are safe."""
    ignored = _ignored()

    def reset() -> None:
        for number in ignored:
            signal.signal(number, signal.SIG_DFL)

    return reset if ignored else None


def ignore_by_handler() -> None:
    """Spare a process of our own the slow fork of a reset, as no program inherits a handler."""
    for number in _ignored():
        signal.signal(number, lambda *_: None)


def _ignored() -> list[signal.Signals]:
    return [number for number in _INHERITED if signal.getsignal(number) == signal.SIG_IGN]
