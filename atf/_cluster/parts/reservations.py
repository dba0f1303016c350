"""``Reservations``: reserve nodes until the current scope ends."""

from __future__ import annotations

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from atf._backends.base import Consent
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Disputed, Stage
from atf._cluster.parts.jobs.commands import OptionValue, as_text
from atf._cluster.read.mistakes import name_mistake
from atf._cluster.read.queries import Queries
from atf._errors import UsageError
from atf._hosts.base import Result
from atf._wait import wait_until

_NAME = re.compile(r"\w[\w.+-]{0,127}", re.ASCII)
_MAGNETIC = re.compile(r"f\w*=(.*,)?\+?(mag|prom)", re.IGNORECASE)
_WHO = {"users", "user", "accounts", "account", "groups", "group", "qos"}
_WHAT = {"nodes", "nodecnt", "nodecount", "corecnt", "corecount", "licenses", "tres"}


class Reservations:
    """The cluster's reservations. Those that are created are deleted when their scope ends."""

    def __init__(self, session: Session, queries: Queries, registry: JobRegistry) -> None:
        self._session = session
        self._queries = queries
        self._registry = registry

    @property
    def names(self) -> list[str]:
        """Every reservation's name."""
        return list(_read(self._queries))

    def __getitem__(self, name: str) -> Mapping[str, str]:
        """The fields of ``scontrol show reservation``."""
        if name not in (found := _read(self._queries)):
            raise UsageError(f"There is no reservation {name!r}. There are: {list(found)}.")
        return found[name]

    def __contains__(self, name: object) -> bool:
        return name in _read(self._queries)

    def create(self, name: str | None = None, /, **fields: OptionValue) -> str:
        """Create a reservation, and return its name. A refusal raises ``CommandError``.

        ``fields`` are scontrol's, as in ``nodes="node1"`` or ``start_time="now+1hour"``. Unless
        they say otherwise, it holds one node for the test user from now on, for an hour.
        """
        name = f"atf-{secrets.token_hex(4)}" if name is None else name
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise UsageError(f"{name!r} cannot name a reservation. Use letters, digits and _.+-")
        given = self._complete(fields)
        words = [f"{key}={text}" for key, text in given.items()]
        self._session.permit(Consent.MODIFY, "Creating a reservation")
        if name in self:
            raise UsageError(f"Reservation {name} exists, and is left as it is. Choose a new name.")
        if any(_MAGNETIC.match(word) for word in words):
            self._spare_attracted(given)
        self._session.undo.record(ReservationCreated(name))
        result = self._queries.ask("scontrol", "create", f"ReservationName={name}", *words)
        if "Invalid node name" in result.stderr and "nodes" in given:
            self._queries.node_names(given["nodes"])
        name_mistake(result, fields).check()
        return name

    def delete(self, name: str) -> None:
        """Delete a reservation. It is not brought back, so another's needs ``disposable``."""
        self[name]
        if not self._session.undo.covers("reservation", name):
            self._session.permit(Consent.DISPOSABLE, f"Deleting reservation {name}")
        self._registry.spare_others(
            f"Deleting reservation {name}", lambda job: name in job.reservations
        )
        _delete(self._queries, name).check()

    def _spare_attracted(self, given: Mapping[str, str]) -> None:
        """A magnetic reservation takes in jobs that did not ask for it, and ends them with it."""
        action, user = "Creating a magnetic reservation", self._session.backend.test_user
        if any(text != user or "user" not in key for key, text in given.items() if key in _WHO):
            self._session.permit(Consent.DISPOSABLE, f"{action} for other users")
        self._registry.spare_others(action, lambda job: job.user == user)

    def _complete(self, fields: Mapping[str, OptionValue]) -> dict[str, str]:
        given = {
            k.replace("_", "").lower(): as_text(v, k) for k, v in fields.items() if v is not None
        }
        # scontrol accepts abbreviations, and the undo must know the name.
        if clash := [key for key in given if key == "name" or "reservationname".startswith(key)]:
            raise UsageError(f"Give the name as the first argument, and not as {clash[0]}.")
        defaults = {"starttime": "now"}
        defaults |= {} if "endtime" in given else {"duration": "60"}
        defaults |= {} if _WHO & given.keys() else {"users": self._session.backend.test_user}
        defaults |= {} if _WHAT & given.keys() else {"nodecnt": "1"}
        return defaults | given


@dataclass(frozen=True)
class ReservationCreated(Change):
    """A reservation is about to be created, under a name that was seen to be free."""

    stage = Stage.RESERVATIONS

    name: str

    def describe(self) -> str:
        return f"reservation {self.name}"

    def covers(self, kind: str, name: str) -> bool:
        return (kind, name) == ("reservation", self.name)


def undo(
    session: Session, queries: Queries, registry: JobRegistry, changes: Sequence[ReservationCreated]
) -> None:
    ours = {change.name for change in changes}
    jobs = registry.others() if session.is_shared else []
    used = {name: job for job in jobs for name in ours.intersection(job.reservations)}
    ours -= used.keys()

    def refusals() -> list[Result]:
        results = (_delete(queries, name) for name in sorted(ours.intersection(_read(queries))))
        return [result for result in results if not result.ok]

    wait_until(  # Slurm keeps a reservation while a job uses it.
        session.clock,
        refusals,
        lambda refused: not refused,
        wanted="the test's reservations to be deleted",
        describe=lambda refused: f"{refused[0].command}: {refused[0].stderr.strip()}",
    )
    if used:
        kept = "; ".join(f"reservation {name}, which {job} uses" for name, job in used.items())
        raise Disputed(f"Kept {kept}.", [each for each in changes if each.name in used])


def _read(queries: Queries) -> dict[str, Mapping[str, str]]:
    return {fields["ReservationName"]: fields for fields in queries.show("reservation")}


def _delete(queries: Queries, name: str) -> Result:
    return queries.ask("scontrol", "delete", f"ReservationName={name}")
