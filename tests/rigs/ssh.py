"""Hosts in network namespaces, each with Debian's sshd and sudo. Needs root.

    with SshRig(tmp_path) as rig:
        host = SshHost("node2", ssh_config=rig.ssh_config)

Each host is this machine's root file system under a private overlay, so nothing that it does
reaches the machine. Its first process ends with the process that made the rig, even by SIGKILL,
and takes the rest along. ``rigs.ssh_slurm`` adds a cluster.

The users are atf (passwordless sudo), guest (no sudo), slurm and munge. atf, guest and root can
log in with ``rig.key``. Hosts can run this interpreter and import this project, at the same paths.
"""

import ctypes
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from atf._clock import Clock
from atf._wait import wait_until

from .rights import require_root

USERS = {"atf": 61001, "guest": 61002, "slurm": 61003, "munge": 61004}
SSHD_LOG = "/var/log/sshd.log"

_SUBNET = "10.77.0"
_ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
# Not the project as a whole, which would cover the opened way to a virtual environment in it.
_PYTHON_TREES = (
    *map(Path, (sys.base_prefix, sys.prefix)),
    *(Path(__file__).parents[2] / name for name in ("atf", "tests", "testsuite")),
)

_MOUNT_ROOT = """
mount -t tmpfs tmpfs "$stage"; cd "$stage"; mkdir upper work root
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root; cd root
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
for d in dev run home; do mount -t tmpfs -o mode=755 tmpfs $d; done
for d in tmp var/tmp; do mount -t tmpfs tmpfs $d; done
cp -a /dev/{null,zero,full,random,urandom,tty} dev
mkdir -m 1777 dev/shm dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx /proc/self/fd dev
ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
bind() {
    mkdir -p ".$2"
    d=$2; while d=${d%/*}; [ -n "$d" ]; do chmod -f o+x ".$d" || :; done
    mount --bind -o "$3" "$1" ".$2"
}
"""

_SSHD_CONFIG = """\
HostKey /etc/ssh/host_key
AuthorizedKeysFile /etc/ssh/authorized_keys
PasswordAuthentication no
KbdInteractiveAuthentication no
UsePAM yes
Subsystem sftp internal-sftp
"""

# Dropping packets on their way in and out leaves both ends waiting, as a pulled cable does.
_BLACK_HOLE = """
table inet cut {
    chain in { type filter hook input priority 0; iifname eth0 %s drop; }
    chain out { type filter hook output priority 0; oifname eth0 %s drop; }
}
"""

# A ProxyCommand. Whichever direction ends first ends both.
_RELAY = """
import os, socket, sys, threading
try:
    link = socket.create_connection(sys.argv[1:])
except OSError as error:
    sys.exit(error.strerror)
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
def copy(source, target):
    try:
        while data := os.read(source, 1 << 16):
            os.write(target, data)
    finally:
        os._exit(0)
threading.Thread(target=copy, args=[0, link.fileno()]).start()
copy(link.fileno(), 1)
"""


def put(path, text, mode=0o644, owner="root"):
    """Shell text that writes a file, for ``SshRig.console``."""
    path = shlex.quote(str(path))
    command = f"install -D -m {mode:o} -o {owner} -g {owner} /dev/null {path}"
    return f"{command}; printf %s {shlex.quote(text)} >{path}\n"


class SshRig:
    """``behind`` maps a host to the jump host without which the client cannot reach it.

    ``binds`` maps a path on every host to a directory of this machine, and ``read_only`` does so
    for directories that the hosts must not change.
    """

    def __init__(
        self,
        directory,
        hosts=("login", "node1", "node2", "jump"),
        behind=None,
        binds=None,
        read_only=None,
    ):
        require_root("hosts in network namespaces")
        self.directory = Path(directory)
        #: By host name.
        self.addresses = {name: f"{_SUBNET}.{10 + index}" for index, name in enumerate(hosts)}
        if behind is None:
            behind = {"node2": "jump"} if {"node2", "jump"} <= set(hosts) else {}
        self.behind = behind
        #: Logs in to each host by its name, as atf. It works with or without ``client_prefix``.
        self.ssh_config = self.directory / "ssh_config"
        self.known_hosts = self.directory / "known_hosts"
        self.key = self.directory / "id_ed25519"
        trees = {tree: tree for tree in _PYTHON_TREES if tree != Path("/usr")}
        self._binds = [(*item, "ro") for item in {**trees, **(read_only or {})}.items()]
        self._binds += [(*item, "rw") for item in (binds or {}).items()]
        self._pids = {}
        self._exit = ExitStack()

    def __enter__(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            self._start()
        except BaseException:
            self._exit.close()
            raise
        return self

    def __exit__(self, *_):
        self._exit.close()

    @property
    def client_prefix(self):
        """Put this before a command to give it the client's place on the rig's network."""
        return ["nsenter", f"--net={self._client_network}"]

    @contextmanager
    def as_client(self):
        """Give this thread, and those that it starts, the client's place on the network."""
        setns = ctypes.CDLL(None).setns
        with open("/proc/thread-self/ns/net") as home, open(self._client_network) as client:
            assert setns(client.fileno(), 0) == 0
            try:
                yield
            finally:
                assert setns(home.fileno(), 0) == 0

    def console(self, host, script, *, user="root", input=None, check=True, timeout=60):
        """Run bash text on a host without SSH, and return its ``CompletedProcess``, as text."""
        become = [] if user == "root" else ["runuser", "-u", user, "--"]
        enter = ["nsenter", f"--target={self._pids[host]}", "--all", *become]
        return _run([*enter, "bash", "-ec" if check else "-c", script], input, check, timeout)

    def root(self, host):
        """The host's root directory, as this machine reaches it."""
        return Path(f"/proc/{self._pids[host]}/root")

    def cut(self, host, *, everything=False):
        """Silently drop the host's incoming SSH traffic, or all of its traffic."""
        ports = ("", "") if everything else ("tcp dport 22", "tcp sport 22")
        self.console(host, "nft -f -", input=_BLACK_HOLE % ports)

    def restore(self, host):
        """Undo ``cut``."""
        self.console(host, "nft flush ruleset")

    def drop(self, host):
        """End the SSH connections to the host, in a way that the client notices."""
        listing = "ss -Htnp state established sport = :22"
        pids = set(re.findall(r"pid=(\d+)", self.console(host, listing).stdout))
        self.console(host, f"kill -KILL {' '.join(pids)}", check=False)
        # By their ids, since a client may already have connected anew.
        self._await(host, f"! {listing} | grep -qE 'pid=({'|'.join(pids)}),'")

    def logins(self, host):
        """How many SSH connections the host has accepted so far."""
        return self.console(host, f"cat {SSHD_LOG}").stdout.count("Accepted publickey")

    def restart_sshd(self, host, settings=""):
        """Put these lines of sshd_config before the usual ones. Open connections stay."""
        self.console(
            host,
            put("/etc/ssh/sshd_config", f"{settings}\n{_SSHD_CONFIG}")
            + "[ ! -e /run/sshd.pid ] || kill $(cat /run/sshd.pid)",
        )
        self._await(host, "test ! -e /run/sshd.pid")  # sshd removes it after closing its port.
        self.console(host, f"mkdir -p /run/sshd; /usr/sbin/sshd -E {SSHD_LOG}")
        self._await(host, "test -s /run/sshd.pid")

    def on_each(self, hosts, action):
        """Call ``action(host)`` for the hosts side by side."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(action, hosts))

    @property
    def _client_network(self):
        return f"/proc/{self._pids[None]}/ns/net"

    def _await(self, host, test):
        wait_until(
            Clock(),
            lambda: self.console(host, test, check=False),
            lambda result: result.returncode == 0,
            wanted=f"`{test}` on {host}",
        )

    def _start(self):
        _generate_key(self.key)
        network = "ip link set lo up; ip link add hub up type bridge\n"
        network += f"ip address add {_SUBNET}.1/24 dev hub\n"
        for host in self.behind:
            network += f"ip route add unreachable {self.addresses[host]}\n"
        self._boot(None, ["--net"], network)
        self.on_each(self.addresses, self._start_host)
        self._write_client_files()

    def _boot(self, name, namespaces, script):
        """Run ``script`` as process 1, which then stays for as long as its stdin is open."""
        command = ["unshare", *namespaces, "--pid", "--fork", "bash", "-ec"]
        # /proc is still this machine's, and so gives the number by which we know the process.
        script = f"read -r pid _ </proc/self/stat\n{script}\necho $pid\n"
        script += "exec >/dev/null 2>&1; cat; exit"
        pipe = subprocess.PIPE
        first = subprocess.Popen(
            [*command, script],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            text=True,
            env=_ENVIRONMENT,
            start_new_session=True,
        )
        self._exit.enter_context(first)
        pid = first.stdout.readline()
        assert pid, f"Cannot start {name or 'the network'}: {first.stderr.read()}"
        self._pids[name] = int(pid)

    def _start_host(self, name):
        stage = self.directory / name
        stage.mkdir()
        script = f"umask 022; stage={shlex.quote(str(stage))}\n{_MOUNT_ROOT}"
        for target, source, access in self._binds:
            script += shlex.join(["bind", str(source), str(target), access]) + "\n"
        script += f"pivot_root . .; umount -l .; cd /; hostname {name}"
        self._boot(name, ["--net", "--mount", "--uts", "--ipc"], script)

        address = self.addresses[name]
        cable = f"to{address.rpartition('.')[2]} up master hub type veth peer eth0"
        _run(
            [
                *self.client_prefix,
                "ip",
                "link",
                "add",
                *cable.split(),
                "netns",
                str(self._pids[name]),
            ]
        )
        network = f"ip link set lo up; ip link set eth0 up; ip address add {address}/24 dev eth0\n"
        self.console(name, network + self._system_files(name))
        self.restart_sshd(name)

    def _system_files(self, name):
        host_key = _generate_key(self.directory / f"{name}.key")
        hosts = "".join(f"{address} {host}\n" for host, address in self.addresses.items())
        script = f"sed -i -E '/^({'|'.join(USERS)}):/d' /etc/passwd /etc/group /etc/shadow\n"
        for user, number in USERS.items():
            script += f"""
                echo {user}:x:{number}:{number}::/home/{user}:/bin/bash >>/etc/passwd
                echo {user}:x:{number}: >>/etc/group
                echo '{user}:*:::::::' >>/etc/shadow
                install -d -o {user} -g {user} /home/{user}
            """
        return (
            script
            + "echo atf:700000:65536 | tee /etc/subuid >/etc/subgid\n"
            + put("/etc/hosts", f"127.0.0.1 localhost\n{hosts}")
            + put("/etc/resolv.conf", "")
            + put("/etc/sudoers.d/atf", "atf ALL=(ALL:ALL) NOPASSWD: ALL\n", 0o440)
            + put("/etc/ssh/host_key", host_key.read_text(), 0o600)
            + put("/etc/ssh/authorized_keys", Path(f"{self.key}.pub").read_text())
            + put("/root/.bashrc", "")
        )

    def _write_client_files(self):
        relay = self.directory / "relay"
        relay.write_text(_RELAY)
        proxy = shlex.join([*self.client_prefix, sys.executable, "-IS", str(relay)])
        config, keys = "", ""
        for name, address in self.addresses.items():
            keys += f"{address} {(self.directory / f'{name}.key.pub').read_text()}"
            config += f"Host {name}\n    HostName {address}\n"
            if name in self.behind:
                config += f"    ProxyJump {self.behind[name]}\n"
        self.known_hosts.write_text(keys)
        self.ssh_config.write_text(
            f"{config}"
            f'Match exec "test ! /proc/self/ns/net -ef {self._client_network}"\n'
            f"    ProxyCommand {proxy} %h %p\n"
            "Host *\n"
            "    User atf\n"
            f'    IdentityFile "{self.key}"\n'
            "    IdentityAgent none\n"
            f'    UserKnownHostsFile "{self.known_hosts}"\n'
            "    GlobalKnownHostsFile /dev/null\n"
        )


def _generate_key(path):
    _run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(path)])
    return path


def _run(command, input=None, check=True, timeout=60):
    result = subprocess.run(
        command,
        input=input or "",
        capture_output=True,
        errors="surrogateescape",
        env=_ENVIRONMENT,
        timeout=timeout,
        check=False,
    )
    assert not (check and result.returncode), f"{shlex.join(command)}: {result.stderr}"
    return result
