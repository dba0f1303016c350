"""Rotating a log as logrotate does, and joining its parts again."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from atf._backends.base import Backend, Daemon
from atf._cluster.core.scripts import run_script
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Change, Stage
from atf._wait import wait_until

# In these scripts $1 is the log and $2 the rotated file.
_ROTATE = {
    "rename": """
        set -eC
        mv -T -- "$1" "$2"
        (umask 077; : > "$1") 2>/dev/null || [ -e "$1" ]
        chown --reference="$2" -- "$1"
        chmod --reference="$2" -- "$1"
    """,
    # A half-made copy must never be taken for the log's past, so it gets its name last.
    "copytruncate": """
        set -e
        draft="${2%/*}/.${2##*/}"
        trap 'rm -f -- "$draft"' EXIT
        cp -pT -- "$1" "$draft"
        mv -T -- "$draft" "$2"
        : > "$1"
    """,
}
METHODS = tuple(_ROTATE)

# The newer lines are appended only after the daemons have let go of them, so none is lost.
_SWAP_BACK = """
[ -e "$2" ] || exit 0
[ ! -e "$1" ] || mv -T -- "$1" "$2.rest" && mv -T -- "$2" "$1"
"""
_APPEND_REST = '[ ! -e "$2.rest" ] || { cat -- "$2.rest" >> "$1" && rm -- "$2.rest"; }'
# Where we may not see a process's files, as in a container without SYS_PTRACE, none is printed.
_HOLDERS = """
file=$1; shift
for pid; do for fd in /proc/"$pid"/fd/*; do [ "$fd" -ef "$file" ] && echo "$pid"; done; done
exit 0
"""


@dataclass(frozen=True)
class LogRotated(Change):
    """A log whose earlier lines went to another file."""

    stage = Stage.FILES

    program: str
    #: The nodes whose slurmds write the file, all on one host; ``[""]`` for another daemon.
    nodes: Sequence[str]
    path: str
    rotated: str

    def describe(self) -> str:
        return f"the rotation of {self.path}"


def rotate(session: Session, writers: Sequence[Daemon], path: Path, how: str) -> Path:
    """Rotate the log that these daemons share, and return the file with its earlier lines."""
    host = session.backend.host_of(writers[0])
    find = 'realpath -ez -- "$1"'
    target = run_script(host, f"rotate {path} on {host.name}", find, str(path))[:-1].decode()
    # A name of our own leaves the site's LOG.1, LOG.2 and so on alone.
    rotated = f"{target}.atf-{secrets.token_hex(4)}"
    change = LogRotated(writers[0].program, [each.node for each in writers], target, rotated)
    # Joining the files would show a bookmark the same lines twice, so it waits for the very end.
    session.undo.record(change, scope=session.undo.outermost)
    _run(session.backend, change, "rotate", _ROTATE[how])
    if how == "rename":
        _reopen(session.backend, change, rotated)
    return Path(rotated)


def undo(backend: Backend, changes: Sequence[LogRotated]) -> None:
    for change in changes:
        _run(backend, change, "restore", _SWAP_BACK)
        _reopen(backend, change, f"{change.rotated}.rest")
        _run(backend, change, "restore", _APPEND_REST)


def _run(backend: Backend, log: LogRotated, verb: str, script: str) -> None:
    host = backend.host_of(Daemon(log.program, log.nodes[0]))
    run_script(host, f"{verb} {log.path} on {host.name}", script, log.path, log.rotated)


def _reopen(backend: Backend, log: LogRotated, former: str) -> None:
    """Have the daemons open the log anew, and wait until they have closed ``former``."""
    writers = [Daemon(log.program, node) for node in log.nodes]
    host = backend.host_of(writers[0])
    pids = [str(pid) for found in backend.pids(writers).values() for pid in found]
    backend.signal(writers, "USR2")
    wait_until(
        backend.clock,
        lambda: run_script(host, f"examine {former}", _HOLDERS, former, *pids).decode().split(),
        lambda holders: not holders,
        wanted=f"{log.program} to reopen {log.path} after SIGUSR2",
        describe=lambda holders: f"process {', '.join(holders)} has the old file open",
    )
