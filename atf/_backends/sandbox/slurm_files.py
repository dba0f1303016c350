"""The configuration and directories with which a sandbox's Slurm begins."""

from __future__ import annotations

import os
from pathlib import Path

from atf._backends.runtimes import Runtime
from atf._backends.sandbox.mounts import View
from atf._backends.sandbox.users import SLURM_USER, USERS

HOST_NAME = "sandbox"
LOG_DIR = Path("/var/log/slurm")
RUN_DIR = Path("/run/slurm")
SPOOL_DIR = Path("/var/spool/slurm")
MUNGE_KEY = Path("/etc/munge/munge.key")

_SLURM_CONF = f"""\
ClusterName=sandbox
SlurmctldHost={HOST_NAME}
SlurmUser={SLURM_USER}
AuthType=auth/munge
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
MailProg=/bin/true
StateSaveLocation={SPOOL_DIR}/state
SlurmdSpoolDir={SPOOL_DIR}/slurmd.%n
TmpFS={SPOOL_DIR}/tmp.%n
SlurmctldPidFile={RUN_DIR}/slurmctld.pid
SlurmdPidFile={RUN_DIR}/slurmd.%n.pid
SlurmctldLogFile={LOG_DIR}/slurmctld.log
SlurmdLogFile={LOG_DIR}/slurmd.%n.log
NodeName=node0 NodeHostname=localhost Port=6820
PartitionName=primary Nodes=ALL Default=YES
"""

_SLURMDBD_CONF = f"""\
DbdHost=localhost
SlurmUser={SLURM_USER}
AuthType=auth/munge
PidFile={RUN_DIR}/slurmdbd.pid
LogFile={LOG_DIR}/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser={SLURM_USER}
"""


def install(view: View, runtime: Runtime) -> None:
    """Create what the daemons need, where this build looks for it."""
    slurm, munge = USERS[SLURM_USER], USERS["munge"]
    config = runtime.config_dir
    for directory in (config, LOG_DIR, RUN_DIR, SPOOL_DIR, SPOOL_DIR / "state"):
        view.directory(directory, owner=slurm)
    # Before 24.05 slurmd insists on a plugin. That for v1 touches nothing until it is used.
    cgroups = f"CgroupPlugin={'disabled' if runtime.version >= (24, 5) else 'cgroup/v1'}\n"
    view.file(config / "slurm.conf", _SLURM_CONF.encode(), owner=slurm)
    view.file(config / "cgroup.conf", cgroups.encode(), owner=slurm)
    view.file(config / "slurmdbd.conf", _SLURMDBD_CONF.encode(), 0o600, slurm)

    view.file(MUNGE_KEY, os.urandom(128), 0o400, munge)
    view.directory(runtime.munge_socket.parent, owner=munge)
