"""Removing what a manifest lists: at the end of our own run, and after a dead one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from atf._backends.attached.daemons import SiteDaemons
from atf._backends.attached.fleet import Fleet, output_of
from atf._backends.attached.manifest import Entries
from atf._hosts.side_by_side import where_reachable

_Item = TypeVar("_Item")

# Stand-in devices are links into the directory.
_REMOVE_DIRECTORY = r"""
[ -d "$1" ] || exit 0
! compgen -G "$1/*null" >/dev/null || find /dev -xdev -type l -lname "*/${1##*/}/*null" -delete
rm -rf --one-file-system -- "$1"
"""


def describe(run: Entries, fleet: Fleet) -> list[str]:
    """A line for each thing that ``remove`` would remove."""
    present = where_reachable(lambda item: fleet.named(item[0]).stat(item[1]), _paths(run))
    lines = [f"{path} on {host}" for (host, path), found in present.items() if found]
    return lines + [f"{run.directory} on {host}" for host in (*run.hosts, fleet.login.name)]


def remove(run: Entries, fleet: Fleet, daemons: SiteDaemons, test_user: str | None) -> list[str]:
    """Remove a run's files, and return why its manifest had to stay, if it did."""

    def remove_path(item: tuple[str, str]) -> None:
        host, path = fleet.named(item[0]), item[1]
        # On NFS root may be nobody, and elsewhere the test user cannot remove what hooks made.
        host.run(["rm", "-rf", "--one-file-system", "--", path], user=test_user, cwd="/")
        if host.run(["test", "-e", path], user=test_user, cwd="/").ok:
            host.remove(path, tree=True)

    def remove_directory(name: str) -> None:
        host = fleet.named(name)
        output_of(host, _REMOVE_DIRECTORY, run.directory, user=host.admin)

    paths = _paths(run)
    reasons = [f"{p} on {h} could not be removed" for h, p in _failures(remove_path, paths)]
    reasons += [f"{host} cannot be reached" for host in _failures(remove_directory, run.hosts)]
    stopped = [daemon for daemon, seen in run.daemons.items() if seen.stopped]
    alive = where_reachable(lambda daemon: daemons.pids([daemon])[daemon], stopped)
    reasons += [f"{daemon} is still to be started" for daemon in stopped if not alive.get(daemon)]
    if not reasons:
        remove_directory(fleet.login.name)
    return reasons


def _paths(run: Entries) -> list[tuple[str, str]]:
    return [(host, path) for host, path in run.paths if run.directory.name in Path(path).name]


def _failures(action: Callable[[_Item], None], items: Sequence[_Item]) -> list[_Item]:
    done = where_reachable(action, items)
    return [item for item in dict.fromkeys(items) if item not in done]
