"""What a test can ask of a cluster."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict

from atf._backends.base import Build
from atf._cluster.features.requirements.nodes import Wanted, as_list
from atf._errors import Unavailable, UsageError
from atf._formats.version import Version


class Requirements(TypedDict, total=False):
    """The arguments of the ``slurm`` mark and of ``Cluster.require``. ``None`` asks for nothing."""

    nodes: int | None
    #: Of each node, as in slurm.conf: ``"gpu:2"``, ``"gpu:a100:2,shard:8"``.
    gres: str | None
    cpus: int | None
    #: Megabytes on each node.
    memory: int | None
    features: str | Sequence[str] | None
    #: Such as ``">=24.11"``.
    version: str | None
    #: Such as ``"switch/lua"``.
    plugins: str | Sequence[str] | None
    #: Whether slurmdbd is needed.
    accounting: bool | None
    #: Whether each node needs its own host name, network, /dev and munged, as faults may.
    separate_hosts: bool | None
    #: Whether a second slurmctld must stand by.
    backup_controller: bool | None
    #: Whether the test advances ``slurm.clock``. Only the mark and ``open`` can ask for it.
    clock: bool | None
    #: A site's folder, whose twin the sandbox is to be. Other clusters pass over it.
    site: str | PathLike[str] | None


_SIGNATURE = (
    'slurm(nodes=2, gres="gpu:2", cpus=4, memory=1024, features=["fast"], version=">=24.11", '
    'plugins=["switch/lua"], accounting=True, separate_hosts=True, backup_controller=True, '
    "clock=True)"
)
_COUNTS = ("nodes", "cpus", "memory")
_LISTS = ("features", "plugins")
_SWITCHES = ("accounting", "separate_hosts", "backup_controller", "clock")


def validate(requirements: Mapping[str, Any]) -> None:
    """Raise ``UsageError`` for a key or a value that no cluster could make sense of."""
    for key, value in requirements.items():
        if problem := _problem(key, value):
            raise UsageError(f"{problem} Each argument is optional:\n  {_SIGNATURE}")
    Wanted.of(requirements)
    if requirements.get("version") is not None:
        Version(0, 0).satisfies(requirements["version"])


def check_build(build: Build, requirements: Mapping[str, Any], *, ignore_version: bool) -> None:
    """Raise ``Unavailable`` unless this Slurm has the version and the plugins that are needed."""
    validate(requirements)
    spec, version = requirements.get("version"), build.version
    lacking = [name for name in as_list(requirements.get("plugins")) if name not in build.plugins]
    plugins = f"the plugin {', '.join(lacking)}"
    if spec and not ignore_version and not version.satisfies(spec):
        also = f" and {plugins}" if lacking else ""
        raise Unavailable(f"Needs Slurm {spec}{also}, but this is {version}.")
    if lacking:
        raise Unavailable(f"Needs {plugins}, which this build of Slurm {version} lacks.")


def _problem(key: str, value: object) -> str | None:
    if key not in Requirements.__annotations__:
        close = difflib.get_close_matches(key, Requirements.__annotations__, 1)
        return f"There is no requirement {key!r}." + "".join(f" Try {x!r}." for x in close)
    if value is None:
        return None
    if key == "site":
        fits = isinstance(value, str | PathLike) and value != ""
        return None if fits else f"site must be the path of a folder, not {value!r}."
    if key in _SWITCHES:
        return None if isinstance(value, bool) else f"{key} must be True or False, not {value!r}."
    if key in _COUNTS:
        fits = isinstance(value, int) and not isinstance(value, bool) and value > 0
        return None if fits else f"{key} must be a whole number, 1 or more, not {value!r}."
    if key in _LISTS and isinstance(value, list | tuple):
        fits = all(isinstance(item, str) for item in value)
        return None if fits else f"{key} must be names, not {value!r}."
    return None if isinstance(value, str) else f"{key} must be text, not {value!r}."
