"""A long-lived bash at the far end of a channel, which runs one command after another.

``shell.bash`` is the far side, and describes the protocol.
"""

from __future__ import annotations

import secrets
import signal
from base64 import b64encode
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from importlib.resources import files
from math import inf
from queue import SimpleQueue
from threading import Condition, Thread
from time import monotonic

from atf._errors import EnvironmentFailure
from atf._hosts.base import HostUnreachable, Process, Result
from atf._hosts.channel import CHUNK, STDERR, STDOUT, Channel
from atf._hosts.environment import STEERS_SLURM

#: What a channel must run. Its words need no quoting in any login shell.
BASH = ("bash", "--noprofile", "--norc")

#: After this share of the link's time-out in silence, ask for a sign of life.
_PING_SHARE = 0.2
#: The far side's deadline is this much later than ours, so that its kill is never early.
_MARGIN = 0.01
#: Real seconds that bash can still count.
_FOREVER = 1e8
#: Real seconds for a killed command to end.
_KILL_GRACE = 20.0
_KILLED = 128 + signal.SIGKILL
_QUOTED_BYTES = 2000


class LinkLost(HostUnreachable):
    """A shell ended or fell silent."""


class Shell:
    """One far-side shell. Its threads move the bytes, so no caller blocks on the channel."""

    def __init__(self, channel: Channel, host: str, link_timeout: float, prelude: str = "") -> None:
        self.host = host
        self._channel = channel
        self._link_timeout = link_timeout
        # The first byte is rare in output, which is held back while it may be part of a mark.
        self._mark = b"\x1e" + secrets.token_hex(16).encode()
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()

        #: Guards what follows, and the state of the running process.
        self.changed = Condition()
        self._process: ShellProcess | None = None
        self._greetings = 0
        self._open_streams = 2
        #: The last of what each stream carried outside a command, to explain a failure.
        self._stray = [b"", b""]
        self._loss: str | None = None
        self._heard_at = monotonic()
        self._asked_at: float | None = None

        start = b"atf_serve %s '%s'\n" % (self._mark, STEERS_SLURM.encode())
        self._outbox.put(f"{prelude}\n".encode() + _far_side() + start)
        Thread(target=self._write, name=f"atf {host} stdin", daemon=True).start()
        for stream in (STDOUT, STDERR):
            Thread(target=self._read, args=[stream], name=f"atf {host} output", daemon=True).start()

    @property
    def lost(self) -> bool:
        return self._loss is not None

    def greet(self) -> None:
        """Prove that the shell is there and idle, or raise ``LinkLost``."""
        with self.changed:
            self._greetings = 0
            self._ask("hello")
            while self._greetings < 2:
                self.changed.wait(self.supervise())

    def start(self, process: ShellProcess, script: str, input: bytes) -> None:
        """Send a command, given as ASCII text for bash. Call ``greet`` first."""
        encoded = b64encode(input)
        with self.changed:
            self._process = process
            self.tell(f"run {len(script)} {len(encoded)}")
            self._outbox.put(script.encode("ascii") + encoded)

    def tell(self, request: str) -> None:
        """Send a request, with the time that the running command has left."""
        deadline = self._process.deadline if self._process else None
        if deadline is not None:
            request += f" {min(max(deadline - monotonic(), 0), _FOREVER) + _MARGIN:.3f}"
        self._outbox.put(f"{request}\n".encode())

    def supervise(self) -> float:
        """Raise ``LinkLost`` if the link is. Return the seconds until it should be called again."""
        now, patience = monotonic(), self._link_timeout * _PING_SHARE
        if self._asked_at is None:
            if now - self._heard_at >= patience:
                self._ask("ping 0")
        elif not self.lost and now - self._asked_at >= self._link_timeout:
            self._lose(f"no answer for {self._link_timeout:g} s")
            self._channel.abort()
        if self._loss is not None:
            raise LinkLost(self.host, self._loss)
        return patience

    def close(self) -> None:
        """End the shell. The far side kills a command that is still running."""
        with self.changed:
            self._lose("the connection was closed on this side")

    def _ask(self, request: str) -> None:
        self._asked_at = monotonic()
        self.tell(request)

    def _note_life(self) -> None:
        self._heard_at, self._asked_at = monotonic(), None

    def _lose(self, cause: str) -> None:
        if not self.lost:
            self._loss = cause
            self._outbox.put(None)
            self.changed.notify_all()

    def _write(self) -> None:
        # The readers see the end of the channel too, and know more about it.
        with closing(self._channel), suppress(OSError):
            while (data := self._outbox.get()) is not None:
                self._channel.send(data[:CHUNK])
                for start in range(CHUNK, len(data), CHUNK):
                    with self.changed:
                        if self.lost:
                            return
                        self._note_life()  # Buffers are finite: an upload that moves is received.
                    self._channel.send(data[start : start + CHUNK])

    def _read(self, stream: int) -> None:
        pending = b""
        while chunk := self._channel.receive(stream):
            with self.changed:
                if self._process:  # Before that, what a login prints is no answer to "hello".
                    self._note_life()
                pending = self._parse(stream, pending + chunk)
                self._acknowledge()
        with self.changed:
            self._open_streams -= 1
            if not self._open_streams:
                said = b"".join(self._stray).decode(errors="replace").strip()
                self._lose(said or "the far side closed the connection")

    def _acknowledge(self) -> None:
        """Spare the rest of an answer a wait of 40 ms for TCP's delayed acknowledgement.

        An sshd that only forwards, as on a jump host, leaves Nagle's algorithm on.
        """
        deadline = self._process.deadline if self._process else None
        if (self._process or self._greetings == 1) and (deadline or inf) > monotonic():
            self.tell("noted 0")

    def _parse(self, stream: int, data: bytes) -> bytes:
        """Hand on the output and answers in ``data``, and return its undecided end."""
        while True:
            output, mark, rest = data.partition(self._mark)
            if not mark:
                cut = data.rfind(self._mark[:1], -len(self._mark))
                if cut < 0 or not self._mark.startswith(data[cut:]):
                    cut = len(data)
                self._on_output(stream, data[:cut])
                return data[cut:]
            self._on_output(stream, output)
            answer, newline, data = rest.partition(b"\n")
            if not newline:
                return mark + rest
            self._on_answer(stream, answer)

    def _on_output(self, stream: int, data: bytes) -> None:
        if self._process:
            self._process.add_output(stream, data)
        else:
            self._stray[stream] = (self._stray[stream] + data)[-_QUOTED_BYTES:]

    def _on_answer(self, stream: int, answer: bytes) -> None:
        verb, _, status = answer.partition(b" ")
        if verb == b"hello":
            self._greetings += 1
            self._stray[stream] = b""
            if self._greetings == 2:
                self._note_life()
        elif verb == b"exit" and self._process and self._process.end_stream(stream, int(status)):
            process, self._process = self._process, None
            self.tell("release")
            process.on_end()
        self.changed.notify_all()


class ShellProcess(Process):
    """A command in a ``Shell``. ``on_end`` is called once the shell is free again."""

    def __init__(
        self, shell: Shell, command: str, timeout: float | None, on_end: Callable[[], None]
    ) -> None:
        self.on_end = on_end
        self._shell = shell
        self._command = command
        self._started_at = self._ended_at = monotonic()
        self.deadline = None if timeout is None else self._started_at + timeout
        self._output: tuple[list[bytes], list[bytes]] = ([], [])
        self._open_streams = {STDOUT, STDERR}
        self._status: int | None = None

    def add_output(self, stream: int, data: bytes) -> None:
        if stream in self._open_streams:
            self._output[stream].append(data)

    def end_stream(self, stream: int, status: int) -> bool:
        """Note that a stream is complete, and return whether both now are."""
        self._open_streams.discard(stream)
        if not self._open_streams:
            self._status, self._ended_at = status, monotonic()
        return not self._open_streams

    def output(self) -> tuple[bytes, bytes]:
        with self._shell.changed:
            return b"".join(self._output[STDOUT]), b"".join(self._output[STDERR])

    def poll(self) -> int | None:
        with self._shell.changed:
            if self._status is None:
                self._supervise()
            return self._status

    def signal(self, number: int) -> None:
        with self._shell.changed:
            if self.poll() is None:
                self._shell.tell(f"signal {number:d}")

    def wait(self, timeout: float | None = None) -> Result:
        with self._shell.changed:
            if self._status is None and timeout is not None:
                self.deadline = monotonic() + timeout
                self._shell.tell("ping 0")
            try:
                while self._status is None:
                    self._shell.changed.wait(self._supervise())
            except BaseException:  # Ctrl-C or pytest-timeout: nobody will wait for it again.
                if self._status is None:
                    self._shell.tell(f"signal {signal.SIGKILL:d}")
                raise
        overdue = self.deadline is not None and self._ended_at >= self.deadline
        duration = self._ended_at - self._started_at
        timed_out = overdue and self._status == _KILLED
        return Result(self._command, self._status, *self.output(), duration, timed_out)

    def _supervise(self) -> float:
        host = self._shell.host
        if self.deadline is not None and monotonic() > self.deadline + _KILL_GRACE:
            self._shell.close()
            raise EnvironmentFailure(
                f"`{self._command}` on {host} had not ended {_KILL_GRACE:g} s after its deadline. "
                "It may be stuck on a file system, or belong to a user whom we cannot signal."
            )
        try:
            return self._shell.supervise()
        except LinkLost as loss:
            raise LinkLost(
                host,
                f"the link was lost during `{self._command}`: {loss.cause}. "
                "The command may have taken effect, so it was not sent again.",
            ) from None


@cache
def _far_side() -> bytes:
    return files(__package__).joinpath("shell.bash").read_bytes()
