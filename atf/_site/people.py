"""The site's users, groups and accounts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from atf._errors import UsageError
from atf._formats.accounting_dump import Dump, Entry
from atf._formats.text import brief
from atf._site.editor import Editor
from atf._site.folder import DUMP_NAME
from atf._site.target import Target
from atf._site.twin import Group, Twin, User

Partitions = Mapping[str, Mapping[str, str]]

_PASSWD, _GROUP = "/etc/passwd", "/etc/group"
#: A sandbox has no higher ids.
_IDS = range(10, 65534)
_FIRST_FREE_ID = 2000
_NAME = re.compile(r"[^\s:/,.-][^\s:/,]*")


def supply_users(twin: Twin, conf: Editor, partitions: Partitions, target: Target) -> None:
    """Everyone that the config, the dump, etc/passwd and etc/group name."""
    conf.drop_items("SlurmdUser", "root".__ne__, "The twin's jobs run as several users.")
    ids = {row[0]: row[2:4] for row in _rows(twin, _PASSWD, 4)}
    listed = {row[0]: row[2:4] for row in _rows(twin, _GROUP, 4)}
    dumped = twin.folder.dump.names("User") if twin.folder.dump else []
    names = [
        name for name in dict.fromkeys([twin.slurm_user, *dumped, *ids]) if _is_new(name, target)
    ]
    allowed = _named(partitions, "allowgroups")
    groups = [name for name in dict.fromkeys([*listed, *allowed]) if _is_new(name, target)]

    uids = _numbers(names, {name: ids[name][0] for name in ids}, target)
    known_gids = {row[0]: name for name, row in listed.items()}
    primary = {name: known_gids.get(ids[name][1], name) if name in ids else name for name in names}
    groups += [group for group in dict.fromkeys(primary.values()) if _is_new(group, target)]
    stated = {name: str(uid) for name, uid in uids.items()} | {n: r[0] for n, r in listed.items()}
    gids = {**target.users, **_numbers(list(dict.fromkeys(groups)), stated, target)}
    twin.users = {name: User(uids[name], gids[primary[name]]) for name in names}
    for name in groups:
        guessed = [target.test_user] if name in allowed else []
        members = listed[name][1].split(",") if name in listed else guessed
        twin.groups[name] = Group(gids[name], tuple(filter(None, members)))

    if moved := [name for name in names if name in ids and ids[name][0] != str(uids[name])]:
        why = "Their ids are taken in a sandbox, or beyond its range."
        twin.note(_PASSWD, "users", brief(", ".join(moved)), "other ids", why)
    if empty := [name for name in allowed if name not in listed and name not in target.users]:
        why = "etc/group does not list these groups, so their members are not known."
        twin.note(
            conf.path, "AllowGroups", ",".join(empty), f"only {target.test_user} in each", why
        )


def supply_accounts(twin: Twin, conf: Editor, partitions: Partitions, target: Target) -> None:
    """The dump, with what the config takes for granted and a place for the test user."""
    path = f"{twin.folder.top.rstrip('/')}/{DUMP_NAME}"
    dump = twin.folder.dump or Dump(DUMP_NAME, [Entry(0, "Cluster", conf.get("ClusterName"))])
    first, last = list[Entry](), [Entry(0, "Parent", "root")]
    # Up to 24.11, sacctmgr dumps no QOS. A dump that has them has them all.
    wanted = [] if dump.names("QOS") else _named(partitions, "qos", "allowqos", "denyqos")
    defined = {"normal", *map(str.lower, dump.names("QOS"))}
    if qos := sorted({*dump.qos_in_use(), *map(str.lower, wanted)} - defined):
        first = [Entry(0, "QOS", name) for name in qos]
        why = "They are in use, but no dump defines them. Their limits and priorities do not apply."
        twin.note(path, "QOS", None, ",".join(qos), why)
    if not twin.folder.dump and (accounts := _named(partitions, "allowaccounts", "denyaccounts")):
        last += [Entry(0, "Account", name) for name in accounts if name != "root"]
        why = "Partitions name these, and there is no dump. They have no users and no limits."
        twin.note(path, "Account", None, ",".join(accounts), why)
    if target.test_user not in dump.names("User") and conf.get("AccountingStorageEnforce"):
        settings = [("DefaultAccount", "root"), ("Fairshare", "0")]
        if "wckey" in conf.get("AccountingStorageEnforce").lower().replace("all", "wckey"):
            settings.append(("DefaultWCKey", target.test_user))
        last.append(Entry(0, "User", target.test_user, settings))
        why = "Tests submit as this user unless they name another. It has no shares."
        twin.note(path, "User", None, f"{target.test_user} in account root", why)
    twin.accounts = dump._replace(entries=[*first, *dump.entries, *last])


def _named(partitions: Partitions, *keys: str) -> list[str]:
    lists = (fields.get(key, "") for fields in partitions.values() for key in keys)
    names = (name for text in lists for name in text.split(","))
    return [name for name in dict.fromkeys(names) if name and name.upper() != "ALL"]


def _rows(twin: Twin, path: str, width: int) -> Iterator[list[str]]:
    file = twin.folder.files.get(path)
    text = file.content.decode("utf-8-sig", "surrogateescape") if file else ""
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and line[0] not in "#+-":
            if len(row := line.split(":")) < width or not row[2].isdecimal():
                place = twin.folder.in_own_terms(f"{path}:{number}")
                raise UsageError(f"{place}: {brief(line)} is no line of {path}. See getent(1).")
            yield row


def _is_new(name: str, target: Target) -> bool:
    return name not in target.users and bool(_NAME.fullmatch(name))


def _numbers(names: list[str], stated: Mapping[str, str], target: Target) -> dict[str, int]:
    """An id for each: the site's own, where the sandbox has that one free."""
    found, taken = dict[str, int](), set(target.users.values())
    for name in names:
        if (number := int(stated.get(name, 0))) in _IDS and number not in taken:
            found[name] = number
            taken.add(number)
    free = (number for number in range(_FIRST_FREE_ID, _IDS.stop) if number not in taken)
    found |= zip((name for name in names if name not in found), free, strict=False)
    if len(found) < len(names):
        raise UsageError(f"The site has {len(names):,} users. The limit of a twin is 63,000.")
    return found
