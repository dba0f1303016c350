"""Registering resting nodes, once with each controller and config."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from atf._backends.sandbox.standby import sample, wire
from atf._backends.sandbox.standby.link import Credentials, exchange, send
from atf._backends.sandbox.standby.plan import Plan
from atf._backends.sandbox.standby.sample import Sample
from atf._errors import DaemonError

_AT_ONCE = 8


class Registrar:
    def __init__(self, plan: Plan, credentials: Credentials, resting: Collection[str]) -> None:
        self._plan = plan
        self._credentials = credentials
        self._resting = resting
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._samples: dict[int, asyncio.Task[Sample]] = {}
        self._protocols: dict[int, int] = {}
        self._registered: set[str] = set()
        self._config: object = None
        self._controller: object = None

    async def register(self, nodes: Collection[str]) -> None:
        """Raises ``DaemonError`` if a node's slurmd would not start."""
        config = list(_versions(self._plan.config_files))
        controller = list(_versions([self._plan.controller_pid_file]))
        if (config, controller) != (self._config, self._controller):
            self._config, self._controller = config, controller
            self._samples, self._registered = {}, set()
        due = sorted(nodes)
        for name in due:
            if (shape := self._plan.nodes[name].shape) not in self._samples:
                self._samples[shape] = asyncio.create_task(self._sample(name))
        queue, samples = iter(due), self._samples
        await asyncio.gather(*(self._send(queue, samples) for _ in range(min(len(due), _AT_ONCE))))

    async def confirm(self, name: str) -> None:
        """Return once a slurmd that has just started has registered itself.

        Before that, a launch can leave it waiting for ever for the controller's list of TRES.
        It hangs up on a request to register only when it has done so.
        """
        node = self._plan.nodes[name]
        if version := self._protocols.get(node.shape):
            credential = self._credentials.for_kind(wire.REGISTER)
            request = wire.compose(version, wire.REGISTER, credential, b"")
            with suppress(OSError, asyncio.TimeoutError):
                await asyncio.wait_for(send(node.address, request), self._plan.message_timeout)

    async def _send(self, queue: Iterator[str], samples: dict[int, asyncio.Task[Sample]]) -> None:
        for name in queue:
            node, done = self._plan.nodes[name], self._registered
            model = await samples[node.shape]
            self._protocols[node.shape] = model.message.version
            async with self._slots:
                if name in done or name not in self._resting:
                    continue
                done.add(name)
                credential = self._credentials.for_kind(wire.REGISTRATION)
                body = model.body_for(name, node.host_name or "localhost")
                message = wire.compose(model.message.version, wire.REGISTRATION, credential, body)
                try:
                    await exchange(("127.0.0.1", self._plan.controller_ports[0]), message)
                except OSError as error:
                    done.discard(name)
                    raise DaemonError(
                        f"slurmctld took no registration of {name}: {error}"
                    ) from None

    async def _sample(self, node: str) -> Sample:
        async with self._slots:
            with ThreadPoolExecutor(1) as thread:
                return await asyncio.wrap_future(thread.submit(sample.take, self._plan, node))


def _versions(paths: Iterable[str]) -> Iterator[int]:
    for path in paths:
        with suppress(OSError):
            yield os.stat(path).st_mtime_ns
