"""The plugins that a sandbox cannot run, and those that the build lacks."""

from __future__ import annotations

import posixpath

from atf._site.editor import Editor
from atf._site.folder import CONFIG_DIR, File
from atf._site.target import Target
from atf._site.twin import Twin

_NO_HARDWARE = "The nodes do not have the hardware that they claim."
_NO_CGROUPS = "A twin confines no job: limits on cores, memory and devices are not enforced."
_GATHERERS = ("Energy", "Filesystem", "Infiniband", "Interconnect", "Profile")
#: These take part in deciding about jobs. The twin can start without one, but Slurm would not.
_POLICIES = {
    "BurstBufferType": "burst_buffer",
    "CliFilterPlugins": "cli_filter",
    "JobSubmitPlugins": "job_submit",
    "NodeFeaturesPlugins": "node_features",
    "PrEpPlugins": "prep",
    "PrioritySiteFactorPlugin": "site_factor",
}


def set_confinement_aside(twin: Twin, conf: Editor, target: Target) -> None:
    if not conf.get("ProctrackType").endswith(("linuxproc", "pgid")):
        conf.set("ProctrackType", "proctrack/linuxproc", _NO_CGROUPS)
    if "x11" in (flags := [flag.lower() for flag in conf.items("PrologFlags")]):
        kept = [flag for flag in conf.items("PrologFlags") if flag.lower() != "x11"]
        implied = [] if "contain" in flags else ["Contain"]
        conf.set("PrologFlags", ",".join([*kept, *implied]), "X11 forwarding needs cgroups.")
    conf.drop_items("TaskPlugin", _is_something, _NO_CGROUPS)
    conf.set("TaskPluginParam", None, _NO_CGROUPS)
    if conf.get("JobAcctGatherType").endswith("cgroup"):
        conf.set("JobAcctGatherType", "jobacct_gather/linux", _NO_CGROUPS)
    for key in ("JobContainerType", "NamespaceType"):
        conf.drop_items(key, _is_something, "A twin gives no job namespaces of its own.")
    if "config_overrides" not in (items := conf.items("SlurmdParameters")):
        conf.set("SlurmdParameters", ",".join([*items, "config_overrides"]), _NO_HARDWARE)
    cgroups = Editor(twin, "cgroup.conf", target.version)
    cgroups.set("CgroupPlugin", target.idle_cgroup_plugin, _NO_CGROUPS)
    cgroups.save()


def set_hardware_aside(twin: Twin, conf: Editor, target: Target) -> None:
    why = "The twin has no sensors, and sends no measurements."
    before = len(twin.changes)
    for key in (*(f"AcctGather{kind}Type" for kind in _GATHERERS), "ExtSensorsType"):
        conf.drop_items(key, _is_something, why)
    if len(twin.changes) > before:
        _empty(Editor(twin, "acct_gather.conf", target.version), why)
    if _is_something(switch := conf.get("SwitchType", "none")) and not switch.endswith("lua"):
        for key in ("SwitchType", "SwitchParameters"):
            conf.set(key, None, "The twin has no such interconnect.")
    conf.drop_items("BurstBufferType", lambda name: "datawarp" in name, _NO_HARDWARE)


def drop_missing(twin: Twin, conf: Editor, target: Target) -> None:
    build = f"This build of Slurm {target.version}"
    for key, kind in _POLICIES.items():
        for item in filter(_is_something, conf.items(key)):
            if (plugin := f"{kind}/{item.rpartition('/')[2]}") not in target.plugins:
                why = f"{build} has no plugin {plugin}, so its rules do not apply in the twin."
                conf.drop_items(key, item.lower().__eq__, why, is_refused=True)
            elif (file := _file_of(plugin)) and f"{CONFIG_DIR}/{file}" not in twin.files:
                why = f"{file} is missing from the folder, so its rules do not apply."
                conf.drop_items(key, item.lower().__eq__, why, is_refused=True)
    has_topology = any(f"{CONFIG_DIR}/topology.{end}" in twin.files for end in ("conf", "yaml"))
    if conf.get("TopologyPlugin").endswith(("tree", "block", "ring")) and not has_topology:
        why = "topology.conf is missing from the folder, so jobs are placed without it."
        conf.set("TopologyPlugin", None, why, is_refused=True)
    if _is_something(mpi := conf.get("MpiDefault", "none")) and f"mpi/{mpi}" not in target.plugins:
        conf.set("MpiDefault", "none", f"{build} has no plugin mpi/{mpi}.")
    if "mpi/pmix" not in target.plugins:
        _empty(Editor(twin, "mpi.conf", target.version), f"{build} has no plugin mpi/pmix.")
    stack = posixpath.join(CONFIG_DIR, conf.get("PlugStackConfig", "plugstack.conf"))
    _drop_missing_spank(twin, posixpath.normpath(stack), target, set())


def _drop_missing_spank(twin: Twin, path: str, target: Target, seen: set[str]) -> None:
    if path in seen or path not in twin.files:
        return
    seen.add(path)
    lines = twin.files[path].content.decode("utf-8-sig", "surrogateescape").split("\n")
    for index, line in enumerate(lines):
        match line.partition("#")[0].split():
            case ["include", pattern]:
                for each in twin.folder.matching(posixpath.join(posixpath.dirname(path), pattern)):
                    _drop_missing_spank(twin, each, target, seen)
            case ["required" | "optional", plugin, *_]:
                own = plugin.removesuffix(".so").replace("_", "/", 1)
                if plugin not in twin.files and own not in target.plugins:
                    why = "This SPANK plugin is missing from the folder, and so are its options."
                    twin.note(path, "SPANK", plugin, None, why, line=index + 1)
                    lines[index] = ""
    twin.files[path] = File("\n".join(lines).encode(errors="surrogateescape"))


def _file_of(plugin: str) -> str:
    """That without which it does not load, if any."""
    kind, _, name = plugin.partition("/")
    return {"lua": f"{kind}.lua", "helpers": "helpers.conf"}.get(name, "")


def _empty(file: Editor, why: str) -> None:
    """Slurm refuses the settings of a plugin that is not loaded."""
    for line in file.lines():
        file.change(line, None, why)
    file.save()


def _is_something(plugin: str) -> bool:
    return not plugin.lower().endswith("none")
