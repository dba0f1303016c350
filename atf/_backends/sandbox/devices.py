"""Placeholders for the device files that switch/nvidia_imex creates for each step.

No user namespace may create a device. The plugin only needs the file to be there.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.sandbox.warp.library import shared_library

if TYPE_CHECKING:
    from atf._backends.sandbox.imports import Outside
    from atf._formats.config import ConfigFile
    from atf._hosts.base import Host

_LIBRARY = "/run/atf/mknod.so"


def slurmd_environment(host: Host, outside: Outside, config: ConfigFile) -> dict[str, str]:
    """The variables that a slurmd needs under this configuration. Its slurmstepds inherit them."""
    if not config.get("SwitchType", "").lower().endswith("nvidia_imex"):
        return {}
    if not host.stat(_LIBRARY):
        host.write(_LIBRARY, outside(_library))
    return {"LD_PRELOAD": _LIBRARY}


def _library() -> bytes:
    source = Path(__file__).with_name("mknod.c")
    return shared_library("mknod", source, "switch/nvidia_imex in a sandbox", "that plugin")
