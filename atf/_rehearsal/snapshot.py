"""What a site's people could notice of a twin, as values that can be compared."""

from __future__ import annotations

import hashlib
import re

from atf._formats.output import parse_show_config
from atf._rehearsal import dropped, limits
from atf._rehearsal.complaints import Locator
from atf._rehearsal.running import RunningTwin
from atf._report.redaction import redact
from atf._site.folder import COMPANIONS, CONFIG_DIR
from atf._site.twin import RECORDERS

#: Values by section, subject and field.
Snapshot = dict[str, dict[str, dict[str, str]]]

#: What is the moment's, or the twin's own.
_PASSING = re.compile(r"BOOT_TIME|HASH_VAL|NEXT_JOB_ID|\w+_VERSION|\w+_CONF|Storage\w+|PluginDir")
_NODE_FIELDS = (
    *("State", "Reason", "Partitions", "CPUTot", "CPUEfctv", "Boards", "Sockets", "CoresPerSocket"),
    *("ThreadsPerCore", "RealMemory", "TmpDisk", "CoreSpecCount", "MemSpecLimit", "Gres"),
    *("CfgTRES", "AvailableFeatures", "ActiveFeatures", "Weight", "Topology"),
)
#: What these files say shows in no command.
_UNSHOWN = [name for name in COMPANIONS if name not in ("slurmdbd.conf", "topology.conf")]


def take(running: RunningTwin) -> Snapshot:
    queries, association = running.engine.queries, limits.ASSOCIATION_NAME
    associations = running.show("associations", [*association, "ParentName", *limits.ASSOCIATION])
    licenses = running.run(["scontrol", "-o", "show", "licenses"]).stdout
    topology = running.run(["scontrol", "show", "topology"]).stdout
    return {
        "settings": _settings(running),
        "files": _files(running),
        "nodes": {node["NodeName"]: _node(node) for node in queries.show("node")},
        "partitions": {each.pop("PartitionName"): each for each in queries.show("partition")},
        "topology": {
            name: {"members": members}
            for name, members in re.findall(r"^\s*\w+Name=(\S+).*? Nodes=(\S+)", topology, re.M)
        },
        "licences": {
            name: {"Total": total}
            for name, total in re.findall(r"LicenseName=(\S+) +Total=(\d+)", licenses)
        },
        "limits": {
            **{f"QOS {r.pop('Name')}": r for r in running.show("qos", ["Name", *limits.QOS])},
            **{
                ", ".join(
                    f"{key.lower()} {name}" for key in association if (name := row.pop(key))
                ): row
                for row in associations
            },
            **{
                f"user {row.pop('User')}": row
                for row in running.show("users withcoord", ["User", *limits.USER])
            },
        },
    }


def complaints(running: RunningTwin) -> dict[str, dict[str, str]]:
    """Each by its words, with the place that it is about."""
    site, found = running.twin.folder, {}
    locator = Locator(site, running.runtime.version)
    said = [each for name, log in running.logs() for each in locator.read(name, log)]
    for each in (*said, *dropped.find(running, locator)):
        place = f"{site.name_of(each.path)}:{each.line}" if each.line else each.source
        found[re.sub(r"(JobId=|pid |line |\.lua:)\d+", r"\1N", each.text)] = {"at": place}
    for change in (change for change in running.twin.changes if change.is_refused):
        found[change.why] = {"at": f"{change.file}:{change.line}"}
    return found


def _settings(running: RunningTwin) -> dict[str, dict[str, str]]:
    """Where the twin has changed one, the site's own value counts."""
    found, site = {}, running.twin.folder
    clients = {"slurm.conf": "scontrol"} | (
        {"slurmdbd.conf": "sacctmgr"} if running.twin.accounts else {}
    )
    for file, client in clients.items():
        shown = running.run([client, "show", "config"]).check().stdout
        shown = re.split("\n(?:Cgroup|MPI) ", shown.rpartition("SlurmDBD configuration")[2])[0]
        values: dict[str, str] = {}
        for key, value in parse_show_config(shown).items():
            if not _PASSING.fullmatch(key) and RECORDERS not in value:
                name = key.partition("[")[0]
                values[name] = f"{values[name]}, {value}" if name in values else value
        tree = site.tree(f"{CONFIG_DIR}/{file}", running.runtime.version)
        paths = {site.name_of(document.path) for document in tree.documents}
        spellings = {name.lower(): name for name in values}
        for change in running.twin.changes:
            if change.file in paths and not re.search("(?i)pass$|^storage", change.key):
                stated = [line.value() for line in tree.find(change.key) if line.parses()]
                if stated or change.key.lower() in spellings:
                    values[spellings.get(change.key.lower(), change.key)] = redact(
                        ", ".join(stated)
                    )
        found[file] = values
    for file in _UNSHOWN:
        lines = site.tree(f"{CONFIG_DIR}/{file}", running.runtime.version).statements()
        found[file] = {}
        for (key, value), *fields in (line.pairs() for line in lines if line.parses()):
            words = " ".join(f"{name}={text}" for name, text in fields)
            if not re.search("pass", key, re.IGNORECASE):
                earlier = found[file].get(name := f"{key}={value}" if fields else key)
                found[file][name] = f"{earlier}; {words}" if earlier and fields else words or value
    return found


def _files(running: RunningTwin) -> dict[str, dict[str, str]]:
    """The scripts, and whatever else the twin shows no settings of."""
    site = running.twin.folder
    trees = (site.tree(f"{CONFIG_DIR}/{name}") for name in ("slurm.conf", *COMPANIONS))
    configs = {site.name_of(document.path) for tree in trees for document in tree.documents}
    return {
        path: {"content": hashlib.sha256(file.content.replace(b"\r\n", b"\n")).hexdigest()[:12]}
        for path, file in site.files.items()
        if site.name_of(path) not in configs and path.count("/") > 1
    }


def _node(record: dict[str, str]) -> dict[str, str]:
    fields = {name: record[name] for name in _NODE_FIELDS if name in record}
    return fields | {"Reason": re.sub(r" \[\S+@\S+\]", "", record.get("Reason", ""))}
