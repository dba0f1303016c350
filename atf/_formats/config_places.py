"""The directories that slurm.conf gives the daemons, with Slurm's defaults."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from atf._formats.config import ConfigFile

DEFAULT_STATE_DIR = "/var/spool"


def state_dir(config: ConfigFile) -> str:
    return config.get("StateSaveLocation", DEFAULT_STATE_DIR)


def spool_dir(config: ConfigFile, node: str = "%n") -> str:
    """That of one node's slurmd, or without a node the pattern for all."""
    return config.get("SlurmdSpoolDir", "/var/spool/slurmd").replace("%n", node, 1)
