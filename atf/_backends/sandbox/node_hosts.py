"""Further hosts inside a sandbox: with their own /dev, and perhaps name, network and munged.

No process holds one up. It is a directory below ``ROOT``, and each command that is to run there,
its slurmd included, goes through ``enter.sh``, which makes fresh namespaces from that.
"""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from atf._backends.sandbox import linux, network
from atf._backends.sandbox.privileged import as_root
from atf._backends.sandbox.slurm_files import HOST_NAME
from atf._errors import Unavailable

if TYPE_CHECKING:
    from atf._backends.sandbox.host import InsideHost

ROOT = Path("/run/atf/hosts")

_ENTER = Path("/run/atf/enter")
#: The sandbox's own /dev, where the others can still reach it.
_SHARED_DEV = Path("/run/atf/dev")
#: Programs tell these by their type or their path. The rest are links, which can be renamed.
_MOUNTED = re.compile(r"null|zero|full|u?random|tty|fuse")


class NodeHosts:
    """The hosts that have been made, by name. They stay for the life of the sandbox."""

    def __init__(self, login: InsideHost) -> None:
        self._login = login
        self._hosts: dict[str, InsideHost] = {}
        #: Those of the hosts that have a network.
        self.addresses: dict[str, str] = {}
        #: Those on which a slurmd has been started.
        self.inhabited: set[str] = set()

    def __getitem__(self, name: str) -> InsideHost:
        """The sandbox's own host, if there is none of that name."""
        host = self._hosts.get(name, self._login)
        host.root_wrapper = self._login.root_wrapper
        return host

    def provide(self, names: Sequence[str]) -> None:
        """Give each its own /dev."""
        new = [name for name in names if name not in self._hosts]
        if new:
            as_root(self._login, partial(_create, new))
        for name in new:
            self._hosts[name] = copy.copy(self._login)
            self._hosts[name].name = name
            self.use_network(name, False)

    def connect(self, names: Sequence[str], private: Sequence[Path]) -> list[str]:
        """Give each an address, and empty ``private`` directories. Returns those that are new."""
        new = [name for name in names if name not in self.addresses]
        if len(self.addresses) + len(new) > network.MOST_HOSTS:
            raise Unavailable(f"A sandbox has at most {network.MOST_HOSTS} separate hosts.")
        if new:
            self.provide(new)
            fresh = {name: network.address(n) for n, name in enumerate(new, len(self.addresses))}
            as_root(self._login, partial(_connect, fresh, private, first=not self.addresses))
            self.addresses |= fresh
            self._publish({HOST_NAME: network.HOME_ADDRESS, **fresh})
        return new

    def admit(self, nodes: Mapping[str, str | None]) -> None:
        """Prepare for the slurmds of nodes, given their ``NodeAddr``."""
        for node in self._hosts.keys() & nodes:
            self.inhabited.add(node)
            self.use_network(node, nodes[node] == self.addresses.get(node, ""))

    def use_network(self, name: str, own: bool) -> None:
        """Say whether later commands get the host's own name and network, or the sandbox's."""
        self._hosts[name].entrance = [str(_ENTER), str(directory_of(name)), name if own else ""]

    def show_devices(self, paths: Sequence[str]) -> None:
        """Pass on what is new in the sandbox's /dev."""
        names = [Path(path).parts[2] for path in paths if path.startswith("/dev/")]
        if self._hosts and names:
            as_root(self._login, partial(_link_everywhere, names))

    def _publish(self, addresses: Mapping[str, str]) -> None:
        rows = map(str.split, self._login.read("/etc/hosts").decode().splitlines())
        kept = [[word for word in row if word not in addresses] for row in rows]
        lines = [f"{address} {name}" for name, address in addresses.items()]
        lines += [" ".join(row) for row in kept if len(row) > 1]
        self._login.write("/etc/hosts", "".join(f"{line}\n" for line in lines).encode())


def directory_of(name: str) -> Path:
    return ROOT / quote(name, safe="")


def _create(names: Sequence[str]) -> None:
    os.umask(0o022)
    if not _SHARED_DEV.exists():
        linux.share_mounts()  # Such as those of an upgrade, which running slurmds must see.
        _SHARED_DEV.mkdir()
        linux.bind("/dev", _SHARED_DEV)
        _ENTER.write_bytes(Path(__file__).with_name("enter.sh").read_bytes())
        _ENTER.chmod(0o755)
    for name in names:
        (dev := directory_of(name) / "dev").mkdir(parents=True)
        for entry in Path("/dev").iterdir():
            if entry.is_symlink():
                (dev / entry.name).symlink_to(os.readlink(entry))
            elif entry.is_dir() or _MOUNTED.fullmatch(entry.name):
                (os.mkdir if entry.is_dir() else os.mknod)(dev / entry.name)
                linux.bind(entry, dev / entry.name)
            else:
                (dev / entry.name).symlink_to(_SHARED_DEV / entry.name)


def _connect(addresses: Mapping[str, str], private: Sequence[Path], *, first: bool) -> None:
    os.umask(0o022)
    network.connect({directory_of(name) / "net": a for name, a in addresses.items()}, first=first)
    for directory in map(directory_of, addresses):
        (directory / "private").write_text("".join(f"{path}\n" for path in private))
        for path in private:
            (own := directory / path.relative_to("/")).mkdir(parents=True)
            os.chown(own, path.stat().st_uid, path.stat().st_gid)
            own.chmod(path.stat().st_mode)


def _link_everywhere(names: Sequence[str]) -> None:
    for link in (dev / name for dev in ROOT.glob("*/dev") for name in names):
        if not os.path.lexists(link):
            link.symlink_to(_SHARED_DEV / link.name)
