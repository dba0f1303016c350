"""Requirements that take further hosts: one for each node, and one for a backup controller."""

from __future__ import annotations

from collections.abc import Sequence

from atf._backends.base import SLURMCTLD
from atf._cluster.control.config.editor import Editor
from atf._cluster.control.roster import Mark, Roster
from atf._cluster.core.session import Session
from atf._cluster.features.requirements.nodes import CreatedNodes
from atf._errors import Unavailable, UsageError
from atf._formats.config import ConfigFile
from atf._formats.config_resolve import dormant_nodes


class FurtherHosts:
    def __init__(
        self, session: Session, roster: Roster, editor: Editor, created: CreatedNodes
    ) -> None:
        self._session = session
        self._backend = session.backend
        self._roster = roster
        self._editor = editor
        self._created = created

    def separate_nodes(self) -> None:
        """Where the backend makes hosts, give each node one with its own name, network and /dev."""
        before, undo = self._editor.read().nodes(), self._session.undo
        hostless = {*self._backend.absent_nodes(), *dormant_nodes(before)}
        names = [name for name in before if not (self._backend.twin and name in hostless)]
        addresses = self._backend.make_hosts(names)
        if moving := [
            name for name in addresses if before[name].get("nodeaddr") != addresses[name]
        ]:
            self._require_no_jobs("separate_hosts=True")
            with self._editor.edit() as config:
                for name in moving:
                    config.set_node(name, NodeHostname=name, NodeAddr=addresses[name])
                _name_accounting_host(config)
            if self._created.nodes == before and undo.current is undo.outermost:
                self._created.nodes = self._editor.read().nodes()

    def on_own_hosts(self, nodes: Sequence[str]) -> list[str]:
        """Those of the nodes that share a host neither with the controller nor an earlier one."""
        hosts = {self._backend.host_of(SLURMCTLD): ""}
        for node in nodes:
            hosts.setdefault(self._backend.node_host(node), node)
        return list(filter(None, hosts.values()))

    def provide_backup(self) -> None:
        """Have slurm.conf name a backup controller, or raise ``Unavailable``."""
        with self._editor.batch():
            with self._editor.edit() as config:
                controllers = config.get_all("SlurmctldHost")
                if len(controllers) < 2 and not config.get("BackupController"):
                    if not (name := self._backend.make_backup_host()):
                        cause = f"cluster {self._backend.name} has only one SlurmctldHost"
                        raise Unavailable(f"Needs a backup controller, but {cause}.")
                    self._require_no_jobs("backup_controller=True")
                    config.set("SlurmctldHost", [*controllers, name])
            self.separate_nodes()  # From the backup's host, localhost would not lead to them.

    def _require_no_jobs(self, keyword: str) -> None:
        """A running step would stay on the old host, and know only the old controller."""
        roster = self._roster
        if roster.marked(Mark.STOPPED) and roster.running(roster.launched()):
            obstacle = "while a daemon is stopped or paused"
        elif roster.running([SLURMCTLD]) and roster.ask("squeue", "-ah", "-tR,S,CG").check().stdout:
            obstacle = "under running jobs"
        else:
            return
        raise UsageError(
            f"This takes further hosts in the sandbox, which cannot be added {obstacle}. "
            f"Ask for them beforehand: @pytest.mark.slurm({keyword})."
        )


def _name_accounting_host(config: ConfigFile) -> None:
    if config.get("AccountingStorageHost", "localhost") == "localhost":
        config.set("AccountingStorageHost", config.get_all("SlurmctldHost")[0].partition("(")[0])
