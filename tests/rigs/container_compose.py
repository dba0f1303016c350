"""A Compose project in podman, laid out like the usual containerized Slurm. Needs root.

Each container's first process is its daemon. The workers are dynamic nodes, c1 and c2, which
take their names in the entry point. All share /etc/slurm, /data and one log directory, and also
``shared_dir``, which this machine has at the same path. One more container has no Slurm.
"""

from rigs.containers import ContainerRig

from atf._backends.containers import image
from atf._clock import Clock
from atf._hosts.side_by_side import side_by_side
from atf._runtimes import resolve
from atf._wait import wait_until

_SLURM_CONF = """\
ClusterName=compose
SlurmctldHost=slurmctld
SlurmUser=slurm
MpiDefault=none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
DefMemPerCPU=100
GresTypes=gpu
MaxNodeCount=8
StateSaveLocation=/var/spool/slurm/state
SlurmdSpoolDir=/var/spool/slurm/slurmd
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
PartitionName=normal Nodes=ALL Default=YES
"""

_ENTRY_POINT = """\
#!/bin/bash
set -e
[ "$1" != database ] || exec sleep infinity
sudo -u munge munged --force
if [ "$1" = slurmctld ]; then
    exec setpriv --reuid=slurm --regid=slurm --init-groups slurmctld -i -Dv
fi
hostname "$1"
ln -s /dev/null /dev/gpu0; ln -s /dev/zero /dev/gpu1
until (: >/dev/tcp/slurmctld/6817) 2>/dev/null; do sleep 0.1; done
exec slurmd -Z -Dv --conf 'CPUs=4 RealMemory=1000 Gres=gpu:2'
"""


class ComposeRig(ContainerRig):
    def __init__(self, directory, slurm="24.11"):
        super().__init__(directory)
        self.runtime = resolve(slurm)
        self.project = self.name
        self.shared_dir = self.directory / "shared"
        #: By what runs in them.
        self.containers = {
            "slurmctld": f"{self.project}-slurmctld-1",
            "c1": f"{self.project}-worker-1",
            "c2": f"{self.project}-worker-2",
            "database": f"{self.project}-database-1",
        }

    def console(self, role, script):
        """What bash text prints in a container."""
        return self.engine.run("exec", self.containers[role], "bash", "-ec", script)

    def is_on(self, role):
        return self.engine.containers([self.containers[role]])[0].is_on

    def wait_until_idle(self):
        wait_until(
            Clock(),
            lambda: self.console("slurmctld", "sinfo -hN -o %T || :").split(),
            lambda states: states == ["idle", "idle"],
            wanted="the workers to be idle",
        )

    def _start(self):
        name = image.provide(self.engine, self.runtime, ())
        volumes = self._make_volumes()
        stem = self._make_network().rpartition(".")[0]
        self._exit.callback(self.engine.remove, list(self.containers.values()))
        addresses = {role: f"{stem}.{250 - n}" for n, role in enumerate(self.containers)}

        def launch(role):
            service = self.containers[role].split("-")[2]
            options = [
                f"--label=com.docker.compose.project={self.project}",
                f"--label=com.docker.compose.service={service}",
                f"--network={self.project}",
                f"--ip={addresses[role]}",
                f"--add-host=slurmctld:{addresses['slurmctld']}",
                "--entrypoint=/etc/slurm/entry-point",
                "--hostname=slurmctld" if role == "slurmctld" else "--cap-add=SYS_ADMIN",
                *volumes,
            ]
            self.engine.launch(self.containers[role], options, name, role)

        side_by_side(launch, self.containers)
        self.wait_until_idle()

    def _make_volumes(self):
        places = {"etc": self.runtime.config_dir, "munge": "/etc/munge", "log": "/var/log/slurm"}
        places |= {"data": "/data", "shared": self.shared_dir}
        for name in places:
            (self.directory / name).mkdir(parents=True)
            (self.directory / name).chmod(0o755 if name in ("etc", "munge") else 0o1777)
        for name, text in {
            "etc/slurm.conf": _SLURM_CONF,
            "etc/gres.conf": "Name=gpu File=/dev/gpu[0-1]\n",
            "etc/cgroup.conf": "CgroupPlugin=disabled\n",
            "etc/entry-point": _ENTRY_POINT,
        }.items():
            (self.directory / name).write_text(text)
        (self.directory / "etc/entry-point").chmod(0o755)
        self._make_munge_key()
        return [f"--volume={self.directory / name}:{place}" for name, place in places.items()]
