"""A job in each partition that is up, from whoever the site's rules let in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Literal

from atf._formats import gres, hostlist
from atf._formats.node_state import parse_node_state
from atf._rehearsal import submitters
from atf._rehearsal.pending import Wait
from atf._rehearsal.running import RunningTwin
from atf._rehearsal.submitters import Submitter
from atf._wait import polls

Record = Mapping[str, str]

#: Seconds without any job's progress. A cloud node takes 30 to get its first job.
_PATIENCE = 120
_MOST_ACCOUNTS = 12
_ACTIVE = ("CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED")
_SCRIPT = "#!/bin/sh\nsrun true\n"


@dataclass
class Trial:
    partition: str
    outcome: Literal["ran", "failed", "not tried", "undecided"] = "undecided"
    detail: str = ""
    job: str = ""
    #: Who may submit it, with what options, that has not been tried yet.
    ways: Iterator[tuple[str, list[str]]] = field(default_factory=lambda: iter(()))
    way: tuple[str, list[str]] = ("", [])
    was_requeued: bool = False
    wait: Wait = field(default_factory=Wait)
    nodes: Sequence[str] = ()

    def __str__(self) -> str:
        return f"{self.partition}: {self.outcome}: {self.detail}"


def out_of_service(running: RunningTwin) -> dict[str, str]:
    """The reason of each node that has one."""
    listing = running.run(["sinfo", "-aNh", "--states=drain,down,fail", "-o%N %E"]).check().stdout
    return dict(line.partition(" ")[::2] for line in listing.splitlines())


def run_everywhere(running: RunningTwin) -> list[Trial]:
    nodes = {node["NodeName"]: node for node in running.engine.queries.show("node")}
    people, trials = submitters.of(running), []
    for partition in running.engine.queries.show("partition"):
        trials.append(trial := Trial(partition["PartitionName"]))
        names = hostlist.expand(partition["Nodes"].replace("(null)", ""))
        trial.nodes = names
        usable = [nodes[name] for name in names if name in nodes and _takes_jobs(nodes[name])]
        if partition["State"] != "UP":
            trial.outcome, trial.detail = "not tried", f"it is {partition['State']}"
        elif not usable or partition.get("ReqResv") == "YES":
            why = "it needs a reservation" if usable else "it has no node in service"
            trial.outcome, trial.detail = "not tried", why
        else:
            trial.ways = _ways(running, partition, usable, people)
            _submit(running, trial)
    _await(running, trials)
    return trials


def _takes_jobs(node: Record) -> bool:
    state = parse_node_state(node["State"])
    return state.base not in ("DOWN", "FUTURE") and not {"DRAIN", "FAIL"} & {*state.flags}


def _ways(
    running: RunningTwin, partition: Record, nodes: Sequence[Record], people: Sequence[Submitter]
) -> Iterator[tuple[str, list[str]]]:
    name, least = partition["PartitionName"], max(int(partition.get("MinNodes", "1")), 1)
    resources = gres.counts(next((n["Gres"] for n in nodes if "gpu" in n.get("Gres", "")), ""))
    shapes = [[], *([f"--gres={label}:1"] for label in sorted(resources) if "gpu" in label)]
    shapes += [
        [*shapes[-1], "--ntasks-per-node=1", "--mem=100", "--job-name=check", "--comment=check"]
    ]
    shapes += [["--exclusive", "--mem=0"]]
    allowed = partition.get("AllowQos", "ALL").split(",")
    for person in _fitting(running, partition, people):
        account = [f"--account={person.account}"] if person.account else []
        choices = [qos for qos in person.qos or allowed if "ALL" in allowed or qos in allowed]
        for qos in ["", *(qos for qos in choices[:3] if qos != "ALL")]:
            for shape in shapes:
                options = [f"--partition={name}", f"--nodes={least}", *account, *shape]
                yield person.user, options + [f"--qos={qos}"] * bool(qos)


def _fitting(
    running: RunningTwin, partition: Record, people: Sequence[Submitter]
) -> Iterator[Submitter]:
    """One for each of a few accounts. Last comes someone for whom an association is made."""
    twin, name = running.twin, partition["PartitionName"]
    allowed = partition.get("AllowGroups", "ALL").split(",")
    groups = [twin.groups[group] for group in allowed if group in twin.groups]
    members = {user for group in groups for user in group.members}
    members.update(n for n, user in twin.users.items() if any(user.gid == g.gid for g in groups))
    chosen: dict[str, Submitter] = {}
    for person in people:
        is_admitted = ("ALL" in allowed or person.user in members) and partition[
            "RootOnly"
        ] != "YES"
        if person.may_use(name, partition) and (is_admitted or person.user == "root"):
            chosen.setdefault(person.account or person.user, person)
    yield from islice(chosen.values(), _MOST_ACCOUNTS)
    if twin.accounts:
        is_open = partition["RootOnly"] != "YES"
        own = [running.backend.test_user] if "ALL" in allowed else sorted(members)
        user = own[0] if is_open and own else "root"
        account = partition.get("AllowAccounts", "ALL").split(",")[0].replace("ALL", "root")
        qos = partition.get("AllowQos", "ALL").split(",")[0].replace("ALL", "normal")
        running.run(["sacctmgr", "-i", "add", "user", user, f"account={account}"])
        running.run(["sacctmgr", "-i", "modify", "user", user, "set", f"qos+={qos}"])
        running.engine.clock.sleep(1)  # slurmdbd tells the controller in its own time.
        yield Submitter(user, account, (qos,))


def _submit(running: RunningTwin, trial: Trial) -> None:
    """In the next way that Slurm accepts. The trial has failed if there is none."""
    for user, options in trial.ways:
        output = f"--output={running.backend.scratch_dir}/check-%j.out"
        result = running.run(["sbatch", "--parsable", "--time=1", output, *options], user, _SCRIPT)
        if result.ok:
            trial.job = result.stdout.split()[-1].partition(";")[0]
            trial.way, trial.wait = (user, options), Wait()
            return
        said = (line.removeprefix("sbatch: ") for line in result.stderr.splitlines())
        trial.detail = trial.detail or f"no job is accepted: {'; '.join(said)}"
    trial.outcome, trial.detail = "failed", trial.detail or "no user may submit to it"


def _await(running: RunningTwin, trials: Sequence[Trial]) -> None:
    before, waiting = out_of_service(running), [t for t in trials if t.outcome == "undecided"]
    while waiting:
        for _ in polls(running.engine.clock, _PATIENCE, 0.3):
            jobs = {job["JobId"]: job for job in running.engine.queries.show("job")}
            lost = {n: why for n, why in out_of_service(running).items() if n not in before}
            for trial in waiting:
                _judge(running, trial, jobs, lost)
            if len(left := [t for t in waiting if t.outcome == "undecided"]) < len(waiting):
                waiting = left
                break
        else:
            return


def _judge(
    running: RunningTwin, trial: Trial, jobs: Mapping[str, Record], lost: Mapping[str, str]
) -> None:
    job, is_busy = jobs.get(trial.job, {}), any(j["JobState"] in _ACTIVE for j in jobs.values())
    state, reason = job.get("JobState", "COMPLETED"), job.get("Reason", "None")
    nodes = hostlist.expand(job.get("NodeList", "").replace("(null)", ""))
    is_requeued = state == "PENDING" and job.get("Restarts", "0") != "0"
    if harmed := [name for name in lost if name in (trial.nodes if is_requeued else nodes)]:
        trial.outcome = "failed"
        trial.detail = f"its job took {harmed[0]} out of service: {lost[harmed[0]]}"
        running.run(["scancel", trial.job])
    elif state == "COMPLETED":
        who = " ".join([trial.way[0], *trial.way[1][2:]])
        trial.outcome, trial.detail = "ran", f"on {job.get('NodeList', 'a node')} as {who}"
    elif is_requeued:
        running.run(["scancel", trial.job])
        if trial.was_requeued:
            trial.outcome, trial.detail = "failed", "its job is requeued as soon as it starts"
        else:  # Another partition's may have preempted it.
            trial.was_requeued, trial.ways = True, chain([trial.way], trial.ways)
            _submit(running, trial)
    elif state not in ("PENDING", *_ACTIVE):
        output = running.run(["tail", "-n3", job["StdOut"]]).stdout.strip().replace("\n", "; ")
        trial.outcome, trial.detail = "failed", f"its job ended as {state} ({reason}). {output}"
    elif state == "PENDING" and trial.wait.is_hopeless(reason, others_run=is_busy):
        running.run(["scancel", trial.job])
        trial.detail = f"its job cannot start: {reason}"
        _submit(running, trial)
    else:
        trial.detail = f"its job is still {state} ({reason})"
