"""The parts of a pending job's priority."""

from __future__ import annotations

import re

from atf._cluster.read.job_records import JobRecord
from atf._cluster.read.queries import Queries
from atf._errors import SlurmError, Unavailable

_COLUMNS = {
    "priority": "%Y",
    "age": "%A",
    "association": "%B",
    "fairshare": "%F",
    "job_size": "%J",
    "partition": "%P",
    "qos": "%Q",
    "site": "%S",
    "nice": "%N",
    "tres": "%T",
}
_MARK = "factors|"


def read_factors(queries: Queries, job: JobRecord) -> dict[str, int]:
    """Of a job that waits for several partitions, those in the first."""
    layout = _MARK + "|".join(_COLUMNS.values())
    result = queries.ask("sprio", "--noheader", f"--jobs={job.id}", f"--format={layout}")
    if "not running a supported priority plugin" in result.stdout + result.stderr:
        raise Unavailable("Needs PriorityType=priority/multifactor.")
    rows = [line for line in result.check().stdout.splitlines() if line.startswith(_MARK)]
    if not rows:
        raise SlurmError(f"Job {job.id} is {job}. sprio has only pending jobs that could start.")
    fields = zip(_COLUMNS, rows[0].removeprefix(_MARK).split("|"), strict=True)
    # TRES are listed one by one, as in cpu=5,mem=2.
    return {name: sum(map(int, re.findall(r"(?:^|=) *(-?\d+)", text))) for name, text in fields}
