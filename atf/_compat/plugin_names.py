"""Which plugins a parameter's value names, so that requiring an absent one skips."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from atf._compat import state
from atf._compat.config_reading import items_of
from atf._errors import Unavailable

T = TypeVar("T")

#: The type of plugin that each parameter names, which a value may leave out.
_TYPES = {
    "accountingstoragetype": "accounting_storage",
    "acctgatherenergytype": "acct_gather_energy",
    "acctgatherfilesystemtype": "acct_gather_filesystem",
    "acctgatherinterconnecttype": "acct_gather_interconnect",
    "acctgatherprofiletype": "acct_gather_profile",
    "authalttypes": "auth",
    "authtype": "auth",
    "burstbuffertype": "burst_buffer",
    "certgentype": "certgen",
    "certmgrtype": "certmgr",
    "clifilterplugins": "cli_filter",
    "credtype": "cred",
    "hashplugin": "hash",
    "httpparsertype": "http_parser",
    "jobacctgathertype": "jobacct_gather",
    "jobcomptype": "jobcomp",
    "jobcontainertype": "job_container",
    "jobsubmitplugins": "job_submit",
    "mcsplugin": "mcs",
    "metricstype": "metrics",
    "mpidefault": "mpi",
    "namespacetype": "namespace",
    "nodefeaturesplugins": "node_features",
    "preempttype": "preempt",
    "prepplugins": "prep",
    "prioritysitefactorplugin": "site_factor",
    "prioritytype": "priority",
    "proctracktype": "proctrack",
    "schedulertype": "sched",
    "selecttype": "select",
    "switchtype": "switch",
    "taskplugin": "task",
    "tlstype": "tls",
    "topologyplugin": "topology",
}
#: Old names that Slurm still accepts.
_RENAMED = {"topology/default": "topology/flat", "job_container/tmpfs": "namespace/tmpfs"}


def first_available(parameter: str, values: Sequence[T]) -> T:
    """The first value whose plugins this build has. ``Unavailable`` if there is none."""
    for value in values:
        if not _missing(parameter, value):
            return value
    missing = ", ".join(_missing(parameter, values[0]))
    raise Unavailable(f"Needs the plugin {missing}, which Slurm {state.engine().version} lacks.")


def _missing(parameter: str, value: object) -> list[str]:
    kind, present = _TYPES.get(parameter.lower()), state.engine().backend.build.plugins
    if not (kind and present and isinstance(value, str)):
        return []
    items = items_of(value.partition("\n")[0])
    names = [item if "/" in item else f"{kind}/{item}" for item in items]
    return [
        name
        for name in names
        if present.isdisjoint((name, _RENAMED.get(name))) and not name.endswith("/none")
    ]
