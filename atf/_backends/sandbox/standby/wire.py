"""The envelope of Slurm's messages, as ``pack_header`` writes it. Bodies stay opaque."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from atf._formats import hostlist

REGISTER, REGISTRATION = 1001, 1002
RETURN_CODE = 8001
#: With and without the config. Like a shutdown, these get no answer.
RECONFIGURE = (1003, 1004)
SHUTDOWN = 1005
#: What the controller sends to idle nodes: a ping, a health check (old and new), a meter reading.
ROUTINE = (REGISTER, 1008, 1011, 1029, 1017)
BATCH_LAUNCH = 4005

_FORWARD_FAILED, _CONNECTION_ERROR = 9001, 1001
_START = struct.Struct("!HHHIH")
_HAS_ADDRESSES = 1 << 7
#: The protocol of Slurm 24.11, from which a forwarded message has the depth of its tree.
_HAS_DEPTH = 42 << 8
_MUNGE_PLUGIN = 101
_NO_ADDRESS = b"\0\0"
_SUCCESS = bytes(4)


class Answer(NamedTuple):
    """That of a node to which a message was passed on."""

    node: str
    kind: int = RETURN_CODE
    body: bytes = _SUCCESS
    error: int = 0

    @classmethod
    def missing(cls, node: str) -> Answer:
        return cls(node, _FORWARD_FAILED, b"", _CONNECTION_ERROR)


@dataclass(frozen=True)
class Message:
    version: int
    flags: int
    kind: int
    #: The nodes to which the receiver is to pass it on.
    others: Sequence[str]
    #: All that follows the list of those, which ends in the credential and the body.
    rest: bytes
    body_length: int

    @classmethod
    def parse(cls, data: bytes) -> Message:
        """``data`` is what follows the length."""
        version, flags, kind, body_length, count = _START.unpack_from(data)
        position, others = _START.size, []
        if count:
            names, position = _text_at(data, position)
            others = hostlist.expand(names)
            position += 6  # The time-out, and the width of the tree.
            if flags & _HAS_ADDRESSES:
                position = _text_at(data, position)[1]
            position += 2 if version >= _HAS_DEPTH else 0
        return cls(version, flags, kind, others, data[position:], body_length)

    @property
    def body(self) -> bytes:
        return self.rest[len(self.rest) - self.body_length :]

    def for_one_node(self) -> bytes:
        flags = self.flags & ~_HAS_ADDRESSES
        return framed(_START.pack(self.version, flags, self.kind, self.body_length, 0) + self.rest)


def framed(data: bytes) -> bytes:
    return struct.pack("!I", len(data)) + data


def text(value: str) -> bytes:
    return framed(value.encode() + b"\0")


def credential_payload(kind: int) -> bytes:
    """What a credential must hold to serve for any message of a kind: no hash, but the kind."""
    return struct.pack("!BH", 1, kind)


def compose(
    version: int, kind: int, credential: str, body: bytes = _SUCCESS, answers: Sequence[Answer] = ()
) -> bytes:
    parts = [_START.pack(version, 0, kind, len(body), 0), struct.pack("!H", len(answers))]
    parts += [struct.pack("!IH", a.error, a.kind) + text(a.node) + a.body for a in answers]
    parts += [_NO_ADDRESS, struct.pack("!I", _MUNGE_PLUGIN), text(credential), body]
    return framed(b"".join(parts))


def _text_at(data: bytes, position: int) -> tuple[str, int]:
    end = position + 4 + int.from_bytes(data[position : position + 4], "big")
    return data[position + 4 : end].rstrip(b"\0").decode(), end
