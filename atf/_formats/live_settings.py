"""The settings that scontrol can change in a running controller, and what slurm.conf gives them.

Slurm sets most of them back whenever it reads its config.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from atf._errors import FormatError
from atf._formats import gres, hostlist
from atf._formats.config import ConfigFile
from atf._formats.output import parse_records, parse_show_config, split_records

NODE, PARTITION, CONTROLLER = "node", "partition", "controller"
#: The field of a node or partition that says whether there is one, with ``"yes"`` or ``""``.
EXISTS = "exists"
#: The field of a node that says whether it takes jobs, likewise.
IN_SERVICE = "in service"


class Key(NamedTuple):
    kind: str
    #: Empty for the controller.
    name: str
    field: str

    def __str__(self) -> str:
        owner = f"{self.kind} {self.name}" if self.name else "the controller"
        return owner if self.field == EXISTS else f"{self.field} of {owner}"


Values = Mapping[Key, str]

# Each field's value if slurm.conf gives none. scontrol prints most empty ones not at all.
_DEFAULTS = {
    NODE: dict.fromkeys(("AvailableFeatures", "ActiveFeatures", "Gres", "CpuBind"), "")
    | {"Weight": "1", "NodeAddr": "", "NodeHostName": "", "Comment": "", "Extra": ""},
    PARTITION: {
        **dict.fromkeys(("AllowGroups", "AllowAccounts", "AllowQos", "AllocNodes"), "ALL"),
        **dict.fromkeys(("DenyAccounts", "DenyQos", "Alternate", "QoS", "CpuBind", "Nodes"), ""),
        **dict.fromkeys(("JobDefaults", "TRESBillingWeights", "Topology"), ""),
        **dict.fromkeys(("Default", "DisableRootJobs", "Hidden", "LLN", "RootOnly"), "NO"),
        **dict.fromkeys(("Exclusive", "ExclusiveUser", "ExclusiveTopo", "OverSubscribe"), "NO"),
        **dict.fromkeys(("ReqResv", "PowerDownOnIdle"), "NO"),
        **dict.fromkeys(("MaxNodes", "MaxTime", "MaxCPUsPerNode"), "UNLIMITED"),
        **dict.fromkeys(("DefaultTime", "OverTimeLimit"), "NONE"),
        "MaxCPUsPerSocket": "UNLIMITED",
        "GraceTime": "0",
        "MinNodes": "0",
        "State": "UP",
        "PriorityJobFactor": "1",
        "PriorityTier": "1",
        "PreemptMode": "OFF",
        # Each of these is one setting with two names, so its value has the name too.
        "DefMem": "DefMemPerNode=0",
        "MaxMem": "MaxMemPerNode=0",
    },
    CONTROLLER: {"SlurmctldDebug": "info", "DebugFlags": "", "SlurmSchedLogLevel": "0"}
    | {"FairShareDampeningFactor": "1"}
    | dict.fromkeys(("SuspendExcNodes", "SuspendExcParts", "SuspendExcStates"), ""),
}
_NOT_KEYWORDS = ("DefMem", "MaxMem", "NodeAddr", "NodeHostName")
_FEATURES = ["AvailableFeatures", "ActiveFeatures"]
_SHARING = ["OverSubscribe", "Exclusive", "ExclusiveUser", "ExclusiveTopo"]
_KEYWORDS = {
    NODE: {"AvailableFeatures": _FEATURES},
    PARTITION: {
        **{f"{x}MemPer{unit}": [f"{x}Mem"] for x in ("Def", "Max") for unit in ("CPU", "Node")},
        **{
            one + what: [one + what, other + what]
            for one, other in (("Allow", "Deny"), ("Deny", "Allow"))
            for what in ("Accounts", "Qos")
        },
        **{field: [field, *_SHARING] for field in _SHARING},
        "Priority": ["PriorityTier", "PriorityJobFactor"],
    },
}
_HIDDEN_BY = {"AllowAccounts": "DenyAccounts", "AllowQos": "DenyQos"}
_LEVELS = ("quiet", "fatal", "error", "info", "verbose", "debug", *(f"debug{n}" for n in "2345"))
_VERBS = {
    "SlurmctldDebug": "setdebug",
    "SlurmSchedLogLevel": "schedloglevel",
    "FairShareDampeningFactor": "fsdampeningfactor",
}
_NOTHING = ("(null)", "N/A")
_CASE_MATTERS = ("AvailableFeatures", "ActiveFeatures", "AllowGroups", "Alternate")
_NODE_FIELD = re.compile(
    r"\s(?:(AvailableFeatures|ActiveFeatures|Gres|CpuBind|Weight|NodeAddr|NodeHostName|State)=(\S*)"
    r"|(?<=\n   )(Comment|Extra)=(.*)|Reason=.*(?:\n {10}.*)*|OS=.*)"
)
_OUT_OF_SERVICE = re.compile("DOWN(?<!_DOWN)|DRAIN|FAIL|FUTURE(?<!_FUTURE)")
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")


def parse(nodes: str, partitions: str, config: str) -> dict[Key, str]:
    """The settings in what ``scontrol show`` prints of these three."""
    values = dict(_of_nodes(nodes))
    everything = {key.name for key in values}
    for record in parse_records(partitions, "PartitionName"):
        name, fields = record["PartitionName"], _of_partition(record, everything)
        values |= {Key(PARTITION, name, field): text for field, text in fields.items()}
    for field, text in parse_show_config(config).items():
        if field in _DEFAULTS[CONTROLLER]:
            values[Key(CONTROLLER, "", field)] = text
    return {key: _as_given(key.field, text) for key, text in values.items()}


def settable(kind: str) -> dict[str, list[str]]:
    """The keywords of ``scontrol update`` that can be undone, each with the fields that it sets."""
    fields = {field: [field] for field in _DEFAULTS[kind] if field not in _NOT_KEYWORDS}
    return fields | _KEYWORDS[kind]


def same(key: Key, one: str | None, other: str | None) -> bool:
    """Whether two spellings of a setting mean the same."""
    if one == other or one is None or other is None:
        return one == other
    return _meaning(key.field, one) == _meaning(key.field, other)


class Configured:
    """What a config gives each setting. ``live`` supplies the nodes that it does not define."""

    def __init__(self, config: ConfigFile, live: Values) -> None:
        self._config = config
        self._nodes = config.nodes()
        self._partitions = config.partitions()
        self._live = live
        self._down = {
            node
            for names, _ in config.records("DownNodes")
            for node in (self._nodes if names.upper() == "ALL" else hostlist.expand(names))
        }
        self._dynamic = {key.name for key in live if key.field == "dynamic"}
        self._all = self._dynamic.union(self._nodes)

    def existing(self) -> list[Key]:
        """A key for each partition and node."""
        kinds = {PARTITION: self._partitions, NODE: self._nodes}
        return [Key(kind, name, EXISTS) for kind, names in kinds.items() for name in names]

    def get(self, key: Key) -> str | None:
        """``None`` for a setting that reading the config leaves as it is."""
        if key.kind == CONTROLLER:
            return self._config.get(key.field, _DEFAULTS[CONTROLLER][key.field])
        if key.kind == PARTITION:
            if key.field == EXISTS:
                return "yes" * (key.name in self._partitions)
            return self._of_partition(self._partitions.get(key.name, {}), key.field)
        if key.name in self._dynamic:
            return None
        if key.field == EXISTS:
            return "yes" * (key.name in self._nodes)
        return self._of_node(key.name, key.field) if key.name in self._nodes else None

    def _of_node(self, name: str, field: str) -> str | None:
        fields = self._nodes[name]
        state = fields.get("state", "").upper()
        if field == IN_SERVICE:
            is_out = name in self._down or _OUT_OF_SERVICE.search(state)
            return "" if is_out else None
        if field in ("NodeAddr", "NodeHostName"):
            hostname = fields.get("nodehostname", name)
            return None if state == "CLOUD" else fields.get(field.lower(), hostname)
        if field.endswith("Features"):
            return fields.get("feature", fields.get("features", ""))
        return fields.get(field.lower(), _DEFAULTS[NODE][field])

    def _of_partition(self, fields: Mapping[str, str], field: str) -> str:
        own = fields.get(field.lower())
        sharing = fields.get("oversubscribe", fields.get("shared", "NO")).upper()
        match field:
            case "Nodes":
                return _node_list(self._members(own or ""), self._all)
            case "DefMem" | "MaxMem":
                names = (f"{field}PerNode", f"{field}PerCPU")
                given = (f"{n}={fields[n.lower()]}" for n in names if n.lower() in fields)
                own = next(given, None)
            case "JobDefaults":
                names = ("DefCpuPerGPU", "DefMemPerGPU")
                return ",".join(f"{n}={fields[n.lower()]}" for n in names if n.lower() in fields)
            case "PreemptMode" | "DisableRootJobs":
                own = own or self._config.get(field)
            case "PriorityJobFactor" | "PriorityTier":
                own = own or fields.get("priority")
            case "OverSubscribe":
                shows_as_exclusive = any(key.field == "Exclusive" for key in self._live)
                return "NO" if sharing == "EXCLUSIVE" and shows_as_exclusive else sharing
            case "Exclusive" if not own:
                chosen = (k for k in ("topo", "user") if _is_yes(fields.get(f"exclusive{k}", "")))
                own = "NODE" if sharing == "EXCLUSIVE" else next(chosen, None)
        return _DEFAULTS[PARTITION][field] if own is None else own

    def _members(self, text: str) -> set[str]:
        if text.upper() == "ALL":
            return self._all
        members = set(hostlist.expand(text))
        for name, fields in self._config.records("NodeSet"):
            if name in members:
                own = {key.lower(): value for key, value in fields.items()}
                members = (members - {name}) | self._members(own.get("nodes", ""))
                members |= {n for n in self._all if own.get("feature") in self._features(n)}
        return members

    def _features(self, node: str) -> list[str]:
        key = Key(NODE, node, "AvailableFeatures")
        return (self._live.get(key) or self.get(key) or "").split(",")


def commands(wanted: Values, live: Values) -> Iterator[list[str]]:
    """The arguments for scontrol that bring ``live`` to what is ``wanted``."""
    changes: dict[tuple[str, str], dict[str, str]] = {}
    for key, text in wanted.items():
        if not same(key, live.get(key, ""), text):
            changes.setdefault((key.kind, key.name), {})[key.field] = text
    alike: dict[tuple[str, ...], list[str]] = {}
    for (kind, name), fields in changes.items():
        if kind == NODE and Key(NODE, name, EXISTS) in live:
            alike.setdefault(tuple(_node_words(name, fields, wanted, live)), []).append(name)
    for words, names in alike.items():
        yield [words[0], f"NodeName={hostlist.compress(names)}", *words[1:]]
    for (kind, name), fields in changes.items():
        if kind == PARTITION and (fields.get(EXISTS) or Key(kind, name, EXISTS) in live):
            yield _partition_words(name, fields)
    for field, text in changes.get((CONTROLLER, ""), {}).items():
        if field == "DebugFlags":
            has, needs = (
                set(x.split(",")) - {""} for x in (live[Key(CONTROLLER, "", field)], text)
            )
            flags = [*(f"-{x}" for x in has - needs), *(f"+{x}" for x in needs - has)]
            yield from (["setdebugflags", flag] for flag in sorted(flags, reverse=True))
        else:
            yield [_VERBS[field], text] if field in _VERBS else ["update", f"{field}={text}"]


def _as_given(field: str, printed: str) -> str:
    if printed in _NOTHING:
        return ""
    return printed.strip().removesuffix("s") if field == "CpuBind" else printed


def _node_words(name: str, fields: Mapping[str, str], wanted: Values, live: Values) -> list[str]:
    fields = dict(fields)
    if EXISTS in fields:
        return ["delete"]
    if any(field.endswith("Features") for field in fields):  # Slurm derives one from the other.
        for key in (Key(NODE, name, f"{which}Features") for which in ("Available", "Active")):
            fields[key.field] = wanted.get(key, live[key])
    if fields.pop(IN_SERVICE, None):
        fields["State"] = "RESUME"
    fields |= {"CpuBind": "off"} if fields.get("CpuBind") == "" else {}
    return ["update", *(f"{field}={text}" for field, text in fields.items())]


def _partition_words(name: str, fields: Mapping[str, str]) -> list[str]:
    if fields.get(EXISTS) == "":
        return ["delete", f"PartitionName={name}"]
    words = ["create" if EXISTS in fields else "update", f"PartitionName={name}"]
    for field, text in fields.items():
        if field in ("DefMem", "MaxMem"):
            words.append(text)
        elif field != EXISTS and text != "NONE":  # scontrol has no way back to that.
            words.append(f"{field}={text or 'off' * (field == 'CpuBind')}")
    return words


def _of_nodes(listing: str) -> Iterator[tuple[Key, str]]:
    """Ten times as fast as ``parse_records``, which counts after each test on a large cluster."""
    for record in split_records(listing, "NodeName"):
        name = record.split(None, 1)[0].removeprefix("NodeName=")
        found = reversed(_NODE_FIELD.findall(record))
        fields = _DEFAULTS[NODE] | {a or b: one or other for a, one, b, other in found}
        state = fields.pop("State")
        fields.pop("", None)
        fields["Gres"] = gres.without_sockets(fields["Gres"])
        fields |= {EXISTS: "yes", IN_SERVICE: "" if _OUT_OF_SERVICE.search(state) else "yes"}
        fields |= {"dynamic": "yes"} if "DYNAMIC" in state else {}
        yield from ((Key(NODE, name, field), text) for field, text in fields.items())


def _of_partition(record: Mapping[str, str], everything: set[str]) -> dict[str, str]:
    defaults = _DEFAULTS[PARTITION]
    fields = {field: text for field, text in defaults.items() if not text or field in _HIDDEN_BY}
    fields |= {field: text for field, text in record.items() if field in defaults}
    for name, text in record.items():
        if re.fullmatch("(Def|Max)MemPer(CPU|Node)", name):
            fields[name[:6]] = f"{name}={text}" if text.isdecimal() else defaults[name[:6]]
    if record.get("NodeSets") == "ALL":
        fields["Nodes"] = "ALL"
    elif fields["Nodes"] not in _NOTHING:
        fields["Nodes"] = _node_list(set(hostlist.expand(fields["Nodes"])), everything)
    return {EXISTS: "yes", **fields}


def _node_list(names: set[str], everything: set[str]) -> str:
    return "ALL" if names and names == everything else hostlist.compress(sorted(names))


def _is_yes(text: str) -> bool:
    return text.upper() in ("YES", "UP", "TRUE", "1")


def _meaning(field: str, text: str) -> object:
    if field in ("Comment", "Extra"):
        return text
    if field == "Gres":
        return {name: count for name, count in gres.counts(text).items() if ":" not in name}
    if field in ("AllocNodes", "SuspendExcNodes"):
        with suppress(FormatError):
            return set(hostlist.expand(text))
    if field in _CASE_MATTERS:
        return set(text.split(","))
    text = text.upper().replace("INFINITE", "UNLIMITED")
    if field.endswith("Time") and field != "GraceTime" and (time := _TIME.fullmatch(text)):
        return _minutes(*time.groups())
    if field == "SlurmctldDebug" and text.isdecimal():
        text = _LEVELS[min(int(text), len(_LEVELS) - 1)].upper()
    if field == "OverSubscribe" and text in ("YES", "FORCE"):
        text += ":4"
    if _DEFAULTS[PARTITION].get(field) == "NO" and text in ("TRUE", "1", "FALSE", "0"):
        text = "YES" if _is_yes(text) else "NO"
    return set(text.split(","))


def _minutes(days: str | None, *rest: str | None) -> int:
    numbers = [int(part) for part in rest if part]
    if days is None and len(numbers) < 3:
        numbers.insert(0, 0)
    hours, minutes, seconds = (*numbers, 0, 0)[:3]
    return (int(days or 0) * 24 + hours) * 60 + minutes + (seconds + 59) // 60
