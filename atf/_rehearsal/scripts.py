"""A site's job scripts: what Slurm makes of each, without running its work."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from atf._errors import UsageError
from atf._hosts.base import Result
from atf._rehearsal import submitters
from atf._rehearsal.pending import Wait
from atf._rehearsal.running import RunningTwin
from atf._wait import polls

MAX_SCRIPTS = 1000
#: Slurm's default for max_script_size.
MAX_BYTES = 4 << 20
#: The value of a variable that is new for each job, such as its id.
VARIES = "(varies)"

_FIELDS = (
    *("Partition", "QOS", "Account", "TimeLimit", "TimeMin", "Priority", "Nice", "NumNodes"),
    *("NumCPUs", "NumTasks", "CPUs/Task", "ReqTRES", "MinCPUsNode", "MinMemoryNode"),
    *("MinMemoryCPU", "MinTmpDiskNode", "MemPerTres", "CpusPerTres", "TresPerJob", "TresPerNode"),
    *("TresPerSocket", "TresPerTask", "Features", "Prefer", "Licenses", "OverSubscribe"),
    *("Exclusive", "Requeue", "ReqNodeList", "ExcNodeList", "Reservation", "Comment"),
    *("AdminComment", "WCKey", "ArrayTaskId", "MailUser", "MailType"),
)
#: Larger jobs are only submitted, as each of their nodes would need a slurmd.
_MOST_NODES = 64
_MOST_ACCOUNTS = 12
#: Seconds for a job to start and end. A cloud node takes 30 to get its first.
_PATIENCE = 100
#: sbatch would wait for the job's end.
_WAIT_OPTION = re.compile(r"(?<=\s)(--wait|-W)(?=\s|$)")
#: The same for every build, whose programs are linked in the first of these.
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CHANGEABLE = re.compile(r"SLURM_JOB_(START|END)_TIME|.*_(PID|PORT)")


@dataclass(frozen=True)
class Script:
    name: str
    text: str

    def disarmed(self, report: str) -> str:
        """With its directives, and a first command that saves the environment and never returns.

        The rest stays, for a submit filter that reads it.
        """
        lines = self.text.split("\n")
        head = list(takewhile(lambda line: line.strip()[:1] in ("", "#", "\ufeff"), lines))
        first = (
            ["#!/bin/bash" + "\r" * lines[0].endswith("\r")] if lines[0].startswith("#!") else []
        )
        directives = [_WAIT_OPTION.sub("", line) for line in head[len(first) :]]
        stop = f"exec /usr/bin/env -0 >{report}; exit"
        return "\n".join([*first, *directives, stop, *lines[len(head) :]])

    @property
    def account(self) -> str:
        found = re.search(r"^#SBATCH\s.*?(?:-A\s*|--account[=\s]+)[\"']?([\w.-]+)", self.text, re.M)
        return found[1].lower() if found else ""


def read_all(folder: Path) -> list[Script]:
    """Each file at or below a path that has a ``#!`` line or a directive."""
    paths = [folder] if folder.is_file() else sorted(folder.rglob("*"))
    scripts = []
    for path in paths:
        name = str(path.relative_to(folder.parent if path == folder else folder))
        if path.is_file() and not any(part.startswith(".") for part in Path(name).parts):
            try:
                with path.open("rb") as file:
                    data = file.read(MAX_BYTES)
            except OSError as error:
                raise UsageError(f"Cannot read the script {path}: {error.strerror}.") from None
            if data.startswith(b"#!") or (b"#SBATCH" in data and b"\0" not in data):
                scripts.append(Script(name, data.decode(errors="surrogateescape")))
        if len(scripts) > MAX_SCRIPTS:
            raise UsageError(f"{folder} has too many scripts. The limit is {MAX_SCRIPTS:,}.")
    if not scripts:
        raise UsageError(f"--jobs {folder} has no batch script. Name a folder that has some.")
    return scripts


def choose_user(running: RunningTwin, script: Script) -> str:
    """The first of the site's users from whom Slurm takes it, or else the first who might try."""
    people = submitters.of(running)
    fitting = [person for person in people if person.account == script.account] or people
    firsts = {person.account: person.user for person in reversed(fitting)}
    users = [user for user in dict.fromkeys(p.user for p in fitting) if user in firsts.values()]
    users = [user for user in users if user != "root"][:_MOST_ACCOUNTS] or ["root"]
    for user in users:
        if job := _job_of(_submit(running, script, user, "--hold")):
            running.run(["scancel", job])
            return user
    return users[0]


def submit(running: RunningTwin, script: Script, user: str) -> dict[str, str]:
    """What Slurm makes of it. It is put off rather than held, as a held job has no priority."""
    result = _submit(running, script, user, "--begin=now+1hour")
    said = (line.removeprefix("sbatch: ") for line in result.stderr.splitlines())
    messages = [line for line in said if "more than once" not in line and "defunct" not in line]
    facts = {"accepted": "yes" if result.ok else "no", "messages": "; ".join(messages)}
    if job := _job_of(result):
        records = running.engine.queries.show("job", job)
        running.run(["scancel", job])
        for record in sorted(records, key=lambda record: int(record["JobId"])):
            part = f" of component {record['HetJobOffset']}" if "HetJobOffset" in record else ""
            known = {"ReqTRES": record.get("TRES", ""), **record}  # It was TRES until 23.02.
            facts |= {name + part: known[name] for name in _FIELDS if name in known}
    return facts


def environment(
    running: RunningTwin, script: Script, user: str, facts: Mapping[str, str]
) -> dict[str, str]:
    """Run it twice, to tell what is the same for each job from what is not."""
    if facts["accepted"] != "yes":
        return {}
    sizes = (text.partition("-")[0] for name, text in facts.items() if name.startswith("NumNodes"))
    if sum(int(size) for size in sizes if size.isdecimal()) > _MOST_NODES:
        return {"run": f"not tried on more than {_MOST_NODES} nodes"}
    tasks = re.match(r"\d+", facts.get("ArrayTaskId", ""))
    options = [f"--array={tasks[0]}"] if tasks else []
    outcome, first = _run(running, script, user, options)
    second = _run(running, script, user, options)[1] if first else {}
    is_steady = {n for n in first if first[n] == second.get(n) and not _CHANGEABLE.fullmatch(n)}
    return {"run": outcome} | {f"${n}": first[n] if n in is_steady else VARIES for n in first}


def _run(
    running: RunningTwin, script: Script, user: str, options: Sequence[str]
) -> tuple[str, dict[str, str]]:
    running.backend.login.remove(_report(running))
    if not (job := _job_of(_submit(running, script, user, "--begin=now", *options))):
        return "refused", {}
    outcome, wait = "did not end in time", Wait()
    for states in _watch(running):
        blocked = [why for state, why in states if state == "PENDING" and wait.is_hopeless(why)]
        if blocked or not states:
            outcome = f"does not start: {blocked[0]}" if blocked else "started"
            break
    running.run(["scancel", job])
    any(not states for states in _watch(running))
    text = running.run(["cat", _report(running)]).stdout
    variables = dict(item.partition("=")[::2] for item in text.split("\0")[:-1])
    return "failed to start" if outcome == "started" and not variables else outcome, variables


def _watch(running: RunningTwin) -> Iterator[list[tuple[str, str]]]:
    for _ in polls(running.engine.clock, _PATIENCE, 0.1):
        lines = running.run(["squeue", "-ah", "-o%T %r"]).check().stdout.splitlines()
        yield [line.partition(" ")[::2] for line in lines]


def _submit(running: RunningTwin, script: Script, user: str, *options: str) -> Result:
    files = [f"--{stream}=/dev/null" for stream in ("input", "output", "error")]
    name = Path(script.name).name
    store = 'mkdir -p ~/jobs && cd ~/jobs && cat >"./$0" && exec sbatch --parsable "$@" "./$0"'
    command = ["env", f"PATH={_PATH}", "sh", "-c", store, name, *files, *options]
    return running.run(command, user, script.disarmed(_report(running)))


def _job_of(result: Result) -> str:
    found = re.findall(r"^(\d+)(?:;\S+)?$", result.stdout, re.MULTILINE)
    return found[-1] if result.ok and found else ""


def _report(running: RunningTwin) -> str:
    return f"{running.backend.scratch_dir}/environment"
