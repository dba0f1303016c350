"""Loading a ``sacctmgr dump`` into a database, on any Slurm."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from atf._errors import ConfigRejected
from atf._formats.accounting_dump import Dump, Entry
from atf._hosts.base import Result

#: Runs sacctmgr as an administrator, with these arguments and this input.
Sacctmgr = Callable[[Sequence[str], str], Result]

_LINE = re.compile(r"line ?\((\d+)\)")
_WCKEY = re.compile("wckey", re.IGNORECASE)
_USERS_AT_ONCE, _CALLS_AT_ONCE = 1000, 8
_NO_FAULT = re.compile("Nothing (new added|modified|added)|Data has not changed")


def load(dump: Dump, cluster: str, sacctmgr: Sacctmgr) -> None:
    """Add its records to a cluster, whichever one it was taken from."""
    qos = [entry for entry in dump.entries if entry.kind == "QOS"]
    others = [entry for entry in dump.entries if entry.kind != "QOS"]
    # An older sacctmgr loads no QOS, and a newer one does not find those of the same file.
    if names := [name for name in dump.names("QOS") if name.lower() != "normal"]:
        _check(dump, qos, sacctmgr(["add", "qos", f"name={','.join(names)}"], ""))

    def modify(entry: Entry) -> None:
        if settings := [_setting(key, value) for key, value in entry.fields]:
            words = ["modify", "qos", f"name={entry.name}", "set", *settings]
            _check(dump, [entry], sacctmgr(words, ""))

    # On 22.05 each call mostly waits. Preempt is checked against the other QOS, so it goes alone.
    preempting = [entry for entry in qos if "preempt" in (key.lower() for key, _ in entry.fields)]
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        list(pool.map(modify, (entry for entry in qos if entry not in preempting)))
    for entry in preempting:
        modify(entry)
    entries = [_loadable(entry, cluster) for entry in others]
    text = "".join(f"{entry}\n" for entry in entries).replace("#", r"\#")
    _check(dump, entries, sacctmgr(["load", "file=/dev/stdin"], text))
    _verify(dump, cluster, sacctmgr)
    holders = defaultdict(list)
    for entry in {entry.name: entry for entry in others if entry.kind == "User"}.values():
        holders[tuple(f"{k}={v}" for k, v in entry.fields if _WCKEY.search(k))].append(entry)
    for keys, users in holders.items():
        for start in range(0, len(users), _USERS_AT_ONCE) if keys else ():
            some = users[start : start + _USERS_AT_ONCE]
            names_of_some = ",".join(user.name for user in some)
            words = ["add", "user", f"name={names_of_some}", f"cluster={cluster}", *keys]
            _check(dump, some, sacctmgr(words, ""))


def _setting(key: str, value: str) -> str:
    """sacctmgr dumps this one time in seconds, but takes a bare number for minutes."""
    is_seconds = key.lower() == "preemptexempttime" and value.isdecimal()
    return f"{key}=0:{value}" if is_seconds else f"{key}={value}"


def _loadable(entry: Entry, cluster: str) -> Entry:
    """With a WCKey in it, sacctmgr drops the whole file and reports success."""
    fields = [(key, value) for key, value in entry.fields if not _WCKEY.search(key)]
    return entry._replace(name=cluster if entry.kind == "Cluster" else entry.name, fields=fields)


def _verify(dump: Dump, cluster: str, sacctmgr: Sacctmgr) -> None:
    words = ["-nP", "show", "associations", f"cluster={cluster}", "format=Account,User"]
    present, parent = set(sacctmgr(words, "").check().stdout.lower().splitlines()), ""
    for entry in dump.entries:
        parent = entry.name if entry.kind == "Parent" else parent
        row = {"Account": f"{entry.name}|", "User": f"{parent}|{entry.name}"}.get(entry.kind)
        if row and row.lower() not in present:
            raise ConfigRejected(
                f"{dump.source}:{entry.line}: sacctmgr took the dump, but the database lacks "
                f"{entry.kind.lower()} {entry.name}. slurmdbd's log may say why."
            )


def _check(dump: Dump, entries: Sequence[Entry], result: Result) -> None:
    said = " ".join((result.stderr or result.stdout[-500:]).split())
    if result.ok or (_NO_FAULT.search(result.stdout + said) and not _LINE.search(said)):
        return
    found = _LINE.search(said)
    entry = entries[min(int(found[1]), len(entries)) - 1 if found else 0]
    place = f"{dump.source}:{entry.line}" if found or len(entries) == 1 else dump.source
    raise ConfigRejected(f"{place}: sacctmgr refuses the dump: {_LINE.sub('this line', said)}")
