"""The containers, network and directory of a cluster that is made for one run."""

from __future__ import annotations

import os
import secrets
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from atf._backends.attached.fleet import Fleet, HostAddress, output_of
from atf._backends.attached.manifest import new_run_name
from atf._backends.containers import image
from atf._backends.containers.engine import Engine, owner_label
from atf._backends.containers.sweeping import DIRECTORY_SUFFIX, remove_directory
from atf._backends.devices import LINK_DEVICES
from atf._backends.sandbox.slurm_files import MUNGE_KEY
from atf._backends.settings.model import Owned
from atf._errors import EnvironmentFailure, Unavailable
from atf._hosts.base import Host
from atf._hosts.container import ContainerHost
from atf._hosts.side_by_side import side_by_side
from atf._runtimes import Runtime

CONTROLLER = "controller"
#: How many containers tests may add to those that atf.yaml asks for.
MOST_ADDED = 32

# bash reaps the orphans that daemons and jobs leave to process 1.
_FIRST_PROCESS = "trap exit TERM; while :; do sleep infinity & wait; done"
_START_MUNGE = r"""
set -e
key=$1 munged=$2 socket=$3
(umask 077; cat >"$key"); chown munge: "$key"
exec sudo -u munge "$munged" --force --key-file="$key" --socket="$socket" \
    --log-file="$socket.log" --pid-file="$socket.pid" --seed-file="$socket.seed"
"""
# Ours go first, since podman copies this machine's, which may have a node1 too. The file is a
# mount, and is in use, so it is neither replaced nor emptied.
_ADD_HOSTS = r"""
text=$(printf '%s\n' "$@"; cat /etc/hosts)
cat <<<"$text" 1<>/etc/hosts
"""


class Machines(Fleet):
    """A host's name is its host name. ``close`` removes all, however far creation got."""

    def __init__(self, engine: Engine, runtime: Runtime, settings: Owned) -> None:
        super().__init__(settings.environment)
        self._engine = engine
        self._runtime = runtime
        self._settings = settings
        self._prefix = f"atf-{secrets.token_hex(4)}"
        self._directory = Path(tempfile.gettempdir(), new_run_name() + DIRECTORY_SUFFIX).resolve()
        self._munge_key = os.urandom(128)
        self._image = ""
        #: By host name. Empty until the container has started.
        self._addresses: dict[str, str] = {}
        self._devices: list[str] = []
        #: This machine and every container see it, at the same path.
        self.shared_dir = self._directory / "shared"
        #: Where this machine has what the containers have as their config directory.
        self.config_dir = self._directory / "config"
        self.login = self.named(CONTROLLER)

    def prepare(self) -> None:
        """Create what the containers will need."""
        self._image = image.provide(self._engine, self._runtime, self._settings.programs)
        self._directory.mkdir(mode=0o700)  # Containers run hooks from it as root.
        for directory, mode in ((self.shared_dir, 0o1777), (self.config_dir, 0o755)):
            directory.mkdir()
            directory.chmod(mode)
        self._engine.run(
            "network", "create", "--internal", f"--label={owner_label()}", self._prefix
        )

    def provide(self, hostnames: Iterable[str]) -> None:
        """Start a container for each name that has none, and make all known to each other."""
        with self._lock:
            new = [name for name in dict.fromkeys(hostnames) if name not in self._addresses]
            if not new:
                return
            if len(self._addresses) + len(new) > (most := self._settings.nodes + MOST_ADDED) + 1:
                raise Unavailable(
                    f"Needs more than the {most} nodes that cluster {self._settings.name} can "
                    "grow to. Raise its `nodes` in atf.yaml."
                )
            earlier = list(map(self.named, self._addresses))
            later = list(map(self.named, new))
            self._addresses |= dict.fromkeys(new, "")
            side_by_side(self._launch, new)
            for found in self._engine.containers(list(map(self._container_name, new))):
                name = found.name.removeprefix(f"{self._prefix}-")
                self._addresses[name] = found.addresses[self._prefix]
            side_by_side(lambda host: self._introduce(host, new), earlier)
            side_by_side(self._boot, later)

    def add_devices(self, paths: Sequence[str]) -> None:
        """Give every container, present or future, these character devices."""
        with self._lock:
            self._devices += paths
            side_by_side(self._link_devices, map(self.named, self._addresses))

    def find(self, place: HostAddress) -> Host:
        self.provide([place.hostname])
        return self.named(place.hostname)

    def close(self) -> None:
        with ExitStack() as steps:  # Last in, first out, and a failure skips none.
            steps.callback(remove_directory, self._engine, self._directory)
            steps.callback(self._remove_network)
            steps.callback(self._engine.remove, list(map(self._container_name, self._addresses)))
            steps.callback(super().close)
        self._addresses.clear()

    def _create(self, name: str) -> Host:
        container = self._container_name(name)
        host = ContainerHost(self._engine.command, container, environment=self._environment)
        host.name = name
        return host

    def _container_name(self, hostname: str) -> str:
        return f"{self._prefix}-{hostname}"

    def _launch(self, hostname: str) -> None:
        options = [
            f"--hostname={hostname}",
            f"--network={self._prefix}",
            "--security-opt=label=disable",  # Or SELinux would keep it from the directories.
            "--cap-add=SYS_PTRACE",  # To see how a daemon of another user was launched.
            f"--volume={self.shared_dir}:{self.shared_dir}",
            f"--volume={self.config_dir}:{self._runtime.config_dir}",
            *self._settings.run_options,
        ]
        name = self._container_name(hostname)
        self._engine.launch(name, options, self._image, "bash", "-c", _FIRST_PROCESS)

    def _boot(self, host: Host) -> None:
        self._introduce(host, self._addresses)
        self._link_devices(host)
        arguments = map(str, [MUNGE_KEY, self._runtime.munged, self._runtime.munge_socket])
        command = ["bash", "-c", _START_MUNGE, "bash", *arguments]
        if not (result := host.run(command, user="root", input=self._munge_key)).ok:
            raise EnvironmentFailure(f"munged did not start in {host.name}. {result}")

    def _introduce(self, host: Host, hostnames: Iterable[str]) -> None:
        """Not every engine resolves names on an internal network."""
        lines = [f"{self._addresses[name]} {name}" for name in hostnames]
        output_of(host, _ADD_HOSTS, *lines, user="root")

    def _link_devices(self, host: Host) -> None:
        output_of(host, LINK_DEVICES, "/run/atf/devices", *self._devices, user="root")

    def _remove_network(self) -> None:
        if self._engine.inspect("network", [self._prefix]):
            self._engine.run("network", "rm", "--", self._prefix)
