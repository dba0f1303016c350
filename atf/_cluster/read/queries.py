"""``Queries``: the one way in which we ask Slurm anything."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Literal

from atf._backends.base import SLURMCTLD, Daemon
from atf._cluster.core.session import Session
from atf._cluster.read.config_store import ConfigStore, read_if_there
from atf._cluster.read.job_memory import JobMemory
from atf._cluster.read.job_records import JobRecord, read_record
from atf._cluster.read.node import Node, NodeSet, full_state, name_of, names_of, node_from, unknown
from atf._cluster.read.queue import FORMAT, QueueRow, parse_queue
from atf._cluster.read.settings import has_accounting
from atf._errors import Unavailable
from atf._formats import hostlist
from atf._formats.output import parse_record, split_records
from atf._hosts.base import CommandError, Host, Process, Result, StrPath, command_line
from atf._hosts.environment import without_slurm_variables
from atf._hosts.local import LocalHost

Kind = Literal["job", "step", "node", "partition", "reservation", "license"]
_FIRST_KEYS = {
    "job": "JobId",
    "step": "StepId",
    "node": "NodeName",
    "partition": "PartitionName",
    "reservation": "ReservationName",
    "license": "LicenseName",
}

#: These lead to the cluster, or say how its times are printed. They stay as we found them.
_PINNED = (
    *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET", "SLURM_SACK_KEY"),
    *("SLURM_SACK_JWKS", "LD_LIBRARY_PATH", "TZ"),
)
# Arguments: NAME=value to set and NAME= to remove, and then the client.
_ISOLATE = f"""
unset "${{!SACCT@}}" "${{!SCANCEL_@}}" "${{!SCONTROL_@}}" "${{!SINFO_@}}" "${{!SQUEUE_@}}"
unset "${{!SPRIO_@}}"
for v in "${{!SLURM@}}"; do case $v in {"|".join(_PINNED)}) ;; *) unset "$v" ;; esac; done
while [[ $1 == [A-Z]*=* ]]; do [ "${{1#*=}}" ] && export "$1" || unset "${{1%=}}"; shift; done
exec "$@"
"""
#: Without this, a long list of array tasks is cut short.
_WHOLE_LISTS = {"SLURM_BITSTR_LEN": "0"}
#: Linux allows 128 KiB in one argument, and a remote shell may quote a whole command into one.
_LONGEST_ARGUMENT = 32 << 10
_MOST_IDS = 1000
_NOT_FOUND = re.compile(
    r"Invalid job id|^(Job|Node|Partition|Reservation) .*not found", re.MULTILINE
)
_DENIED = "Access/permission denied"


class Queries:
    """Runs Slurm's clients where no test's variable reaches them, as the user who sees the most.

    That is root if we can become root, and otherwise the test user.
    """

    def __init__(self, session: Session, store: ConfigStore) -> None:
        self._session = session
        self._backend = session.backend
        self._store = store
        self._memory = JobMemory()
        self._found = {name: os.environ.get(name, "") for name in (*_PINNED, "PATH")}

    def ask(
        self, *words: str, env: Mapping[str, str] | None = None, timeout: float | None = 60
    ) -> Result:
        """Run a client to its end, whatever its status."""
        return self.ask_as(self._backend.login.admin, *words, env=env, timeout=timeout)

    def ask_as(
        self,
        user: str | None,
        *words: str,
        cwd: StrPath = "/",
        env: Mapping[str, str] | None = None,
        timeout: float | None = 60,
    ) -> Result:
        """As ``ask``, where it matters who asks."""
        self._session.announce(words)
        process = self.spawn(words, env, user=user, cwd=cwd)
        result = replace(process.wait(timeout), command=command_line(words))
        self._session.events.ran(result, user)
        self._session.explain(result, host=None, user=user, cwd=cwd)
        return result

    def spawn(
        self,
        words: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        user: str | None,
        cwd: StrPath = "/",
    ) -> Process:
        """Start a client, ``isolated``, without noting it as an event."""
        command, variables = self.prepare(words, env, user)
        return self._backend.login.spawn(command, user=user, cwd=cwd, env=variables)

    def prepare(
        self, words: Sequence[str], env: Mapping[str, str] | None, user: str | None
    ) -> tuple[list[str], dict[str, str]]:
        """The command and the variables with which ``spawn`` starts a client."""
        # A sandbox gives a named user a clean environment. That spares a quarter of the cost.
        if user and self._backend.kind == "sandbox" and not self._changed_since():
            return list(words), {**_WHOLE_LISTS, **(env or {})}
        return self.isolated(words, env), self.token

    def isolated(self, words: Sequence[str], env: Mapping[str, str] | None = None) -> list[str]:
        """A command that runs a client on the login host with its default options and formats.

        Start it with ``token`` among its variables.
        """
        variables = {**_WHOLE_LISTS, **self._changed_since(), **(env or {})}
        settings = (f"{name}={text}" for name, text in variables.items() if name not in self.token)
        if {"-d", "--details"}.intersection(words) and not self.sees_details:
            words = [word for word in words if word not in ("-d", "--details")]
        return ["/bin/bash", "--norc", "-pc", _ISOLATE, "atf", *settings, *words]

    @property
    def token(self) -> dict[str, str]:
        """The run's own token if a test has replaced it. It must be on no command line."""
        token = self._changed_since().get("SLURM_JWT")
        return {"SLURM_JWT": token} if token else {}

    def show(self, kind: Kind, name: object = None, *, epoch: bool = False) -> list[dict[str, str]]:
        """The fields of each record of ``scontrol show``. An unknown name has none."""
        return [parse_record(text) for text in self.texts(kind, name, epoch=epoch)]

    def texts(self, kind: Kind, name: object = None, *, epoch: bool = False) -> list[str]:
        """As ``show``, but each record's text. ``Unavailable`` if the site hides them from us.

        With ``epoch``, each time is followed by ``@`` and its seconds since the epoch.
        """
        options = {"job": ["--details"], "node": ["--future"]}.get(kind, [])
        which = [] if name is None else [str(name)]
        env = {"SLURM_TIME_FORMAT": "%FT%T@%s"} if epoch else None
        result = self.ask("scontrol", "-a", *options, "show", kind, *which, env=env)
        result = despite_hidden_nodes(result)
        texts = split_records(result.stdout, _FIRST_KEYS[kind])
        said = result.stdout + result.stderr
        if result.ok or (which and not result.timed_out and _NOT_FOUND.search(said)):
            return texts
        raise self._hidden(f"{kind}s") if _DENIED in said else CommandError(result)

    def queue(
        self, *, ids: Iterable[object] = (), uids: Iterable[int] = (), active: bool = False
    ) -> list[QueueRow]:
        """The jobs with these ids, of these users, or all. With ``active``, none that has ended."""
        command = ["squeue", "--all", "--noheader", f"--Format={FORMAT}"]
        command += [] if active else ["--states=all"]
        command += [f"--user={users}"] if (users := ",".join(map(str, uids))) else []
        rows = []
        for choice in [[f"--jobs={','.join(some)}"] for some in id_batches(ids)] or [[]]:
            result = self.ask(*command, *choice, env={"SLURM_TIME_FORMAT": "%s"})
            if result.ok or not _NOT_FOUND.search(result.stderr):
                rows += parse_queue(result.check().stdout)
        return [row for row in rows if row.is_active or not active]

    def job_records(self, job_id: int) -> list[JobRecord]:
        """The records under one id. Of a purged job, there are those that ``all_jobs`` saw."""
        records = [read_record(text) for text in self.texts("job", job_id)]
        return self._memory.complete(job_id, self._noted(records))

    def all_jobs(self) -> list[Mapping[str, str]]:
        """The fields of every job, with ``epoch``. ``job_records`` will remember them."""
        self._noted(self._memory.update(self.texts("job", epoch=True)))
        return self._memory.present

    def _noted(self, records: list[JobRecord]) -> list[JobRecord]:
        for record in records:
            self._session.events.saw("job", record.id, record.state, record.reason)
        return records

    def job_file(self, node: str, path: PurePosixPath) -> bytes | None:
        """A file that a job writes on a node, or ``None`` if it has yet to."""
        return read_if_there(self._backend.host_with(path, Daemon("slurmd", node)), str(path))

    @property
    def has_accounting(self) -> bool:
        return has_accounting(self._store.read())

    def require_all_jobs(self) -> None:
        """Raise ``Unavailable`` if ``queue`` may lack other people's jobs."""
        if self._is_private("job"):
            raise self._hidden("jobs")

    @property
    def sees_details(self) -> bool:
        """An older scontrol crashes on a job's details if the nodes are hidden from it."""
        return self._backend.build.version >= (24, 11) or not self._is_private("node")

    def nodes(self, names: Sequence[str] = ()) -> list[Node]:
        """All nodes in Slurm's order, or those of these that the controller knows."""
        lists = list(host_batches(names))
        nodes = [node_from(f) for f in self.show("node", lists[0] if len(lists) == 1 else None)]
        if names:
            found = {node.name: node for node in nodes}
            nodes = [found[name] for name in names if name in found]
        for node in nodes:
            self._session.events.saw("node", node.name, full_state(node), node.reason)
        return nodes

    def known_nodes(self, names: Sequence[str]) -> list[Node]:
        """Each of these nodes. Raises ``UsageError`` for one that the controller lacks."""
        nodes = self.nodes(names) if names else []
        if len(nodes) < len(names):  # scontrol stops at the first name that it does not know.
            valid = self.all_node_names()
            missing = next((name for name in names if name not in valid), names[len(nodes)])
            raise unknown("node", missing, valid)
        return nodes

    def all_node_names(self) -> list[str]:
        """The controller's nodes, or those of slurm.conf if the site hides them from us."""
        try:
            return [node.name for node in self.nodes()]
        except Unavailable:
            return list(self._store.read().nodes())

    def node_names(self, nodes: NodeSet, *, also: Sequence[str] = ()) -> list[str]:
        """The names, each of which is a node's or one of ``also``. Raises ``UsageError`` if not.

        Only a dynamic node whose slurmd we cannot see takes a controller that answers.
        """
        names, config = names_of(nodes), self._store.read()
        valid = {*config.nodes(), *also}
        if not valid.issuperset(names):
            valid.update(daemon.node for daemon in self._backend.running_slurmds() or ())
        if not valid.issuperset(names) and (config.get("MaxNodeCount") or not config.nodes()):
            valid.update(self.all_node_names())
        for name in names:
            if name not in valid:
                raise unknown("host" if also else "node", name, valid)
        return names

    def node_name(self, node: NodeSet) -> str:
        """As ``node_names``, for exactly one."""
        return self.node_names(name_of(node))[0]

    def host(self, name: str | Node | None) -> Host:
        """The host of a node, of ``"controller"``, or for ``None`` the login host."""
        if name is None:
            return self._backend.login
        if name == "controller":
            return self._backend.host_of(SLURMCTLD)
        return self._backend.node_host(self.node_names(name_of(name), also=["controller"])[0])

    def _changed_since(self) -> dict[str, str]:
        """The former values of what a test has set in our own process, which commands inherit."""
        login = self._backend.login
        if not isinstance(login, LocalHost):
            return {}
        changed = [name for name, was in self._found.items() if os.environ.get(name, "") != was]
        former = {name: login.environment.get(name, self._found[name]) for name in changed}
        if self._backend.kind == "sandbox":  # A script's own lead to another cluster.
            former |= dict.fromkeys(former.keys() - without_slurm_variables(former), "")
        if "PATH" in former:
            former["PATH"] = f"{self._backend.build.bin_dir}:{self._found['PATH']}"
        return former

    def _is_private(self, kind: str) -> bool:
        if self._backend.login.admin is not None:
            return False
        config = self._store.read()
        is_privileged = self._backend.test_user in ("root", config.get("SlurmUser"))
        return kind in config.get("PrivateData", "").lower() and not is_privileged

    def _hidden(self, what: str) -> Unavailable:
        backend = self._backend
        return Unavailable(
            f"Needs to see the {what} of cluster {backend.name}, which its PrivateData hides from "
            f"{backend.test_user}. Allow sudo on {backend.login.name}, or test as SlurmUser."
        )


def despite_hidden_nodes(result: Result) -> Result:
    """For a job's details scontrol asks for the nodes too. It does without them, but exits 1."""
    is_answered = _DENIED in result.stderr and "JobId=" in result.stdout
    return replace(result, exit_code=0) if is_answered else result


def id_batches(ids: Iterable[object]) -> Iterator[list[str]]:
    """The ids, once each, in lots that fit a command line."""
    texts = list(dict.fromkeys(map(str, ids)))
    return (texts[start : start + _MOST_IDS] for start in range(0, len(texts), _MOST_IDS))


def host_batches(names: Sequence[str]) -> Iterator[str]:
    """Hostlists that have all the names between them, and that each fit in one argument."""
    if len(text := hostlist.compress(names)) > _LONGEST_ARGUMENT:
        yield from host_batches(names[: len(names) // 2])
        yield from host_batches(names[len(names) // 2 :])
    elif text:
        yield text
