"""A container in which systemd runs slurmctld and slurmd, with units like Slurm's own. Needs root.

As at many sites, the units have been given ``Restart=on-failure``.
"""

from rigs.containers import ContainerRig

from atf._backends.containers import image
from atf._clock import Clock
from atf._runtimes import resolve
from atf._wait import wait_until

NODE = "box"

_SLURM_CONF = f"""\
ClusterName=units
SlurmctldHost={NODE}
SlurmUser=slurm
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
ReturnToService=1
StateSaveLocation=/var/spool/slurm/state
SlurmdSpoolDir=/var/spool/slurm/slurmd
SlurmctldPidFile=/run/slurmctld/slurmctld.pid
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
NodeName={NODE} CPUs=4
PartitionName=normal Nodes=ALL Default=YES
"""

_UNITS = {
    "default.target": "Wants=munge.service slurmctld.service slurmd.service",
    "munge.service": """
        [Service]
        Type=forking
        User=munge
        ExecStart=/usr/local/bin/munged --force
    """,
    "slurmctld.service": """
        After=munge.service
        [Service]
        Type=notify
        User=slurm
        RuntimeDirectory=slurmctld
        ExecStart=/usr/local/bin/slurmctld --systemd
        Restart=on-failure
    """,
    "slurmd.service": """
        After=slurmctld.service
        [Service]
        Type=notify
        ExecStart=/usr/local/bin/slurmd --systemd
        KillMode=process
        Restart=on-failure
    """,
}


class SystemdRig(ContainerRig):
    def _start(self):
        runtime = resolve("24.11")
        name = image.provide(self.engine, runtime, ["/lib/systemd/systemd", "systemctl"])
        files = {f"units/{n}": f"[Unit]\nDefaultDependencies=no\n{t}\n" for n, t in _UNITS.items()}
        files |= {"etc/slurm.conf": _SLURM_CONF, "etc/cgroup.conf": "CgroupPlugin=disabled\n"}
        for path, text in files.items():
            (self.directory / path).parent.mkdir(exist_ok=True)
            (self.directory / path).write_text(text)
        self._make_munge_key()
        places = {"units": "/etc/systemd/system", "etc": runtime.config_dir, "munge": "/etc/munge"}
        options = ["--systemd=always", f"--network={self.name}", f"--hostname={NODE}"]
        options += [f"--volume={self.directory / own}:{place}" for own, place in places.items()]
        self._make_network()
        self._exit.callback(self.engine.remove, [self.name])
        self.engine.launch(self.name, options, name, "systemd")
        wait_until(
            Clock(),
            lambda: self.engine.attempt("exec", self.name, "sinfo", "-h", "-o%T"),
            lambda result: result.stdout == "idle\n",
            wanted="the node to be idle",
        )
