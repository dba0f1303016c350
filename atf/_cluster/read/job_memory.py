"""What was seen of all jobs while the clock was advanced, and no ``Job`` could look."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from atf._cluster.read.job_records import JobRecord, is_same_job, merge, read_record
from atf._formats.output import parse_record

_EPOCH = re.compile(r"@(?<=T\d\d:\d\d:\d\d@)\d+")
#: What changes while nothing happens to a job, and the scheduler's guesses for a pending one.
_TICKING = re.compile(r" (?:RunTime|LastSchedEval|Scheduler|Priority)=\S*")
_GUESSED = re.compile(r" (?:StartTime|EndTime|SchedNodeList)=\S*")


class JobMemory:
    def __init__(self) -> None:
        self._records: dict[int, JobRecord] = {}
        #: The records under the id of an array or a heterogeneous job, or under their own.
        self._members: defaultdict[int, set[int]] = defaultdict(set)
        #: Parsing a long queue at every stop would take most of an advance's time.
        self._parsed: dict[str, Mapping[str, str]] = {}

    @property
    def present(self) -> list[Mapping[str, str]]:
        """The fields of the jobs in the last update, with their times as they were given."""
        return list(self._parsed.values())

    def update(self, texts: Iterable[str]) -> list[JobRecord]:
        """Take in every job's text, with ``@`` and seconds after each time. Returns the news."""
        before, self._parsed, news = self._parsed, {}, []
        for text in texts:
            gist = _TICKING.sub("", _GUESSED.sub("", text) if "JobState=PENDING" in text else text)
            self._parsed[gist] = before.get(gist) or parse_record(text)
            if gist not in before:
                news.append(self._remember(read_record(_EPOCH.sub("", text))))
        return news

    def complete(self, job_id: int, current: list[JobRecord]) -> list[JobRecord]:
        """Add to what the controller shows under an id what it has purged."""
        known = {member: self._records[member] for member in self._members.get(job_id, ())}
        if known and all(is_same_job(known.get(record.id, record), record) for record in current):
            return merge(known.values(), current)
        return current

    def _remember(self, record: JobRecord) -> JobRecord:
        before = self._records.get(record.id)
        known = [before] if before and is_same_job(before, record) else []
        (self._records[record.id],) = merge(known, [record])
        for key in ("JobId", "ArrayJobId", "HetJobId"):
            self._members[int(record.value(key) or record.id)].add(record.id)
        return record
