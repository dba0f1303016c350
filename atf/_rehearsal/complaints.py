"""What Slurm says against a site, and the line of the site's that each remark is about."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from atf._formats import config_syntax as syntax
from atf._formats.config_document import Line
from atf._formats.version import Version
from atf._site.folder import COMPANIONS, CONFIG_DIR, SiteFolder

_COMPLAINT = re.compile(r"(?:^|\] |: )(error|fatal|warning): +(.*)|(?<=\] )(.*\bdeprecated\b.*)")
#: What any first start brings, and what the twin itself is the cause of.
_NOISE = re.compile(
    r"state (save )?file|to recover|Information may be lost|Database settings not recommended"
    r"|pam_slurm_adopt|Resource spec:|Running with local config file|read\(\d+\): No error"
    r"|Not running as root|Core limit is only|rlimit|RLIMIT_|MessageTimeout is too high"
    r"|SRUN_JOB_COMPLETE|stepd_connect to|Socket timed out|Zero Bytes|Connection (refused|reset)"
    r"|Broken pipe|Unexpected missing socket|PersistInit|slurm_persist_conn|Transport endpoint"
    r"|Unable to set keepalive"
)
#: These only repeat that something has failed.
_ECHO = re.compile(
    r"Unable to process configuration file|initialization failed|[Ee]rror opening/reading"
    r'|"Include" failed|[Ff]ailed to initialize \w+ ?\w* plugin'
    r"|establish (a )?config\w* source|Could not open/read/parse|wrong with opening/reading"
)
_PLACE = re.compile(r"file (/\S+) line (\d+)|line (\d+) of file (/\S+)|(/[\w./-]+\.lua):(\d+)")
_UNKNOWN_KEY = re.compile(r"unrecognized key: (\w+)")
_WORD = re.compile(r"[\w./-]*\w")


@dataclass(frozen=True)
class Complaint:
    #: Such as ``slurmctld``.
    source: str
    text: str
    is_fatal: bool = False
    #: The file's path on the site, and the line in it.
    path: str = ""
    line: int = 0

    def describe(self, site: SiteFolder) -> str:
        place = f"{site.path / site.name_of(self.path)}" if self.path else ""
        place += f":{self.line}" if self.line else ""
        return f"{place}: " * bool(place) + f"{self.source}: {self.text}"

    @property
    def unknown_key(self) -> str:
        found = _UNKNOWN_KEY.search(self.text)
        return found[1] if found else ""


class Locator:
    """Slurm names a line for a few complaints. For the rest, the words that they share decide."""

    def __init__(self, site: SiteFolder, version: Version) -> None:
        self._site = site
        self._version = version

    def read(self, source: str, log: str) -> list[Complaint]:
        """Each complaint in a log, or in what a client printed, once."""
        found: dict[str, bool] = {}
        for match in filter(None, map(_COMPLAINT.search, log.splitlines())):
            text = re.sub(
                r"^(_\w+|[a-z]+(_[a-z]+)+): (?=\S+ \S)", "", (match[2] or match[3] or "").strip()
            )
            if text and not _NOISE.search(text):
                found[text] = found.get(text, False) or match[1] == "fatal"
        complaints = [self.locate(source, text, is_fatal=fatal) for text, fatal in found.items()]
        return _merged([c for c in complaints if not _ECHO.search(c.text)] or complaints)

    def locate(self, source: str, text: str, *, is_fatal: bool = False) -> Complaint:
        if place := _PLACE.search(text):
            path, number = sorted(filter(None, place.groups()), key=str.isdecimal)
            if (path := posixpath.normpath(path)) in self._site.files:
                return Complaint(source, text, is_fatal, path, int(number))
        if unknown := _UNKNOWN_KEY.search(text):
            for terms, path, line in self._lines:
                if unknown[1].lower() in dict(terms):
                    return Complaint(source, text, is_fatal, path, line)
        words = {word.lower() for word in _WORD.findall(text)}
        words |= {word.rpartition("/")[2] for word in words} | _plugin_names(words)
        best = max(self._lines[::-1], key=lambda entry: _likeness(entry[0], words), default=None)
        if best and _likeness(best[0], words) >= 2:
            return Complaint(source, text, is_fatal, *best[1:])
        named = (path for path in self._site.files if posixpath.basename(path) in words)
        return Complaint(source, text, is_fatal, next(named, ""))

    def statements(self, name: str = "slurm.conf") -> Iterator[tuple[Line, str, int]]:
        """Each with its file and line."""
        tree = self._site.tree(f"{CONFIG_DIR}/{name}", self._version)
        for document in tree.documents:
            number = 1
            for line in document.lines:
                if line.key and line.key != "include":
                    yield line, posixpath.normpath(document.path), number
                number += line.raw.count("\n")

    @cached_property
    def _lines(self) -> list[tuple[list[tuple[str, set[str]]], str, int]]:
        return [
            (_terms(line), path, number)
            for name in ("slurm.conf", *COMPANIONS)
            for line, path, number in self.statements(name)
        ]


def without(site: SiteFolder, complaint: Complaint, version: Version) -> SiteFolder | None:
    """The site less what a complaint is about, if that leaves the rest whole."""
    if not (complaint.line and complaint.is_fatal):
        return None
    for name in ("slurm.conf", *COMPANIONS):
        for line, path, first in Locator(site, version).statements(name):
            breaks = line.raw.count("\n")
            if path != complaint.path or not first <= complaint.line < first + max(breaks, 1):
                continue
            keys = [key.lower() for key, _ in line.pairs()] if line.parses() else []
            if complaint.unknown_key.lower() in keys[1:]:
                raw = syntax.without_pair(line.raw, keys.index(complaint.unknown_key.lower(), 1))
            elif line.key in ("nodename", "nodeset", "switchname", "clustername", "slurmctldhost"):
                return None
            else:
                raw = ""
            line.raw = raw + "\n" * (breaks - raw.count("\n")) or "\n"
            return site.with_file(path, line.document.to_bytes())
    return None


def _terms(line: Line) -> list[tuple[str, set[str]]]:
    pairs = line.pairs() if line.parses() else [(line.key, "")]
    terms = [(key.lower(), set(_WORD.findall(value.lower()))) for key, value in pairs]
    return [(key, words | _plugin_names(words)) for key, words in terms]


def _plugin_names(words: Iterable[str]) -> set[str]:
    """Less their kinds, which Slurm may have renamed: crypto/openssl fails as cred/openssl."""
    return {word[word.index("/") :] for word in words if re.fullmatch(r"\w+/(?!none)\w+", word)}


def _likeness(terms: list[tuple[str, set[str]]], words: set[str]) -> float:
    """A key counts for itself, and a value if it is no everyday word or its key is named too."""
    score = 0.0
    for position, (key, values) in enumerate(terms):
        names = {key, key.removesuffix("name"), key.removesuffix("s")} if position == 0 else {key}
        shared = [value for value in values & words if not value.isdecimal()]
        is_record = key.endswith("name")
        if names & words:
            is_distinct = position == 0 and len(key) > 6 and not is_record
            score += 2 if is_distinct or (len(key) > 8 and not is_record) else 0.5
        if shared:
            is_distinct = any(not value.isalpha() for value in shared)
            score += 2 if is_distinct or names & words else 0.5
    return score


def _merged(complaints: Iterable[Complaint]) -> list[Complaint]:
    """Slurm first names a key that it does not know, and then the place."""
    merged: list[Complaint] = []
    for each in complaints:
        if merged and merged[-1].unknown_key and each.text.startswith("Parse error in file"):
            merged[-1] = Complaint(each.source, merged[-1].text, True, each.path, each.line)
        else:
            merged.append(each)
    return merged
