"""Changing a QOS, an account or a user that exists."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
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
        known = self._controllers_view()
        result = clients.sacctmgr(self._queries, *arguments)
        now = self._records.read_some(conditions)
        self._session.undo.refine(rough, replace(rough, now=list(now.items())))
        if "Nothing modified" not in result.stdout + result.stderr or result.ok:
            name_mistake(result, [word.partition("=")[0] for word in words]).check()
        if known and now != was and not _are_among(words, _HARMLESS[:3]):
            any(self._controllers_view() != known for _ in polls(self._session.clock, _TELLING))

    def undo(self, changes: Sequence[RecordsModified]) -> None:
        """A setting that someone else has changed since is left as it is."""
        known = self._controllers_view()
        for change in changes:
            was, ours = _records(change.was), _records(change.now or ())
            differences: list[Difference] = []
            for each in compare(was, self._records.read_some(change.conditions)):
                if change.now is None:
                    differences += filter(
                        None, each.split([change.command])[:1] * bool(each.changed)
                    )
                elif fields := tuple(n for n in each.changed if self._is_ours(each, n, ours)):
                    differences.append(replace(each, changed=fields))
            self._records.undo(differences)
        if known and any(change.was != change.now for change in changes):
            any(self._controllers_view() != known for _ in polls(self._session.clock, _TELLING))

    def _is_ours(self, difference: Difference, name: str, ours: Records) -> bool:
        value = ours.get(difference.key, {}).get(name)
        is_as_we_left_it = (difference.now or {}).get(name) == value or not self._session.is_shared
        return value != (difference.was or {}).get(name) and is_as_we_left_it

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
        below = [f"account={name}", "withsubaccounts"]
        rows = clients.show(self._queries, "association", ["Account"], below)
        return lambda job: {"Account": job.account} in rows

    def _controllers_view(self) -> str:
        if not self._roster.controller_answers():
            return ""
        return self._queries.ask("scontrol", "show", "assoc_mgr").stdout


def _records(pairs: Sequence[Any]) -> Records:
    return {Key(*key): fields for key, fields in pairs}


def _are_among(words: Sequence[str], keys: Sequence[str]) -> bool:
    return all(word.partition("=")[0].lower() in keys for word in words)
