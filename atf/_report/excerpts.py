"""As much of each evidence folder as the report has room for."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from atf._errors import UsageError
from atf._report import storage
from atf._report.evidence import INDEX, Index, fair_share
from atf._report.folders import RERUN, SUMMARY
from atf._report.timeline import MOST_MOMENTS

#: Characters of files in one report, which its failures share equally within the limits below.
_ROOM = 8 << 20
_LEAST_EACH, _MOST_EACH = 8 << 10, 2 << 20
#: Later failures have only their traceback and a link to their folder.
MOST_EXCERPTS = 1000
_ROOM_PER_MOMENT = 400
_MOST_FILES = 200
_MOST_READ = 8 << 20
_WIDEST_LINE = 2000
_COMPLAINT = re.compile(r"\b(?:error|fatal): ")
#: Logs first, and configuration last.
_ORDER = (r"slurmctld.*\.log", r".*\.log", r"job-.*", r".*\.txt", r".*\.diff", r".*")


class Passage(NamedTuple):
    """Lines that look alike. One that the timeline points at stands alone, and has an anchor."""

    text: str
    style: str = ""
    anchor: str = ""


@dataclass
class Excerpt:
    name: str
    lines: int
    is_whole: bool
    passages: list[Passage]


@dataclass
class FolderExcerpt:
    """The cluster at one failure."""

    #: Relative to the report.
    folder: str
    anchor: str
    index: Index | None = None
    files: list[Excerpt] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    #: The anchors that exist, by file and line.
    targets: dict[tuple[str | None, int], str] = field(default_factory=dict)


class Excerpts:
    def __init__(self, directory: Path, count: int) -> None:
        self._directory = directory
        self._left = MOST_EXCERPTS
        self.room = min(max(_ROOM // max(count, 1), _LEAST_EACH), _MOST_EACH)

    def rerun(self, folder: str) -> str:
        with suppress(OSError):
            for line in _text(self._directory / folder / SUMMARY).split("\n"):
                if line.startswith("Rerun: "):
                    return line.removeprefix("Rerun: ").strip()
        return ""

    def of(self, folder: str, anchor: str) -> Iterator[FolderExcerpt]:
        """The attempt's first failure, and those after it, such as its teardown's."""
        self._left -= 1
        if self._left < 0:
            yield FolderExcerpt(folder, anchor, gaps=["The report has no room left for its files."])
            return
        yield self._load(folder, anchor)
        later = sorted((self._directory / folder).glob(f"[0-9]*/{INDEX}"))
        for number, index in enumerate(later[:2], 2):
            yield self._load(f"{folder}/{index.parent.name}", f"{anchor}-{number}")

    def _load(self, folder: str, anchor: str) -> FolderExcerpt:
        excerpt, path = FolderExcerpt(folder, anchor), self._directory / folder
        try:
            texts = _texts(path)
            if (path / INDEX).exists():
                excerpt.index = storage.load(path / INDEX, Index, "a timeline")
        except (OSError, UsageError) as error:
            excerpt.gaps.append(f"Its evidence cannot be read: {getattr(error, 'strerror', error)}")
            return excerpt
        moments = []
        if index := excerpt.index:
            excerpt.gaps += index.gaps
            most = min(self.room // _ROOM_PER_MOMENT, MOST_MOMENTS)
            if len(index.moments) > most:
                excerpt.gaps.append(f"The timeline shows its last {most} events.")
            moments = index.moments = index.moments[-most:]
        share = fair_share(map(len, texts.values()), self.room)
        for number, (name, text) in enumerate(texts.items()):
            lines = text.removesuffix("\n").split("\n") if text else []
            wanted = {m.line for m in moments if m.log == name and 0 < m.line <= len(lines)}
            anchors = {line: f"{anchor}-f{number}-L{line}" for line in wanted}
            excerpt.targets |= {(name, line): target for line, target in anchors.items()}
            excerpt.files.append(_excerpt(name, lines, anchors, share))
        return excerpt


def _texts(folder: Path) -> dict[str, str]:
    """A folder that came in a bundle may hold anything. A link could lead out of it."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
    names = [name for name in names if name not in (INDEX, SUMMARY, RERUN)]
    names.sort(key=lambda name: ([not re.fullmatch(kind, name, re.S) for kind in _ORDER], name))
    return {name: _text(folder / name) for name in names[:_MOST_FILES]}


def _text(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(_MOST_READ).decode(errors="replace")


def _excerpt(name: str, lines: list[str], anchors: dict[int, str], room: int) -> Excerpt:
    shown = _chosen(lines, anchors, room)
    is_log = name.endswith(".log")
    passages, previous = [], 0
    for number in shown:
        if number > previous + 1:
            passages.append(Passage(f"[{number - previous - 1} lines left out]\n", "cut"))
        line, previous = lines[number - 1], number
        if len(line) > _WIDEST_LINE:
            line = f"{line[:_WIDEST_LINE]} [cut short]"
        style = "complaint" if is_log and _COMPLAINT.search(line) else ""
        text = f"{number:>5}  {line}\n" if is_log else f"{line}\n"
        passages.append(Passage(text, style, anchors.get(number, "")))
    joined = [
        Passage("".join(passage.text for passage in alike), *look)
        for look, alike in groupby(passages, key=lambda passage: passage[1:])
    ]
    return Excerpt(name, len(lines), len(shown) == len(lines), joined)


def _chosen(lines: list[str], wanted: Collection[int], room: int) -> list[int]:
    """The numbers of the wanted lines, and of as many of the last as fit."""
    first = len(lines)
    while first > 0 and room > 0:
        first -= 1
        room -= min(len(lines[first]), _WIDEST_LINE) + 1
    return sorted({*wanted, *range(first + 1, len(lines) + 1)})
