"""Filling a twin's database, which its controller needs from its first moment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from atf._errors import DaemonError
from atf._formats.config import ConfigDraft
from atf._site import loading

if TYPE_CHECKING:
    from atf._backends.sandbox.builds import Builds
    from atf._formats.accounting_dump import Dump
    from atf._formats.config import ConfigFile
    from atf._hosts.base import Host, Result

_SHARED_KEYS = (
    *("ClusterName", "SlurmUser", "AuthType", "CredType", "AccountingStorageType"),
    *("AccountingStorageHost", "AccountingStoragePort"),
)
#: Seconds. sacctmgr takes some milliseconds for each association.
_TIMEOUT = 1800

# Only a controller can register the cluster and its TRES, and the site's dies without its QOS. So
# one with next to no config does.
_REGISTER = """
set -e; directory=$(mktemp -d); trap 'rm -rf "$directory"' EXIT; cd "$directory"
{ cat; echo "StateSaveLocation=$PWD"; echo "SlurmctldPidFile=$PWD/pid"; } >slurm.conf
ln -s "$2/slurm.key" .; mkfifo log
SLURM_CONF=$PWD/slurm.conf "$1" -D 2>log &
exec 3<log
sed -u '/Running as primary/q' <&3 >said
kill -KILL $! 2>/dev/null || { cat said >&2; exit 1; }
"""


def fill(host: Host, builds: Builds, config: ConfigFile, dump: Dump) -> None:
    def sacctmgr(arguments: Sequence[str], text: str) -> Result:
        command = [str(builds.own.bin_dir / "sacctmgr"), "--immediate", *arguments]
        data = text.encode(errors="surrogateescape")
        return host.run(command, user="root", cwd="/", input=data, timeout=_TIMEOUT)

    tres = dict.fromkeys(
        filter(None, [*config.get("AccountingStorageTRES", "").split(","), *dump.tres()])
    )
    lines = [f"{key}={config.get(key)}" for key in _SHARED_KEYS if config.get(key)]
    lines += [f"AccountingStorageTRES={','.join(tres)}"] if tres else []
    lines += ["SlurmctldHost=localhost", "SlurmctldPort=6699", "SelectType=select/cons_tres"]
    lines += ["ProctrackType=proctrack/linuxproc", "MailProg=/bin/true"]
    lines += ["NodeName=none NodeAddr=127.0.0.1", "PartitionName=none Nodes=none", ""]
    paths = [str(builds.own.sbin_dir / "slurmctld"), str(builds.own.config_dir)]
    log = ConfigDraft(f"{builds.own.config_dir}/slurmdbd.conf", host.read).get("LogFile", "")
    logged = host.stat(log) if log else None
    result = host.run(
        ["bash", "-c", _REGISTER, "register", *paths],
        user=config.get("SlurmUser", "root"),
        cwd="/",
        input="\n".join(lines).encode(),
    )
    if not result.ok:
        raise DaemonError(f"slurmctld could not register the cluster.\n{result.stderr.strip()}")
    loading.load(dump, config.get("ClusterName", "").lower(), sacctmgr)
    if logged:  # What slurmdbd says of our doings is not about the site.
        host.run(["truncate", f"--size={logged.size}", "--", log], user="root", cwd="/")
