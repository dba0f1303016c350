"""``Plugins``: a test's Lua scripts, and its SPANK plugins."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from atf._backends.base import Consent
from atf._cluster.control.config.editor import Editor
from atf._cluster.core.session import Session
from atf._cluster.features.hooks.files import HookFiles
from atf._cluster.features.hooks.kinds import SPANK
from atf._cluster.features.hooks.programs import Programs
from atf._cluster.features.hooks.script import plain_text
from atf._cluster.read.node import unknown
from atf._errors import Unavailable, UsageError

#: The key that turns each on, and the functions without which Slurm refuses its script.
_LUA = {
    "job_submit": ("JobSubmitPlugins", "job_submit job_modify"),
    "cli_filter": ("CliFilterPlugins", "cli_setup_defaults cli_pre_submit cli_post_submit"),
    "burst_buffer": (
        "BurstBufferType",
        "bb_job_process bb_pools bb_job_teardown bb_setup bb_data_in bb_test_data_in bb_real_size "
        "bb_paths bb_pre_run bb_post_run bb_data_out bb_test_data_out bb_get_status",
    ),
    "switch": ("SwitchType", ""),
}
# The source is on stdin, and the argument is the folder that has slurm/spank.h.
_COMPILE = """
command -v gcc >/dev/null || exit 127
plugin=$(mktemp); trap 'rm -f -- "$plugin"' EXIT
LC_ALL=C gcc -g -shared -fPIC -I"$0" -o "$plugin" -x c - && cat -- "$plugin"
"""


class Plugins:
    def __init__(
        self, session: Session, editor: Editor, files: HookFiles, programs: Programs
    ) -> None:
        self._session = session
        self._backend = session.backend
        self._editor = editor
        self._files = files
        self._programs = programs

    def lua(self, kind: str, script: str) -> None:
        if (name := str(kind).lower()) not in _LUA:
            raise unknown("kind of Lua script", name, _LUA)
        text, (key, functions), plugin = plain_text(script), _LUA[name], f"{name}/lua"
        if plugin not in self._backend.build.plugins:
            version = self._session.version
            raise Unavailable(
                f"Needs the plugin {plugin}, which this build of Slurm {version} lacks."
            )
        self._session.permit(
            Consent.DISPOSABLE, f"Adding {name}.lua, which acts on everyone's jobs,"
        )
        # On the first line, so that Lua's line numbers stay right.
        defaults = "".join(f"function slurm_{each}() return 0 end " for each in functions.split())
        content = (defaults + re.sub(r"\A#!", "-- ", text)).encode(errors="surrogateescape")
        with self._editor.batch():
            self._editor.replace(f"{name}.lua", content)
            if name == "burst_buffer" and self._editor.content("burst_buffer.conf") is None:
                self._editor.replace("burst_buffer.conf", b"Directive=BB_LUA\n")
            with self._editor.edit() as config:
                if key.endswith("Type"):
                    config.set(key, plugin)
                elif not re.search(r"\blua\b", config.get(key, "")):
                    config.add(key, "lua")

    def spank(self, source: str, arguments: Sequence[str]) -> None:
        code, words = plain_text(source).encode(errors="surrogateescape"), list(map(str, arguments))
        if odd := [word for word in words if not re.fullmatch(r"[^\s#]+", word)]:
            raise UsageError(f"plugstack.conf cannot hold {odd[0]!r} as one argument.")
        self._session.permit(Consent.DISPOSABLE, "Adding a SPANK plugin for everyone's jobs")
        directory = self._backend.config_dir
        stack = directory / self._editor.read().get(SPANK, "plugstack.conf")
        if not stack.is_relative_to(directory):
            raise Unavailable(f"Needs a {SPANK} inside {directory}, and it is {stack}.")
        binary, files = self._compiled(code), self._programs.new_files(SPANK)
        path, file = Path(files.directory, "plugin.so"), str(stack.relative_to(directory))
        self._files.deploy(files, "", "", code, ())
        for host in self._files.hosts(files):
            host.write(path, binary, mode=0o755)
        lines = (self._editor.content(file) or b"").splitlines()
        lines.append(" ".join(["required", str(path), *words]).encode())
        self._editor.replace(file, b"\n".join([*lines, b""]))

    def _compiled(self, code: bytes) -> bytes:
        login, headers = self._backend.login, self._backend.build.bin_dir.with_name("include")
        result = login.run(["sh", "-c", _COMPILE, str(headers)], cwd="/", input=code)
        if result.exit_code == 127 or re.search(r"slurm/spank\.h: No such", result.stderr):
            raise Unavailable(f"Needs gcc and Slurm's development package on {login.name}.")
        if not result.ok:
            raise UsageError(f"The SPANK plugin does not compile:\n{result.stderr.strip()}")
        return result.stdout_bytes
