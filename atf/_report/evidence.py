"""The files of an evidence folder, from what was gathered of a cluster."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from textwrap import indent
from typing import TYPE_CHECKING

from atf._cluster.core.events import INPUT, Event
from atf._report import storage
from atf._report.redaction import Redactor, names_key_file
from atf._report.timeline import Moment, timeline

if TYPE_CHECKING:
    from atf._cluster.recovery.evidence.findings import Findings

INDEX = "timeline.json"
#: Characters in one folder. Past that, the longest files lose their beginning.
MOST_IN_FOLDER = 8 << 20
_WITHHELD = "[withheld: it may be a key]"


@dataclass
class Index:
    """``timeline.json``."""

    #: On the cluster's clock, which a warp puts ahead. ISO 8601, in UTC.
    began: str
    #: Cluster seconds from then until the failure.
    seconds: float
    moments: list[Moment] = field(default_factory=list)
    #: What is missing or cut short, and why.
    gaps: list[str] = field(default_factory=list)


def learn_secrets(redact: Redactor, events: Iterable[Event], findings: Findings | None) -> None:
    """From all in which one may be named."""
    if findings:
        redact.learn(findings.files.values())
        redact.learn("\n".join(log.lines) for log in findings.logs.values())
    for text, detail in dict.fromkeys((event.text, event.detail) for event in events):
        redact.learn([text, detail])
        redact.learn_output(text, detail)


def files_of(findings: Findings, redact: Redactor) -> dict[str, str]:
    """The redacted text of each file, by name."""
    events = [_redacted(event, redact) for event in findings.events]
    files = findings.files | {
        "commands.txt": _commands(events, findings.began),
        "config-changes.diff": _config_changes(events, findings.began),
    }
    gaps = list(findings.gaps)
    sizes = {name: len(text) for name, text in files.items()}
    sizes |= {
        name: sum(map(len, log.lines)) + len(log.lines) for name, log in findings.logs.items()
    }
    most = fair_share(sizes.values(), MOST_IN_FOLDER)
    gaps += [
        f"{name} holds only its last {most >> 10} KiB." for name in sizes if sizes[name] > most
    ]
    files = {name: redact(last_lines(text, most)) for name, text in files.items()}
    logs = {}
    for name, log in findings.logs.items():
        files[name] = redact(last_lines("".join(f"{line}\n" for line in log.lines), most))
        lines = files[name].split("\n")[:-1]
        logs[name] = replace(log, lines=lines, times=log.times[len(log.times) - len(lines) :])
    began = datetime.fromtimestamp(findings.began, timezone.utc).isoformat(timespec="milliseconds")
    moments = timeline(replace(findings, events=events, logs=logs))
    index = Index(began, round(findings.ended - findings.began, 3), moments, [*map(redact, gaps)])
    return files | {INDEX: storage.dumps(index)}


def fair_share(sizes: Iterable[int], total: int) -> int:
    """The largest size to which all can be cut so that they fit. Small ones stay whole."""
    ordered = sorted(sizes)
    for position, size in enumerate(ordered):
        if size > (share := total // (len(ordered) - position)):
            return share
        total -= size
    return max(ordered, default=0)


def last_lines(text: str, most: int) -> str:
    """At most that many characters, in whole lines if one fits."""
    if len(text) <= most:
        return text
    end = text[len(text) - most :]
    return end.partition("\n")[2] or end


def _redacted(event: Event, redact: Redactor) -> Event:
    text, detail = event.text, event.detail
    if event.kind == "command" and names_key_file(text):
        command, separator, _ = text.partition(INPUT)
        if separator and names_key_file(command):
            text = command + separator + _WITHHELD
        detail = detail and _WITHHELD
    elif event.kind == "config" and names_key_file(event.subject):
        detail = _WITHHELD
    return event._replace(subject=redact(event.subject), text=redact(text), detail=redact(detail))


def _commands(events: list[Event], began: float) -> str:
    """A poll whose answer has not changed does not repeat it."""
    parts = ["#   start   duration  status      user@host $ command\n"]
    answers: dict[str, str] = {}
    for event in events:
        if event.kind == "command" and event.time + (event.seconds or 0) >= began:
            took = "" if event.seconds is None else f"{event.seconds:.3f} s"
            who = f"{event.subject} " if event.subject else ""
            start = f"{event.time - began:7.3f} s {took:>10}  {event.status or 'background':<10}"
            text = event.text.replace("\n", "\n    > ")
            parts.append(f"{start}  {who}$ {text}\n")
            if event.detail.strip() and answers.get(event.text) != event.detail:
                parts.append(indent(event.detail.rstrip(), "    | ", lambda _: True) + "\n")
            answers[event.text] = event.detail
    return "".join(parts)


def _config_changes(events: list[Event], began: float) -> str:
    """Since the module began, as its fixtures' changes are the test's config too."""
    parts = []
    for event in events:
        if event.kind == "config":
            when = f"at {event.time - began:.3f} s" if event.time >= began else "before the test"
            parts.append(f"# {event.subject} {event.text} {when}\n{event.detail}\n\n")
    return "".join(parts) or "# No config file was changed through slurm-atf.\n"
