"""Reading the accounting database's records, remote licences included, and undoing differences."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from atf._cluster.control.records.difference import Difference, Fields, Key, Records
from atf._cluster.read.config_store import DBD_CONF, ConfigStore
from atf._hosts.base import CommandError, Result, command_line
from atf._hosts.side_by_side import side_by_side

if TYPE_CHECKING:
    from atf._cluster.core.session import Session
    from atf._cluster.read.queries import Queries

#: Cluster seconds for slurmdbd to answer.
_TIMEOUT = 20
#: How far another machine's clock may be from slurmdbd's.
_MARGIN_MINUTES = 10

_SHARED_LIMITS = """
    GrpJobs GrpJobsAccrue GrpSubmitJobs GrpTRES GrpTRESMins GrpTRESRunMins GrpWall MaxTRESPerJob
    MaxTRESPerNode MaxTRESMinsPerJob MaxWall MinPrioThresh Priority
"""
#: What sacctmgr is asked to show, by the same names under which it sets them. Free text is last.
_LISTINGS = {
    "cluster": "Cluster",
    "qos": f"""Name Flags GraceTime Preempt PreemptMode PreemptExemptTime UsageFactor LimitFactor
        UsageThreshold {_SHARED_LIMITS} MaxJobsPA MaxJobsPU MaxJobsAccruePA MaxJobsAccruePU
        MaxSubmitJobsPA MaxSubmitJobsPU MaxTRESPA MaxTRESPU MaxTRESRunMinsPA MaxTRESRunMinsPU
        MinTRESPerJob Description""",
    "account withcoord": "Account Coordinators Organization Description",
    "user": "User DefaultAccount DefaultWCKey AdminLevel",
    "association woplimits withrawqos": f"""Account User Cluster Partition ParentName Fairshare
        QOS DefaultQOS {_SHARED_LIMITS} MaxJobs MaxJobsAccrue MaxSubmitJobs MaxTRESRunMins
        Comment""",
    "resource withclusters": """Name Server Cluster Allowed Count LastConsumed Flags ServerType
        Description""",
}
#: What is shown for a setting that was never made, and brings that back. Others are empty.
_DEFAULTS = {
    "GraceTime": "00:00:00",
    "PreemptMode": "cluster",
    "UsageFactor": "1.000000",
    "AdminLevel": "None",
    "Fairshare": "1",
    "LastConsumed": "0",
}
#: These are cleared with nothing, and numbers with -1.
_TEXTS = ("Description", "Organization", "Comment", "DefaultWCKey", "QOS", "ServerType")
_SET_AS = {"ParentName": "Parent", "Allowed": "PercentAllowed"}
_UNITS = (1, 60, 3600, 86400)
#: Those that others depend on come first.
_ORDER = ("cluster", "qos", "resource", "share", "account", "association", "user")
#: This one comes and goes with its cluster.
_OF_CLUSTER = ("association", "root", "")
_NO_PARTITION = '""'
#: How sacctmgr says that a step was not needed.
_NEEDLESS = re.compile("nothing (deleted|modified|new added|added)|already exist", re.IGNORECASE)


def initial(cluster: str) -> Records:
    """What a database holds once slurmctld has registered in it."""
    root = {"QOS": "normal"}
    return {
        Key("cluster", cluster): {},
        Key("qos", "normal"): {"Description": "normal qos default"},
        Key("account", "root"): {"Organization": "root", "Description": "default root account"},
        Key("user", "root"): {"DefaultAccount": "root", "AdminLevel": "Administrator"},
        Key("association", "root", "", cluster): root,
        Key("association", "root", "root", cluster): {},
    }


class AccountingRecords:
    def __init__(self, session: Session, store: ConfigStore, queries: Queries) -> None:
        self._session = session
        self._store = store
        self._queries = queries
        self._version = ""
        self._asked_at = session.clock.now()
        self._is_too_large = False
        self.last_read: Records | None = None

    def read(self) -> Records | None:
        """``None`` if slurmdbd does not tell. They are listed anew only after a transaction."""
        version = None
        try:
            if self._is_too_large:
                return None
            version = self._last_transaction()
            if self.last_read is None or version != self._version:
                self.last_read, self._version = self._list_all(), version
        except CommandError as error:
            is_sites = not self._session.backend.throwaway
            self._is_too_large = is_sites and version is not None and error.result.timed_out
            return None
        return self.last_read

    def undo(self, differences: Sequence[Difference]) -> None:
        """Raises ``CommandError`` for the first step that failed, once all have been tried."""
        ordered = _in_order(differences)
        gone = [each for each in ordered if each.now is None]
        failed = self._run(filter(None, map(_adding, gone)))
        present = self._list_all() if gone else {}
        for each in ordered:
            now = present.get(each.key, each.now)
            if each.was is not None and now is not None:
                candidates = each.changed or (*{**each.was, **now},)
                names = [name for name in candidates if each.was.get(name) != now.get(name)]
                failed |= self._run(_modifying(each.key, each.was, now, names))
        new = [each.key for each in reversed(ordered) if each.was is None]
        new = [key for key in new if key[:3] != _OF_CLUSTER]
        failed |= self._run(("delete", *_selecting(key)) for key in new)
        # slurmdbd refuses a step that is ahead of another, as when it takes a default away.
        for result in self._run(failed).values():
            raise CommandError(result)

    def _last_transaction(self) -> str:
        backend, now = self._session.backend, self._session.clock.now()
        if backend.supplies_database:
            name = self._store.read(DBD_CONF).get("StorageLoc", "slurm_acct_db")
            query = "SELECT MAX(id), MAX(timestamp) FROM txn_table"
            client = ["mysql", "--no-defaults", "--user=root", f"--database={name}", "-Ne", query]
            if (result := backend.login.run(client, cwd="/", timeout=_TIMEOUT)).ok:
                return result.stdout
        minutes = math.ceil((now - self._asked_at) / 60) + _MARGIN_MINUTES
        ids = self._show("transactions", f"Start=now-{minutes}minutes", "format=ID").split()
        self._asked_at = now
        return max(ids, key=lambda id: (len(id), id), default=self._version)

    def read_some(self, conditions: Mapping[str, Sequence[str]]) -> Records:
        """The records that meet sacctmgr's conditions, which are given for each kind."""
        chosen = [listing for listing in _LISTINGS if listing.split()[0] in conditions]
        rows = side_by_side(lambda each: self._list(each, conditions[each.split()[0]]), chosen)
        return {
            key: {name: text for name, text in fields.items() if text != _default(key, name)}
            for listing in chosen
            for row in rows[listing]
            for key, fields in _records_in(listing.split()[0], row)
        }

    def _list_all(self) -> Records:
        return self.read_some({listing.split()[0]: () for listing in _LISTINGS})

    def _list(self, listing: str, conditions: Sequence[str]) -> list[dict[str, str]]:
        names = _LISTINGS[listing].split()
        while True:
            try:
                text = self._show(*listing.split(), *conditions, f"format={','.join(names)}")
            except CommandError as error:
                said = error.result.stderr.lower()  # An older Slurm lacks some.
                if not (unknown := [name for name in names if f"field '{name.lower()}'" in said]):
                    raise
                names.remove(unknown[0])
            else:
                rows = (line.split("|", len(names) - 1) for line in text.splitlines())
                return [
                    dict(zip(names, row, strict=True)) for row in rows if len(row) == len(names)
                ]

    def _show(self, *words: str) -> str:
        command, login = ["sacctmgr", "-nP", "show", *words], self._session.backend.login
        # Not asked, as it is no event of the test's.
        result = self._queries.spawn(command, user=login.admin).wait(_TIMEOUT)
        return replace(result, command=command_line(command)).check().stdout

    def _run(self, commands: Iterable[Sequence[str]]) -> dict[Sequence[str], Result]:
        """Returns those that failed."""
        results = {tuple(each): self._queries.ask("sacctmgr", "-i", *each) for each in commands}
        return {
            command: result
            for command, result in results.items()
            if not (result.ok or _NEEDLESS.search(result.stdout + result.stderr))
        }


def _records_in(kind: str, row: dict[str, str]) -> Iterator[tuple[Key, Fields]]:
    name = row.pop(next(iter(row)))
    if kind == "association":
        key = Key(kind, name, row.pop("User"), row.pop("Cluster"), row.pop("Partition"))
    elif kind == "resource":
        key = Key(kind, name, server=row.pop("Server"))
        cluster, allowed = row.pop("Cluster"), row.pop("Allowed").rstrip("%")
        if cluster:
            yield key._replace(kind="share", cluster=cluster), {"Allowed": allowed}
    else:
        key = Key(kind, name)
    if key.user:
        del row["ParentName"]
    for name in row.keys() & {"Description", "Organization"}:
        row[name] = row[name].lower()  # As sacctmgr would store it.
    if kind == "account":  # 22.05 repeats those that are inherited.
        row["Coordinators"] = ",".join(sorted(set(row["Coordinators"].split(","))))
    yield key, {name: text for name, text in row.items() if text}


def _default(key: Key, name: str) -> str:
    return "0" if (key.kind, name) == ("qos", "Priority") else _DEFAULTS.get(name, "")


def _in_order(differences: Sequence[Difference]) -> list[Difference]:
    """Each after those that it depends on, as an account does on its parent."""
    parents = {
        (each.key.name, each.key.cluster): (each.was or each.now or {}).get("ParentName", "")
        for each in differences
        if each.key.kind == "association" and not each.key.user
    }

    def depth(key: Key) -> int:
        name, steps = key.name, 0
        while steps <= len(parents) and (name := parents.get((name, key.cluster), "")):
            steps += 1
        return steps

    def place(each: Difference) -> tuple[int, bool, int]:
        return _ORDER.index(each.key.kind), bool(each.key.user), depth(each.key)

    return sorted(differences, key=place)


def _selecting(key: Key) -> list[str]:
    if key.server:
        share = [f"cluster={key.cluster}"] if key.cluster else []
        return ["resource", f"name={key.name}", f"server={key.server}", *share]
    if key.kind != "association":
        return [key.kind, f"name={key.name}"]
    if not key.user:
        return ["account", f"name={key.name}", f"cluster={key.cluster}"]
    where = [f"account={key.name}", f"cluster={key.cluster}"]
    return ["user", f"name={key.user}", *where, f"partition={key.partition or _NO_PARTITION}"]


def _adding(gone: Difference) -> list[str]:
    """Its settings follow afterwards. Accounts and users come with their first association."""
    key, was = gone.key, gone.was or {}
    if key.kind in ("account", "user") or key[:3] == _OF_CLUSTER:
        return []
    needed = _SET_AS | ({"Count": "Count", "Flags": "Flags"} if key.server else {})
    words = [word for word in _selecting(key) if word != f"partition={_NO_PARTITION}"]
    words += ["Type=License"] if key.kind == "resource" else []
    return ["add", *words, *(f"{to}={was[name]}" for name, to in needed.items() if name in was)]


def _modifying(key: Key, was: Fields, now: Fields, names: Sequence[str]) -> Iterator[list[str]]:
    entity, *where = _selecting(key)
    for name in names:
        old, new = was.get(name, _default(key, name)), now.get(name, "")
        if name == "Coordinators":
            before, after = set(old.split(",")) - {""}, set(new.split(",")) - {""}
            for verb, users in (("add", before - after), ("delete", after - before)):
                if users:
                    yield [verb, "coordinator", f"account={key.name}", f"names={','.join(users)}"]
        else:
            # A default must be among the allowed at each step.
            is_paired = name == "QOS" and "DefaultQOS" in names
            more = [f"DefaultQOS={was.get('DefaultQOS', -1)}"] if is_paired else []
            for setting in _settings(name, old, new):
                yield ["modify", entity, "where", *where, "set", setting, *more]


def _settings(name: str, old: str, new: str) -> list[str]:
    """What turns the value ``new`` into ``old``, one step after another."""
    if "TRES" in name:
        kept = [item.partition("=")[0] for item in old.split(",")]
        added = [item.partition("=")[0] for item in new.split(",")]
        items = [*filter(None, [old]), *(f"{each}=-1" for each in added if each not in ("", *kept))]
        return [f"{name}={','.join(items)}"]
    if name in ("Flags", "Preempt"):
        return [f"{name}-={new}"] * bool(new) + [f"{name}+={old}"] * bool(old)
    if name == "QOS" and old.startswith(("+", "-")):
        return ["QOS=", *(f"QOS{item[0]}={item[1:]}" for item in old.split(","))]
    if name == "GraceTime":  # Shown as [DAYS-]HH:MM:SS, but taken in seconds.
        parts = reversed(re.split("[-:]", old))
        old = str(sum(int(part) * unit for part, unit in zip(parts, _UNITS, strict=False)))
    return [f"{_SET_AS.get(name, name)}={old if old or name in _TEXTS else -1}"]
