"""Things that a sandbox gets from its owner's cache, which only the owner may fill."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from atf._hosts.base import Host
from atf._runtimes import Runtime, Tool

#: Calls a picklable function in the process that owns the sandbox, and returns its result.
Outside = Callable[[Callable[[], Any]], Any]
_Tree = TypeVar("_Tree", Runtime, Tool)


def import_tree(host: Host, outside: Outside, fetch: Callable[[], _Tree]) -> _Tree:
    """Get another runtime or a tool from outside, and show it at its prefix."""
    tree: _Tree = outside(fetch)
    if tree.root != tree.prefix:
        script = '[ -d "$2" ] || { mkdir -p "$2" && mount --bind -o ro "$1" "$2"; }'
        command = ["sh", "-c", script, "sh", str(tree.root), str(tree.prefix)]
        host.run(command, user="root", cwd="/").check()
    return tree
