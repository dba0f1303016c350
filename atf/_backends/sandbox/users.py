"""The sandbox's users, and the host ids that stand behind them.

``atf`` is whoever started the sandbox, so it reaches that person's files and what it writes
belongs to them. Everyone else, root included, is an id that owns nothing on the host.
"""

from __future__ import annotations

import os
import pwd
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from atf._errors import EnvironmentFailure
from atf._site.twin import Group, User

TEST_USER = "atf"
TEST_UID = 1000
SLURM_USER = "slurm"
#: Each user has a group of the same name and number.
USERS = {
    "root": 0,
    "daemon": 1,
    "bin": 2,
    "mysql": 988,
    "munge": 989,
    SLURM_USER: 990,
    TEST_USER: TEST_UID,
    **{f"user{number}": TEST_UID + number for number in range(1, 5)},
    "nobody": 65534,
}
TTY_GID = 5
HOMES = Path("/run/atf/home")

_BORROWED_IDS = 65535
#: Above the ranges that useradd and systemd hand out.
_FIRST_ID_FOR_ROOT = 0x7000_0000


def account_files(users: Mapping[str, User], groups: Mapping[str, Group]) -> dict[str, str]:
    """The content of the user and group databases, by path, with these beside our own."""
    users = {**{name: User(uid, uid) for name, uid in USERS.items()}, **users}
    groups = {**{name: Group(gid) for name, gid in {**USERS, "tty": TTY_GID}.items()}, **groups}
    passwd = [f"{n}:x:{uid}:{gid}::{HOMES / n}:/bin/bash\n" for n, (uid, gid) in users.items()]
    group = [f"{name}:x:{gid}:{','.join(members)}\n" for name, (gid, members) in groups.items()]
    return {"/etc/passwd": "".join(passwd), "/etc/group": "".join(group)}


class IdMaps(NamedTuple):
    """The first host uid and gid of the ranges that a sandbox borrows."""

    first_uid: int
    first_gid: int

    @classmethod
    def find(cls) -> IdMaps:
        """Choose the ranges, or explain how to get them."""
        if os.geteuid() == 0:
            return cls(_range_for_root("uid"), _range_for_root("gid"))
        if not (shutil.which("newuidmap") and shutil.which("newgidmap")):
            raise EnvironmentFailure(
                "A sandbox needs newuidmap and newgidmap unless root starts it. "
                "Install the package uidmap (Debian, Ubuntu) or shadow-utils (RHEL)."
            )
        return cls(_subordinate_range("uid"), _subordinate_range("gid"))

    def apply(self, pid: int) -> None:
        """Give the user namespace of ``pid`` its ids."""
        for kind, own, first in (
            ("uid", os.geteuid(), self.first_uid),
            ("gid", os.getegid(), self.first_gid),
        ):
            extents = (
                f"0 {first} {TEST_UID}\n"
                f"{TEST_UID} {own} 1\n"
                f"{TEST_UID + 1} {first + TEST_UID} {_BORROWED_IDS - TEST_UID}\n"
            )
            if os.geteuid() == 0:
                Path(f"/proc/{pid}/{kind}_map").write_text(extents)
                continue
            command = [f"new{kind}map", str(pid), *extents.split()]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode:
                raise OSError(result.stderr.strip())


def _range_for_root(kind: str) -> int:
    """Root may map any id that it has itself, which in a container is not all of them."""
    for line in Path(f"/proc/self/{kind}_map").read_text().splitlines():
        start, _, count = map(int, line.split())
        first = min(start + count - _BORROWED_IDS, _FIRST_ID_FOR_ROOT)
        if first >= max(start, 1):
            return first
    raise EnvironmentFailure(
        f"A sandbox needs {_BORROWED_IDS} {kind}s besides root's, and this container has fewer. "
        "Give it a larger id range, or run outside it."
    )


def _subordinate_range(kind: str) -> int:
    uid = os.geteuid()
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = str(uid)
    table = Path(f"/etc/sub{kind}")
    for line in table.read_text(errors="replace").splitlines() if table.exists() else ():
        match line.strip().split(":"):
            case [owner, first, count] if owner in (name, str(uid)) and (first + count).isdigit():
                if int(count) >= _BORROWED_IDS:
                    return int(first)
    raise EnvironmentFailure(
        f"A sandbox runs several users, so {name} needs {_BORROWED_IDS} subordinate ids, "
        f"and {table} grants none or too few. As root, pick a range that is free there and run\n"
        f"  usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 {name}\n"
        "or run the tests as root, or on an existing cluster with --atf-cluster."
    )
