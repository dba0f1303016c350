"""Building C programs against the Slurm under test."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from atf._cluster.read.builds import source_of
from atf._compat import state
from atf._compat.commands import RunOptions, execute, judge
from atf._compat.outcomes import flat
from atf._compat.requirements import require_tool
from atf._errors import Unavailable, UsageError
from atf._hosts.base import StrPath
from atf._runtimes import Runtime
from atf._runtimes.build_tree import read_macros

if TYPE_CHECKING:
    from typing_extensions import Unpack

_INTERNAL_HEADER = re.compile(r"fatal error: (config\.h|src/\S+):")
_PUBLIC_HEADER = re.compile(r"fatal error: (slurm/(?:slurm|slurm_errno|slurmdb|spank)\.h):")
_FIND_LIBRARY = """
for file in "$0"/lib64/slurm*/libslurmfull.so "$0"/lib{,/*}/slurm*/libslurmfull.so; do
    [ -e "$file" ] && exec dirname -- "$file"
done
"""


class Trees(NamedTuple):
    """What a program is compiled and linked against."""

    prefix: Path
    #: Holds libslurmfull. libslurm is one level up.
    plugin_dir: Path
    link_flags: Sequence[str]
    build_dir: Path | None
    source_dir: Path | None

    @classmethod
    def of(cls, program: str = "srun") -> Trees:
        """Those of the build that a program comes from, which differ during an upgrade."""
        current = state.current()
        if runtime := source_of(current.engine.backend, program):
            return cls.of_runtime(runtime)
        build = current.engine.backend.build
        trees = _configured_trees()
        if isinstance(build, Runtime):
            return cls(build.prefix, build.plugin_dir, build.link_flags, *trees)
        prefix = build.bin_dir.parent
        found = execute(["bash", "-c", _FIND_LIBRARY + "true", str(prefix)], quiet=True).stdout
        if not found:
            raise Unavailable(f"Needs Slurm's libraries, which are not below {prefix}.")
        plugin_dir = Path(found.removesuffix("\n"))
        return cls(prefix, plugin_dir, [f"-Wl,-rpath,{plugin_dir.parent}:{plugin_dir}"], *trees)

    @classmethod
    def of_runtime(cls, runtime: Runtime) -> Trees:
        """Those of one of several builds, for which ``setup_upgrades`` may have named trees."""
        current = state.current()
        properties = current.properties
        side = next((side for side, each in current.upgrade.items() if each == runtime), None)
        build, source = (properties.get(f"{side}-{kind}-prefix") for kind in ("build", "source"))
        return cls(
            runtime.prefix,
            runtime.plugin_dir,
            runtime.link_flags,
            Path(build) if build else runtime.build_dir,
            Path(source) if source else runtime.source_dir,
        )

    def require_build_dir(self, wanted: str) -> Path:
        """The build tree, from which ``wanted`` is needed."""
        if self.build_dir is None:
            raise Unavailable(
                f"Needs {wanted} from Slurm's source and build trees, which this build has not. "
                "Give --atf-slurm the prefix of your own build, or set SlurmBuildDir."
            )
        return self.build_dir

    def compile(
        self,
        source: StrPath,
        target: StrPath,
        extra: str,
        options: RunOptions,
        *,
        full: bool,
        shared: bool = False,
    ) -> None:
        """Run gcc. ``extra`` is shell text. A header that this installation never had skips."""
        require_tool("gcc")
        # The installed headers come first: a checkout may be of another release than the library.
        includes = [self.prefix / "include"]
        includes += filter(None, (self.build_dir, self.build_dir and self.source_dir))
        library = (self.plugin_dir, "slurmfull") if full else (self.plugin_dir.parent, "slurm")
        command = [
            *("gcc", "-g", "-pthread", *(("-fPIC", "-shared") if shared else ())),
            *(f"-I{path}" for path in includes),
            *(os.path.join(".", source), "-o", os.path.join(".", target)),
            *(f"-L{library[0]}", f"-l{library[1]}", "-lresolv", *self.link_flags),
        ]
        text = f"LC_ALL=C {shlex.join(command)} {extra}"
        unjudged: RunOptions = {**options, "fatal": False, "xfail": False, "quiet": True}
        result = execute(text, **unjudged)
        if header := _PUBLIC_HEADER.search(result.stderr):
            raise Unavailable(f"Needs {header[1]}. Install Slurm's development package.")
        if header := _INTERNAL_HEADER.search(result.stderr):
            self.require_build_dir(header[1])
        fatal, xfail = options.get("fatal", False), options.get("xfail", False)
        judge(result, fatal=fatal, xfail=xfail, quiet=options.get("quiet", False))


@flat
def compile_against_libslurm(
    source_file: StrPath,
    dest_file: StrPath,
    build_args: str = "",
    full: bool = False,
    shared: bool = False,
    new_prefixes: bool = False,
    **run_command_kwargs: Unpack[RunOptions],
) -> None:
    """Build a program, or a ``shared`` object, with libslurm or else libslurm``full``.

    ``build_args`` is shell text for the end of gcc's command line. An error fails the test only
    if ``fatal``. Skips without gcc, or if Slurm's internal headers are used and there are none.
    """
    if not new_prefixes:
        trees = Trees.of()
    elif runtime := state.current().upgrade.get("new"):
        trees = Trees.of_runtime(runtime)
    else:
        raise UsageError("new_prefixes=True needs an earlier require_upgrades().")
    trees.compile(source_file, dest_file, build_args, run_command_kwargs, full=full, shared=shared)


def require_library(header: str, link_args: str, package: str, condition: str = "1") -> None:
    """Skip unless gcc finds a library, and the preprocessor ``condition`` holds for its header."""
    require_tool("gcc")
    probe = f"#include <{header}>\n#if {condition}\nint main(void) {{ return 0; }}\n#endif\n"
    if not execute(f"gcc -x c - -o /dev/null {link_args}", input=probe, quiet=True).ok:
        raise Unavailable(f"Needs {header} and {link_args}. Install {package}.")


def _configured_trees() -> tuple[Path | None, Path | None]:
    """The build and source trees in the properties, if they are those of the running release."""
    current = state.current()
    build, source = (Path(current.properties[f"slurm-{kind}-dir"]) for kind in ("build", "source"))
    version = read_macros(build).get("SLURM_VERSION_STRING", "").strip('"')
    return (build, source) if version.startswith(current.engine.version.series) else (None, None)
