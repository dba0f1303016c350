"""``Guard``: the one place that asks whom a change would harm."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence

from atf._backends.base import Consent, Daemon
from atf._cluster.control import harm
from atf._cluster.control.harm import Others
from atf._cluster.core.session import Session
from atf._cluster.read.queries import Queries
from atf._cluster.read.queue import QueueRow
from atf._cluster.read.settings import Settings
from atf._errors import EnvironmentFailure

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
        self,
        session: Session,
        queries: Queries,
        other_jobs: Callable[[], Sequence[QueueRow]],
        controller_answers: Callable[[], bool],
    ) -> None:
        self._session = session
        self._queries = queries
        self._other_jobs = other_jobs
        self._controller_answers = controller_answers
        self._last: Others | None = None

    def others(self) -> Others | None:
        """What others have now. While the controller is away, that is what they last had."""
        if self._controller_answers():
            self._queries.require_all_jobs()
            made = self._session.undo.in_force.values()
            own = {c.name for c in made if type(c).__name__ == "ReservationCreated"}  # type: ignore[attr-defined]
            reservations = self._queries.show("reservation")
            self._last = Others(
                self._other_jobs(),
                [fields for fields in reservations if fields["ReservationName"] not in own],
                self._queries.nodes(),
            )
        return self._last

    def check_edit(
        self, old: Settings, new: Settings, paths: Collection[str], dbd_keys: Iterable[str]
    ) -> None:
        """Before files are written. ``dbd_keys`` are those that change in slurmdbd.conf."""
        if not self._session.is_shared:
            return
        for key in filter(_LOSES_RECORDS.match, dbd_keys):
            self._session.permit(Consent.DISPOSABLE, f"Changing {key}, which can lose records,")
        for action in harm.harm_to_anyone(old, new, paths, self._is_own_hook):
            self._session.permit(Consent.DISPOSABLE, action)
        if others := self.others():
            self._refuse(harm.jobs_at_risk(old, new, paths, others))
        else:
            self._refuse_blindly("Changing the config")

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

    def _is_own_hook(self, path: str) -> bool:
        made = self._session.undo.in_force.values()
        return any(path.startswith(f"{c.directory}/") for c in made if hasattr(c, "directory"))

    def _refuse(self, harms: Iterable[tuple[str, object]]) -> None:
        for action, victim in harms:
            self._session.permit(Consent.DISPOSABLE, f"{action}, which could harm {victim},")

    def _refuse_blindly(self, action: str) -> None:
        self._session.permit(Consent.DISPOSABLE, f"{action}, with no controller to list jobs,")
