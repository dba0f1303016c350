"""From a live cluster to a site folder that may be shared."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from atf._backends.base import Backend
from atf._errors import UsageError
from atf._formats.accounting_dump import Entry
from atf._formats.config import ConfigFile
from atf._formats.output import parse_show_config
from atf._hosts.base import CommandError, Result
from atf._rehearsal.capture import accounts
from atf._rehearsal.capture.collector import Collector
from atf._rehearsal.capture.scrubbing import Scrubber
from atf._rehearsal.capture.sources import Sources
from atf._site.folder import DUMP_NAME, File

#: Seconds for one command. A large site's associations take a while.
_TIMEOUT = 600
_PROSE = ("description", "organization", "comment")


@dataclass
class Capture:
    #: By their paths in the folder.
    files: dict[str, File] = field(default_factory=dict)
    #: What is not in it, and why.
    missed: dict[str, str] = field(default_factory=dict)
    #: The lines, as ``file:number``, from which a secret was taken.
    redacted: list[str] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        try:
            for name, (content, is_executable) in self.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("xb") as file:
                    file.write(content)
                (folder / name).chmod(0o755 if is_executable else 0o644)
        except OSError as error:
            raise UsageError(f"Cannot write {error.filename}: {error.strerror}.") from None


def require_room(folder: Path) -> None:
    """It may be a new repository, but nothing in it is ever replaced."""
    is_free = folder.is_dir() and all(entry.name.startswith(".git") for entry in folder.iterdir())
    if not is_free and (folder.exists() or folder.is_symlink()):
        raise UsageError(f"{folder} is not empty, and is never overwritten. Name a new folder.")


def capture(backend: Backend) -> Capture:
    """Only reads."""

    def run(command: list[str], input: str = "") -> Result:
        login = backend.login
        return login.run(command, user=login.admin, cwd="/", input=input.encode(), timeout=_TIMEOUT)

    live = parse_show_config(run(["scontrol", "show", "config"]).stdout)
    nodes = run(["sinfo", "-ahNr", "--states=idle,mixed,allocated", "-o%N %T"]).stdout.splitlines()
    awake = next((line.split()[0] for line in nodes if line[-1:].isalpha()), None)
    collector = Collector(Sources(backend, live, awake), backend.build.version)
    conf = collector.collect()
    result, scrubber = Capture(missed=collector.missed), Scrubber()
    for path, file in collector.files.items():
        scrubber.learn(path, file.content, is_config=path in collector.configs)
    for path, file in sorted(collector.files.items()):
        scrub = scrubber.config if path in collector.configs else scrubber.script
        clean = result.files[path[1:]] = file._replace(content=scrub(path, file.content))
        lines = enumerate(zip_longest(file.content.split(b"\n"), clean.content.split(b"\n")), 1)
        result.redacted += [f"{path[1:]}:{number}" for number, (was, now) in lines if was != now]

    entries: Sequence[Entry] = ()
    if conf.get("AccountingStorageType", "").lower().endswith("slurmdbd"):
        try:
            entries, is_own = accounts.take(run, conf.get("ClusterName", "").lower())
            text = "".join(f"{_without_secrets(entry, scrubber)}\n" for entry in entries)
            result.files[DUMP_NAME] = File(text.encode(errors="surrogateescape"))
            if not is_own and live.get("PrivateData", "none") != "none":
                result.missed["other people's associations"] = "PrivateData may hide some"
        except CommandError as error:
            said = error.result.stderr.strip().rpartition("\n")[2]
            result.missed["the accounting dump"] = f"sacctmgr failed: {said}"
    if dynamic := sorted({line.split()[0] for line in nodes} - conf.nodes().keys()):
        result.missed[f"{len(dynamic)} dynamic nodes"] = "no file defines them. Add NodeName lines"

    def look_up(table: str, keys: Iterable[str]) -> list[list[str]]:
        found = run(["xargs", "-r0", "getent", table, "--"], "\0".join(sorted(keys))).stdout
        return [row for line in found.splitlines() if len(row := line.split(":")) > 3]

    groups = look_up("group", _allowed_groups(conf))
    names = {entry.name for entry in entries if entry.kind == "User"}
    names.update(member for group in groups for member in group[3].split(",") if member)
    users = look_up("passwd", names - {"root"})
    groups += look_up("group", {user[3] for user in users} - {group[2] for group in groups})
    for name, rows in (
        ("etc/passwd", [f"{name}:x:{uid}:{gid}:::\n" for name, _, uid, gid, *_ in users]),
        ("etc/group", [f"{name}:x:{gid}:{members}\n" for name, _, gid, members, *_ in groups]),
    ):
        if rows:
            result.files[name] = File("".join(rows).encode())
    return result


def _without_secrets(entry: Entry, scrubber: Scrubber) -> Entry:
    fields = [(k, scrubber.prose(v) if k.lower() in _PROSE else v) for k, v in entry.fields]
    return entry._replace(fields=fields)


def _allowed_groups(conf: ConfigFile) -> set[str]:
    lists = (fields.get("allowgroups", "") for fields in conf.partitions().values())
    return {name for text in lists for name in text.split(",")} - {"", "ALL"}
