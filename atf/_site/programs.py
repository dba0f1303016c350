"""The programs that a site's config names: those that run in the twin, and those that must not."""

from __future__ import annotations

import codecs
import posixpath
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from atf._formats.config_document import Line
from atf._site.editor import Editor
from atf._site.folder import CONFIG_DIR, File
from atf._site.twin import RECORDERS, Twin

#: These run as they are.
HOOKS = (
    *("Prolog", "Epilog", "PrologSlurmctld", "EpilogSlurmctld", "TaskProlog", "TaskEpilog"),
    *("SrunProlog", "SrunEpilog", "ResvProlog", "ResvEpilog", "HealthCheckProgram"),
)
#: These act on the world. Each has what its recorder does to the nodes in its place.
ACTORS = {
    "MailProg": "",
    "RebootProgram": "reboot",
    "ResumeProgram": "boot",
    "SuspendProgram": "halt",
    "ResumeFailProgram": "halt",
    "SlurmctldPrimaryOnProg": "",
    "SlurmctldPrimaryOffProg": "",
    "UnkillableStepProgram": "",
}

_RECORDED = "It acts on the world, so its calls are only recorded."
_EFFECTS = {
    "": "",
    "boot": " The twin starts the nodes' slurmds.",
    "halt": " The twin ends the nodes' slurmds.",
    "reboot": " The twin starts the node's slurmd anew.",
}
_EVERYWHERE = re.compile(r"(/usr)?/bin/(true|false)")
_COMMENT = re.compile(r"^[ \t]*(#|--).*", re.MULTILINE)
#: An absolute path, and the word before it.
_PATH = re.compile(r"""([\w-]{0,80}(?:[ \t=]|:-)["']?|[\n"'>(])(/[A-Za-z][\w.+/-]*)""")
_BEFORE_DIRECTORY = re.compile(r"(-d|cd|df|find|mountpoint|pushd)\s")
_SYSTEM = re.compile(r"/|/(s?bin|boot|dev|etc|home|lib\w*|proc|root|sys|usr)(/.*)?|.*/\.\.(/.*)?")
_GPU_TOOL = re.compile(r"(/[\w./-]*/)?\b(nvidia-smi|rocm-smi|amd-smi|dcgmi)\b")
#: Where a program is found by name, also by a Prolog.
_TOOLS = "/usr/local/sbin"
_LARGEST_SCRIPT = 1 << 20


def replace_actors(twin: Twin, conf: Editor, dbd: Editor) -> None:
    actions = {line.value(): line for line in conf.lines("PowerAction")}
    effects = {}
    for key, effect in ACTORS.items():
        if conf.get(key) in actions:
            effects[conf.get(key)] = effect
        if conf.get(key) or key == "MailProg":  # Its default is the host's own mail.
            conf.set(key, _recorder(twin, key, effect), _RECORDED + _EFFECTS[effect])
    for name, line in actions.items():
        recorder = _recorder(twin, re.sub(r"\W", "_", name), effects.get(name, ""))
        conf.note(line, "PowerAction", line.record()[1].get("program"), recorder, _RECORDED)
        conf.set_fields(line, {"Program": recorder})
    if not conf.get("JobCompType", "none").endswith(("none", "filetxt", "lua")):
        why = "Each finished job is only recorded."
        conf.set("JobCompType", "jobcomp/script", why)
        conf.set("JobCompLoc", _recorder(twin, "JobCompLoc"), why)
        for key in ("Host", "Port", "User", "Pass", "PassScript", "Params"):
            conf.set(f"JobComp{key}", None, why)
    if dbd.get("ArchiveScript"):
        dbd.set("ArchiveScript", _recorder(twin, "ArchiveScript"), _RECORDED)


def keep_hooks(twin: Twin, conf: Editor, helpers: Editor) -> None:
    """See that each can run. A recorder stands in for one that the folder lacks."""
    for key in HOOKS:
        for line in conf.lines(key):
            if not _prepare(twin, key, line.value()):
                conf.change(line, _recorder(twin, key), _missing(line.value()), key=key)
    for line in helpers.lines():
        if not _prepare(twin, "Helper", program := _helper(line)):
            helpers.note(line, "Helper", program, _recorder(twin, "Helper"), _missing(program))
            helpers.set_fields(line, {"Helper": _recorder(twin, "Helper")})


def supply_what_scripts_assume(twin: Twin) -> None:
    """The folders that they mention, and the tools of a GPU's driver."""
    for path, file in twin.folder.files.items():
        is_script = file.content.startswith(b"#!") or path.endswith((".lua", ".sh"))
        if is_script and len(file.content) <= _LARGEST_SCRIPT:
            code = _COMMENT.sub("", file.content.decode(errors="replace"))
            for directory in map(PurePosixPath, _directories_in(code)):
                is_file = any(str(each) in twin.files for each in (directory, *directory.parents))
                if not (is_file or _SYSTEM.fullmatch(str(directory))):
                    twin.assumed_directories.add(str(directory))
            for found in _GPU_TOOL.finditer(code):
                _stand_in_for_tool(twin, found, path)


def _directories_in(code: str) -> Iterator[str]:
    for before, mention in _PATH.findall(code):
        variable = re.fullmatch(r"(\w+)=.?", before)
        is_entered = variable and re.search(rf'\$\{{?{variable[1]}\}}?"?/', code)
        # A lone name, as in /scratch, is hardly a file either.
        is_one = is_entered or _BEFORE_DIRECTORY.match(before) or mention.count("/") == 1
        yield mention if is_one else posixpath.dirname(mention)


def _stand_in_for_tool(twin: Twin, found: re.Match[str], script: str) -> None:
    name, tool = found[2], posixpath.join(found[1] or _TOOLS, found[2])
    if tool not in twin.files:
        recorder = _recorder(twin, name)
        twin.files[tool] = File(f'#!/bin/sh\nexec {recorder} "$@"\n'.encode(), True)
        why = "The GPUs are stand-ins, so its calls are only recorded, and succeed."
        line = found.string.count("\n", 0, found.start()) + 1
        twin.note(script, name, found[0], recorder, why, line=line)


def _helper(line: Line) -> str:
    return line.record()[1].get("helper", "")


def _prepare(twin: Twin, key: str, pattern: str) -> bool:
    """Make the files behind a program's path fit to run. False if there are none."""
    paths = twin.folder.matching(posixpath.join(CONFIG_DIR, pattern))
    for path in paths:
        content, is_executable = twin.files[path]
        clean = content.removeprefix(codecs.BOM_UTF8)
        if clean.startswith(b"#!") and clean.partition(b"\n")[0].endswith(b"\r"):
            clean = clean.replace(b"\r\n", b"\n")
        if clean != content:
            was = "BOM" if content.startswith(codecs.BOM_UTF8) else "CRLF"
            why = f"Slurm cannot run a script that was saved with {was}. Save it without."
            twin.note(path, key, was, None, why, line=1, is_refused=True)
        if not is_executable:
            why = "Slurm runs only an executable file. See that it is one on the site."
            twin.note(path, key, "not executable", "executable", why)
        twin.files[path] = File(clean, True)
    return bool(paths or not pattern or _EVERYWHERE.fullmatch(pattern))


def _missing(program: str) -> str:
    return f"{program} is missing from the folder, so its calls are only recorded."


def _recorder(twin: Twin, key: str, effect: str = "") -> str:
    twin.recorders[key] = effect
    return f"{RECORDERS}/{key}"
