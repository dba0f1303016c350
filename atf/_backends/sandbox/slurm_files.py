"""The configuration and directories with which a sandbox's Slurm begins."""

from __future__ import annotations

import os
from pathlib import Path

from atf._backends.sandbox.mounts import View
from atf._backends.sandbox.users import SLURM_USER, TEST_USER, USERS
from atf._runtimes import Runtime

HOST_NAME = "sandbox"
LOG_DIR = Path("/var/log/slurm")
RUN_DIR = Path("/run/slurm")
SPOOL_DIR = Path("/var/spool/slurm")
STATE_DIR = SPOOL_DIR / "state"
#: ``tell VERB <HOSTLIST`` gives an order about resting nodes, and prints what went wrong.
TELL = Path("/run/atf/tell")
MUNGE_KEY = Path("/etc/munge/munge.key")

_JWT_KEY = "jwt_hs256.key"

# Existing tests take the cluster's name for the test user's, when they give that user rights.
# TaskPlugin=task/none is left out: it would make Slurm ignore any plugin that a test adds.
# With ReturnToService=2, a late answer to a ping would revive a node that a test has set DOWN.
_SLURM_CONF = f"""\
ClusterName={TEST_USER}
SlurmctldHost={HOST_NAME}
SlurmUser={SLURM_USER}
AuthType=auth/munge
AuthAltParameters=jwt_key={{config_dir}}/{_JWT_KEY}
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=1
MailProg=/bin/true
StateSaveLocation={STATE_DIR}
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
AuthAltParameters=jwt_key={{config_dir}}/{_JWT_KEY}
PidFile={RUN_DIR}/slurmdbd.pid
LogFile={LOG_DIR}/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser={SLURM_USER}
"""


def idle_cgroup_plugin(runtime: Runtime) -> str:
    """The ``CgroupPlugin`` with which slurmd runs without cgroups."""
    # Before 24.05 slurmd insists on a plugin. That for v1 touches nothing until it is used.
    return "disabled" if runtime.version >= (24, 5) else "cgroup/v1"


def jwt_key(runtime: Runtime) -> Path:
    return runtime.config_dir / _JWT_KEY


def install(view: View, runtime: Runtime) -> None:
    """Create what the daemons need, where this build looks for it."""
    slurm, config = USERS[SLURM_USER], runtime.config_dir
    for directory in (config, SPOOL_DIR, STATE_DIR):
        view.directory(directory, owner=slurm)
    install_surroundings(view, runtime, slurm, STATE_DIR)
    cgroups = f"CgroupPlugin={idle_cgroup_plugin(runtime)}\n"
    view.file(config / "slurm.conf", _SLURM_CONF.format(config_dir=config).encode(), owner=slurm)
    view.file(config / "cgroup.conf", cgroups.encode(), owner=slurm)
    slurmdbd_conf = _SLURMDBD_CONF.format(config_dir=config)
    view.file(config / "slurmdbd.conf", slurmdbd_conf.encode(), 0o600, slurm)


def install_surroundings(view: View, runtime: Runtime, slurm: int, state_dir: Path) -> None:
    """The keys and directories that any config gets. ``slurm`` is the id of its SlurmUser."""
    # The last two are for their sockets under auth/slurm.
    for directory in (LOG_DIR, *map(RUN_DIR.with_name, ("slurmctld", "slurmdbd"))):
        view.directory(directory, owner=slurm)
    view.directory(RUN_DIR, 0o777)  # Under auth/slurm, slurmd insists that it is root's.
    LOG_DIR.chmod(0o777)  # Whoever crashes there leaves a core file.
    key = os.urandom(32)
    for path in {jwt_key(runtime), state_dir / _JWT_KEY}:  # The second serves without jwt_key=.
        view.file(path, key, 0o600, slurm)
    view.file(runtime.config_dir / "slurm.key", os.urandom(128), 0o600, slurm)
    view.file(MUNGE_KEY, os.urandom(128), 0o400, USERS["munge"])
    view.directory(runtime.munge_socket.parent, owner=USERS["munge"])
