"""Calling sacct and sacctmgr so that a name or a value means only itself."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from atf._cluster.read.mistakes import name_mistake
from atf._errors import SlurmError, Unavailable, UsageError

if TYPE_CHECKING:
    from atf._cluster.read.queries import Queries
    from atf._hosts.base import Result

#: Values by the names of their fields, as the caller spelled those.
Record: TypeAlias = dict[str, str]
Value: TypeAlias = "str | float | Sequence[str] | Mapping[str, str | int] | None"

#: What a job's record holds, besides the fields that were asked for.
JOB_FIELDS = (
    *("JobID", "JobName", "User", "Account", "QOS", "Partition", "State", "ExitCode"),
    *("NodeList", "AllocTRES", "Submit", "Start", "End", "Elapsed"),
)

_SHARE_FIELDS = (
    *("Account", "User", "Partition", "RawShares", "NormShares", "RawUsage", "NormUsage"),
    *("EffectvUsage", "FairShare", "LevelFS", "GrpTRESMins", "GrpTRESRaw", "TRESRunMins"),
)
# A comma would make two names of one, and sacctmgr strips quotes.
_NAME = re.compile(r"\w[\w.@+-]{0,254}", re.ASCII)
_KEYWORD = re.compile(r"[A-Za-z]\w*", re.ASCII)
#: ASCII's unit separator. A job's name may hold a bar, or a line break.
_DELIMITER = "\x1f"


def name(text: object, kind: str) -> str:
    """The name of one account, user or QOS."""
    if not (isinstance(text, str) and _NAME.fullmatch(text)):
        raise UsageError(
            f"{text!r} cannot name one {kind}. Use at most 255 letters, digits and _.@+- "
            "and begin with one of the first three."
        )
    return text


def words(settings: Mapping[str, Value]) -> list[str]:
    """Keyword arguments as ``Key=value`` words. ``None`` leaves one out."""
    given = {key: value for key, value in settings.items() if value is not None}
    return [f"{_keyword(key).replace('_', '')}={_text(key, given[key])}" for key in given]


def among(settings: Sequence[str], keys: Sequence[str]) -> str | None:
    """The first setting that sacctmgr, which accepts abbreviations, could take for one of these."""
    spelled = (setting.partition("=")[0] for setting in settings)
    return next((key for key in spelled if any(k.startswith(key.lower()) for k in keys)), None)


def sacctmgr(queries: Queries, *arguments: str) -> Result:
    """Run sacctmgr as an administrator, with no question asked."""
    return queries.ask("sacctmgr", "--immediate", *arguments)


def show(
    queries: Queries, entity: str, fields: Sequence[str], conditions: Sequence[str]
) -> list[Record]:
    """The fields of each entity that meets the conditions."""
    if not fields:
        raise UsageError(f'Name the fields to show, as in show("{entity}", "Name").')
    columns = f"format={','.join(map(_keyword, fields))}"
    result = sacctmgr(queries, "-np", "show", _keyword(entity), *conditions, columns)
    name_mistake(result, [*fields, *(each.partition("=")[0] for each in conditions)]).check()
    # sacctmgr has no other delimiter, so only the last field can safely hold a bar.
    lines = (line[:-1] for line in result.stdout.splitlines() if line.endswith("|"))
    rows = [line.split("|", len(fields) - 1) for line in lines]
    return [dict(zip(fields, row, strict=False)) for row in rows]


def sacct(queries: Queries, job: str, fields: Sequence[str], *options: str) -> list[Record]:
    """The fields of a job and of each of its steps."""
    fields = list(dict.fromkeys(map(_keyword, fields)))
    layout = ["--parsable", f"--delimiter={_DELIMITER}", f"--format={','.join(fields)}"]
    result = queries.ask("sacct", *layout, "--allusers", f"--jobs={job}", *options)
    name_mistake(result, fields).check()
    # The header comes first, and takes with it whatever a site prints before.
    rows = [row.split(_DELIMITER) for row in result.stdout.split(f"{_DELIMITER}\n")[1:-1]]
    if any(len(row) != len(fields) for row in rows):
        raise SlurmError(f"Expected {len(fields)} fields in each record, but {result}")
    return [dict(zip(fields, row, strict=True)) for row in rows]


def sshare(queries: Queries) -> list[Record]:
    """Each association's share and usage."""
    result = queries.ask(
        "sshare", "--all", "--noheader", "--parsable", f"--format={','.join(_SHARE_FIELDS)}"
    )
    if "only works with" in result.stderr or "not running a supported" in result.stderr:
        raise Unavailable("Needs PriorityType=priority/multifactor.")
    rows = (line.strip().split("|")[:-1] for line in result.check().stdout.splitlines())
    return [
        dict(zip(_SHARE_FIELDS, row, strict=True)) for row in rows if len(row) == len(_SHARE_FIELDS)
    ]


def state(record: Mapping[str, str]) -> str:
    """A job's or step's state, without the rest of ``CANCELLED by 1000``."""
    return record["State"].partition(" ")[0]


def _keyword(text: object) -> str:
    if not (isinstance(text, str) and _KEYWORD.fullmatch(text)):
        raise UsageError(f"{text!r} is not one of Slurm's keywords, such as MaxJobs.")
    return text


def _text(key: str, value: Value) -> str:
    if isinstance(value, Mapping):
        text = ",".join(f"{item}={amount}" for item, amount in value.items())
    elif isinstance(value, list | tuple):
        text = ",".join(map(str, value))
    else:
        text = str(value)
    # slurmdbd puts some values into its SQL as they are.
    if re.search(r"""['"`\\\0-\x1f]""", text):
        raise UsageError(f"{key} cannot hold a quote, a backslash or a line break: {value!r}.")
    return text
