"""The exceptions, grouped by the three outcomes that a run must tell apart.

* Slurm misbehaved: ``SlurmError``.
* The environment broke: ``EnvironmentFailure``.
* The test cannot run here: ``Unavailable``, which the plugin reports as a skip.

``UsageError`` is for input that is wrong wherever it runs.
"""

from __future__ import annotations


class AtfError(Exception):
    """Base of every exception that slurm-atf raises."""


class UsageError(AtfError, ValueError):
    """An argument, option or file is wrong."""


class FormatError(UsageError):
    """Text does not follow Slurm's grammar, or exceeds a stated limit."""


class EnvironmentFailure(AtfError):
    """The machine, the network or the set-up broke, so the result says nothing about Slurm."""


class Unavailable(AtfError):
    """The cluster lacks something that the test needs."""


class SlurmError(AtfError):
    """Slurm did not do what was asked of it."""


class WaitError(SlurmError):
    """An awaited state did not come in time, can no longer come, or did not last."""


class ConfigRejected(SlurmError):
    """Slurm refused a configuration, and the previous one is back in force."""


class DaemonError(SlurmError):
    """A daemon would not start or stop, or it crashed."""

    def __init__(self, *args: object, is_crash: bool = False) -> None:
        super().__init__(*args)
        #: Whether it died unasked, which no mark excuses without naming it.
        self.is_crash = is_crash
