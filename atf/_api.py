"""The public classes and exceptions. They work with or without pytest."""

from functools import partial
from typing import TYPE_CHECKING

from atf import _lazy

if TYPE_CHECKING:
    from atf._cluster.accounting.accounting import Accounting
    from atf._cluster.cluster import Cluster
    from atf._cluster.config.config import Config
    from atf._cluster.daemons.daemons import Daemons
    from atf._cluster.faults.fault import Fault
    from atf._cluster.faults.faults import Faults
    from atf._cluster.hooks.hooks import Hooks
    from atf._cluster.hooks.recorder import HookRecorder, HookRun
    from atf._cluster.jobs.attempts import Attempt
    from atf._cluster.jobs.job import Job
    from atf._cluster.jobs.jobs import JobResult, Jobs
    from atf._cluster.jobs.steps import BackgroundStep, Step
    from atf._cluster.logs.bookmark import Bookmark
    from atf._cluster.logs.logs import Logs
    from atf._cluster.nodes.nodes import Node, Nodes
    from atf._cluster.reservations import Reservations
    from atf._errors import (
        AtfError,
        CommandError,
        ConfigRejected,
        DaemonError,
        EnvironmentFailure,
        FormatError,
        SlurmError,
        Unavailable,
        UsageError,
        WaitError,
    )
    from atf._formats.config import ConfigFile
    from atf._formats.version import Version
    from atf._hosts.base import Result
else:
    __getattr__ = partial(_lazy.load, __name__)

__all__ = [
    "Accounting",
    "AtfError",
    "Attempt",
    "BackgroundStep",
    "Bookmark",
    "Cluster",
    "CommandError",
    "Config",
    "ConfigFile",
    "ConfigRejected",
    "DaemonError",
    "Daemons",
    "EnvironmentFailure",
    "Fault",
    "Faults",
    "FormatError",
    "HookRecorder",
    "HookRun",
    "Hooks",
    "Job",
    "JobResult",
    "Jobs",
    "Logs",
    "Node",
    "Nodes",
    "Reservations",
    "Result",
    "SlurmError",
    "Step",
    "Unavailable",
    "UsageError",
    "Version",
    "WaitError",
]
