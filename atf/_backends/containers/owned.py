"""A cluster that is made for one run: a container for the controller, and one for each node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from atf._backends.attached.backend import AttachedBackend
from atf._backends.base import SLURMCTLD, Consent, Daemon, IsOver, Sharing
from atf._backends.containers.engine import Engine
from atf._backends.containers.machines import CONTROLLER, Machines
from atf._backends.containers.sweeping import sweep_engine
from atf._backends.sandbox.slurm_files import LOG_DIR, RUN_DIR, SPOOL_DIR
from atf._backends.sandbox.users import SLURM_USER, TEST_USER
from atf._backends.settings.model import Attached, Owned
from atf._clock import Clock
from atf._errors import EnvironmentFailure, WaitError
from atf._formats import hostlist
from atf._formats.config import ConfigFile
from atf._hosts.base import Host, Result
from atf._hosts.side_by_side import side_by_side
from atf._runtimes import Runtime
from atf._wait import wait_until

_SLURM_CONF = f"""\
ClusterName=containers
SlurmctldHost={CONTROLLER}
SlurmUser={SLURM_USER}
AuthType=auth/munge
MpiDefault=none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
DefMemPerCPU=100
GresTypes=gpu
ReturnToService=2
SlurmdParameters=config_overrides
StateSaveLocation={SPOOL_DIR}/state
SlurmctldLogFile={LOG_DIR}/slurmctld.log
SlurmctldPidFile={RUN_DIR}/slurmctld.pid
SlurmdLogFile={LOG_DIR}/slurmd.%n.log
SlurmdPidFile={RUN_DIR}/slurmd.%n.pid
SlurmdSpoolDir={SPOOL_DIR}/slurmd.%n
"""


class OwnedContainers(AttachedBackend):
    """Once its daemons run, it is driven like any other cluster."""

    throwaway = True
    elastic = True
    nodes_apart = True

    def __init__(self, settings: Owned, runtime: Runtime) -> None:
        self._engine = Engine(settings.engine)
        sweep_engine(self._engine)
        self._machines = machines = Machines(self._engine, runtime, settings)
        try:
            _create(machines, runtime, settings)
        except BaseException:
            machines.close()
            raise
        attached = Attached(
            settings.name,
            "container",
            Consent.DISPOSABLE,
            test_user=TEST_USER,
            config_layout="shared",
        )
        super().__init__(attached, machines)
        self.build = runtime
        self.clock = Clock()
        self._sharing = Sharing(machines.shared_dir, seen_here=True)

    def start(
        self, daemons: Sequence[Daemon], config: ConfigFile, arguments: Sequence[str] = ()
    ) -> Mapping[Daemon, Result]:
        self.provide_hosts(config)
        self._site.forget_nodes()
        return super().start(daemons, config, arguments)

    def provide_hosts(self, config: ConfigFile) -> None:
        hosts = [fields.get("nodehostname", name) for name, fields in config.nodes().items()]
        self._machines.provide(name for name in hosts if name != "localhost")

    def stand_in_devices(self, paths: Sequence[str]) -> None:
        self._machines.add_devices(paths)

    def sweep(self, dry_run: bool = False, is_over: IsOver | None = None) -> list[str]:
        return sweep_engine(self._engine, dry_run)

    def close(self) -> None:
        self._machines.close()


def _create(machines: Machines, runtime: Runtime, settings: Owned) -> None:
    nodes = [f"node{number + 1}" for number in range(settings.nodes)]
    gpus = [f"/dev/gpu{number}" for number in range(settings.gpus)]
    machines.prepare()
    for name, text in _config_files(runtime, hostlist.compress(nodes), settings.cpus, gpus).items():
        (machines.config_dir / name).write_text(text)
        (machines.config_dir / name).chmod(0o644)
    machines.add_devices(gpus)
    machines.provide([CONTROLLER, *nodes])

    def start(daemon: Daemon) -> None:
        host = machines.named(daemon.node or CONTROLLER)
        command = [str(runtime.sbin_dir / daemon.program), *["-N", daemon.node] * bool(daemon.node)]
        if not (result := host.run(command, user="root", cwd=LOG_DIR)).ok:
            raise EnvironmentFailure(f"{daemon} did not start in its container. {result}")

    start(SLURMCTLD)
    # A slurmd that finds no controller waits for seconds before it tries again.
    _await(machines.login, f"echo >/dev/tcp/{CONTROLLER}/6817 && echo up", ["up"])
    side_by_side(start, [Daemon("slurmd", node) for node in nodes])
    _await(machines.login, "sinfo -hN -o %T", ["idle"] * len(nodes))


def _config_files(runtime: Runtime, nodes: str, cpus: int, gpus: Sequence[str]) -> dict[str, str]:
    gres = f" Gres=gpu:{len(gpus)}" if gpus else ""
    node = f"NodeName={nodes} CPUs={cpus} RealMemory={1024 * cpus}{gres}\n"
    # Before 24.05 slurmd insists on a plugin. That for v1 touches nothing until it is used.
    cgroups = "disabled" if runtime.version >= (24, 5) else "cgroup/v1"
    return {
        "slurm.conf": f"{_SLURM_CONF}{node}PartitionName=primary Nodes=ALL Default=YES\n",
        "gres.conf": f"NodeName={nodes} Name=gpu File={hostlist.fold(gpus)}\n" if gpus else "",
        "cgroup.conf": f"CgroupPlugin={cgroups}\n",
    }


def _await(login: Host, command: str, words: list[str]) -> None:
    try:
        wait_until(
            Clock(),
            lambda: login.run(command, user="root").stdout.split() == words,
            wanted=f"`{command}` to print {words[0]}",
            context=lambda: login.run(f"tail -n 20 {LOG_DIR}/*", user="root").stdout,
        )
    except WaitError as error:
        raise EnvironmentFailure(f"Slurm did not come up in its containers. {error}") from None
