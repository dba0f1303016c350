"""``Collector``: the config, and the programs and modules that it leads to."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from atf._errors import EnvironmentFailure
from atf._formats.config import ConfigDraft, ConfigFile
from atf._formats.version import Version
from atf._rehearsal.capture.sources import Sources
from atf._site.folder import COMPANIONS, CONFIG_DIR, MAX_FILES, YAML_FILES, File
from atf._site.programs import ACTORS, HOOKS

#: Beside slurm.conf, in other grammars than its own.
_OTHERS = (
    *YAML_FILES,
    *("burst_buffer.lua", "cli_filter.lua", "job_submit.lua", "jobcomp.lua", "scrun.lua"),
    "switch.lua",
)
#: A file that must be there, if a key has a word in its value.
_CALLED_FOR = {
    "gres.conf": ("GresTypes", "gpu"),
    "slurmdbd.conf": ("AccountingStorageType", "slurmdbd"),
    "job_submit.lua": ("JobSubmitPlugins", "lua"),
    "cli_filter.lua": ("CliFilterPlugins", "lua"),
    "burst_buffer.lua": ("BurstBufferType", "lua"),
    "jobcomp.lua": ("JobCompType", "lua"),
    "helpers.conf": ("NodeFeaturesPlugins", "helpers"),
}
_GRES_STAND_IN = b"# gres.conf could not be read. This gives the twin the GPUs of slurm.conf.\n"
_SCRIPT_ENDS = (".lua", ".sh", ".bash", ".py", ".pl")
_LUA_DIRECTORIES = [
    f"{top}/share/lua/5.{minor}" for top in ("/usr/local", "/usr") for minor in (1, 2, 3, 4)
]
_REQUIRE = re.compile(r"""\brequire\s*[(,]?\s*["']([\w./-]+)["']""")
_TEMPLATE = re.compile(r"/[\w./-]*\?[\w./-]*\.lua")
_MENTION = re.compile(r"""(?:^|[\s"'=(;])(/[\w.+-]+(?:/[\w.+*-]+)+)""", re.MULTILINE)
#: Such as ``"$(dirname "$0")/common.sh"`` or ``dir .. "/limits.lua"``.
_NEIGHBOUR = re.compile(r"""(?:[)}"']|\$\w+)/([\w./-]+\.(?:sh|bash|lua|py))\b""")
_NOT_THE_SITES = re.compile(r"/(s?bin|dev|lib\w*|proc|run|sys|tmp|var|usr/(s?bin|lib\w*))/.*")


class Collector:
    def __init__(self, sources: Sources, version: Version) -> None:
        self._sources = sources
        self._version = version
        #: By their paths in a twin.
        self.files: dict[str, File] = {}
        #: Those of them that have slurm.conf's grammar.
        self.configs: set[str] = set()
        #: What is not among them and why, by its path on the cluster.
        self.missed: dict[str, str] = {}
        self._tried: set[str] = set()
        self._lua_path = [f"{directory}/?.lua" for directory in _LUA_DIRECTORIES]

    def collect(self) -> ConfigFile:
        """Returns slurm.conf."""
        conf = self._config("slurm.conf")
        if not conf.statements():
            why = self._why_not("slurm.conf")
            raise EnvironmentFailure(f"Cannot read the cluster's slurm.conf: {why}.")
        companions = {name: self._config(name) for name in COMPANIONS}
        for name in _OTHERS:
            self._script(name, is_optional=True)
        for name, (key, word) in _CALLED_FOR.items():
            if word in conf.get(key, "").lower() and _in_twin(name) not in self.files:
                self._miss(name)
        if "gres.conf" in map(posixpath.basename, self.missed):
            self.files[_in_twin("gres.conf")] = File(_GRES_STAND_IN + b"AutoDetect=nvml\n")
        has_topology = any("/topology." in path for path in self.files)
        if re.search("tree|block", conf.get("TopologyPlugin", "")) and not has_topology:
            self._miss("topology.conf")
        for program in _programs(conf, *companions.values()):
            for path in self._sources.matching(program) if "*" in program else [program]:
                self._script(path)
        self._plugin_stack(conf.get("PlugStackConfig", "plugstack.conf"))
        return conf

    def _config(self, name: str) -> ConfigFile:
        def read(path: str) -> bytes:
            # The tree begins in no directory, so a relative path stays one.
            is_main, path = path == name, posixpath.normpath(path)
            if file := self._sources.read(path):
                self.files[_in_twin(path)] = file._replace(is_executable=False)
            elif not is_main or path in self._sources.refusals:
                self._miss(path)
            if not (file or is_main):
                self.files[_in_twin(path)] = File(b"# This file could not be read.\n")
            self.configs.add(_in_twin(path))
            return file.content if file else b""

        return ConfigDraft(name, read, version=self._version)

    def _plugin_stack(self, path: str) -> None:
        if not (text := self._take(path, is_optional=True)):
            return
        for pattern in re.findall(r"^\s*include\s+(\S+)", text, re.MULTILINE):
            for each in self._sources.matching(posixpath.join(posixpath.dirname(path), pattern)):
                self._plugin_stack(each)
        for plugin in re.findall(r"^\s*(?:required|optional)\s+(\S+)", text, re.MULTILINE):
            self.missed[plugin] = "it is a compiled SPANK plugin"

    def _script(self, path: str, *, is_optional: bool = False, is_mention: bool = False) -> None:
        """Take a script, and the further scripts that it names."""
        if not (text := self._take(path, is_optional=is_optional, is_mention=is_mention)):
            return
        code = re.sub(r"(?m)^\s*(#|--).*", "", text)
        here = posixpath.dirname(path)
        for name in _NEIGHBOUR.findall(code):
            self._script(posixpath.normpath(posixpath.join(here, name)), is_optional=True)
        self._lua_path[:0] = _TEMPLATE.findall(code)
        for module in _REQUIRE.findall(code) if path.endswith(".lua") else ():
            self._lua_module(module, here)
        for mention in _MENTION.findall(code):
            if not _NOT_THE_SITES.fullmatch(mention):
                pattern = f"{mention}/*" if mention.endswith(".d") else mention
                for each in self._sources.matching(pattern) if "*" in pattern else [mention]:
                    self._script(each, is_optional=True, is_mention=True)

    def _lua_module(self, module: str, here: str) -> None:
        name = module.replace(".", "/")
        for template in [*self._lua_path, posixpath.join(here, "?.lua")]:
            self._script(path := template.replace("?", name), is_optional=True)
            if _in_twin(path) in self.files:
                return
        if module not in ("string", "table", "math", "os", "io", "debug", "coroutine"):
            self.missed[f"the Lua module {module}"] = "no file in Lua was found for it"

    def _take(self, path: str, *, is_optional: bool, is_mention: bool = False) -> str:
        """The text of a file that is new, and that may be copied."""
        if path in self._tried or len(self.files) >= MAX_FILES // 2:
            return ""
        self._tried.add(path)
        if not (file := self._sources.read(path)):
            if not is_optional or path in self._sources.refusals:
                self._miss(path)
        elif b"\0" in file.content:
            self._miss(path, "it is no text, so secrets cannot be taken out of it")
        elif _in_twin(path) in self.files:
            pass
        elif is_mention and not (file.content.startswith(b"#!") or path.endswith(_SCRIPT_ENDS)):
            self._miss(path, "a script uses it, but it may be a secret. If it is none, copy it")
        else:
            self.files[_in_twin(path)] = file
            return file.content.decode(errors="replace")
        return ""

    def _miss(self, path: str, why: str = "") -> None:
        self.missed[posixpath.join(self._sources.config_dir, path)] = why or self._why_not(path)

    def _why_not(self, path: str) -> str:
        closed = ", ".join(self._sources.closed)
        missing = f"it was not found, and {closed} did not let us in" if closed else "it is missing"
        return self._sources.refusals.get(path, missing)


def _programs(*configs: ConfigFile) -> Iterator[str]:
    keys = {key.lower() for key in (*HOOKS, *ACTORS, "ArchiveScript", "Helper", "Program")}
    if configs[0].get("JobCompType", "").endswith("script"):
        keys.add("jobcomploc")
    actions = {record.name for record in configs[0].records("PowerAction")}
    for key, value, fields in (line for config in configs for line in config.statements()):
        for name, text in {key: value, **fields}.items():
            if name.lower() in keys and text.strip() and text not in actions:
                program = text.split()[0]
                if not re.fullmatch(r"(/usr)?/bin/(true|false|mailx?)", program):
                    yield program


def _in_twin(path: str) -> str:
    return posixpath.normpath(posixpath.join(CONFIG_DIR, path))
