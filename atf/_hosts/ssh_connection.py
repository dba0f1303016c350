"""One logged-in SSH connection, through whatever jump hosts and proxies lead there."""

from __future__ import annotations

import logging
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from threading import Event, Lock
from typing import IO

import paramiko

from atf._errors import EnvironmentFailure
from atf._hosts.shell import BASH, CHUNK, STDOUT
from atf._hosts.ssh_config import Hop
from atf._hosts.ssh_keys import KnownHost, authenticate

_LINK_ERRORS = (OSError, EOFError, paramiko.SSHException)

# paramiko logs a traceback for each failure that it also raises.
_LOG = logging.getLogger("atf.ssh")
_LOG.addHandler(logging.NullHandler())
_LOG.propagate = False


class Connection:
    """Connects at once, or raises ``EnvironmentFailure``. Each step has ``timeout`` seconds."""

    def __init__(self, route: Sequence[Hop], *, check_host_keys: bool, timeout: float) -> None:
        self._timeout = timeout
        self._relayed = len(route) > 1 or bool(route[0].get("proxycommand"))
        self._lock = Lock()
        self._resources = ExitStack()
        self._socket: socket.socket | None = None
        self._proxy_errors: IO[bytes] | None = None
        #: In the order of the route. Each but the first runs over a channel of the one before.
        self._transports: list[paramiko.Transport] = []
        try:
            for hop in route:
                self._extend(hop, KnownHost(hop) if check_host_keys else None)
        except BaseException:
            self.close()
            raise

    @property
    def alive(self) -> bool:
        return all(transport.is_active() for transport in self._transports)

    def open_channel(self) -> SshChannel | None:
        """A new session. ``None`` means that this connection is full or, if not alive, lost."""
        try:
            channel = self._transports[-1].open_session(timeout=self._timeout)
        except paramiko.ChannelException:
            return None
        except _LINK_ERRORS:
            self.close()
            return None
        return SshChannel(self, channel)

    def acknowledge(self) -> None:
        """Spare the next small packet a wait of 40 ms for TCP's delayed acknowledgement.

        An sshd that only forwards, as on a jump host, leaves Nagle's algorithm on.
        """
        if self._relayed:
            self._transports[-1].send_ignore(1)

    def close(self) -> None:
        with self._lock:
            # First, so that nothing blocks on it. To close it under paramiko's reader is an error.
            if self._socket:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
            for transport in self._transports:
                with suppress(*_LINK_ERRORS):
                    transport.close()
            self._resources.close()

    def _extend(self, hop: Hop, known: KnownHost | None) -> None:
        timeout = float(hop.get("connecttimeout") or 0) or self._timeout
        try:
            transport = paramiko.Transport(self._dial(hop, timeout))
            self._transports.append(transport)
            transport.set_log_channel(_LOG.name)
            transport.banner_timeout = transport.auth_timeout = timeout
            if known:
                known.prefer_known_kinds(transport)
            _negotiate(transport, timeout)
            key = transport.get_remote_server_key()
        except _LINK_ERRORS as error:
            host, port = hop.address
            cause = self._proxy_said() or str(error) or "the connection was closed"
            raise EnvironmentFailure(
                f"Cannot connect to {hop.destination} ({host} port {port}): {cause}. "
                "Check that ssh reaches it from this machine."
            ) from None
        if known:
            known.check(key)
        authenticate(transport, hop)

    def _dial(self, hop: Hop, timeout: float) -> socket.socket | paramiko.Channel:
        if self._transports:
            jump = self._transports[-1]
            return jump.open_channel("direct-tcpip", hop.address, ("127.0.0.1", 0), timeout=timeout)
        if command := hop.get("proxycommand"):
            link = self._start_proxy(hop.expand(command))
        else:
            link = socket.create_connection(hop.address, timeout)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._socket = self._resources.enter_context(link)
        return link

    def _start_proxy(self, command: str) -> socket.socket:
        # paramiko.ProxyCommand runs no shell, and spins once its command has ended.
        ours, theirs = socket.socketpair()
        self._proxy_errors = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with theirs:
            proxy = subprocess.Popen(
                ["sh", "-c", f"exec {command}"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._proxy_errors,
                start_new_session=True,  # It must outlive Ctrl-C, to carry the clean-up.
            )
        self._resources.callback(_end_proxy, proxy)
        return ours

    def _proxy_said(self) -> str:
        if self._proxy_errors is None or any(t.is_authenticated() for t in self._transports):
            return ""
        self._proxy_errors.seek(0)
        return self._proxy_errors.read(CHUNK).decode(errors="replace").strip()


class SshChannel:
    """A session on a ``Connection``, as a shell's ``Channel``."""

    def __init__(self, connection: Connection, channel: paramiko.Channel) -> None:
        self._connection = connection
        self._channel = channel
        self._started = False

    def send(self, data: bytes) -> None:
        try:
            if not self._started:  # This has no time-out, so it belongs where `abort` reaches it.
                self._channel.exec_command(" ".join(("exec", *BASH)))
                self._started = True
            self._channel.sendall(data)
        except _LINK_ERRORS as error:
            raise BrokenPipeError from error

    def receive(self, stream: int) -> bytes:
        data = b""
        with suppress(*_LINK_ERRORS):  # Reading also sends, to widen the window.
            data = (self._channel.recv if stream == STDOUT else self._channel.recv_stderr)(CHUNK)
            self._connection.acknowledge()
        return data

    def close(self) -> None:
        with suppress(*_LINK_ERRORS):
            self._channel.close()

    def abort(self) -> None:
        self._connection.close()


def _negotiate(transport: paramiko.Transport, timeout: float) -> None:
    done = Event()
    transport.start_client(done)
    if not done.wait(timeout):
        raise TimeoutError(f"no answer for {timeout:g} s")
    if not transport.is_active():
        raise transport.get_exception() or EOFError()


def _end_proxy(proxy: subprocess.Popen[bytes]) -> None:
    os.killpg(proxy.pid, signal.SIGKILL)
    proxy.wait()
