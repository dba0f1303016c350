"""Loading a ``sacctmgr dump`` into a database, on any Slurm."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from atf._errors import ConfigRejected
from atf._formats.accounting_dump import Dump, Entry
from atf._hosts.base import Result

#: Runs sacctmgr as an administrator, with these arguments and this input.
Sacctmgr = Callable[[Sequence[str], str], Result]

_LINE = re.compile(r"line ?\((\d+)\)")
_NO_FAULT = re.compile("Nothing (new added|modified|added)|Data has not changed")


def load(dump: Dump, cluster: str, sacctmgr: Sacctmgr) -> None:
    """Add its records to a cluster, whichever one it was taken from."""
    qos = [entry for entry in dump.entries if entry.kind == "QOS"]
    others = [entry for entry in dump.entries if entry.kind != "QOS"]
    # An older sacctmgr loads no QOS, and a newer one does not find those of the same file.
    if names := [name for name in dump.names("QOS") if name.lower() != "normal"]:
        _check(dump, qos, sacctmgr(["add", "qos", f"name={','.join(names)}"], ""))
    for entry in qos:
        if settings := [f"{key}={value}" for key, value in entry.fields]:
            words = ["modify", "qos", f"name={entry.name}", "set", *settings]
            _check(dump, [entry], sacctmgr(words, ""))
    entries = [replace(e, name=cluster) if e.kind == "Cluster" else e for e in others]
    text = "".join(f"{entry}\n" for entry in entries).replace("#", r"\#")
    _check(dump, entries, sacctmgr(["load", "file=/dev/stdin"], text))


def _check(dump: Dump, entries: Sequence[Entry], result: Result) -> None:
    said = " ".join((result.stderr or result.stdout[-500:]).split())
    if result.ok or (_NO_FAULT.search(result.stdout + said) and not _LINE.search(said)):
        return
    found = _LINE.search(said)
    entry = entries[min(int(found[1]), len(entries)) - 1 if found else 0]
    place = f"{dump.source}:{entry.line}" if found or len(entries) == 1 else dump.source
    raise ConfigRejected(f"{place}: sacctmgr refuses the dump: {_LINE.sub('this line', said)}")
