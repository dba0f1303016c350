"""What a configuration asks of cgroups, and keeping cgroup.conf in step with what is there."""

from __future__ import annotations

import os
import re
from functools import partial
from typing import TYPE_CHECKING

from atf._backends.sandbox import cgroup_tree
from atf._backends.sandbox.privileged import as_root
from atf._backends.sandbox.slurm_files import idle_cgroup_plugin
from atf._errors import FormatError, Unavailable
from atf._formats.config import ConfigDraft, ConfigFile

if TYPE_CHECKING:
    from atf._backends.sandbox.builds import Builds
    from atf._backends.sandbox.host import InsideHost

_PLUGIN_TYPES = {
    "ProctrackType": "proctrack",
    "TaskPlugin": "task",
    "JobAcctGatherType": "jobacct_gather",
}
#: The controller that task/cgroup needs for each setting.
_CONSTRAINTS = {
    "ConstrainCores": "cpuset",
    "ConstrainRAMSpace": "memory",
    "ConstrainSwapSpace": "memory",
}
_V1, _V2 = "cgroup/v1", "cgroup/v2"


class Cgroups:
    """Gives slurmd cgroups from the moment that a configuration uses them."""

    def __init__(self, host: InsideHost, builds: Builds) -> None:
        self._host = host
        self._builds = builds
        #: Those of the subtree, once there is one.
        self._controllers: frozenset[str] | None = None
        #: For each key of cgroup.conf that we have set, our value and the one that it hides.
        self._overrides: dict[str, tuple[str, str | None]] = {}

    def prepare(self, config: ConfigFile) -> bool:
        """Make slurmd able to run with slurm.conf, or raise ``Unavailable``.

        Returns whether the cgroups are new, so that running slurmds are outside them.
        """
        host, before = self._host, self._controllers
        path = str(self._builds.own.config_dir / "cgroup.conf")
        try:
            settings = ConfigDraft(path, host.read, missing_ok=True)
            for key, (ours, hidden) in self._overrides.items():
                if settings.get(key) == ours:
                    settings.set(key, hidden)
            wanted = self._settings_for(_cgroup_plugins(config), settings)
        except FormatError:  # It is for slurmd to refuse.
            return False
        self._overrides = {key: (value, settings.get(key)) for key, value in wanted.items()}
        for key, value in wanted.items():
            settings.set(key, value)
        for file, content in settings.changes().items():
            host.write(file, content)
        return self._controllers is not before

    def slurmd_environment(self) -> dict[str, str]:
        """Has slurmd stay in the cgroup that it starts in, as it does under systemd.

        That of 24.11 would move into another, which a reconfigure makes unfit for any process.
        """
        return {} if self._controllers is None else {"INVOCATION_ID": "atf"}

    def _settings_for(self, plugins: list[str], settings: ConfigFile) -> dict[str, str]:
        """What cgroup.conf has to say."""
        build = self._builds.source_of("slurmd")
        stated = settings.get("CgroupPlugin", "").lower()
        if not plugins and stated != _V2:
            undecided = stated in ("", "autodetect", "disabled")
            return {"CgroupPlugin": idle_cgroup_plugin(build)} if undecided else {}
        try:
            needed = _controllers_for(plugins, settings)
            if plugins == ["task/cgroup"] and not needed and stated != _V2 and _V1 in build.plugins:
                return {"CgroupPlugin": _V1}  # With nothing to constrain, it touches no cgroup.
            if _V2 not in build.plugins:
                raise Unavailable(f"{build} was built without {_V2}.")
            self._provide(needed)
        except Unavailable as why:
            raise Unavailable(f"Needs cgroups for {', '.join(plugins) or _V2}, but {why}") from None
        mount_point = str(cgroup_tree.MOUNT_POINT)
        return {"CgroupPlugin": _V2, "CgroupMountpoint": mount_point, "IgnoreSystemd": "yes"}

    def _provide(self, needed: frozenset[str]) -> None:
        if self._controllers is None:
            host, parent = self._host, os.environ.get(cgroup_tree.PARENT_VARIABLE)
            self._controllers = as_root(host, partial(cgroup_tree.create, needed, parent))
            host.root_wrapper = cgroup_tree.ENTER
        if missing := needed - self._controllers:
            raise Unavailable(f"the sandbox's cgroup has no {min(missing)} controller.")


def _cgroup_plugins(config: ConfigFile) -> list[str]:
    values = {key: config.get(key, "") for key in _PLUGIN_TYPES}
    values["ProctrackType"] = values["ProctrackType"] or "cgroup"  # Slurm's default.
    return [
        f"{_PLUGIN_TYPES[key]}/cgroup"
        for key, value in values.items()
        if re.search(r"\bcgroup\b", value, re.IGNORECASE)
    ]


def _controllers_for(plugins: list[str], settings: ConfigFile) -> frozenset[str]:
    def is_on(key: str) -> bool:
        return "task/cgroup" in plugins and settings.get(key, "").lower() in (
            "yes",
            "true",
            "1",
            "up",
        )

    if is_on("ConstrainDevices"):
        raise Unavailable(
            "ConstrainDevices takes a privilege that no user namespace has. Use --atf-cluster."
        )
    accounting = ["memory"] if "jobacct_gather/cgroup" in plugins else []
    return frozenset([*accounting, *(name for key, name in _CONSTRAINTS.items() if is_on(key))])
