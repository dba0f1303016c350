"""The pipes of a local program, such as ssh or podman, which leads to a shell elsewhere."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, cast

from atf._hosts.signals import signal_reset

STDOUT, STDERR = 0, 1
CHUNK = 1 << 16

#: Real seconds for the program to notice that its shell has ended.
_EXIT_GRACE = 5.0


class Channel:
    """``on_silence`` is called when the link is given up."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        on_silence: Callable[[], None] = lambda: None,
    ) -> None:
        pipe = subprocess.PIPE
        # In a session of its own, it outlives Ctrl-C and can still carry the clean-up.
        self._client = client = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            env=env,
            start_new_session=True,
            preexec_fn=signal_reset(),  # noqa: PLW1509
        )
        self._stdin = cast(IO[bytes], client.stdin)
        self._streams = cast(list[IO[bytes]], [client.stdout, client.stderr])
        self._on_silence = on_silence

    def send(self, data: bytes) -> None:
        """Write all of it, or raise ``OSError``."""
        while data:
            data = data[os.write(self._stdin.fileno(), data) :]

    def receive(self, stream: int) -> bytes:
        """Wait for more of ``STDOUT`` or ``STDERR``. Empty at the end."""
        data = self._streams[stream].read(CHUNK)
        if not data:
            self._streams[stream].close()
        return data

    def close(self) -> None:
        """End the far side's input, and release the channel."""
        self._stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._client.wait(_EXIT_GRACE)
        self._kill()
        self._client.wait()

    def abort(self) -> None:
        """Give up a link that is silent, and wake whoever is blocked on it."""
        self._kill()
        self._on_silence()

    def _kill(self) -> None:
        if self._client.returncode is None:  # Until it is reaped, the group can only be its own.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._client.pid, signal.SIGKILL)
