"""The accounting dump, also for a user whom sacctmgr does not allow to take one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from atf._formats import accounting_dump
from atf._formats.accounting_dump import Entry
from atf._hosts.base import Result
from atf._rehearsal import limits

Run = Callable[[list[str]], Result]

_DUMP = """
file=$(mktemp) || exit; trap 'rm -f -- "$file"' EXIT
sacctmgr dump "$0" "file=$file" >/dev/null </dev/null && cat -- "$file"
"""
_UNSET = ("", "None", "cluster")


def take(run: Run, cluster: str) -> tuple[list[Entry], bool]:
    """The entries, and whether they are sacctmgr's own dump. Raises ``CommandError``."""
    dumped = run(["sh", "-c", _DUMP, cluster])
    is_own = dumped.ok and b"\nCluster - " in b"\n" + dumped.stdout_bytes
    if is_own:
        entries = list(accounting_dump.parse(dumped.stdout_bytes, "sacctmgr's dump").entries)
    else:
        entries = list(_associations(run, cluster))
    if not any(entry.kind == "QOS" for entry in entries):  # Up to 24.11, a dump has none.
        entries[:0] = map(_qos, limits.show(run, "qos", ["Name", *limits.QOS]))
    return entries, is_own


def _qos(row: limits.Row) -> Entry:
    days, _, clock = row["GraceTime"].rpartition("-")
    hours, minutes, seconds = map(int, clock.split(":")) if clock else (0, 0, 0)
    grace = ((int(days or 0) * 24 + hours) * 60 + minutes) * 60 + seconds
    return Entry(0, "QOS", row["Name"], _set({**row, "GraceTime": str(grace or "")}, limits.QOS))


def _associations(run: Run, cluster: str) -> Iterator[Entry]:
    fields = [*limits.ASSOCIATION_NAME, "ParentName", *limits.ASSOCIATION]
    rows = limits.show(run, f"associations cluster={cluster} woplimits", fields)
    # That listing drops the signs of +QOS and -QOS, so take each list whole where it changes.
    whole = limits.show(run, f"associations cluster={cluster}", [*limits.ASSOCIATION_NAME, "QOS"])
    qos = {(row["Account"], row["User"], row["Partition"]): row["QOS"] for row in whole}
    for row in rows:
        own = qos.get((row["Account"], row["User"], row["Partition"]), "")
        above = row["Account"] if row["User"] else row["ParentName"]
        row["QOS"] = "" if own == qos.get((above, "", "")) else own
    people = limits.show(run, f"users withcoord cluster={cluster}", ["User", *limits.USER])
    users = {row["User"]: row for row in people}
    accounts = {row["Account"]: row for row in rows if not row["User"]}
    root = accounts.pop("root", {})
    yield Entry(0, "Cluster", cluster, _set(root, limits.ASSOCIATION))
    members = defaultdict(list)
    for row in rows:
        if row["User"]:
            personal = _set(users.get(row["User"], {}), limits.USER)
            settings = [*personal, *_set(row, ["Partition", *limits.ASSOCIATION])]
            members[row["Account"]].append(Entry(0, "User", row["User"], settings))
    for name in dict.fromkeys([*accounts, *members]):
        if name != "root":  # PrivateData may hide its parent, or the account itself.
            row = accounts.get(name, {})
            parent = row["ParentName"] if row.get("ParentName") in accounts else "root"
            members[parent].append(Entry(0, "Account", name, _set(row, limits.ASSOCIATION)))
    parents = ["root"]
    for parent in parents:
        if members[parent]:
            yield Entry(0, "Parent", parent)
            yield from members[parent]
            parents += [entry.name for entry in members[parent] if entry.kind == "Account"]


def _set(row: Mapping[str, str], fields: Sequence[str]) -> list[tuple[str, str]]:
    spelled = ((name.replace("Coordinators", "Coordinator"), row.get(name, "")) for name in fields)
    return [(name, value) for name, value in spelled if value not in _UNSET]
