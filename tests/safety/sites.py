"""A site over SSH that has a life of its own, and a picture of it to compare with later."""

import os
import tempfile
from contextlib import contextmanager

from rigs.ssh import put
from rigs.ssh_slurm import NODES, SlurmRig

from atf._backends.sandbox import database
from atf._clock import Clock
from atf._runtimes import tool
from atf._wait import polls

HOSTS = ("login", *NODES)

_SLURMDBD_CONF = """\
DbdHost=localhost
SlurmUser=slurm
PidFile=/run/slurm/slurmdbd.pid
LogFile=/var/log/slurm/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
"""
# slurmd has a zombie for as long as a slurmstepd is starting.
_ON_EACH_HOST = """
cd {config}; stat -c '%n %a %U:%G' $(ls -A); sha256sum *; ls -A /var/log/slurm
ps -C slurmctld,slurmd,slurmdbd -o comm=,state= | sed '/ Z$/d; s/ [RSD]$//' | sort -u
find /var/tmp /dev {shared} -maxdepth 1 -name '*atf-*' -o -lname '*atf-*'
"""
_OF_SLURM = """
scontrol show config | grep -E '^(KillWait|MinJobAge|Prolog|Epilog|SlurmdPort|HASH_VAL)'
sinfo -hN -o '%N %T %E' | sed -E 's/ (idle|mixed|allocated|planned)-? .*/ is in service/'
scontrol -o show reservations | grep -o 'ReservationName=[^ ]*'
squeue -h -o '%u %j %T'
sinfo -ahN -o '%N %P %w'
"""
_OF_ACCOUNTING = "sacctmgr -nP show assoc format=account,user\n"
_OF_ACCOUNTING += "sacctmgr -nP show qos format=name,priority"


@contextmanager
def open_directory():
    """One that every user may enter, which pytest's are not."""
    with tempfile.TemporaryDirectory(prefix="rig-") as directory:
        os.chmod(directory, 0o755)
        yield directory


@contextmanager
def running_site(**options):
    with open_directory() as directory, Site(directory, **options) as site:
        yield site


class Site(SlurmRig):
    """Each host has its own config. An administrator and another user have been here before."""

    def __init__(self, directory, *, accounting=False, slurm="24.11"):
        super().__init__(directory, config="copied", slurm=slurm)
        self._mariadb = tool("mariadb") if accounting else None
        if self._mariadb:
            self._binds.append((self._mariadb.prefix, self._mariadb.root, "ro"))

    def sh(self, script, host="login", **options):
        return self.console(host, script, **options).stdout.strip()

    def config_text(self, host="login", name="slurm.conf"):
        return self.console(host, f"cat {self.config_dir}/{name}").stdout

    def journals(self):
        return self.sh("ls /var/tmp/slurm-atf-*/*.journal", check=False).split()

    def reason(self, node):
        """Empty for a node in service, to which Slurm may leave its last reason."""
        return self.sh(f"sinfo -hn {node} -t down,drain -o %E")

    def jobs(self, user="atf"):
        return self.sh(f"squeue -hu {user} -o %i").split()

    def submit(self, options):
        """Another user's job."""
        return self.sh(f"sbatch --parsable -D /tmp {options}", user="guest")

    def picture(self):
        """Lines that describe all that a run may change, and must put back."""
        script = _ON_EACH_HOST.format(config=self.config_dir, shared=self.shared_dir)
        parts = {host: self.sh(script, host, check=False) for host in HOSTS}
        parts["slurm"] = self.sh(_OF_SLURM + _OF_ACCOUNTING * bool(self._mariadb), check=False)
        lines = [f"{part}: {line}" for part, text in parts.items() for line in text.splitlines()]
        return {" ".join(line.split()) for line in lines}

    def differences(self, before):
        """The lines in which the site still differs from a picture, once it has had time to."""
        for _ in polls(Clock(), 10):
            if not (found := self.picture() ^ before):
                break
        return found

    def _start(self):
        super()._start()
        self.sh("sbatch --hold -J strangers -D /tmp --wrap true", user="guest")
        # A job without a time limit would not start within a year of it.
        self.sh("scontrol create res=upkeep start=now+400days duration=5 user=root nodes=ALL")

    def _config_files(self):
        files = super()._config_files()
        files["slurm.conf"] += "DefMemPerCPU=100\n# Not tidy, and to stay so.   \r\n\nKillWait = 29"
        if self._mariadb:
            files["slurm.conf"] += "\nAccountingStorageType=accounting_storage/slurmdbd"
        return files | {"notes.conf": "# An administrator's.\n"}

    def _install(self, host, munge_key):
        super()._install(host, munge_key)
        self.sh(f"cd {self.config_dir}; chown guest:slurm notes.conf; chmod 640 notes.conf", host)
        if self._mariadb and host == "login":
            self._start_accounting()

    def _start_accounting(self):
        tables = [self._mariadb.root / "share/mysql" / name for name in database._TABLE_SCRIPTS]
        sql = [database._BEFORE_TABLES, *(t.read_text() for t in tables), database._AFTER_TABLES]
        server = " ".join([*database._server_command(self._mariadb), "--user=root"])
        self.sh(f"mkdir -p {database.DATA_DIR}; {server} --bootstrap", input="\n".join(sql))
        self.sh(f"setsid -f {server} --socket=/run/mysql.sock </dev/null >/dev/null 2>&1")
        self._await("login", "test -S /run/mysql.sock")
        self.sh(put(self.config_dir / "slurmdbd.conf", _SLURMDBD_CONF, 0o600, "slurm") + "slurmdbd")
        self._await("login", "ss -Htl sport = :6819 | grep -q .")
