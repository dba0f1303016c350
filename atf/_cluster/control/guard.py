"""``Guard``: the one place that asks whom a change would harm."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial

from atf._backends.base import Consent, Daemon
from atf._cluster.control import harm
from atf._cluster.control.harm import Others
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.control.roster import Roster
from atf._cluster.core.scripts import run_script
from atf._cluster.core.session import Session
from atf._cluster.read.queries import Queries
from atf._cluster.read.settings import Settings
from atf._errors import EnvironmentFailure
from atf._formats.config import ConfigFile
from atf._formats.live_settings import Values
from atf._hosts.base import Host

#: Options that make a daemon drop its state, or read another config than we have looked at.
_DISCARDING = re.compile(r"-[DRMbisv]*[cif].*")
#: Keys of slurmdbd.conf that delete accounting records, or send them elsewhere.
_LOSES_RECORDS = re.compile("purge|archive|storage(?!pass)|parameters", re.IGNORECASE)
_BOOTING = re.compile(r"-[DMsv]*b[DMsv]*")


class Guard:
    """Raises ``Unavailable`` for what would harm the other users of a shared cluster.

    Where the owner's consent is ``disposable``, it asks Slurm nothing and allows everything.
    """

    def __init__(
        self, session: Session, queries: Queries, registry: JobRegistry, roster: Roster
    ) -> None:
        self._session = session
        self._queries = queries
        self._registry = registry
        self._roster = roster
        self._last: Others | None = None

    def others(self) -> Others | None:
        """What others have now. While the controller is away, that is what they last had."""
        if self._roster.controller_answers():
            self._queries.require_all_jobs()
            is_own = partial(self._session.undo.covers, "reservation")
            reservations = self._queries.show("reservation")
            self._last = Others(
                self._registry.others(),
                [fields for fields in reservations if not is_own(fields["ReservationName"])],
                self._queries.nodes(),
            )
        return self._last

    def in_service(self, nodes: Iterable[str]) -> list[str]:
        """Less those that are DOWN on a shared cluster, which are not ours to bring back."""
        names = list(filter(None, nodes))
        others = self.others() if names and self._session.is_shared else None
        down = {node.name for node in others.nodes if node.state == "DOWN"} if others else ()
        return [name for name in names if name not in down]

    def check_edit(
        self, old: Settings, new: Settings, paths: Collection[str], dbd_keys: Iterable[str]
    ) -> None:
        """Before files are written. ``dbd_keys`` are those that change in slurmdbd.conf."""
        if not self._session.is_shared:
            return
        for key in filter(_LOSES_RECORDS.match, dbd_keys):
            self._session.permit(Consent.DISPOSABLE, f"Changing {key}, which can lose records,")
        is_own_hook = partial(self._session.undo.covers, "hook")
        for action in harm.harm_to_anyone(old, new, paths, is_own_hook):
            self._session.permit(Consent.DISPOSABLE, action)
        if others := self.others():
            self._refuse(harm.jobs_at_risk(old, new, paths, others))
        else:
            self._refuse_blindly("Changing the config")

    def check_write(self, settings: Settings, host: Host, path: str) -> None:
        """Before a file is written that no daemon is told of."""
        if not self._session.is_shared:
            return
        real = run_script(host, f"examine {path}", 'realpath -mz -- "$1"', path)
        paths = {path, os.fsdecode(real[:-1])}
        folder = f"{self._session.backend.config_dir}/"
        if any(p.startswith(folder) or p in (*settings.paths, *settings.gres_paths) for p in paths):
            self._session.permit(Consent.DISPOSABLE, f"Writing {path} (unlike slurm.config.write)")
        for action in harm.harm_to_anyone(settings, settings, paths, lambda _: False):
            self._session.permit(Consent.DISPOSABLE, action)

    def check_live(self, config: ConfigFile, live: Values, wanted: Values) -> None:
        """Before scontrol changes partitions or nodes."""
        if self._session.is_shared and (others := self.others()):
            if any(key.field == "Default" for key in wanted):
                self._session.permit(Consent.DISPOSABLE, "Changing the default partition")
            self._refuse(harm.live_changes_at_risk(config, live, wanted, others))

    def check_undo(self, old: Settings, new: Settings) -> None:
        """Someone may have begun to use a partition or node that we added."""
        if not (self._session.is_shared and old.config and new.config):
            return
        if old.nodes == new.nodes and "partitionname" not in old.changed_keys(new):
            return
        for action, victim in harm.jobs_lost(old, new, self.others() or Others((), (), ())):
            raise EnvironmentFailure(
                f"Our change to slurm.conf stays for now. {action} would end {victim}."
            )

    def check_outage(self, action: str, nodes: Collection[str]) -> None:
        """Before nodes fall silent. Slurm ends their jobs after ``SlurmdTimeout``."""
        if self._session.is_shared and nodes:
            if others := self.others():
                self._refuse((action, job) for job in others.on(set(nodes)))
            else:
                self._refuse_blindly(action)

    def check_start(self, daemons: Sequence[Daemon], arguments: Sequence[str]) -> None:
        """Before daemons are given arguments."""
        for word in arguments:
            if _DISCARDING.fullmatch(word):
                self._session.permit(Consent.DISPOSABLE, f"Starting {daemons[0]} with {word}")
            elif _BOOTING.fullmatch(word):
                self.check_outage("Reporting a reboot", [daemon.node for daemon in daemons])

    def _refuse(self, harms: Iterable[tuple[str, object]]) -> None:
        for action, victim in harms:
            self._session.permit(Consent.DISPOSABLE, f"{action}, which could harm {victim},")

    def _refuse_blindly(self, action: str) -> None:
        self._session.permit(Consent.DISPOSABLE, f"{action}, with no controller to list jobs,")
