"""The text that ``scontrol show`` prints.

scontrol neither quotes nor escapes, so users' text can look like fields. Its multi-line form
shows where such text ends, and ``parse_records`` makes use of that. Only text that imitates
whole lines, with their indentation, can still mislead it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_KEY = r"[A-Z][\w/:]*"  # as in CPUs/Task, AllocNode:Sid and MCS_label
_FIELD = re.compile(rf"(?<!\S)({_KEY})=", re.ASCII)
_FIRST_FIELD = re.compile(rf"^({_KEY})=", re.ASCII | re.MULTILINE)
_LINE_START = re.compile(rf"\n   ({_KEY})=", re.ASCII)
_DETAIL_INDENT = " " * 5
_REASON_INDENT = "\n" + " " * 10
_REASON_STAMP = re.compile(r" \[([^\s\[\]]+)@([^\[\]@]+)\]$")
_CONFIG_LINE = re.compile(r"^([^\s=]+) +=(.*)$", re.MULTILINE)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)\.[0-9]+")


class _Layout(NamedTuple):
    """Where one kind of record holds free text."""

    # The first keys of lines that every such record has.
    anchors: tuple[str, ...] = ()
    # Text that ends with its line.
    line_text: tuple[str, ...] = ()
    # Text that may run over several lines, in the order printed.
    block_text: tuple[str, ...] = ()
    # Optional fields that are printed before the comments, and so cannot end one.
    early: tuple[str, ...] = ()


_LAYOUTS = {
    "JobId": _Layout(
        anchors=("UserId", "JobState"),
        line_text=("MCS_label", "WCKey", "Network", "CrontabSpec"),
        block_text=(
            *("JobName", "Command", "SubmitLine", "WorkDir", "AdminComment", "SystemComment"),
            *("Comment", "Extra", "StdErr", "StdIn", "StdOut", "BurstBuffer", "BurstBufferState"),
        ),
        early=(
            *("ArrayJobId", "ArrayTaskId", "HetJobId", "HetJobOffset", "HetJobIdSet"),
            *("BatchHost", "BatchFeatures", "FailedNode", "Nodes", "JOB_GRES", "Reservation"),
            *("ResizeTime", "SchedNodeList", "PreemptEligibleTime", "Prefer", "StepMgrEnabled"),
        ),
    ),
    "StepId": _Layout(anchors=("State",), block_text=("Name",)),
    "NodeName": _Layout(
        anchors=("State",),
        line_text=("OS",),
        block_text=("Reason", "Comment", "Extra"),
        early=("Partitions", "NextState", "Version"),
    ),
    "ReservationName": _Layout(anchors=("Nodes",), block_text=("Comment",)),
}

# A name comes before most other fields, so only the lines known to follow it can end it.
_AFTER_NAME = {"JobName": ("SLUID", "HetJobIdSet", "UserId"), "Name": ("TRES",)}


class Row(NamedTuple):
    """The fields on one line. A detail line is one of several, such as a job's ``Nodes=``."""

    fields: dict[str, str]
    detail: bool


def parse_records(text: str, key: str = _KEY) -> list[dict[str, str]]:
    """The jobs, steps, nodes, partitions or reservations in ``scontrol show``'s default form.

    Repeated detail lines leave their last values. A node's ``Reason`` is the text as it was
    given, and the stamp after it becomes ``ReasonSetBy`` and ``ReasonTime``.
    """
    return [parse_record(record) for record in split_records(text, key)]


def split_records(text: str, key: str = _KEY) -> list[str]:
    """The text of each record, whose first field is ``key``. What precedes them is left out."""
    first = re.search(rf"^({key})=", text, re.ASCII | re.MULTILINE)
    if not first:
        return []
    anchors = _LAYOUTS.get(first[1], _Layout()).anchors
    records: list[list[str]] = []
    complete = False
    for piece in _split_before(first[1], text[first.start() :]):
        anchored = all(f"\n   {key}=" in piece for key in anchors)
        if not records or (complete and anchored):
            records.append([])
        records[-1].append(piece)  # a piece without those lines is part of someone's text
        complete = complete or anchored
    return ["".join(pieces).rstrip() for pieces in records]


def parse_record(record: str) -> dict[str, str]:
    """The fields of one record from ``split_records``."""
    fields: dict[str, str] = {}
    for row in rows(record):
        for key, value in row.fields.items():
            if row.detail or key not in fields:
                fields[key] = value
    if record.startswith("NodeName=") and "Reason" in fields:
        fields.update(_node_reason(fields["Reason"]))
    if record.startswith("StepId=") and " Network=" in fields.get("Name", ""):
        fields["Name"], _, fields["Network"] = fields["Name"].rpartition(" Network=")
    return fields


def rows(record: str) -> Iterator[Row]:
    """The lines of one record. Free text counts as part of the line on which it starts."""
    layout = _LAYOUTS.get(record.partition("=")[0], _Layout())
    seen, unread = set(layout.early), layout.block_text
    start = 0
    while start < len(record):
        end = record.find("\n", start)
        end = len(record) if end < 0 else end
        marks = []
        for mark in _FIELD.finditer(record, start, end):
            marks.append(mark)
            seen.add(mark[1])
            if mark[1] in unread:
                passed = unread.index(mark[1]) + 1
                seen.update(unread[:passed])
                unread = unread[passed:]
                end = _end_of_text(record, mark, seen)
            if mark[1] in layout.block_text or mark[1] in layout.line_text:
                break
        yield Row(_values(record, marks, end), record.startswith(_DETAIL_INDENT, start))
        start = end + 1


def parse_one_line_records(text: str) -> list[dict[str, str]]:
    """The records of ``scontrol -o show``, in which a repeated key keeps its last value.

    A value runs to the next `` Key=``, even within a comment, so prefer ``parse_records``.
    """
    first = _FIRST_FIELD.search(text)
    lines = _split_before(first[1], text[first.start() :]) if first else []
    return [_values(line, list(_FIELD.finditer(line)), len(line)) for line in lines]


def parse_show_config(text: str) -> dict[str, str]:
    """The ``Key = value`` lines of ``scontrol show config`` or ``sacctmgr show config``.

    sacctmgr prints slurm.conf's value of a key before slurmdbd's own, so the last one counts.
    """
    return {key: value.strip() for key, value in _CONFIG_LINE.findall(text)}


def coerce(value: str) -> int | float | str | None:
    """A number for numeric text, ``None`` for ``(null)``, and otherwise the text itself.

    Slurm prints no number as ``007``, ``1e3`` or ``nan``, so those stay text.
    """
    if _INTEGER.fullmatch(value):
        return int(value)
    if _DECIMAL.fullmatch(value):
        return float(value)
    return None if value == "(null)" else value


def _split_before(key: str, text: str) -> list[str]:
    return re.split(rf"(?<=\n)(?={re.escape(key)}=)", text)


def _values(text: str, marks: list[re.Match[str]], end: int) -> dict[str, str]:
    ends = [*(mark.start() for mark in marks[1:]), end]
    spans = zip(marks, ends, strict=False)  # a line may have no field at all
    return {mark[1]: text[mark.end() : stop].rstrip() for mark, stop in spans}


def _end_of_text(record: str, mark: re.Match[str], seen: set[str]) -> int:
    """Where the next genuine line starts: one whose key is new, perhaps from a later Slurm."""
    lines = list(_LINE_START.finditer(record, mark.end()))
    expected = [line for line in lines if line[1] in _AFTER_NAME.get(mark[1], ())]
    genuine = expected or [line for line in lines if line[1] not in seen]
    return genuine[0].start() if genuine else len(record)


def _node_reason(text: str) -> dict[str, str]:
    first, *further = text.split(_REASON_INDENT)
    stamp = _REASON_STAMP.search(first)
    if not stamp:
        return {"Reason": "\n".join([first, *further])}
    reason = "\n".join([first[: stamp.start()], *further])
    return {"Reason": reason, "ReasonSetBy": stamp[1], "ReasonTime": stamp[2]}
