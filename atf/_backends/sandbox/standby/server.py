"""The process that holds the ports of resting nodes. It runs as the sandbox's root."""

from __future__ import annotations

import asyncio
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Coroutine, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from atf._backends.sandbox import linux
from atf._backends.sandbox.slurm_files import HOST_NAME, TELL
from atf._backends.sandbox.standby import wire
from atf._backends.sandbox.standby.link import Credentials, exchange, receive
from atf._backends.sandbox.standby.plan import (
    AWAKE,
    FIRST_CONTROL_PORT,
    OFF,
    Node,
    Plan,
    slurmd_command,
)
from atf._backends.sandbox.standby.registrar import Registrar
from atf._errors import DaemonError
from atf._formats import hostlist

#: Descriptors that a server keeps free for connections.
_SPARE_FILES = 700
_GLANCE = 0.02
#: Seconds for a slurmd to open its port, or to end.
_PATIENCE = 60
#: Seconds. Slurm ignores a boot that it dates before its request, and may date it a second early.
_BOOT_TIME = 1
#: Slurm 22.05 runs its power programs with no stream open, so this writes only if it must.
_TELL_SCRIPT = """\
#!/bin/bash
read -r nodes
for port in {ports}; do
    exec 3<>/dev/tcp/{host}/$port && echo "$1 $nodes" >&3 && said=$(cat <&3) || exit
    [ -z "$said" ] || printf '%s\\n' "$said"
done
"""


def main() -> None:
    """Read the plan, and return once its servers listen. Each has as many nodes as it can hold."""
    plan = pickle.load(sys.stdin.buffer)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    nodes, share = list(plan.nodes.items()), max(most - _SPARE_FILES, most // 4)
    shares = [dict(nodes[start : start + share]) for start in range(0, len(nodes) or 1, share)]
    ports = range(FIRST_CONTROL_PORT, FIRST_CONTROL_PORT + len(shares))
    TELL.write_text(_TELL_SCRIPT.format(ports=" ".join(map(str, ports)), host=HOST_NAME))
    TELL.chmod(0o755)
    for port, own in zip(ports, shares, strict=True):
        server = Server(plan, own, port)
        if not os.fork():
            os.setsid()
            linux.name_process("atf-standby")
            asyncio.run(server.serve())
            return
        server.close()


class Server:
    def __init__(self, plan: Plan, nodes: Mapping[str, Node], control_port: int) -> None:
        self._plan = plan
        self._nodes = nodes
        self._control = _listen(control_port)
        busy = {*os.listdir(AWAKE), *os.listdir(OFF)}
        self._resting = {n for n, node in nodes.items() if not (node.is_dormant or n in busy)}
        self._listeners: dict[str, socket.socket] = {}
        for name in filter(self._resting.__contains__, nodes):
            with suppress(OSError):  # It shares its port, and the other node answers for both.
                self._listeners[name] = _listen(nodes[name].address[1])
        self._waking: dict[str, asyncio.Task[None]] = {}
        self._is_asked = False
        self._registering: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def close(self) -> None:
        for listener in (self._control, *self._listeners.values()):
            listener.close()

    async def serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._credentials = Credentials(self._plan.munge)
        self._registrar = Registrar(self._plan, self._credentials, self._resting)
        # While a slurmd starts, its port is closed. Few at a time keep that short.
        self._starts = asyncio.Semaphore(2 * len(os.sched_getaffinity(0)))
        self._ended = asyncio.Event()
        for name, listener in self._listeners.items():
            self._loop.add_reader(listener, self._accept, name)
        await asyncio.start_server(self._take_order, sock=self._control, limit=1 << 24)
        await self._ended.wait()

    async def _take_order(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        verb, _, names = (await reader.readline()).decode().strip().partition(" ")
        own = [name for name in hostlist.expand(names) if name in self._nodes]
        try:
            if verb == "register":
                await self._registrar.register()
            elif verb == "prepare":
                self._spawn(self._registrar.prepare())
            elif verb == "wake":
                await self._wake(own, is_urgent=False)
            elif verb == "release":
                await asyncio.gather(*(self._waking[n] for n in own if n in self._waking))
                for name in own:
                    self._release(name)
            elif verb == "quit":
                for name in list(self._listeners):
                    self._stop_listening(name)
                self._loop.remove_reader(self._control)
                self._control.close()
                self._ended.set()
            else:  # Slurm's power programs do not wait for the nodes either.
                for name in own:
                    self._spawn(self._switch(name, verb))
        except Exception as error:
            said = str(error) if isinstance(error, DaemonError) else traceback.format_exc()
            writer.write(said.encode())
        writer.close()

    def _accept(self, node: str) -> None:
        with suppress(BlockingIOError):
            while True:
                self._spawn(self._answer(node, self._listeners[node].accept()[0]))

    async def _answer(self, node: str, connection: socket.socket) -> None:
        with connection, suppress(OSError, DaemonError):
            connection.setblocking(False)
            message = wire.Message.parse(data := await receive(connection))
            if message.kind in wire.ROUTINE:
                await self._loop.sock_sendall(connection, await self._routine(node, message))
            elif message.kind in wire.RECONFIGURE:
                self._register_soon()
            elif message.kind != wire.SHUTDOWN:
                # A batch job that is not on its node within BatchStartTimeout counts as lost.
                is_urgent = message.kind == wire.BATCH_LAUNCH
                await self._wake([node, *message.others], is_urgent=is_urgent)
                await self._pass_on(node, wire.framed(data), connection)

    async def _routine(self, node: str, message: wire.Message) -> bytes:
        async def ask(other: str) -> wire.Answer:
            if other in self._waking:
                return wire.Answer(other)
            with suppress(OSError, KeyError, asyncio.TimeoutError):
                asking = exchange(self._plan.nodes[other].address, message.for_one_node())
                reply = await asyncio.wait_for(asking, self._plan.message_timeout)
                return wire.Answer(other, reply.kind, reply.body)
            return wire.Answer.missing(other)

        resting = [name for name in message.others if name in self._resting]
        others = [name for name in message.others if name not in self._resting]
        if message.kind == wire.REGISTER:
            self._register_soon()
        answers = [*map(wire.Answer, resting), *await asyncio.gather(*map(ask, others))]
        credential = self._credentials.for_kind(wire.RETURN_CODE)
        return wire.compose(message.version, wire.RETURN_CODE, credential, answers=answers)

    def _register_soon(self) -> None:
        """After a start or a reconfigure, each node is asked. One pass serves them all."""

        async def register() -> None:
            with suppress(DaemonError):
                while self._is_asked:
                    self._is_asked = False
                    await self._registrar.register()

        self._is_asked = True
        if self._registering is None or self._registering.done():
            self._registering = self._spawn(register())

    async def _pass_on(self, node: str, data: bytes, caller: socket.socket) -> None:
        async def copy(source: socket.socket, target: socket.socket) -> None:
            with suppress(OSError):
                while chunk := await self._loop.sock_recv(source, 1 << 16):
                    await self._loop.sock_sendall(target, chunk)
                target.shutdown(socket.SHUT_WR)

        with socket.create_connection(self._nodes[node].address) as slurmd:
            slurmd.setblocking(False)
            await self._loop.sock_sendall(slurmd, data)
            await asyncio.gather(copy(caller, slurmd), copy(slurmd, caller))

    async def _wake(self, names: Iterable[str], *, is_urgent: bool) -> None:
        async def wake(name: str) -> None:
            try:
                async with asyncio.Semaphore() if is_urgent else self._starts:
                    await self._start(name)
                await self._registrar.confirm(name)
            finally:
                self._waking.pop(name, None)

        waits = []
        for name in names:
            if name in self._resting and (is_urgent or name not in self._waking):
                self._waking[name] = self._spawn(wake(name))
            waits += [self._waking[name]] if name in self._waking else []
        await asyncio.gather(*waits)

    async def _switch(self, node: str, verb: str) -> None:
        """Do what a site's program would: ``halt``, ``boot`` or ``reboot``."""
        if verb != "halt":
            await asyncio.sleep(_BOOT_TIME)
        self._release(node)
        if verb == "halt":
            (AWAKE / node).replace(OFF / node)
        with suppress(OSError, ValueError):
            pid = int(Path(self._plan.pid_file.replace("%n", node, 1)).read_text())
            if Path(f"/proc/{pid}/comm").read_text().strip() == "slurmd":
                os.kill(pid, signal.SIGTERM)
                for _ in range(int(_PATIENCE / _GLANCE)):
                    os.kill(pid, 0)
                    await asyncio.sleep(_GLANCE)
        if verb != "halt":
            async with self._starts:
                await self._start(node, "-b")

    async def _start(self, name: str, *options: str) -> None:
        node = self._nodes[name]
        if options or name in self._resting:
            self._release(name)
            os.makedirs(self._plan.spool_dir.replace("%n", name, 1), exist_ok=True)
            command = [*slurmd_command(node.command, name, node.host_name), *options]
            slurmd = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
            while slurmd.poll() is None:
                await asyncio.sleep(_GLANCE)
        for _ in range(int(_PATIENCE / _GLANCE)):
            if _is_listening(node.address[1]):
                break
            await asyncio.sleep(_GLANCE)

    def _release(self, name: str) -> None:
        self._resting.discard(name)
        self._stop_listening(name)
        (AWAKE / name).touch()
        (OFF / name).unlink(missing_ok=True)

    def _stop_listening(self, name: str) -> None:
        if name in self._listeners:
            self._accept(name)
            self._loop.remove_reader(self._listeners[name])
            self._listeners.pop(name).close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _listen(port: int) -> socket.socket:
    listener = socket.create_server(("", port))
    listener.setblocking(False)
    return listener


def _is_listening(port: int) -> bool:
    """Connecting would make slurmd log an error. A socket that only binds is in nobody's way."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError:
            return True
    return False
