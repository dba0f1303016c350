"""``Users``: further users of a sandbox."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from atf._backends.sandbox.backend import SandboxBackend
from atf._backends.sandbox.users import HOMES
from atf._cluster.control.daemons.supervisor import Supervisor
from atf._cluster.control.roster import Roster
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Stage
from atf._errors import Unavailable, UsageError

_NAME = re.compile(r"[A-Za-z_][\w.-]{0,31}", re.ASCII)
_PASSWD, _GROUP = "/etc/passwd", "/etc/group"
_FIRST_ID = 20000


@dataclass(frozen=True)
class UserAdded(Change):
    stage = Stage.FILES
    name: str
    #: Those that are made for it.
    groups: Sequence[str]

    def describe(self) -> str:
        return f"user {self.name} of the sandbox"


class UserFiles:
    """The sandbox's own /etc/passwd and /etc/group."""

    def __init__(self, session: Session) -> None:
        self._session = session
        #: Slurm's daemons remember ids, so none is ever given to another name.
        self._ids: dict[str, int] = {}

    def add(self, name: str, groups: Sequence[str]) -> None:
        host = self._session.backend.login
        users, known = self._read(_PASSWD), self._read(_GROUP)
        if name in users:
            raise UsageError(f"User {name} exists already. Choose another name.")
        new = [group for group in dict.fromkeys([name, *groups]) if group not in known]
        taken = {int(row[2]) for row in (*users.values(), *known.values())}
        for each in (name, *new):
            free = (n for n in itertools.count(_FIRST_ID) if n not in {*taken, *self._ids.values()})
            self._ids.setdefault(each, next(free))
        self._session.undo.record(UserAdded(name, new))
        known |= {group: [group, "x", str(self._ids[group]), ""] for group in new}
        for group in groups:
            known[group][3] = ",".join(filter(None, [known[group][3], name]))
        uid, gid, home = str(self._ids[name]), known[name][2], str(HOMES / name)
        self._write(_GROUP, known)
        self._write(_PASSWD, users | {name: [name, "x", uid, gid, "", home, "/bin/bash"]})
        host.mkdir(home, owner=f"{uid}:{gid}")

    def undo(self, changes: Sequence[UserAdded]) -> None:
        names = {change.name for change in changes}
        made = {group for change in changes for group in change.groups}
        groups = {name: row for name, row in self._read(_GROUP).items() if name not in made}
        for row in groups.values():
            row[3] = ",".join(member for member in row[3].split(",") if member not in names)
        self._write(_PASSWD, {n: row for n, row in self._read(_PASSWD).items() if n not in names})
        self._write(_GROUP, groups)
        for name in names:
            self._session.backend.login.remove(HOMES / name, tree=True)

    def _read(self, path: str) -> dict[str, list[str]]:
        lines = self._session.backend.login.read(path).decode().splitlines()
        return {line.partition(":")[0]: line.split(":") for line in lines if line}

    def _write(self, path: str, rows: dict[str, list[str]]) -> None:
        text = "".join(f"{':'.join(row)}\n" for row in rows.values())
        self._session.backend.login.write(path, text.encode())


class Users:
    """The Unix users of a sandbox. Any other cluster's are its owner's business."""

    def __init__(
        self, session: Session, roster: Roster, supervisor: Supervisor, files: UserFiles
    ) -> None:
        self._session = session
        self._roster = roster
        self._supervisor = supervisor
        self._files = files

    def add(self, name: str, groups: str | Sequence[str] = ()) -> str:
        """Add a user with a home folder until the scope ends, and return the name.

        The user has a group of the same name, and is also in ``groups``, which are made if need
        be. The controller is reconfigured, so that it knows.
        """
        groups = groups.split(",") if isinstance(groups, str) else list(groups)
        for each in (name, *groups):
            if not (isinstance(each, str) and _NAME.fullmatch(each)):
                raise UsageError(
                    f"{each!r} cannot name a user or group. Use up to 32 letters, digits and _.-"
                )
        if not isinstance(backend := self._session.backend, SandboxBackend):
            raise Unavailable(f"Adding a user needs a sandbox, not cluster {backend.name}.")
        self._files.add(name, groups)
        if self._roster.controller_answers():
            self._supervisor.reconfigure()
        return name
