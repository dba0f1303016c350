"""The site's nodes on one machine: a port for each, and stand-ins for their GPUs."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from atf._formats import config_syntax as syntax
from atf._formats import gres, hostlist
from atf._formats.config_document import Line
from atf._formats.config_keys import is_default
from atf._site.editor import Editor
from atf._site.target import Target
from atf._site.twin import Twin

Nodes = Mapping[str, Mapping[str, str]]

#: In the order in which nodes get them. The kernel's own choice keeps those up to 60999.
_PORTS = (range(17001, 32768), range(7001, 17001), range(61000, 65536), range(32768, 57000))
#: Where the nodes are that must share a port with another.
_SECOND_ADDRESS = "127.0.0.2"
#: A slurmd reads the whole table of nodes as it starts. Above this, many at once take long.
SLOW_TO_START = 1000
PATIENT_TIMEOUT = 60
_ENVIRONMENTS = {"nvml": "nvidia", "nvidia": "nvidia", "rsmi": "amd", "oneapi": "intel"}
_FILE_KEYS = ("file", "files", "multiplefiles")


def place_nodes(twin: Twin, conf: Editor, nodes: Nodes, target: Target) -> None:
    taken = {port for key in ("SlurmctldPort", "SrunPortRange") for port in _ports(conf.get(key))}
    taken.update(_ports(conf.get("AccountingStoragePort")))
    free = [port for ports in _PORTS for port in ports if port not in taken]
    # The last nodes are the least used, so those are the ones to share.
    places = itertools.chain(
        ((target.address, port) for port in free),
        ((_SECOND_ADDRESS, port) for port in free[len(free) - len(nodes) :]),
    )
    lines = [line for line in conf.lines("NodeName") if not is_default(line.value())]
    for line in lines:
        addresses, ports = zip(*itertools.islice(places, hostlist.count(line.value())), strict=True)
        numbers = hostlist.fold(map(str, ports)).strip("[]")
        address = addresses[0] if len(set(addresses)) == 1 else ",".join(addresses)
        conf.set_fields(line, {"NodeAddr": address, "Port": numbers, "BcastAddr": None})
    for line in {line.document: line for line in reversed(lines)}.values():
        why = "All nodes share one machine, each with a port of its own."
        conf.note(line, "NodeAddr", "each node's own", target.address, why)
    if len(nodes) > len(free):
        why = "There are not enough for all. Of two nodes with one port, only one can run jobs."
        conf.note(
            lines[-1], "Port", None, f"shared by the last {2 * (len(nodes) - len(free))}", why
        )
    hosts = (fields.get("nodehostname", name) for name, fields in nodes.items())
    twin.host_names += [*nodes, *hosts]


def start_on_demand(conf: Editor, nodes: Nodes) -> None:
    """For a site with too many nodes to start them all."""
    why = (
        "A node's slurmd starts when it first gets work. Until then the twin registers the node "
        "and answers its pings, and no health check runs there. Node states and the choice of "
        "nodes are as on the site."
    )
    conf.note(conf.lines("NodeName")[0], "slurmd", "on every node", "started on demand", why)
    unsigned = "The nodes that wait for work do not sign their messages."
    conf.drop_items("CommunicationParameters", re.compile(r"block_\w+_hash").fullmatch, unsigned)
    if len(nodes) > SLOW_TO_START:
        _hasten(conf, nodes)


def _hasten(conf: Editor, nodes: Nodes) -> None:
    lines = [line for line in conf.lines("NodeName") if not is_default(line.value())]
    firsts = ((line, nodes[hostlist.expand(line.value())[0]]) for line in lines)
    unknown = [line for line, node in firsts if node.get("state", "unknown").lower() == "unknown"]
    for line in unknown:
        conf.set_fields(line, {"State": "IDLE"})
    for line in unknown[:1]:
        why = "Nodes begin as they would be once registered, which spares a record for each."
        conf.note(line, "State", "UNKNOWN", "IDLE", why)
    timeout = conf.get("MessageTimeout", "10")
    if timeout.isdecimal() and int(timeout) < PATIENT_TIMEOUT:
        why = "The first message of a large job waits for its slurmds to start."
        conf.set("MessageTimeout", str(PATIENT_TIMEOUT), why)


def describe_gpus(twin: Twin, file: Editor, nodes: Nodes) -> None:
    """Put in gres.conf what AutoDetect would have found, and ask for every device."""
    lines = [(line, {key.lower(): text for key, text in line.pairs()}) for line in file.lines()]
    drivers = dict.fromkeys(nodes, file.get("AutoDetect", "off").lower())
    described: dict[str, list[Mapping[str, str]]] = defaultdict(list)
    for _, fields in lines:
        for node in _nodes_of(fields, nodes):
            if "autodetect" in fields and "nodename" in fields:
                drivers[node] = fields["autodetect"].lower()
            if fields.get("name") == "gpu" and _devices(fields):
                described[node].append(fields)
    for line, fields in lines:
        _stop_detecting(
            file, line, fields, any(drivers[n] != "off" for n in _nodes_of(fields, nodes))
        )
        twin.devices.update(_devices(fields))
    additions = defaultdict(list)
    for node, driver in drivers.items():
        if driver != "off":
            for text in _gpu_lines(nodes[node].get("gres", ""), described[node], driver):
                additions[text].append(node)
    for text, names in additions.items():
        file.tree.append(statement := f"NodeName={hostlist.fold(names)} {text}")
        twin.devices.update(_devices({key.lower(): value for key, value in syntax.pairs(text)}))
        why = "It stands for what AutoDetect finds. Which cores are near each GPU is not known."
        twin.note(file.path, "File", None, statement, why)


def _stop_detecting(file: Editor, line: Line, fields: Mapping[str, str], detects: bool) -> None:
    why = "There is no driver to ask, so the GPUs of slurm.conf get stand-in devices."
    if fields.get("name") == "gpu" and not _devices(fields) and detects:
        file.note(line, "AutoDetect", syntax.content(line.raw).strip(), None, why)
        file.rewrite(line, "")
    elif line.key == "autodetect" and line.value().lower() != "off":
        file.change(line, "off", why, key="AutoDetect")
    elif fields.get("autodetect", "off").lower() != "off":
        file.note(line, "AutoDetect", fields["autodetect"], "off", why)
        file.set_fields(line, {"AutoDetect": "off"})


def _gpu_lines(wanted: str, described: list[Mapping[str, str]], driver: str) -> Iterator[str]:
    """For the types of GPU in a node's ``Gres=`` that gres.conf gives no devices."""
    counts = gres.counts(wanted.replace(":no_consume", ""))
    amounts = {label[4:]: count for label, count in counts.items() if label.startswith("gpu:")}
    amounts[""] = counts["gpu"] - sum(amounts.values())
    known = {fields.get("type", "") for fields in described}
    used = {device for fields in described for device in _devices(fields)}
    free = (path for path in map("/dev/nvidia{}".format, itertools.count()) if path not in used)
    flags = f" Flags={_ENVIRONMENTS[driver]}_gpu_env" if driver in _ENVIRONMENTS else ""
    for kind, amount in amounts.items():
        if amount and not ({kind, ""} & known or (known and not kind)):
            devices = hostlist.fold(itertools.islice(free, amount))
            yield f"Name=gpu{f' Type={kind}' if kind else ''} File={devices}{flags}"


def _nodes_of(fields: Mapping[str, str], nodes: Nodes) -> list[str]:
    names = hostlist.expand(fields["nodename"]) if "nodename" in fields else nodes
    return [name for name in names if name in nodes]


def _devices(fields: Mapping[str, str]) -> list[str]:
    return [path for key in _FILE_KEYS for path in hostlist.expand(fields.get(key, ""))]


def _ports(text: str) -> list[int]:
    return hostlist.expand_numbers(text) if re.fullmatch(r"\d{1,5}(-\d{1,5})?", text) else []
