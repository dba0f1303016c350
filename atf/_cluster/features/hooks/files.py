"""What a hook leaves on a cluster besides its line in slurm.conf, and how that is undone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from atf._backends.base import SLURMCTLD
from atf._cluster.control.node_states import NodeStates
from atf._cluster.control.roster import slurmds_of
from atf._cluster.core.scripts import run_script
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Disputed, Postponed, Stage
from atf._cluster.features.hooks.kinds import places_of
from atf._cluster.features.hooks.script import FAILURES, LAUNCHER, RUNS, SCRIPT, USERS
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.queries import Queries
from atf._hosts.base import Host, HostUnreachable

# Arguments: the hook's directory, the user who runs it (nothing for any), the launcher, and the ids
# of the run's users. The script is on stdin.
_DEPLOY = f"""
set -e; umask 022
mkdir -p -- "$1"; cd -- "$1"
if [ "$2" ]; then install -d -m 700 -o "$2" {RUNS} {FAILURES}; else install -d -m 1733 {RUNS}; fi
mkdir -p {USERS}; for uid in $4; do : > {USERS}/$uid; done
printf %s "$3" > {LAUNCHER}; cat > {SCRIPT}; chmod 755 {LAUNCHER} {SCRIPT}
[ -x {LAUNCHER} ] || {{ echo "$1 is on a file system mounted noexec" >&2; exit 1; }}
"""


@dataclass(frozen=True)
class HookChange(Change):
    kind: str
    directory: str
    #: Empty for a hook that slurmctld runs.
    nodes: Sequence[str]

    def describe(self) -> str:
        return f"the {self.kind} in {self.directory}"


@dataclass(frozen=True)
class HookFilesAdded(HookChange):
    """A hook's directory, on the host of each daemon that runs it."""

    stage = Stage.FILES

    def covers(self, kind: str, name: str) -> bool:
        return kind == "hook" and name.startswith(f"{self.directory}/")


@dataclass(frozen=True)
class HookMayDrain(HookChange):
    """A Prolog or Epilog script, for whose failure Slurm drains the node."""

    stage = Stage.NODES

    def explains(self, node: str, reason: str | None) -> bool:
        return reason == f"{self.kind} error"


class HookFiles:
    def __init__(
        self, session: Session, store: ConfigStore, queries: Queries, node_states: NodeStates
    ) -> None:
        self._session = session
        self._store = store
        self._queries = queries
        self._node_states = node_states

    def hosts(self, hook: HookChange) -> list[Host]:
        backend, places = self._session.backend, places_of(hook.kind)
        daemons = slurmds_of(hook.nodes) + [SLURMCTLD] * ("controller" in places)
        hosts = [backend.login] * ("login" in places) + list(map(backend.host_of, daemons))
        return list(dict.fromkeys(hosts))

    def deploy(
        self, hook: HookFilesAdded, user: str, launcher: str, script: bytes, uids: Iterable[int]
    ) -> None:
        self._session.undo.record(hook)
        arguments = hook.directory, user, launcher, " ".join(map(str, uids))
        for host in self.hosts(hook):
            action = f"install the {hook.kind} on {host.name}"
            run_script(host, action, _DEPLOY, *arguments, input=script)

    def admit(self, uid: int) -> None:
        """Let the hooks know of a further user, as whom the run is about to submit a job."""
        for hook in self._session.undo.all_of(HookFilesAdded):
            for host in self.hosts(hook):
                with suppress(HostUnreachable):
                    host.write(f"{hook.directory}/{USERS}/{uid}", b"")

    def undo(self, hooks: Sequence[HookFilesAdded]) -> None:
        config, lost = self._store.read(), None
        for hook in hooks:  # Newest first, since a hook may be what runs an older one.
            if any(path.startswith(hook.directory) for path in config.get_all(hook.kind)):
                raise Disputed(
                    f"{hook.directory} was kept, because slurm.conf's {hook.kind} names it.", hooks
                )
            if any(change.names_path(hook.directory) for change in self._session.undo.postponed):
                # Its slurmd would drain the node for a script that is missing.
                raise Postponed(
                    f"{hook.directory} stays while a host that is away names it.", hooks
                )
            for host in self.hosts(hook):
                try:
                    host.remove(hook.directory, tree=True)
                except HostUnreachable as error:
                    lost = error
        if lost:
            raise lost

    def undo_drains(self, hooks: Sequence[HookMayDrain]) -> None:
        """Resume the nodes that our scripts drained, and none that the site's own did."""
        failed = {(node, f"{hook.kind} error") for hook in hooks for node in self._failed(hook)}
        nodes = self._queries.nodes() if failed else []
        if ours := [node.name for node in nodes if (node.name, node.reason) in failed]:
            self._node_states.resume(ours)

    def _failed(self, hook: HookMayDrain) -> list[str]:
        markers = []
        for host in self.hosts(hook):
            with suppress(FileNotFoundError):
                markers += host.listdir(f"{hook.directory}/{FAILURES}")
        return [marker.rpartition(".")[0] for marker in markers]
