"""What a 64-bit little-endian ELF core file says about the process that left it."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

#: Gives at most so many bytes from an offset.
Reader = Callable[[int, int], bytes]

#: The kernel dumps this much of the start of each program, so that it can be recognised.
HEAD_SIZE = 4096

_MAGIC = b"\x7fELF\x02\x01"
_ET_CORE = 4
_PT_LOAD, _PT_NOTE = 1, 4
_NT_PRPSINFO, _NT_AUXV, _NT_SIGINFO, _NT_FILE = 3, 6, 0x53494749, 0x46494C45
_AT_ENTRY = 9
_HEADER = struct.Struct("<6s10xH14xQ16xH6x")
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_MAX_NOTE_BYTES = 64 << 20
_BUILD_ID = re.compile(rb"\x04\0\0\0([\x08-\x40])\0\0\0\x03\0\0\0GNU\0")
#: SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
_FAULTS = (4, 5, 6, 7, 8, 11)


class CoreFile(NamedTuple):
    pid: int
    #: The path that the program had.
    program: str
    #: The start of the program, if it was dumped.
    head: bytes
    #: Whether the process faulted or aborted, as opposed to being signalled by another.
    faulted: bool

    @classmethod
    def read(cls, read: Reader) -> CoreFile | None:
        """``None`` for any other kind of file, and for a core that lacks its notes."""
        try:
            return cls._parse(read)
        except (struct.error, LookupError, OverflowError, ValueError):
            return None

    def is_of(self, head: bytes) -> bool:
        """Whether a program that begins with these ``HEAD_SIZE`` bytes is the one that crashed."""
        return bool(self.head) and _identity(head) == _identity(self.head)

    @classmethod
    def _parse(cls, read: Reader) -> CoreFile:
        magic, kind, table, count = _HEADER.unpack(read(0, _HEADER.size))
        if (magic, kind) != (_MAGIC, _ET_CORE):
            raise ValueError
        segments = list(_SEGMENT.iter_unpack(read(table, count * _SEGMENT.size)))
        _, offset, _, size = [segment for segment in segments if segment[0] == _PT_NOTE][0]  # noqa: RUF015
        notes = dict(reversed(list(_notes(read(offset, min(size, _MAX_NOTE_BYTES))))))
        (pid,) = struct.unpack_from("<24xi", notes[_NT_PRPSINFO])
        number, code, sender = struct.unpack_from("<i4xi4xi", notes.get(_NT_SIGINFO, bytes(20)))
        entry = dict(struct.iter_unpack("<QQ", notes[_NT_AUXV]))[_AT_ENTRY]
        program, base = _file_at(entry, notes[_NT_FILE])
        dumped = {at: offset for kind, offset, at, size in segments if kind == _PT_LOAD and size}
        head = read(dumped[base], HEAD_SIZE) if base in dumped else b""
        return cls(pid, program, head, number in _FAULTS and (code > 0 or sender == pid))


def _notes(data: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(data):
        name_size, size, kind = struct.unpack_from("<III", data, position)
        start = position + 12 + name_size + -name_size % 4
        if data.startswith(b"CORE\0", position + 12):
            yield kind, data[start : start + size]
        position = start + size + -size % 4


def _file_at(address: int, note: bytes) -> tuple[str, int]:
    """The path of the file that is mapped at an address, and where its start is mapped."""
    (count,) = struct.unpack_from("<Q", note)
    end = 16 + 24 * count
    ranges = struct.iter_unpack("<QQ8x", note[16:end])
    mappings = list(zip(ranges, note[end:].split(b"\0"), strict=False))
    for (start, stop), path in mappings:
        if start <= address < stop:
            return os.fsdecode(path), min(other[0] for other, name in mappings if name == path)
    raise LookupError


def _identity(head: bytes) -> bytes:
    """The build id. patchelf may move it out of the head, which then has to do by itself."""
    if note := _BUILD_ID.search(head):
        return head[note.end() : note.end() + ord(note[1])]
    return head
