"""``require_nodes``: find the nodes that qualify, or add lines for new ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice

from atf._cluster.read.settings import free_ports
from atf._compat import context, state
from atf._compat.daemons import PLACEHOLDER_NODE, placeholder_is_doomed
from atf._compat.logger import log
from atf._compat.node_daemons import get_slurmd_C
from atf._compat.node_lines import create_node, split_fields, written_nodes
from atf._compat.nodes_live import live_nodes
from atf._compat.outcomes import flat
from atf._errors import Unavailable, UsageError
from atf._formats import gres, hostlist

#: A node's fields, by lower-case key.
Fields = Mapping[str, str]
Requirements = Sequence[tuple[str, str]]

_TOPOLOGY = ("CPUs", "Boards", "SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore")
#: Above the ports of Slurm's own daemons.
_FIRST_PORT = 6820


@flat
def require_nodes(
    requested_node_count: int,
    requirements_list: Sequence[tuple[str, object]] = [],
    require_hardware: bool = False,
) -> list[str]:
    """The nodes that meet requirements such as ``[("CPUs", 2), ("Gres", "gpu:1")]``.

    If they are too few, a sandbox gains ``requested_node_count`` new ones, and any other
    cluster skips. ``require_hardware`` asks for nodes with the host's own CPU topology.
    """
    wanted = _parsed(requirements_list)
    exact: dict[str, str] = {}
    if require_hardware and context.current().auto_config:
        wanted, exact = _on_this_hardware(wanted)
    elif require_hardware:
        log.warning("Without --auto-config, the nodes may not match their hardware.")
    fitting = sorted(
        name
        for name, fields in _all_nodes().items()
        if all(_meets(fields, *each) for each in wanted)
        and all(fields.get(key.lower()) == value for key, value in exact.items())
    )
    lasting = [name for name in fitting if name != PLACEHOLDER_NODE]
    if len(usable := lasting if placeholder_is_doomed() else fitting) >= requested_node_count:
        return usable
    if not (context.current().auto_config and state.engine().backend.elastic):
        having = f" with {' '.join(map('='.join, wanted))}" if wanted else ""
        raise Unavailable(f"Needs {requested_node_count} node(s){having}, and has {len(usable)}.")
    return lasting + _add(requested_node_count, next(iter(fitting), None), wanted, exact)


def _parsed(requirements: Sequence[tuple[str, object]]) -> list[tuple[str, str]]:
    if not all(isinstance(each, tuple | list) and len(each) == 2 for each in requirements):
        raise UsageError(f'Requirements are pairs, as in [("CPUs", 2)], not {requirements!r}.')
    fields = split_fields(requirements)
    for key, value in fields:
        if key in ("CPUs", "RealMemory", "Cores") and not value.isdecimal():
            raise UsageError(f"{key} must be a whole number, not {value!r}.")
    return fields


def _all_nodes() -> dict[str, Fields]:
    """The nodes in slurm.conf and, on a cluster that we did not make, its dynamic ones."""
    engine = state.engine()
    nodes: dict[str, Fields] = dict(engine.config.read().nodes())
    if not engine.backend.elastic and engine.config.get("MaxNodeCount"):
        for name, node in live_nodes([], {"quiet": True}).items():
            shape = {"cpus": node["cpus"], "realmemory": node["real_memory"], "gres": node["gres"]}
            shape |= {"socketsperboard": node["sockets"], "corespersocket": node["cores"]}
            shape |= {"features": ",".join(node["features"])}
            nodes.setdefault(name, {key: str(value) for key, value in shape.items()})
    return nodes


def _meets(fields: Fields, key: str, value: str) -> bool:
    if key in ("CPUs", "RealMemory"):
        return _number(fields, key.lower(), -1) >= int(value)
    if key == "Cores":
        return _sockets(fields) * _number(fields, "corespersocket") >= int(value)
    if key == "Gres":
        return gres.counts(fields.get("gres", "")) >= gres.counts(value)
    if key == "Features":
        features = fields.get("feature") or fields.get("features", "")
        return set(features.split(",")) >= set(value.split(","))
    return False  # Tests count on getting new nodes for any other field.


def _number(fields: Fields, key: str, default: int = 1) -> int:
    return int(fields[key]) if fields.get(key, "").isdecimal() else default


def _sockets(fields: Fields) -> int:
    if "socketsperboard" not in fields and "sockets" in fields:
        return _number(fields, "sockets")
    return _number(fields, "boards") * _number(fields, "socketsperboard")


def _on_this_hardware(wanted: Requirements) -> tuple[list[tuple[str, str]], dict[str, str]]:
    """The requirements that the topology does not settle, and the topology."""
    found = get_slurmd_C()
    topology = {key: int(found.get(key, 1)) for key in _TOPOLOGY}
    sockets = topology["Boards"] * topology["SocketsPerBoard"]
    limits = topology | {"Sockets": sockets, "Cores": sockets * topology["CoresPerSocket"]}
    for key, value in wanted:
        if key in limits and limits[key] < int(value):
            raise Unavailable(f"Needs real hardware with {key}={value}, and has {limits[key]}.")
    others = [(key, value) for key, value in wanted if key not in limits]
    return others, {key: str(value) for key, value in topology.items()}


def _add(amount: int, fitting: str | None, wanted: Requirements, exact: Fields) -> list[str]:
    """Add nodes like ``fitting``, or else like the first node but with what is wanted."""
    written = {
        name: fields for name, fields in written_nodes().items() if name.upper() != "DEFAULT"
    }
    model = fitting or min(written, default=PLACEHOLDER_NODE)
    fields = {key: str(value) for key, value in written.get(model, {}).items()}
    if not fitting:
        _impose(fields, [*exact.items(), *wanted])
    names, ports = zip(*islice(_free_slots(model, written), amount), strict=True)
    _impose(fields, [("NodeName", hostlist.fold(names)), ("Port", _port_list(ports))])
    create_node(fields)
    return list(names)


def _impose(fields: dict[str, str], changes: Requirements) -> None:
    devices = ",".join(value for key, value in changes if key == "Gres")
    for asked, text in changes:
        key, value = asked, devices if asked == "Gres" else text
        if asked == "Cores":  # Beside Sockets, tests mean the cores of each socket.
            shape = {name.lower(): each for name, each in fields.items()}
            sockets = _number(shape, "boards") * _number(shape, "socketsperboard")
            key, value = "CoresPerSocket", str(math.ceil(int(text) / sockets))
        for name in list(fields):  # Features and Feature are one field.
            if name.lower().removesuffix("s") == key.lower().removesuffix("s"):
                del fields[name]
        fields[key] = value


def _free_slots(model: str, written: Mapping[str, object]) -> Iterator[tuple[str, int]]:
    """The unused names after ``model``, each with a port as far from the model's if it is free."""
    nodes = state.engine().config.read().nodes()
    stem = model.rstrip("0123456789")
    digits = model[len(stem) :]
    first_port = _number(nodes.get(model, {}), "port", _FIRST_PORT)
    ports = free_ports(nodes, first_port)
    for offset in count(1):
        name = stem + str(int(digits or 0) + offset).zfill(len(digits))
        if name not in written:
            yield name, next(port for port in ports if port >= first_port + offset)


def _port_list(ports: Sequence[int]) -> str:
    return hostlist.fold(map(str, ports)).strip("[]")
