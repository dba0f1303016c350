"""Registering resting nodes, once with each controller and config."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from atf._backends.sandbox.standby import sample, wire
from atf._backends.sandbox.standby.link import Credentials, send
from atf._backends.sandbox.standby.plan import Plan
from atf._backends.sandbox.standby.sample import Sample
from atf._errors import DaemonError

#: Samples, and registrations.
_AT_ONCE = 4
#: Seconds for the controller to answer one.
_TIMEOUT = 60


class Registrar:
    def __init__(self, plan: Plan, credentials: Credentials, resting: Collection[str]) -> None:
        self._plan = plan
        self._credentials = credentials
        self._resting = resting
        self._turn = asyncio.Lock()
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._samples: dict[int, Sample] = {}
        self._registered: set[str] = set()
        self._config: object = None
        self._controller: object = None

    async def prepare(self) -> None:
        """Take the samples while the controller has yet to start. ``register`` tells of errors."""
        with suppress(DaemonError):
            async with self._turn:
                await self._take_samples()

    async def register(self) -> None:
        """Return when the controller has all. ``DaemonError`` if a slurmd would not start."""
        async with self._turn:
            await self._take_samples()
            if (controller := _versions([self._plan.controller_pid_file])) != self._controller:
                self._controller, self._registered = controller, set()
            if len(self._registered) < len(self._plan.nodes):
                names, samples = iter(self._plan.nodes), self._samples
                # Without the event loop, a registration takes a fifth of the time.
                threads = (asyncio.to_thread(self._send, names, samples) for _ in range(_AT_ONCE))
                await asyncio.gather(*threads)

    async def confirm(self, name: str) -> None:
        """Return once a slurmd that has just started has registered itself.

        Before that, a launch may miss the signal that the controller's list of TRES has come, and
        wait for ever. slurmd hangs up on a request to register only when it has done so.
        """
        node = self._plan.nodes[name]
        if model := self._samples.get(node.shape):
            credential = self._credentials.for_kind(wire.REGISTER)
            request = wire.compose(model.message.version, wire.REGISTER, credential, b"")
            with suppress(OSError, asyncio.TimeoutError):
                await asyncio.wait_for(send(node.address, request), self._plan.message_timeout)

    async def _take_samples(self) -> None:
        async def take(node: str) -> Sample:
            async with self._slots:
                with ThreadPoolExecutor(1) as thread:
                    return await asyncio.wrap_future(thread.submit(sample.take, self._plan, node))

        if (config := _versions(self._plan.config_files)) != self._config:
            nodes = reversed(list(self._plan.nodes.items()))
            firsts = {node.shape: name for name, node in nodes if name in self._resting}
            samples = await asyncio.gather(*map(take, firsts.values()))
            self._samples = dict(zip(firsts, samples, strict=True))
            self._config, self._registered = config, set()

    def _send(self, names: Iterator[str], samples: Mapping[int, Sample]) -> None:
        controller = ("127.0.0.1", self._plan.controller_ports[0])
        for name in names:
            if name in self._resting and name not in self._registered:
                node, kind = self._plan.nodes[name], wire.REGISTRATION
                model, credential = samples[node.shape], self._credentials.for_kind(kind)
                body = model.body_for(name, node.host_name or "localhost")
                try:
                    with socket.socket() as connection:
                        connection.settimeout(_TIMEOUT)
                        connection.connect(controller)
                        connection.sendall(
                            wire.compose(model.message.version, kind, credential, body)
                        )
                        if not connection.recv(1 << 16):
                            raise ConnectionResetError("it hung up")
                except OSError as error:
                    raise DaemonError(
                        f"slurmctld took no registration of {name}: {error}."
                    ) from None
            self._registered.add(name)


def _versions(paths: Iterable[str]) -> list[int]:
    return [os.stat(path).st_mtime_ns if os.path.exists(path) else 0 for path in paths]
