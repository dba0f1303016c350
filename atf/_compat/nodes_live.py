"""Nodes: their records, their states, and what only the controller can change."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from atf._backends.base import Consent
from atf._cluster.read.node import Node, NodeSet, names_of
from atf._cluster.read.queries import host_batches
from atf._compat import state
from atf._compat.commands import (
    OptionsButQuiet,
    ResultDict,
    RunOptions,
    execute,
    judge,
    query,
    run_command,
)
from atf._compat.jobs import privileged_user, recent_log
from atf._compat.node_lines import written_nodes
from atf._compat.outcomes import flat
from atf._compat.records import Record, by_name, json_list
from atf._compat.waiting import default_polling_timeout, reached
from atf._errors import SlurmError, Unavailable, UsageError
from atf._formats import hostlist
from atf._formats.node_state import parse_node_state
from atf._hosts.base import Result, command_line

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: The JSON keys that scontrol's text can supply, for a Slurm without ``scontrol --json``.
_FROM_TEXT = {
    "name": "NodeName",
    "hostname": "NodeHostName",
    "address": "NodeAddr",
    "port": "Port",
    "cpus": "CPUTot",
    "alloc_cpus": "CPUAlloc",
    "boards": "Boards",
    "sockets": "Sockets",
    "cores": "CoresPerSocket",
    "threads": "ThreadsPerCore",
    "real_memory": "RealMemory",
    "alloc_memory": "AllocMem",
    "weight": "Weight",
    "gres": "Gres",
    "reason": "Reason",
    "comment": "Comment",
    "extra": "Extra",
    "slurmd_start_time": "SlurmdStartTime",
}
_LISTS_FROM_TEXT = {
    "features": "AvailableFeatures",
    "active_features": "ActiveFeatures",
    "partitions": "Partitions",
}


class SetMatch(enum.Enum):
    """How ``wait_for_node_state`` compares a node's states with those wanted."""

    EQUAL = "=="
    INTERSECTS = "~="


class NodeRecord(dict[str, Any]):
    """A node's JSON. It also answers for the CamelCase keys that 24.11's tests ask for."""

    def __missing__(self, key: str) -> Any:
        return (self._text if _is_camel_case(key) else {})[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (_is_camel_case(key) and key in self._text)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is get)

    @cached_property
    def _text(self) -> Record:
        return _text_records([self["name"]], {"quiet": True}).get(self["name"], {})


@flat
def get_nodes(
    live: bool = True, quiet: bool = False, **run_command_kwargs: Unpack[OptionsButQuiet]
) -> dict[str, Record]:
    """The JSON record of each node by name, or without ``live`` its fields in slurm.conf."""
    return live_nodes([], {**run_command_kwargs, "quiet": quiet}) if live else written_nodes()


@flat
def get_node_parameter(
    node_name: str | Node, parameter_name: str, default: Any = None, live: bool = True
) -> Any:
    """One field of a node, or ``default``. An unknown node fails the test."""
    node_name = str(node_name)
    nodes = live_nodes([node_name], {}) if live else written_nodes()
    if node_name not in nodes:
        known = hostlist.compress(get_nodes(live, quiet=True)) or "none"
        raise SlurmError(f"There is no node {node_name!r}. There are: {known}.")
    return nodes[node_name].get(parameter_name, default)


@flat
def wait_for_node_state(
    nodename: NodeSet,
    desired_node_state: str | Iterable[str],
    operator: SetMatch | str = SetMatch.INTERSECTS,
    timeout: float = default_polling_timeout,
    poll_interval: float | None = 1,
    fatal: bool = False,
    reverse: bool = False,
) -> bool:
    """Whether all the nodes at once come to have one of the states, or with ``EQUAL`` just those.

    ``"IDLE"`` alone also matches a node that is drained or completing. ``reverse`` waits for
    every node not to match.
    """
    if operator not in (*SetMatch, *(member.value for member in SetMatch)):
        raise UsageError(f"The operator must be a SetMatch, '==' or '~=', not {operator!r}.")
    names, wanted = names_of(nodename), set(_as_list(desired_node_state))
    exact = SetMatch(operator) is SetMatch.EQUAL

    def passes(node: Record) -> bool:
        states = set(node["state"])
        return (states == wanted if exact else bool(states & wanted)) != reverse

    goal = f"exactly {'+'.join(sorted(wanted))}" if exact else " or ".join(sorted(wanted))
    return reached(
        lambda: live_nodes(names, {"quiet": True}),
        lambda nodes: all(name in nodes and passes(nodes[name]) for name in names),
        wanted=f"{','.join(names)} {'not ' * reverse}to be {goal}",
        describe=lambda nodes: "; ".join(_summary(name, nodes.get(name)) for name in names[:8]),
        context=lambda: recent_log(rf"\b({'|'.join(map(re.escape, names))})\b"),
        timeout=timeout,
        poll_interval=poll_interval,
        fatal=fatal,
    )


def wait_for_node_state_any(
    nodename: NodeSet,
    desired_node_states: Iterable[str],
    timeout: float = default_polling_timeout,
    poll_interval: float | None = None,
    fatal: bool = False,
    reverse: bool = False,
) -> bool:
    """The older spelling of ``wait_for_node_state`` with several states."""
    return wait_for_node_state(
        nodename, desired_node_states, SetMatch.INTERSECTS, timeout, poll_interval, fatal, reverse
    )


@flat
def get_node_detail(node_name: str | Node) -> str:
    """scontrol's detailed text for a node."""
    return query(["scontrol", "-d", "show", "node", str(node_name)], {"fatal": True}).stdout


def get_node_tres_drained(node_name: str | Node) -> str | None:
    """The node's ``DrainedTRES``, if it has any."""
    drained = re.search(r"\bDrainedTRES=(?!\(null\))(\S+)", get_node_detail(node_name))
    return drained[1] if drained else None


@flat
def update_tres_drain(
    node_name: str | Node,
    tres: str,
    selector: str,
    reason: str | None = "Drained by a test",
    fatal: bool = False,
) -> ResultDict:
    """Drain some of a node's devices, as in ``(node, "gres/gpu", "Uuid=...")``."""
    state.engine().session.permit(Consent.DISPOSABLE, "Draining a device")
    update = command_line(["scontrol", "update", f"NodeName={node_name}", f"TRES={tres}"])
    ending = command_line(["State=DRAIN", *([f"Reason={reason}"] if reason else [])])
    return run_command(f"{update} {selector} {ending}", user=privileged_user(), fatal=fatal)


@flat
def delete_node(node_name: str | Node, quiet: bool = False) -> None:
    """Remove a dynamic node from the controller, once the jobs that have ended are off it."""
    state.engine().session.permit(Consent.DISPOSABLE, "Deleting a node")
    command = ["scontrol", "delete", f"NodeName={node_name}"]
    result = execute(command, user=privileged_user(), quiet=True)
    if "nodes are busy" in result.stderr:  # Also for a while after srun has returned.
        state.engine().registry.await_completing(lambda job: str(node_name) in job.nodes)
        result = execute(command, user=privileged_user(), quiet=True)
    judge(result, fatal=False, xfail=False, quiet=quiet)


@flat
def get_node_cpu_topology(
    node: str | Node | None = None, require_numa: bool = False
) -> dict[int, dict[str, int | None]]:
    """The socket, core and NUMA node of each CPU: on ``node``, by way of a job, or else here."""
    launcher = ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={node}"] if node else []
    probe = "lscpu --parse=CPU,SOCKET,CORE,NODE; true"
    shown = execute([*launcher, "sh", "-c", probe], fatal=True, quiet=True)
    rows = re.findall(r"^(\d+),(\d+),(\d+),(\d*)", shown.stdout, re.MULTILINE)
    if not rows:
        raise Unavailable(f"Needs the CPU topology from lscpu, but {shown}")
    if require_numa and not all(numa for *_, numa in rows):
        raise Unavailable("Needs NUMA nodes, and lscpu reports none.")
    return {
        int(cpu): {
            "socket": int(socket),
            "core": int(core),
            "numa_node": int(numa) if numa else None,
        }
        for cpu, socket, core, numa in rows
    }


def live_nodes(names: Sequence[str], options: RunOptions) -> dict[str, Record]:
    """The controller's record of these nodes, or of all. Unknown ones are left out."""
    engine = state.engine()
    if engine.version < (23, 2) or "serializer/json" not in engine.backend.build.plugins:
        nodes = {name: _like_json(each) for name, each in _text_records(names, options).items()}
    else:
        result = _show(["--json"], names, options)
        nodes = {node["name"]: NodeRecord(node) for node in json_list(result, "nodes", fatal=True)}
    for name, node in nodes.items():
        engine.session.events.saw(
            "node", name, "+".join(node["state"]), str(node.get("reason") or "")
        )
    return dict(nodes)


def _show(form: Sequence[str], names: Sequence[str], options: RunOptions) -> Result:
    command = ["scontrol", *form, "--future", "show", "nodes"]
    if len(lists := list(host_batches(names))) == 1:
        result = query([*command, *lists], options, fatal=False, quiet=True)
        if result.ok:
            return result
    # Only the whole table tells an unknown name from a failure, in every version.
    return query(command, options, fatal=True)


def _text_records(names: Sequence[str], options: RunOptions) -> dict[str, Record]:
    return by_name(_show([], names, options).stdout, "NodeName")


def _like_json(fields: Record) -> NodeRecord:
    record = NodeRecord(state=parse_node_state(fields["State"]).names)
    for key, source in _FROM_TEXT.items():
        record[key] = "" if fields.get(source) is None else fields[source]
    for key, source in _LISTS_FROM_TEXT.items():
        record[key] = str(fields[source]).split(",") if fields.get(source) else []
    return record


def _is_camel_case(key: object) -> bool:
    return isinstance(key, str) and key[:1].isupper()


def _as_list(value: str | Iterable[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _summary(name: str, node: Record | None) -> str:
    if node is None:
        return f"there is no {name}"
    reason = f" ({node['reason']})" if node.get("reason") else ""
    return f"{name} is {'+'.join(node['state'])}{reason}"
