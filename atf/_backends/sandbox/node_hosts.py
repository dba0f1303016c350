"""Parts of a machine for one node alone: its own /dev, and perhaps a host name and a network.

No process holds them up. They are files below ``ROOT``, and each command that is to run on the
node, its slurmd included, goes through a script that makes fresh namespaces from those.
"""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from atf._backends.sandbox import linux
from atf._backends.sandbox.privileged import as_root

if TYPE_CHECKING:
    from atf._backends.sandbox.host import InsideHost

ROOT = Path("/run/atf/hosts")
#: The sandbox's own /dev, where a node can still reach it.
_SHARED_DEV = Path("/run/atf/dev")
#: Programs tell these by their type or their path. The rest are links, which can be renamed.
_MOUNTED = re.compile(r"null|zero|full|u?random|tty|fuse")

_ENTER = """\
#!/bin/sh
# Runs a command on the node whose directory this is in.
here=${0%/*}
set -- sh -c 'mount -n --rbind "$0/dev" /dev && exec "$@"' "$here" "$@"
exec unshare --mount --propagation slave "$@"
"""


class NodeHosts:
    """The nodes that have been set apart. They stay so for the life of the sandbox."""

    def __init__(self, login: InsideHost) -> None:
        self._login = login
        self._hosts: dict[str, InsideHost] = {}

    def __getitem__(self, node: str) -> InsideHost:
        host = self._hosts.get(node, self._login)
        host.root_wrapper = self._login.root_wrapper
        return host

    def provide(self, nodes: Sequence[str]) -> bool:
        """Give each node its own /dev. Returns whether any lacked one."""
        new = [node for node in nodes if node not in self._hosts]
        if new:
            as_root(self._login, partial(_create, [directory_of(node) for node in new]))
        for node in new:
            self._hosts[node] = host = copy.copy(self._login)
            host.name, host.entrance = node, directory_of(node) / "enter"
        return bool(new)

    def show_devices(self, paths: Sequence[str]) -> None:
        """Pass on to the nodes what is new in the sandbox's /dev."""
        names = [Path(path).name for path in paths if Path(path).parent == Path("/dev")]
        if self._hosts and names:
            as_root(self._login, partial(_link_everywhere, names))


def directory_of(name: str) -> Path:
    return ROOT / quote(name, safe="")


def _create(directories: Sequence[Path]) -> None:
    os.umask(0o022)
    if not _SHARED_DEV.exists():
        linux.share_mounts()  # Such as those of an upgrade, which running slurmds must see.
        _SHARED_DEV.mkdir()
        linux.bind("/dev", _SHARED_DEV)
    for directory in directories:
        (dev := directory / "dev").mkdir(parents=True)
        for entry in Path("/dev").iterdir():
            if entry.is_symlink():
                (dev / entry.name).symlink_to(os.readlink(entry))
            elif entry.is_dir() or _MOUNTED.fullmatch(entry.name):
                (os.mkdir if entry.is_dir() else os.mknod)(dev / entry.name)
                linux.bind(entry, dev / entry.name)
            else:
                (dev / entry.name).symlink_to(_SHARED_DEV / entry.name)
        (directory / "enter").write_text(_ENTER)
        (directory / "enter").chmod(0o755)


def _link_everywhere(names: Sequence[str]) -> None:
    for link in (dev / name for dev in ROOT.glob("*/dev") for name in names):
        if not os.path.lexists(link):
            link.symlink_to(_SHARED_DEV / link.name)
