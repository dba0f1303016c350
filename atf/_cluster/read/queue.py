"""The columns that we ask squeue for, and its rows."""

from __future__ import annotations

import re
from typing import NamedTuple

from atf._formats import hostlist
from atf._formats.job_state import ENDED

_COLUMNS = {
    "JobID": r"\d+",
    "ArrayJobID": r"\d+|N/A",
    "HetJobID": r"\d+|N/A",
    "UserID": r"\d+",
    "State": r"\w+",
    "AllocNodes": r"[^|\n]*",
    "AllocSID": r"\d+",
    "SubmitTime": r"\d+",
    "RestartCnt": r"\d+",
}
_TRES_COLUMNS = ("tres-alloc", *(f"tres-per-{x}" for x in ("job", "node", "socket", "task")))
#: These may hold anything, even bars and line breaks, so ASCII's unit separator ends each.
_TEXT_COLUMNS = (
    *("UserName", "Partition", "NodeList", "ReqNodes", "Reservation", "Account", "QOS"),
    *("Reason", "ExcNodes", "Licenses", *_TRES_COLUMNS),
    *("WorkDir", "StdOut", "Command", "Name", "Comment", "WCKey"),
)
_END = "\x1f"
_ROW = re.compile(
    "^"
    + "".join(rf"({form})\|" for form in _COLUMNS.values())
    + f"([^{_END}]*){_END}" * len(_TEXT_COLUMNS),
    re.MULTILINE,
)

#: For ``--Format``. Times must be asked for in seconds since the epoch.
FORMAT = ",".join([*(f"{c}:|" for c in _COLUMNS), *(f"{c}:{_END}" for c in _TEXT_COLUMNS)])


class QueueRow(NamedTuple):
    """One job, or an array's tasks that are queued together. What it lacks is empty."""

    id: int
    #: The id of its array or heterogeneous job, or else its own.
    group: int
    uid: int
    user: str
    state: str
    #: The host and session that submitted it, as ``host:id``.
    origin: str
    #: Seconds since the epoch. A requeue resets it.
    submitted: int
    requeued: bool
    #: Several while it may yet start in any of them.
    partitions: list[str]
    node_list: str
    requested_node_list: str
    excluded_node_list: str
    reservations: list[str]
    account: str
    qos: list[str]
    #: Why it is pending.
    reason: str
    #: As it asked for them, such as ``matlab:2,ansys``.
    licenses: str
    has_gres: bool
    directory: str
    #: The name of its output file, with the ``%`` symbols as they were given.
    output: str
    #: Its command, name, comment and WCKey.
    text: str

    @property
    def is_active(self) -> bool:
        """Whether it waits, runs or is still completing."""
        return self.state not in ENDED

    @property
    def nodes(self) -> list[str]:
        return hostlist.expand(self.node_list)

    @property
    def requested_nodes(self) -> list[str]:
        return hostlist.expand(self.requested_node_list)

    @property
    def excluded_nodes(self) -> list[str]:
        return hostlist.expand(self.excluded_node_list)

    def __str__(self) -> str:
        return f"job {self.id} of {self.user}"


def parse_queue(text: str) -> list[QueueRow]:
    """The rows among whatever else was printed."""
    names = (*_COLUMNS, *_TEXT_COLUMNS)
    return [_row(dict(zip(names, values, strict=True))) for values in _ROW.findall(text)]


def _row(printed: dict[str, str]) -> QueueRow:
    fields = {name: "" if text == "(null)" else text for name, text in printed.items()}
    ids = (fields[name] for name in ("HetJobID", "ArrayJobID", "JobID"))
    return QueueRow(
        id=int(fields["JobID"]),
        group=int(next(number for number in ids if number not in ("0", "N/A"))),
        uid=int(fields["UserID"]),
        user=fields["UserName"],
        state=fields["State"],
        origin=f"{printed['AllocNodes']}:{fields['AllocSID']}",
        submitted=int(fields["SubmitTime"]),
        requeued=fields["RestartCnt"] != "0",
        partitions=_items(fields["Partition"]),
        node_list=fields["NodeList"],
        requested_node_list=fields["ReqNodes"],
        reservations=_items(fields["Reservation"]),
        account=fields["Account"],
        qos=_items(fields["QOS"]),
        reason="" if fields["Reason"] == "None" else fields["Reason"],
        excluded_node_list=fields["ExcNodes"],
        licenses=fields["Licenses"],
        has_gres=any("gres" in fields[name] for name in _TRES_COLUMNS),
        directory=fields["WorkDir"],
        output=fields["StdOut"],
        text="\n".join(fields[name] for name in ("Command", "Name", "Comment", "WCKey")),
    )


def _items(text: str) -> list[str]:
    return text.split(",") if text else []
