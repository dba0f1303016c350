"""A mysqldump of slurmdbd's database, made fit to load under another name on another server."""

from __future__ import annotations

import re

from atf._errors import FormatError

_SIGN = re.compile(rb"^(?:-- (?:MySQL|MariaDB) dump|CREATE TABLE |/\*M?!\d+)", re.MULTILINE)
_HEADING = re.compile(rb"^-- (?:MySQL|MariaDB) dump", re.MULTILINE)
_USE = re.compile(rb"^(?=USE `)", re.MULTILINE)
_SLURMS_TABLE = b"CREATE TABLE `cluster_table`"
#: What names the server that the dump came from, or a feature that only it has.
_FOREIGN = re.compile(
    rb"^(?:USE `|(?:/\*!\d+ )?(?:CREATE|DROP|ALTER) DATABASE |/\*M?!999999|CHANGE MASTER"
    rb"|SET @@GLOBAL.GTID_PURGED[^;]*).*",
    re.MULTILINE,
)
_NO_DATA = re.compile(rb"^(?!INSERT INTO|\().*(?:DEFINER=|utf8mb4_0900_).*", re.MULTILINE)
_HEAD = 1 << 16


def is_one(data: bytes) -> bool:
    return bool(_SIGN.search(data, 0, _HEAD))


def portable(data: bytes, source: str) -> bytes:
    """The statements for Slurm's database alone, each on the line that it had."""
    if _HEADING.search(data, 0, _HEAD) and b"-- Dump completed" not in data[-_HEAD:]:
        last = data.count(b"\n") + 1
        raise FormatError(
            f"{source}:{last}: the dump breaks off here, before its `-- Dump completed`. "
            "Take it again."
        )
    head, *databases = _USE.split(data)
    if sum(_SLURMS_TABLE in part for part in (head, *databases)) != 1:
        raise FormatError(
            f"{source}:1: this is no dump of one Slurm database, which has one cluster_table. "
            "Dump the database that StorageLoc names."
        )
    kept = (part if _SLURMS_TABLE in part else _blank(part) for part in databases)
    text = _FOREIGN.sub(lambda found: _blank(found[0]), b"".join([head, *kept]))
    return _NO_DATA.sub(lambda found: _neutral(found[0]), text)


def _blank(text: bytes) -> bytes:
    return b"\n" * text.count(b"\n")


def _neutral(line: bytes) -> bytes:
    line = re.sub(rb"DEFINER=`[^`]*`@`[^`]*`", b"", line)
    return re.sub(rb"utf8mb4_0900_\w+", b"utf8mb4_general_ci", line)
