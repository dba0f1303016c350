"""A running Slurm cluster on the hosts of an ``SshRig``, set up as a site might have it.

``login`` runs slurmctld. ``node1`` and ``node2`` run slurmd, each with four CPUs and two stand-in
GPUs. The client reaches ``node2`` only through ``jump``. Slurm's commands are on every PATH, and
its daemons were started directly, without an init system.
"""

import os
import secrets
from pathlib import Path

from rigs.rights import require_root
from rigs.ssh import USERS, SshRig, put

from atf._backends.sandbox.slurm_files import idle_cgroup_plugin
from atf._clock import Clock
from atf._runtimes import resolve
from atf._wait import wait_until

NODES = ("node1", "node2")

_SLURM_CONF = """\
ClusterName=rig
SlurmctldHost=login
SlurmUser=slurm
AuthType=auth/munge
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
MailProg=/bin/true
GresTypes=gpu
StateSaveLocation=/var/spool/slurm/state
SlurmdSpoolDir=/var/spool/slurm/slurmd
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
NodeName=node[1-2] CPUs=4 RealMemory=1000 Gres=gpu:2
PartitionName=batch Nodes=ALL Default=YES
"""


class SlurmRig(SshRig):
    """``config`` is ``shared`` (one directory), ``copied`` (one on each host) or ``configless``.

    ``shared_dir`` is ``all`` for a directory that the hosts and this machine have at the same
    path, ``hosts`` for one that only the hosts share, or ``None``.
    """

    def __init__(self, directory, *, config="shared", shared_dir="all", slurm="24.11"):
        assert config in ("shared", "copied", "configless")
        require_root("hosts in network namespaces")  # Before Slurm is fetched in vain.
        directory = Path(directory)
        self.config = config
        self.runtime = resolve(slurm)
        self.config_dir = self.runtime.config_dir
        #: As the hosts see it.
        self.shared_dir = {"all": directory / "shared", "hosts": Path("/shared"), None: None}[
            shared_dir
        ]
        binds = {}
        if self.shared_dir:
            binds[self.shared_dir] = _directory(directory / "shared", 0o1777)
        if config == "shared":
            binds[self.config_dir] = _directory(directory / "config", 0o755)
        trees = {tree.prefix: tree.root for tree in (self.runtime, *self.runtime.tools)}
        super().__init__(directory, binds=binds, read_only=trees)

    def start_daemon(self, host):
        """Start the host's slurmctld or slurmd in the way that the rig first did."""
        if host == "login":
            self.console(host, "slurmctld")
        else:
            server = " --conf-server login" if self.config == "configless" else ""
            self.console(host, f"slurmd{server}")

    def wait_until_idle(self):
        wait_until(
            Clock(),
            lambda: self.console("login", "sinfo -hN -o %T", check=False).stdout,
            lambda states: states.split() == ["idle"] * len(NODES),
            wanted="the rig's nodes to be idle",
        )

    def _start(self):
        super()._start()
        munge_key = secrets.token_hex(64)
        self.on_each(["login", *NODES], lambda host: self._install(host, munge_key))
        self.start_daemon("login")
        # A slurmd that finds no controller waits for seconds before it tries again.
        self._await("login", "ss -Htl sport = :6817 | grep -q .")
        self.on_each(NODES, self.start_daemon)
        self.wait_until_idle()

    def _install(self, host, munge_key):
        runtime = self.runtime
        script = "".join(
            f"mkdir -p {link.parent}; rm -rf {link}; ln -s {target} {link}\n"
            for link, target in runtime.links.items()
        )
        script += f"""
            ln -sf {runtime.bin_dir}/* /usr/local/bin; ln -sf {runtime.sbin_dir}/* /usr/local/sbin
            install -d -o slurm -g slurm /run/slurm /var/log/slurm /var/spool/slurm/state
            install -d -o munge -g munge {runtime.munge_socket.parent} /var/{{lib,log}}/munge
            mknod -m 666 /dev/nvidia0 c 1 3; mknod -m 666 /dev/nvidia1 c 1 5
        """
        script += put("/etc/munge/munge.key", munge_key, 0o400, "munge")
        if host == "login" or self.config == "copied":
            for name, text in self._config_files().items():
                script += put(self.config_dir / name, text)
        munge = USERS["munge"]
        script += f"setpriv --reuid {munge} --regid {munge} --clear-groups {runtime.munged} --force"
        self.console(host, script)

    def _config_files(self):
        configless = "SlurmctldParameters=enable_configless\n" * (self.config == "configless")
        return {
            "slurm.conf": _SLURM_CONF + configless,
            "gres.conf": "Name=gpu File=/dev/nvidia[0-1]\n",
            "cgroup.conf": f"CgroupPlugin={idle_cgroup_plugin(self.runtime)}\n",
        }


def _directory(path, mode):
    path.mkdir(parents=True)
    os.chmod(path, mode)
    return path
