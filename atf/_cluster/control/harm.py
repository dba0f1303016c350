"""Which changes to the config would end, requeue or hold the jobs of other people.

The sources are slurm.conf(5), and what slurmctld does to jobs and reservations when it reads its
config (``_sync_jobs_to_conf``, ``_validate_one_reservation``).
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from atf._cluster.read.node import Node, outage_of
from atf._cluster.read.queue import QueueRow
from atf._cluster.read.settings import Records, Settings, changed_fields
from atf._formats import hostlist
from atf._formats.config import ConfigFile
from atf._formats.live_settings import NODE, Values


def _keys(text: str) -> dict[str, str]:
    return {name.lower(): name for name in text.split()}


#: Changing these, or changing them back, loses whatever jobs there are by then, or is for good.
_LOSE_JOBS = _keys(
    """
    AccountingStorageEnforce AccountingStorageHost AccountingStoragePort AccountingStorageTRES
    AccountingStorageType AuthInfo AuthType BurstBufferType ClusterName CredType CryptoType
    FirstJobId HashPlugin JobContainerType MaxJobId NamespaceType PluginDir ProctrackType
    SelectType SlurmdSpoolDir SlurmdUser SlurmUser StateSaveLocation SwitchType TaskPlugin TLSType
    """
)
_HOOKS = _keys("Prolog Epilog PrologSlurmctld EpilogSlurmctld")
#: These name code that runs for everyone's jobs, or on their nodes.
_RUN_CODE = _HOOKS | _keys(
    """
    CliFilterPlugins HealthCheckProgram JobSubmitPlugins NodeFeaturesPlugins PlugStackConfig
    PrEpPlugins RebootProgram ResumeProgram ResvEpilog ResvProlog SrunEpilog SrunProlog
    SuspendProgram SuspendTime TaskEpilog TaskProlog
    """
)
#: Likewise these files, if the key is in use.
_CODE_FILES = {
    "job_submit.lua": "jobsubmitplugins",
    "cli_filter.lua": "clifilterplugins",
    "burst_buffer.*": "burstbuffertype",
    "switch.lua": "switchtype",
    "job_container.conf": "jobcontainertype",
    "namespace.*": "namespacetype",
    "helpers.conf": "nodefeaturesplugins",
    **dict.fromkeys(("plugstack.conf*", "oci.conf"), "slurmctldhost"),
}
#: Slurm judges the jobs that it already has by these.
_JUDGE_JOBS = _keys(
    """
    InactiveLimit KillOnBadExit MaxNodeCount MCSParameters MCSPlugin OverTimeLimit PreemptExemptTime
    PreemptMode PreemptParameters PreemptType PrologEpilogTimeout PrologFlags PrologTimeout
    EpilogTimeout RequeueExit RequeueExitHold SelectTypeParameters TaskPluginParam TopologyPlugin
    VSizeFactor WaitTime
    """
)
_JUDGING_ITEMS = ("kill_invalid_depend", "overmemorykill", "nohold_on_prolog_fail")
#: A running job's steps would keep the old value, and lose touch with the daemons.
_ADDRESSES = _keys(
    """
    BackupAddr BackupController CommunicationParameters ControlAddr ControlMachine SlurmctldAddr
    SlurmctldHost SlurmctldPort SlurmdPort TLSParameters
    """
)
_HARMLESS_NODE_FIELDS = {"weight", "cpubind", "reason", "comment", "extra"}
_FEATURES = {"feature", "features"}
_HARMLESS_PARTITION_FIELDS = {
    *("alternate", "cpubind", "default", "defaulttime", "hidden", "lln", "priorityjobfactor"),
    *("defcpupergpu", "defmempercpu", "defmempergpu", "defmempernode", "tresbillingweights"),
    *("defmem", "jobdefaults"),
}
_ENDING_PARTITION_FIELDS = {"gracetime", "overtimelimit", "preemptmode", "qos", "suspendtime"}


class Others(NamedTuple):
    """What other people have on a cluster at one moment."""

    jobs: Sequence[QueueRow]
    #: The fields of ``scontrol show reservation``.
    reservations: Sequence[Mapping[str, str]]
    nodes: Sequence[Node]

    @property
    def running(self) -> list[QueueRow]:
        return [job for job in self.jobs if job.nodes and job.state != "PENDING"]

    @property
    def waiting(self) -> list[QueueRow]:
        """The jobs that the scheduler looks at, and holds if no nodes could ever run them."""
        pending = (job for job in self.jobs if job.state == "PENDING")
        return [job for job in pending if not job.reason.startswith("JobHeld")]

    def on(self, nodes: Collection[str]) -> list[QueueRow]:
        return [job for job in self.running if any(node in nodes for node in job.nodes)]

    def using(self, partitions: Collection[str]) -> list[object]:
        """The jobs and reservations that Slurm drops with these partitions."""
        jobs = [job for job in self.jobs if any(name in partitions for name in job.partitions)]
        return [*jobs, *self.reserving(lambda fields: fields.get("PartitionName") in partitions)]

    def reserving(self, matches: Callable[[Mapping[str, str]], object]) -> list[str]:
        return list(map(_named, filter(matches, self.reservations)))


def harm_to_anyone(
    old: Settings, new: Settings, paths: Collection[str], is_own_hook: Callable[[str], bool]
) -> Iterator[str]:
    """What a change does that would also harm a job which has yet to be submitted."""
    for key in sorted(old.changed_keys(new)):
        if key in _LOSE_JOBS:
            yield f"Changing {_LOSE_JOBS[key]}, which can lose other people's jobs,"
        elif key in _HOOKS and _adds_own_hooks(old.values.get(key, []), new, key, is_own_hook):
            continue
        elif key in _RUN_CODE:
            hint = " (unlike slurm.hooks)" if key in _HOOKS else ""
            yield f"Changing {_RUN_CODE[key]}, which acts on everyone's jobs{hint},"
    programs = [text for key in _RUN_CODE for text in new.values.get(key, ())]
    in_use = [name for name, key in _CODE_FILES.items() if key in new.values]
    for path in paths:
        patterns = (p if p.startswith("/") else f"*/{p}" for p in (*programs, *in_use))
        if any(fnmatchcase(path, pattern) for pattern in patterns):
            yield f"Changing {posixpath.basename(path)}, which acts on everyone's jobs,"


def jobs_lost(old: Settings, new: Settings, others: Others) -> Iterator[tuple[str, object]]:
    """Each action in a change that ends jobs at once, with a job or reservation that it ends."""
    gone = _partitions(old).keys() - _partitions(new).keys()
    yield from _each(f"Removing partition {', '.join(sorted(gone))}", others.using(gone))
    # A node that only the controller knows was taken out of the file by someone else.
    known = {n.name for n in others.nodes if not any("DYNAMIC" in flag for flag in n.flags)}
    removed = known.union(old.nodes).difference(new.nodes)
    named = [j for j in others.jobs if removed & {*j.nodes, *j.requested_nodes, *j.excluded_nodes}]
    reserved = others.reserving(
        lambda fields: (
            "ALL_NODES" not in fields.get("Flags", "")
            and removed.intersection(hostlist.expand(fields.get("Nodes", "")))
        )
    )
    yield from _each(f"Removing {hostlist.compress(removed)}", [*named, *reserved])
    reshaped = _reshaped(old, new)
    yield from _each(f"Changing {hostlist.compress(reshaped)}", others.on(reshaped))


def jobs_at_risk(
    old: Settings, new: Settings, paths: Collection[str], others: Others
) -> Iterator[tuple[str, object]]:
    """As ``jobs_lost``, with all that may end or hold a job later on."""
    yield from jobs_lost(old, new, others)
    keys = old.changed_keys(new)
    for key in sorted(keys):
        if key in _JUDGE_JOBS:
            yield from _each(f"Changing {_JUDGE_JOBS[key]}", others.jobs)
        elif key in _ADDRESSES:
            yield from _each(f"Changing {_ADDRESSES[key]}", others.running)
        for item in _JUDGING_ITEMS:
            if (item in old.last(key).lower()) != (item in new.last(key).lower()):
                yield from _each(f"Changing {item}", others.jobs)
    if "slurmdtimeout" in keys:
        silent = {node.name for node in others.nodes if "NOT_RESPONDING" in node.flags}
        yield from _each("Changing SlurmdTimeout", others.on(silent))
    if "licenses" in keys and not _items(old, "Licenses") <= _items(new, "Licenses"):
        reserved = others.reserving(lambda fields: fields.get("Licenses", "(null)") != "(null)")
        yield from _each("Changing Licenses", [*(j for j in others.jobs if j.licenses), *reserved])
    if not _items(old, "GresTypes") <= _items(new, "GresTypes") or {*paths} & {*new.gres_paths}:
        yield from _each("Changing the GRES", (job for job in others.jobs if job.has_gres))
    if any(posixpath.basename(path).startswith(("cgroup.", "topology.")) for path in paths):
        yield from _each("Changing how jobs are placed and confined", others.jobs)
    yield from _nodes_at_risk(old, new, others)
    preempt_type = new.last("PreemptType", "none")
    yield from _partitions_at_risk(_partitions(old), _partitions(new), preempt_type, others)


def live_changes_at_risk(
    config: ConfigFile, live: Values, wanted: Values, others: Others
) -> Iterator[tuple[str, object]]:
    """As ``jobs_at_risk``, for settings that scontrol is about to change."""
    old: dict[str, dict[str, str]] = {}
    new: dict[str, dict[str, str]] = {}
    lessened = set()
    for key, text in wanted.items():
        was, field = live.get(key), key.field.lower()
        if key.kind != NODE:
            new.setdefault(key.name, {})[field] = text
            if was is not None:
                old.setdefault(key.name, {})[field] = was
        elif field == "gres":
            lessened.add(key.name)
            yield from _each(f"Changing the GRES of {key.name}", others.on({key.name}))
        elif field.endswith("features") and {*(was or "").split(",")} - {"", *text.split(",")}:
            lessened.add(key.name)
    yield from _waiting_for(lessened, others)
    yield from _partitions_at_risk(old, new, config.get("PreemptType", "none"), others)


def _nodes_at_risk(old: Settings, new: Settings, others: Others) -> Iterator[tuple[str, object]]:
    lessened = _reshaped(old, new) | (old.nodes.keys() - new.nodes.keys())
    # Slurm would forget why such a node is out, or put a reason of its own in its place.
    out = (f"the outage of {n.name}" for n in others.nodes if outage_of(n) and n.name in lessened)
    yield from _each(f"Changing {hostlist.compress(lessened)}", out)
    for name, fields in changed_fields(old.nodes, new.nodes).items():
        had, has = (_features(settings.nodes[name]) for settings in (old, new))
        lessened |= {name} if fields & _FEATURES and had - has else set()
    yield from _waiting_for(lessened, others)
    if old.config and new.config and old.config.records("NodeSet") != new.config.records("NodeSet"):
        yield from _each("Changing a NodeSet", others.waiting)


def _waiting_for(nodes: Collection[str], others: Others) -> Iterator[tuple[str, object]]:
    lists = (node.record.get("Partitions", "") for node in others.nodes if node.name in nodes)
    homes = {partition for text in lists for partition in text.split(",")}
    waiting = (job for job in others.waiting if homes.intersection(job.partitions))
    return _each(f"Changing {hostlist.compress(nodes)}", waiting)


def _partitions_at_risk(
    old: Records, new: Records, preempt_type: str, others: Others
) -> Iterator[tuple[str, object]]:
    preempts = not preempt_type.lower().endswith("none")
    for name, fields in changed_fields(old, new).items():
        if fields - _HARMLESS_PARTITION_FIELDS:
            jobs = others.jobs if fields & _ENDING_PARTITION_FIELDS else others.waiting
            yield from _each(
                f"Changing partition {name}", (j for j in jobs if name in j.partitions)
            )
        if "nodes" in fields:
            reserved = (r for r in others.reservations if r.get("PartitionName") == name)
            yield from _each(f"Changing the nodes of partition {name}", map(_named, reserved))
    for name, own in new.items():
        before = old.get(name, {})
        if preempts and any(own.get(k) != before.get(k) for k in ("priority", "prioritytier")):
            yield from _each(f"Changing what partition {name} may preempt", others.running)


def _adds_own_hooks(
    before: Sequence[str], new: Settings, key: str, is_own_hook: Callable[[str], bool]
) -> bool:
    """Where Slurm takes only one line, our hook has the place of the last, and runs it."""
    after = new.values.get(key, [])
    added, dropped = set(after) - set(before), set(before) - set(after)
    return bool(added) and all(map(is_own_hook, added)) and dropped <= set(before[-1:])


def _reshaped(old: Settings, new: Settings) -> set[str]:
    harmless, changes = _HARMLESS_NODE_FIELDS | _FEATURES, changed_fields(old.nodes, new.nodes)
    downed = set(new.values.get("downnodes", ())) - set(old.values.get("downnodes", ()))
    lists = (new.nodes if text.upper() == "ALL" else hostlist.expand(text) for text in downed)
    return {name for name, fields in changes.items() if fields - harmless}.union(*lists)


def _partitions(settings: Settings) -> Mapping[str, Mapping[str, str]]:
    return settings.config.partitions() if settings.config else {}


def _features(fields: Mapping[str, str]) -> set[str]:
    return {item for key in _FEATURES for item in fields.get(key, "").split(",") if item}


def _items(settings: Settings, key: str) -> set[str]:
    return set(filter(None, settings.last(key).split(",")))


def _named(reservation: Mapping[str, str]) -> str:
    return f"reservation {reservation['ReservationName']}"


def _each(action: str, victims: Iterable[object]) -> Iterator[tuple[str, object]]:
    return ((action, victim) for victim in victims)
