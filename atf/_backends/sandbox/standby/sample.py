"""Taking the registration of a real slurmd, which runs for a moment in a network of its own."""

from __future__ import annotations

import os
import selectors
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from atf._backends.sandbox import linux, network
from atf._backends.sandbox.standby import wire
from atf._backends.sandbox.standby.plan import Plan
from atf._errors import DaemonError

_HOST_NAME = "atf-sample"
#: Seconds. slurmd waits 20 for a missing device.
_TIMEOUT = 60
_QUOTED_LINES = 5


@dataclass(frozen=True)
class Sample:
    node: str
    message: wire.Message

    def body_for(self, node: str, host_name: str) -> bytes:
        before, found, after = self.message.body.rpartition(wire.text(_HOST_NAME))
        host = wire.text(host_name) if found else b""
        return before + host + after.replace(wire.text(self.node), wire.text(node), 1)


def take(plan: Plan, node: str) -> Sample:
    """Call it in a thread that then ends, as it leaves that in other namespaces."""
    linux.unshare(linux.NEW_NETWORK | linux.NEW_HOST_NAME | linux.NEW_MOUNTS)
    linux.stop_propagating_mounts()
    linux.start_loopback(network.HOME_ADDRESS)
    socket.sethostname(_HOST_NAME)
    private = [os.path.dirname(plan.pid_file), plan.spool_dir.replace("%n", node, 1)]
    for directory in private:  # The node may be woken meanwhile.
        os.makedirs(directory, exist_ok=True)
        linux.mount("tmpfs", directory)
    command = list(plan.nodes[node].command)
    at = [os.path.basename(word) for word in command].index("slurmd")
    # With another name in the table of processes, nobody takes it for the node's slurmd.
    (alias := Path(private[0], _HOST_NAME)).symlink_to(command[at])
    command[at : at + 1] = ["bash", "-c", 'exec -a slurmd "$0" "$@"', str(alias)]
    with ExitStack() as stack:
        listeners = stack.enter_context(selectors.DefaultSelector())
        for port in plan.controller_ports:
            listener = stack.enter_context(socket.create_server(("", port)))
            listeners.register(listener, selectors.EVENT_READ, listener)
        said = stack.enter_context(tempfile.TemporaryFile())
        slurmd = stack.enter_context(subprocess.Popen([*command, "-D", "-N", node], stderr=said))
        stack.callback(slurmd.kill)
        for _ in range(_TIMEOUT * 10):
            for ready, _ in listeners.select(0.1):
                with ready.data.accept()[0] as connection, connection.makefile("rb") as stream:
                    message = wire.Message.parse(stream.read(int.from_bytes(stream.read(4), "big")))
                    if message.kind == wire.REGISTRATION:
                        slurmd.kill()
                        return Sample(node, message)
            if slurmd.poll() is not None:
                break
        said.seek(0)
        lines = said.read().decode(errors="replace").splitlines()[-_QUOTED_LINES:]
    raise DaemonError("\n  ".join([f"slurmd on {node} would not start:", *lines]))
