"""Asking a cluster, which may be broken in any way, how things stand."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from atf._backends.base import SLURMCTLD, SLURMDBD, Daemon
from atf._cluster.control.roster import Mark
from atf._cluster.core.events import MOST_EVENTS, Event, Kind
from atf._cluster.features.hooks.files import HookFilesAdded
from atf._cluster.features.hooks.kinds import SPANK
from atf._cluster.features.hooks.recorder import HookRuns
from atf._cluster.features.hooks.script import SCRIPT
from atf._cluster.read.config_store import DBD_CONF
from atf._cluster.read.job_records import JobRecord
from atf._cluster.read.node import Node, full_state, node_from, outage_of
from atf._cluster.read.queries import despite_hidden_nodes
from atf._cluster.read.settings import called_for
from atf._cluster.recovery.evidence import jobs
from atf._cluster.recovery.evidence.findings import (
    MOST_FILE_BYTES,
    TIME_LIMIT,
    Findings,
    ParallelSteps,
    Step,
)
from atf._cluster.recovery.evidence.logs import LogExcerpts
from atf._errors import SlurmError
from atf._formats.output import parse_record, parse_records, split_records

if TYPE_CHECKING:
    from atf._cluster.engine import Engine
    from atf._cluster.recovery.evidence.window import Window

#: Real seconds for one of Slurm's clients, which would retry a dead controller for far longer.
_PATIENCE = 8
#: The nodes that the test touched come first.
_MOST_NODES, _MOST_NODES_AT_HAND = 16, 64
_MOST_CONFIG_FILES = 40
_MOST_HOOK_RUNS = 200
_MOST_ACCOUNTED_JOBS = 200
#: The config directory also holds keys.
_CONFIG_SUFFIXES = (".conf", ".yaml", ".lua")
_CLIENT_VARIABLES = {"SLURM_TIME_FORMAT": "%FT%T%z"}
_SACCT_FIELDS = "JobID%16,State%24,ExitCode,Submit%24,Start%24,End%24,NodeList%24"


def gather(engine: Engine, window: Window, seconds: float = TIME_LIMIT) -> Findings:
    """Whatever can be had within that many real seconds. It changes nothing."""
    return _Inquiry(engine, window).run(seconds)


class _Inquiry:
    def __init__(self, engine: Engine, window: Window) -> None:
        self._engine = engine
        self._backend = engine.backend
        self._found = Findings(window.began, engine.clock.time(), engine.session.events.all())
        self._found.is_shared = not self._backend.throwaway
        self._logs = LogExcerpts(engine, window, self._found)
        self._daemons: list[Daemon] = []
        self._nodes: list[Node] = []
        self._job_texts: list[str] = []

    def run(self, seconds: float) -> Findings:
        found = self._found
        if not self._engine.session.events.is_complete_since(found.began):
            found.gaps.append(f"Only the last {MOST_EVENTS} commands and changes were kept.")
        steps = ParallelSteps(found, seconds)
        first: list[Step] = [
            ("the state of jobs", self._read_jobs),
            ("the state of nodes", self._read_nodes),
            ("the state of partitions", self._read_partitions),
            ("the log of slurmctld", partial(self._logs.read, SLURMCTLD)),
            ("the config", self._read_config),
        ]
        steps.run(first, share=0.5)
        steps.run(self._further_steps(self._choose_jobs()))
        # A step that was left behind may still add to the original.
        return replace(
            found,
            events=list(found.events),
            logs=dict(found.logs),
            files=dict(found.files),
            gaps=list(found.gaps),
        )

    def _further_steps(self, records: list[JobRecord]) -> Iterator[Step]:
        if SLURMDBD in self._daemons or self._backend.supplies_database:
            yield DBD_CONF, partial(self._copy, SLURMDBD, self._backend.config_dir / DBD_CONF)
        if SLURMDBD in self._daemons and records:
            yield "the accounting records", partial(self._read_accounting, records)
        for hook in self._engine.undo.all_of(HookFilesAdded):
            yield f"the records of {hook.describe()}", partial(self._read_hook, hook)
        yield from jobs.output_steps(self._engine, self._found, records)
        servers = [daemon for daemon in self._daemons if daemon.program != "slurmd"]
        daemons = [*servers, *self._choose_slurmds(records)]
        yield "the state of daemons", partial(self._read_daemons, daemons)
        for daemon in daemons:
            if daemon != SLURMCTLD:
                yield f"the log of {daemon}", partial(self._logs.read, daemon)
        if self._backend.log_dir:
            for service in map(Daemon, ("slurmrestd", "sackd")):
                yield f"the log of {service}", partial(self._logs.read, service, required=False)

    def _ask(self, *command: str, server: Daemon = SLURMCTLD) -> str:
        if self._is_down(server):
            raise SlurmError(f"{server} could not answer.")
        login, timeout = self._backend.login, _PATIENCE * self._engine.clock.rate
        # Not through ``ask``, which would put our questions among the test's commands.
        isolated = self._engine.queries.isolated(command, _CLIENT_VARIABLES)
        result = login.run(isolated, user=login.admin, cwd="/", timeout=timeout)
        return despite_hidden_nodes(replace(result, command=shlex.join(command))).check().stdout

    def _is_down(self, server: Daemon) -> bool:
        """Whether it is known that asking would only use up time."""
        roster = self._engine.roster
        if not self._backend.throwaway:
            return server in roster.marked(Mark.FROZEN)
        if roster.responsive([server]):
            return False
        controllers = self._engine.store.read().get_all("SlurmctldHost")
        return server != SLURMCTLD or not controllers[1:]

    def _saw(self, kind: Kind, subject: object, state: str, reason: str | None) -> None:
        self._found.events.append(Event(self._found.ended, kind, str(subject), state, reason or ""))

    def _read_jobs(self) -> None:
        texts = split_records(self._ask("scontrol", "--all", "--details", "show", "jobs"))
        if not self._backend.throwaway:  # Other people's jobs do not belong in a ticket.
            known = {e.subject for e in self._found.events if e.kind == "job"}
            known |= set(map(str, self._engine.session.history.jobs))
            texts = [
                text
                for text in texts
                if f"UserId={self._engine.backend.test_user}(" in text
                or text.partition(" ")[0].removeprefix("JobId=") in known
            ]
        self._job_texts = texts
        self._found.files["jobs.txt"] = ""

    def _choose_jobs(self) -> list[JobRecord]:
        found, chosen = self._found, []
        mentioned = jobs.mentioned(found)
        for text in self._job_texts[-MOST_EVENTS:]:
            record = JobRecord(parse_record(text))
            if "JobId" in record.fields and jobs.is_in_window(record, found.began, mentioned):
                chosen.append((record, text))
                self._saw("job", record.id, record.state, record.reason)
        if "jobs.txt" in found.files:
            texts = [f"{text.strip()}\n" for _, text in chosen]
            found.files["jobs.txt"] = "\n".join(texts) or "No job was queued during the test.\n"
        return [record for record, _ in chosen]

    def _read_nodes(self) -> None:
        text = self._ask("scontrol", "--all", "--future", "--details", "show", "nodes")
        self._found.files["nodes.txt"] = text
        self._nodes = [node_from(fields) for fields in parse_records(text, "NodeName")]

    def _read_daemons(self, daemons: list[Daemon]) -> None:
        running = self._engine.roster.running(daemons)
        for daemon in daemons:
            self._saw("daemon", daemon, "running" if daemon in running else "not running", None)

    def _read_partitions(self) -> None:
        self._found.files["partitions.txt"] = self._ask("scontrol", "--all", "show", "partitions")

    def _read_accounting(self, records: list[JobRecord]) -> None:
        ids = ",".join(str(record.id) for record in records[-_MOST_ACCOUNTED_JOBS:])
        sacct = ("sacct", "--duplicates", f"--jobs={ids}", f"--format={_SACCT_FIELDS}")
        self._found.files["accounting.txt"] = self._ask(*sacct, server=SLURMDBD)

    def _choose_slurmds(self, records: list[JobRecord]) -> list[Daemon]:
        recent = [event for event in self._found.events if event.time >= self._found.began]
        words = {
            word for e in recent if e.kind in ("fault", "daemon") for word in e.subject.split()
        }
        used = {node for record in records for node in record.nodes}
        out = {node.name for node in self._nodes if outage_of(node)}
        names = [daemon.node for daemon in self._daemons if daemon.program == "slurmd"]
        names += [node.name for node in self._nodes if node.state != "FUTURE"]
        ranked = sorted(
            dict.fromkeys(names), key=lambda n: [n not in s for s in (used, words, out)]
        )
        chosen = ranked[: _MOST_NODES_AT_HAND if self._backend.at_hand else _MOST_NODES]
        if len(chosen) < len(ranked):
            self._found.gaps.append(f"Only {len(chosen)} of {len(ranked)} nodes have their log.")
        for node in self._nodes:
            if node.name in chosen:
                self._saw("node", node.name, full_state(node), node.reason)
        return [Daemon("slurmd", name) for name in chosen]

    def _read_config(self) -> None:
        directory = self._backend.config_dir
        names = self._backend.config_hosts()[0].listdir(directory)
        names = [name for name in names if name.endswith(_CONFIG_SUFFIXES) and name != DBD_CONF]
        paths = [directory / name for name in sorted(names, key=lambda name: name != "slurm.conf")]
        try:
            config = self._engine.store.read()
            self._daemons = called_for(config)
            paths += [Path(path) for path in config.paths() if Path(path) not in paths]
        finally:  # A file that does not parse is the best of evidence.
            launched = self._engine.roster.launched()
            self._daemons = list(dict.fromkeys([*self._daemons, *launched]))
            for path in paths[:_MOST_CONFIG_FILES]:
                try:
                    self._copy(None, path)
                except Exception as error:
                    self._found.gaps.append(f"Missing {path.name}: {error}")

    def _copy(self, reader: Daemon | None, path: Path) -> None:
        backend = self._backend
        host = backend.host_of(reader) if reader else backend.config_hosts()[0]
        name = path.name
        if path.parent != backend.config_dir or not name.endswith(_CONFIG_SUFFIXES):
            name = f"included.{path.parent.name}.{name}"
        self._found.files[name] = host.read(path, 0, MOST_FILE_BYTES).decode(errors="replace")

    def _read_hook(self, hook: HookFilesAdded) -> None:
        directory = PurePosixPath(hook.directory)
        hosts = self._engine.extras.hook_files.hosts(hook)
        script = hosts[0].read(directory / SCRIPT, 0, MOST_FILE_BYTES)
        parts = [f"# The script of this {hook.kind}\n{script.decode(errors='replace')}"]
        runs = HookRuns(self._backend, hook, hosts)
        try:
            if hook.kind != SPANK:
                runs.fetch()
        finally:
            for name, run in sorted(runs.fetched.items())[-_MOST_HOOK_RUNS:]:
                time = int(name.partition(".")[0]) / 1e9
                if time >= self._found.began or not self._backend.throwaway:
                    what = f"{hook.kind} ran" + (f" on {run.node}" if run.node else "")
                    self._found.events.append(
                        Event(time, "hook", str(run.job_id or run.node or hook.kind), what)
                    )
                    whose = f" for job {run.job_id}" if run.job_id else ""
                    parts.append(f"# {what}{whose} {shlex.join(run.arguments)}".rstrip())
                    parts += [f"{key}={shlex.quote(run.env[key])}" for key in sorted(run.env)]
                    parts.append("")
            self._found.files[f"hook-{directory.name}.txt"] = "\n".join(parts)
