"""A batch job's output file, and which part of it each run of the script wrote.

Slurm empties the file when a requeued job starts again, and only 26.05 can put the restart count
in its name. So the file that we choose for a job is opened for appending, and a script that is
restarted first notes how long the file is.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from atf._errors import EnvironmentFailure

if TYPE_CHECKING:
    from atf._cluster.read.job_records import JobRecord
    from atf._cluster.read.queries import Queries

# The file's name says how to read it, so that any handle on the job knows.
_PLAIN = ".out"
_KEPT = ".kept.out"  # We asked for appending, and ``Job.output`` shows the latest run only.
_APPENDED = ".appended.out"  # The test asked for it.
#: Beside the output. Each line has a restart count, and the offset at which that run began.
_STARTS = ".starts"
#: What slurmd takes for the index of a job that is no array, and how far it pads a number.
_NO_TASK, _WIDEST = 0xFFFFFFFE, 10

_NOTE_START = (
    '[ -z "${{SLURM_RESTART_COUNT-}}" ] || '
    'echo "$SLURM_RESTART_COUNT $(command -p wc -c <{file})" >>{file}{starts}; '
)
#: Steps would inherit our open mode through this.
_FORGET_MODE = "unset SLURM_OPEN_MODE; "

#: A shell that neither traces nor reads a profile, and the comments up to its first command.
_SHELL_HEADER = re.compile(
    r"#![ \t]*(/usr)?/bin/(env[ \t]+)?(ba)?sh([ \t]+-[eu]+)?[ \t]*\n([ \t]*(#.*)?\n)*(?![ \t]*#)"
)
_DIRECTIVE = re.compile(r"^#SBATCH\b(.*)", re.MULTILINE)
_NAMES_OUTPUT = re.compile(r"(?<!\S)(-[HhkOQsvW]*o|--out)")
_NAMES_ERRORS = re.compile(r"(?<!\S)(-[HhkOQsvW]*e|--er)")
_OPEN_MODE = re.compile(r"(?<!\S)--op[a-z-]*[=\s]+['\"]?(\w)")
_REQUEUE = re.compile(r"(?<!\S)--req")
_VARIABLES = {"SBATCH_ERROR": "--error", "SBATCH_OPEN_MODE": "--open-mode"}


def direct_output(
    path: Path, script: str, words: Sequence[str], env: Mapping[str, str], *, verbatim: bool
) -> tuple[str, list[str]]:
    """The script to store at ``path``, and the options that send its output to a file beside it.

    A ``verbatim`` script is the test's own from its ``#!`` on, and is left as it is unless it is
    submitted with ``--requeue``.
    """
    directives = _DIRECTIVE.findall(script)
    implied = [f"{option}={env[name]}" for name, option in _VARIABLES.items() if name in env]
    options = " ".join([*directives, *implied, *words])
    if _NAMES_OUTPUT.search(" ".join(directives)):  # An option of ours would override that.
        return script, []
    header, modes = _SHELL_HEADER.match(script), _OPEN_MODE.findall(options.lower())
    if (
        not header
        or (verbatim and not _REQUEUE.search(options))
        or any(pattern.search(options) for pattern in (_NAMES_OUTPUT, _NAMES_ERRORS))
        or modes[-1:] not in ([], ["a"])
    ):
        return script, [f"--output={path}-%j{_PLAIN}"]
    suffix = _APPENDED if modes else _KEPT
    note = _NOTE_START.format(
        file=f"{shlex.quote(str(path))}-$SLURM_JOB_ID{suffix}", starts=_STARTS
    )
    # The note shares the first command's line, so that the shell's line numbers stay right.
    noted = header[0] + ("" if modes else _FORGET_MODE) + note + script[header.end() :]
    return noted, [f"--output={path}-%j{suffix}", *([] if modes else ["--open-mode=append"])]


def keeps_every_run(record: JobRecord) -> bool:
    """Whether ``read_run`` can tell the runs of this job apart."""
    return _suffix(record) in (_KEPT, _APPENDED)


def read_output(queries: Queries, record: JobRecord) -> str:
    """The batch script's output as Slurm's open mode would have it, from the node that runs it."""
    node, name = record.batch_host, record.value("StdOut")
    if not (node and name):
        return ""
    if record.run and _suffix(record) == _KEPT:
        return read_run(queries, record, node, record.run)
    if _suffix(record) in (_PLAIN, _KEPT, _APPENDED):
        return (queries.job_file(node, PurePosixPath(name)) or b"").decode(errors="replace")
    for path in _possible_paths(queries, record, node, name):
        if (content := queries.job_file(node, path)) is not None:
            return content.decode(errors="replace")
    if record.state == "COMPLETED":
        raise EnvironmentFailure(f"Job {record.id} has run, but {node} lacks its output {name}.")
    return ""


def _possible_paths(
    queries: Queries, record: JobRecord, node: str, shown: str
) -> Iterator[PurePosixPath]:
    """scontrol fills in only some of a name's symbols, which ones depending on its version."""
    given = [row.output for row in queries.queue(ids=[record.id]) if row.id == record.id]
    spellings = [node]
    if re.search(r"%\d*N", shown):  # 22.05 takes it for the host's name.
        name = queries.host(node).run(["uname", "-n"], cwd="/").check().stdout
        spellings.append(name.strip().partition(".")[0])
    patterns = filter(None, (*given, shown))
    names = [_filled_in(pattern, record, host) for pattern in patterns for host in spellings]
    return (PurePosixPath(record.fields["WorkDir"], n) for n in dict.fromkeys([*names, shown]))


def _filled_in(pattern: str, record: JobRecord, host: str) -> str:
    """A batch script's file name, by the rules of "filename pattern" in sbatch(1)."""
    if "\\" in pattern:
        return re.sub(r"\\(\\?)", r"\1", pattern)
    task = next(iter(record.task_ids), _NO_TASK)
    numbers = {"j": record.id, "J": record.id, "n": 0, "t": 0, "r": record.run}
    numbers |= {"A": int(record.value("ArrayJobId") or record.id), "a": task, "b": task % 10}
    texts = {"%": "%", "s": "batch", "N": host, "u": record.user, "x": record.fields["JobName"]}

    def value(symbol: re.Match[str]) -> str:
        if symbol[2] in numbers:
            return str(numbers[symbol[2]]).zfill(min(int(symbol[1] or 0), _WIDEST))
        return texts.get(symbol[2], symbol[0])

    return re.sub(r"%(\d*)(.)", value, pattern)


def read_run(queries: Queries, record: JobRecord, node: str, run: int) -> str:
    """What the script wrote on ``node`` after that many restarts, and before the next."""
    name = record.fields["StdOut"]
    # In this order, a run that begins in between cannot be taken for more of the one before.
    content = queries.job_file(node, PurePosixPath(name)) or b""
    notes = queries.job_file(node, PurePosixPath(name + _STARTS)) or b""
    starts = {0: 0} | {int(n): int(at) for n, at in re.findall(rb"(\d+) +(\d+)\n", notes)}
    if run not in starts:  # Its script has not begun.
        return ""
    end = min((offset for later, offset in starts.items() if later > run), default=None)
    return content[starts[run] : end].decode(errors="replace")


def _suffix(record: JobRecord) -> str:
    return record.fields.get("StdOut", "").removeprefix(f"{record.value('Command')}-{record.id}")
