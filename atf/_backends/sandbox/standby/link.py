"""Sending and receiving whole messages, and the credentials for those that we make."""

from __future__ import annotations

import asyncio
import socket
import subprocess
import time

from atf._backends.sandbox.standby import wire

#: Seconds. munge's last 300, and a Slurm built for several slurmds takes one again and again.
_CREDENTIAL_LIFE = 60


class Credentials:
    def __init__(self, munge: str) -> None:
        self._munge = munge
        self._made: dict[int, tuple[float, str]] = {}

    def for_kind(self, kind: int) -> str:
        if self._made.get(kind, (0, ""))[0] < (now := time.time()) - _CREDENTIAL_LIFE:
            payload = wire.credential_payload(kind)
            self._made[kind] = now, subprocess.check_output([self._munge], input=payload).decode()
        return self._made[kind][1].strip()


async def receive(connection: socket.socket) -> bytes:
    """One message, less its length."""
    return await _exactly(connection, int.from_bytes(await _exactly(connection, 4), "big"))


async def exchange(address: tuple[str, int], data: bytes) -> wire.Message:
    with socket.socket() as connection:
        await _deliver(connection, address, data)
        return wire.Message.parse(await receive(connection))


async def send(address: tuple[str, int], data: bytes) -> None:
    """Return when the other side has hung up."""
    with socket.socket() as connection:
        await _deliver(connection, address, data)
        while await asyncio.get_running_loop().sock_recv(connection, 4096):
            pass


async def _deliver(connection: socket.socket, address: tuple[str, int], data: bytes) -> None:
    connection.setblocking(False)
    await asyncio.get_running_loop().sock_connect(connection, address)
    await asyncio.get_running_loop().sock_sendall(connection, data)


async def _exactly(connection: socket.socket, count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        if not (more := await asyncio.get_running_loop().sock_recv(connection, count - len(data))):
            raise ConnectionResetError
        data += more
    return bytes(data)
