"""Where a flat function's command runs, when pytest may be on another machine."""

from __future__ import annotations

import os
import zlib
from pathlib import Path

from atf._compat import state
from atf._hosts.base import Host, StrPath
from atf._hosts.local import LocalHost


def working_directory(host: Host) -> Path:
    """Our own directory, or on a host that lacks it a stand-in, shared with jobs if possible."""
    here = Path.cwd()
    if isinstance(host, LocalHost):
        return here
    known = state.current().directories
    if (host, here) not in known:
        known[host, here] = here if host.stat(here) else _stand_in(host, here)
    return known[host, here]


def locate(path: StrPath) -> Path:
    """The absolute path on the login host."""
    return working_directory(state.engine().backend.login) / path


def _stand_in(host: Host, directory: Path) -> Path:
    name = f"{directory.name}-{zlib.crc32(os.fsencode(directory)):08x}"
    backend = state.engine().backend
    path = (backend.sharing().directory or backend.scratch_dir) / name
    host.mkdir(path, mode=0o777)
    return path
