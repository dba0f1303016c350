"""The sandbox as a backend: every daemon on one host, each slurmd with a port of its own."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atf._backends.base import SLURMCTLD, SLURMDBD, Backend, ClientRoute, Consent, Daemon, Exit
from atf._backends.sandbox import backup, outside_clock, slurm_files, twin_accounts, twins
from atf._backends.sandbox.builds import Builds
from atf._backends.sandbox.cgroups import Cgroups
from atf._backends.sandbox.clock import SandboxClock
from atf._backends.sandbox.database import Database
from atf._backends.sandbox.devices import slurmd_environment
from atf._backends.sandbox.host import InsideHost, OutsideHost
from atf._backends.sandbox.imports import Outside
from atf._backends.sandbox.machine import EXITS, SCRATCH, Machine
from atf._backends.sandbox.namespaces import Sandbox
from atf._backends.sandbox.node_hosts import NodeHosts
from atf._backends.sandbox.slurm_files import TELL
from atf._backends.sandbox.standby.plan import slurmd_command
from atf._backends.sandbox.standby.standby import Standby, host_name
from atf._backends.sandbox.users import TEST_USER, USERS
from atf._clock import Jumping
from atf._errors import EnvironmentFailure, Unavailable, UsageError
from atf._hosts.processes import live_processes

if TYPE_CHECKING:
    from atf._formats.config import ConfigFile
    from atf._hosts.base import Host, Result
    from atf._runtimes import Runtime

_LAUNCH_TIMEOUT = 60
_NODE_OPTION = re.compile(r"\0-N\0?([^\0]+)")
_PID_FILE = re.compile(r"slurmd\.(.+)\.pid")


class SandboxBackend(Backend):
    name = "sandbox"
    consent = Consent.DISPOSABLE
    throwaway = True
    elastic = True
    supplies_database = True
    at_hand = True
    log_dir = slurm_files.LOG_DIR
    own_users = USERS
    test_user = TEST_USER
    scratch_dir = SCRATCH
    login: InsideHost

    def __init__(
        self,
        machine: Machine,
        host: InsideHost,
        outside: Outside,
        on_close: Callable[[], None] = lambda: None,
    ) -> None:
        self.clock = host.clock
        self._runtime = machine.runtime
        self.token_key = str(slurm_files.jwt_key(machine.runtime))
        self.login = host
        self.config_dir = machine.runtime.config_dir
        self._outside = outside
        self._on_close = on_close
        self._munge_started = False
        self.builds = Builds(host, outside, machine.runtime)
        state_dir = Path(machine.twin.state_dir) if machine.twin else slurm_files.STATE_DIR
        self._database = Database(host, outside, state_dir)
        self._cgroups = Cgroups(host, self.builds)
        self._node_hosts = NodeHosts(host)
        self._backup = backup.Backup(host, self._node_hosts, machine.runtime.sbin_dir)
        self._standby = Standby(host, self.builds, self._slurmd_command)
        self.twin = machine.twin
        #: What the database has yet to get.
        self._accounts = self.twin and self.twin.accounts
        if self.twin:
            self._standby.enable(twins.MOST_STARTED)
            self.own_users = {**USERS, **{n: user.uid for n, user in self.twin.users.items()}}
        #: A slurmd that has ended can no longer say which node it was.
        self._nodes_by_pid: dict[int, str] = {}

    @classmethod
    def inside(cls, machine: Machine, outside: Outside) -> SandboxBackend:
        """The backend for a sandbox's worker."""
        return cls(machine, InsideHost(SandboxClock()), outside)

    @classmethod
    def launch(cls, machine: Machine) -> SandboxBackend:
        """Create a sandbox, and drive it from outside."""
        with ExitStack() as stack:
            temp_dir = Path(tempfile.mkdtemp(prefix="atf-"))
            # It is also called at exit, for a script that never closes its cluster.
            stack.callback(weakref.finalize(cls, _remove_if_empty, temp_dir, os.getpid()))
            machine = replace(machine, writable=[*machine.writable, temp_dir])
            link, worker = None, None
            if machine.can_jump:
                link, far_end = map(stack.enter_context, Pipe())
                worker = partial(outside_clock.serve, far_end)
            sandbox = Sandbox(machine, worker)
            stack.callback(sandbox.close)
            if link:
                far_end.close()
            clock = outside_clock.OutsideClock(Path(f"/proc/{sandbox.pid}/root"), link)
            host = OutsideHost(machine, sandbox.pid, clock, temp_dir)
            return cls(machine, host, lambda call: call(), stack.pop_all().close)

    @property
    def build(self) -> Runtime:  # type: ignore[override]
        return self.builds.current

    def close(self) -> None:
        self._on_close()

    def jumps(self) -> Jumping:
        if not self.clock.jumps:
            raise UsageError(
                "This sandbox's clock cannot be advanced. "
                "Mark the test with @pytest.mark.slurm(clock=True), or give open() clock=True."
            )
        return self.clock.jumps

    def client_route(self) -> ClientRoute:
        return self.login.client_route()

    def host_of(self, daemon: Daemon) -> Host:
        return self.login

    def node_host(self, node: str) -> Host:
        return self._node_hosts[node]

    def separate_devices(self, node: str) -> bool:
        self._node_hosts.provide([node])
        return node not in self._node_hosts.inhabited

    def make_hosts(self, nodes: Sequence[str]) -> Mapping[str, str]:
        for node in self._connect(nodes):
            self._node_hosts.use_network(node, False)  # Until its slurmd moves.
        return {node: self._node_hosts.addresses[node] for node in nodes}

    def make_backup_host(self) -> str:
        self._connect([backup.HOST_NAME], slurm_files.RUN_DIR)  # For its pid file.
        return backup.HOST_NAME

    def provide_hosts(self, config: ConfigFile) -> None:
        self._standby.follow(config)

    def start_on_demand(self, most_started: int) -> None:
        self._standby.enable(most_started)

    def power_switch(self, nodes: Sequence[str], config: ConfigFile) -> str | None:
        if any(self.node_host(node) is not self.login for node in nodes):
            return None
        if not self._standby.is_enabled:
            self._standby.enable(sys.maxsize)
        self._standby.follow(config)
        return str(TELL)

    def absent_nodes(self) -> Collection[str]:
        return self._standby.absent()

    def resting_nodes(self, nodes: Collection[str]) -> Sequence[str]:
        return self._standby.resting(nodes)

    def wake(self, nodes: Collection[str]) -> None:
        self._standby.wake(nodes)

    def seen_from_here(self, path: str) -> Path:
        return self.login.seen_from_here(path)

    def forget_accounts(self) -> None:
        self._accounts = self.twin and self.twin.accounts

    def follow_controller(self, config: ConfigFile) -> None:
        self._standby.follow(config)
        self._standby.register()
        if backup.HOST_NAME in self._node_hosts.addresses:
            self._backup.follow(config)

    def config_hosts(self) -> Sequence[Host]:
        return [self.login]

    def start(
        self, daemons: Sequence[Daemon], config: ConfigFile, arguments: Sequence[str] = ()
    ) -> Mapping[Daemon, Result]:
        self.start_munge()
        if SLURMDBD in daemons or SLURMCTLD in daemons:
            self._standby.prepare()
        if SLURMDBD in daemons and not self._database.was_started:
            self.start_database()
        if SLURMCTLD in daemons:
            # From 24.11, a primary waits 30 s for a backup that is starting or is in control.
            self._backup.stop()
            if self._accounts and self.pids([SLURMDBD])[SLURMDBD]:
                accounts, self._accounts = self._accounts, None
                twin_accounts.fill(self.login, self.builds, config, accounts)
        if any(daemon.program == "slurmd" for daemon in daemons):
            self.prepare_cgroups(config)
        fields = config.nodes() if (nodes := [d.node for d in daemons if d.node]) else {}
        self._prepare_nodes({node: fields.get(node, {}) for node in nodes}, config)
        processes = {}
        for daemon in daemons:
            if daemon.program not in self.build.programs:
                raise Unavailable(f"Slurm {self.build.version} has no {daemon.program}.")
            command = [str(self.build.sbin_dir / daemon.program)]
            if daemon.node:
                name = host_name(daemon.node, fields.get(daemon.node, {}))
                command = slurmd_command(self.builds.slurmd_of(daemon.node), daemon.node, name)
            is_slurmd = daemon.program == "slurmd"
            processes[daemon] = self._node_hosts[daemon.node].spawn(
                [*command, *arguments],
                user="root" if is_slurmd else config.get("SlurmUser", "root"),
                cwd=slurm_files.LOG_DIR,
                env=self._slurmd_environment(config) if is_slurmd else None,
            )
        return {daemon: process.wait(_LAUNCH_TIMEOUT) for daemon, process in processes.items()}

    def _slurmd_environment(self, config: ConfigFile) -> dict[str, str]:
        variables = slurmd_environment(self.login, self._outside, config)
        return variables | self._cgroups.slurmd_environment()

    def _slurmd_command(self, node: str, config: ConfigFile) -> list[str]:
        """For the standby, which is root already."""
        wrapper = [str(self.login.root_wrapper)] if self.login.root_wrapper else []
        settings = [f"{name}={text}" for name, text in self._slurmd_environment(config).items()]
        return [*wrapper, *(["env", *settings] if settings else ()), *self.builds.slurmd_of(node)]

    def start_munge(self) -> None:
        """Start munged, once. It returns when its socket is ready."""
        if not self._munge_started:
            self._start_munged(self.login)
            self._munge_started = True

    def _start_munged(self, host: Host) -> None:
        state = self._runtime.munge_socket.parent
        command = [
            str(self._runtime.munged),
            "--force",  # The host's directories have owners that munged does not trust.
            f"--key-file={slurm_files.MUNGE_KEY}",
            f"--socket={self._runtime.munge_socket}",
            *(f"--{kind}-file={state}/munged.{kind}" for kind in ("log", "pid", "seed")),
        ]
        result = host.run(command, user="munge", cwd="/")
        if not result.ok:
            raise EnvironmentFailure(f"munged did not start. {result}")

    def _connect(self, names: Sequence[str], *private: Path) -> list[str]:
        """Make hosts with their own network and munged. Returns those that are new."""
        new = self._node_hosts.connect(names, [self._runtime.munge_socket.parent, *private])
        for name in new:
            self._node_hosts.use_network(name, True)
            self._start_munged(self._node_hosts[name])
        return new

    def prepare_cgroups(self, config: ConfigFile) -> bool:
        return self._cgroups.prepare(config)

    def start_database(self) -> None:
        self._database.start()

    def outside(self, function: Callable[[], Any]) -> Any:
        return self._outside(function)

    def pids(self, daemons: Sequence[Daemon]) -> Mapping[Daemon, list[int]]:
        found: dict[Daemon, list[int]] = {daemon: [] for daemon in daemons}
        for daemon, pid in self._running({daemon.program for daemon in daemons}):
            if daemon in found:
                found[daemon].append(pid)
        return found

    def running_slurmds(self) -> Sequence[Daemon]:
        return [daemon for daemon, _ in self._running({"slurmd"})]

    def exits(self) -> Sequence[Exit]:
        exits = []
        for program, pid, status in map(str.split, self.login.read(EXITS).decode().splitlines()):
            node = self._node_of(int(pid)) if program == "slurmd" else ""
            exits.append(Exit(Daemon(program, node), int(pid), int(status)))
        return exits

    def stand_in_devices(self, paths: Sequence[str]) -> None:
        # Creating a device takes a privilege that no user namespace has, but mounting one does not.
        script = """set -e; for d; do
            [ ! -c "$d" ] || continue
            [ -e "$d" ] || { mkdir -p -- "${d%/*}/"; : >"$d"; }
            mount --bind /dev/null "$d"
        done"""
        self.login.run(["sh", "-c", script, "sh", *paths], user="root", cwd="/").check()
        self._node_hosts.show_devices(paths)

    def _running(self, programs: set[str]) -> Iterator[tuple[Daemon, int]]:
        table = live_processes(self.login.proc)
        for process in table.values():
            parent = table.get(process.parent)
            # A daemon's child is a script about to be run, or its successor before the handover.
            if process.name in programs and not (parent and parent.name == process.name):
                if process.name == "slurmctld" and self._backup.is_process(process.pid):
                    continue
                node = self._node_of(process.pid) if process.name == "slurmd" else ""
                yield Daemon(process.name, node), process.pid

    def _node_of(self, pid: int) -> str:
        if pid not in self._nodes_by_pid:
            with suppress(OSError):
                line = (self.login.proc / str(pid) / "cmdline").read_text(errors="replace")
                if option := _NODE_OPTION.search(line):
                    self._nodes_by_pid[pid] = option[1]
        if pid not in self._nodes_by_pid:
            self._nodes_by_pid |= self._read_pid_files()
        return self._nodes_by_pid.get(pid, "")

    def _read_pid_files(self) -> dict[int, str]:
        nodes = {}
        for file in self.login.seen_from_here(slurm_files.RUN_DIR).iterdir():
            if name := _PID_FILE.fullmatch(file.name):
                with suppress(OSError, ValueError):
                    nodes[int(file.read_text())] = name[1]
        return nodes

    def _prepare_nodes(self, nodes: Mapping[str, Mapping[str, str]], config: ConfigFile) -> None:
        """Give each node its port, its directories and, where Slurm looks one up, an address."""
        if not nodes:
            return
        self._standby.follow(config)
        self._standby.release(list(nodes))
        for key, mode in (("SlurmdSpoolDir", 0o755), ("TmpFS", 0o1777)):
            if "%n" in (template := config.get(key, "")):
                self.login.mkdir(*(template.replace("%n", node, 1) for node in nodes), mode=mode)
        self._node_hosts.admit({node: fields.get("nodeaddr") for node, fields in nodes.items()})
        hosts = self.login.read("/etc/hosts").decode()
        names = {_host_name(node, fields) for node, fields in nodes.items()}
        if unknown := sorted(names - set(hosts.split())):
            lines = "".join(f"127.0.0.1 {name}\n" for name in unknown)
            self.login.write(Path("/etc/hosts"), (hosts + lines).encode())


def _host_name(node: str, fields: Mapping[str, str]) -> str:
    return fields.get("nodeaddr") or fields.get("nodehostname") or node


def _remove_if_empty(folder: Path, owner: int) -> None:
    """What a script has left there is the script's."""
    if os.getpid() == owner:
        with suppress(OSError):
            folder.rmdir()
