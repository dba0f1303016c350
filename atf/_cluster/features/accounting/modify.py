"""Changing a QOS, an account or a user that exists."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from atf._backends.base import Consent
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.control.records.accounting_records import AccountingRecords
from atf._cluster.control.records.difference import Difference, Key, Records, compare
from atf._cluster.control.roster import Roster
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Stage
from atf._cluster.read import accounting_clients as clients
from atf._cluster.read.mistakes import name_mistake
from atf._cluster.read.queries import Queries
from atf._cluster.read.queue import QueueRow
from atf._errors import UsageError
from atf._wait import polls

#: These neither end nor hold a job.
_HARMLESS = ("description", "organization", "comment", "priority", "fairshare", "shares")
#: These reach beyond the jobs that run under the record, or cannot be undone.
_FAR_REACHING = ("preempt", "preemptmode", "adminlevel", "parent", "flags", "rawusage")
_SELECTORS = {
    "qos": "flags=qos qos={}",
    "account": "flags=assoc accounts={}",
    "user": "flags=assoc,users users={}",
}
#: Cluster seconds for slurmdbd to tell the controller.
_TELLING = 3


@dataclass(frozen=True)
class RecordsModified(Change):
    """Records of the accounting database are about to be changed."""

    stage = Stage.ACCOUNTING
    #: What selects them, for each kind.
    conditions: Mapping[str, Sequence[str]]
    command: str
    #: Pairs of a key and its fields: before, and once they have been seen afterwards.
    was: Sequence[Any]
    now: Sequence[Any] | None = None

    def describe(self) -> str:
        return f"`{self.command}`"


class Modifications:
    def __init__(
        self,
        session: Session,
        queries: Queries,
        roster: Roster,
        registry: JobRegistry,
        records: AccountingRecords,
    ) -> None:
        self._session = session
        self._queries = queries
        self._roster = roster
        self._registry = registry
        self._records = records

    def modify(self, entity: str, name: str, where: Sequence[str], words: Sequence[str]) -> None:
        """``where`` narrows down the associations of an account or a user."""
        if not words:
            raise UsageError(f"Name a setting of {entity} {name} to change, as in MaxJobs=1.")
        conditions = {entity: [f"name={name}"]}
        conditions |= {"association": [f"{entity}={name}", *where]} if where else {}
        was = self._records.read_some(conditions)
        if conditions.keys() - {key.kind for key in was}:
            raise UsageError(f"There is no {' '.join([entity, name, *where[1:]])} on this cluster.")
        self._spare_others(entity, name, words)
        arguments = ["modify", entity, "where", f"name={name}", *where, "set", *words]
        rough = RecordsModified(conditions, " ".join(["sacctmgr", *arguments]), list(was.items()))
        self._session.undo.record(rough)
        with self._until_controller_knows(conditions) as changed:
            result = clients.sacctmgr(self._queries, *arguments)
            now = self._records.read_some(conditions)
            self._session.undo.refine(rough, replace(rough, now=list(now.items())))
            changed.extend(compare(was, now))
        if result.ok or "Nothing modified" not in result.stdout + result.stderr:
            name_mistake(result, [word.partition("=")[0] for word in words]).check()

    def undo(self, changes: Sequence[RecordsModified]) -> None:
        """A setting that someone else has changed since is left as it is."""
        for change in changes:
            was = _records(change.was)
            with self._until_controller_knows(change.conditions) as changed:
                for each in compare(was, self._records.read_some(change.conditions)):
                    if fields := self._our_fields(change, each):
                        changed.append(replace(each, changed=fields))
                self._records.undo(changed)

    def _our_fields(self, change: RecordsModified, found: Difference) -> tuple[str, ...]:
        if change.now is None:  # The run died before it saw the outcome.
            named, _ = found.split([change.command])
            return named.changed if named else ()
        was, now, ours = found.was or {}, found.now or {}, _records(change.now).get(found.key, {})
        return tuple(
            name
            for name in found.changed
            if ours.get(name) != was.get(name)
            if ours.get(name) == now.get(name) or not self._session.is_shared
        )

    def _spare_others(self, entity: str, name: str, words: Sequence[str]) -> None:
        session, action = self._session, f"Changing {entity} {name}"
        session.permit(Consent.MODIFY, action)
        if setting := clients.among(words, _FAR_REACHING):
            session.permit(Consent.DISPOSABLE, f"Changing {setting} of {entity} {name}")
        if session.is_shared and not _are_among(words, _HARMLESS):
            self._registry.spare_others(action, self._runs_under(entity, name))

    def _runs_under(self, entity: str, name: str) -> Callable[[QueueRow], bool]:
        if entity == "user":
            return lambda job: job.user == name
        if entity == "qos":
            records = self._queries.show("partition")
            homes = {each["PartitionName"] for each in records if each.get("QoS") == name}
            return lambda job: name in job.qos or bool(homes.intersection(job.partitions))
        rows = clients.show(self._queries, "association", ["Account", "ParentName"], [])
        below = {name}
        while more := {row["Account"] for row in rows if row["ParentName"] in below} - below:
            below |= more
        return lambda job: job.account in below

    @contextmanager
    def _until_controller_knows(
        self, conditions: Mapping[str, Sequence[str]]
    ) -> Iterator[list[Difference]]:
        """The block notes what it changes. slurmdbd tells the controller in its own time."""
        entity = next(iter(conditions))
        selector = _SELECTORS[entity].format(conditions[entity][0].removeprefix("name=")).split()

        def view() -> str:
            return self._queries.ask("scontrol", "show", "assoc_mgr", *selector).stdout

        before = view() if self._roster.controller_answers() else None
        changed: list[Difference] = []
        yield changed
        if before and any({*each.changed} - {"Description", "Organization"} for each in changed):
            any(view() != before for _ in polls(self._session.clock, _TELLING))


def _records(pairs: Sequence[Any]) -> Records:
    return {Key(*key): fields for key, fields in pairs}


def _are_among(words: Sequence[str], keys: Sequence[str]) -> bool:
    return all(word.partition("=")[0].lower() in keys for word in words)
