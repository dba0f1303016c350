"""Placeholders for the device files that switch/nvidia_imex creates for each step.

No user namespace may create a device. The plugin only needs the file to be there.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.sandbox.warp.library import shared_library

if TYPE_CHECKING:
    from atf._backends.sandbox.backend import SandboxBackend
    from atf._formats.config import ConfigFile

_LIBRARY = "/run/atf/mknod.so"


def slurmd_environment(backend: SandboxBackend, config: ConfigFile) -> dict[str, str]:
    """The variables that a slurmd needs under this configuration. Its slurmstepds inherit them."""
    if not config.get("SwitchType", "").lower().endswith("nvidia_imex"):
        return {}
    if not backend.login.stat(_LIBRARY):
        backend.login.write(_LIBRARY, backend.outside(_library))
    return {"LD_PRELOAD": _LIBRARY}


def _library() -> bytes:
    source = Path(__file__).with_name("mknod.c")
    return shared_library("mknod", source, "switch/nvidia_imex in a sandbox", "that plugin")
