"""What a build has dropped without saying so, or where the twin's changes would hide that."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from atf._formats import config_syntax as syntax
from atf._rehearsal.complaints import Complaint, Locator
from atf._rehearsal.running import RunningTwin
from atf._runtimes import Runtime
from atf._site.folder import CONFIG_DIR, YAML_FILES

#: Lists in which Slurm looks for the options that it knows, and passes over any other.
_OPTION_LISTS = re.compile(
    r"(scheduler|slurmctld|slurmd|launch|communication|dependency|preempt|s?bcast|scron)parameters"
    r"|topologyparam|jobacctgatherparams"
)
_PLUGIN = re.compile(r"[a-z_]+/\w+")
_SET_ASIDE = re.compile(r"proctracktype|taskplugin|switchtype|job\w+type|acctgather\w+type")
#: Slurm is built with these only where their libraries are, so the site's own build may have them.
_OPTIONAL = re.compile(
    r"jobcomp/(elasticsearch|kafka|mysql|lua)|switch/(hpe_slingshot|nvidia_imex)"
    r"|acct_gather_\w+/(gpu|hdf5|influxdb|ipmi|ofed|xcc)"
)
# Only a daemon says that a key is defunct.
_TRY_LINE = """
draft=$(mktemp); printf '%s\\n' ClusterName=any SlurmctldHost=localhost "$0" >"$draft"
SLURM_CONF=$draft slurmd -G
"""


def find(running: RunningTwin, locator: Locator) -> Iterator[Complaint]:
    build, code = f"Slurm {running.runtime.version}", _code_of(running.runtime)
    folder, twins_own = running.twin.folder, running.engine.store.read()
    changed = {(change.file, change.line) for change in running.twin.changes}
    for path in folder.matching(f"{CONFIG_DIR}/*.yaml"):
        if (name := posixpath.basename(path)) in YAML_FILES and name.encode() not in code:
            yield Complaint(build, f"this build does not read {name}.", False, path)
    for line, path, number in locator.statements():
        if not line.parses():
            continue
        key, value = line.pairs()[0]
        for item in syntax.list_items(value.lower()):
            name = item.partition("=")[0]
            if _OPTION_LISTS.fullmatch(line.key) and name.encode() not in code:
                yield Complaint(
                    build, f"{key} has no option {name}. It is ignored.", False, path, number
                )
            is_plugin = _SET_ASIDE.fullmatch(line.key) and _PLUGIN.fullmatch(item)
            spellings = {item, item.replace("job_container/", "namespace/")}
            if is_plugin and not item.endswith("/none") and not spellings & running.runtime.plugins:
                yield Complaint(
                    build,
                    f"this build has no plugin {item}.",
                    not _OPTIONAL.match(item),
                    path,
                    number,
                )
        if (folder.name_of(path), number) in changed and not twins_own.get(key):
            said = running.run(["sh", "-c", _TRY_LINE, f"{key}=1"]).stderr
            if found := re.search(r"unrecognized key.*|The option.* defunct.*", said):
                yield Complaint(build, found[0], "unrecognized" in found[0], path, number)


def _code_of(runtime: Runtime) -> bytes:
    """The build's programs and plugins in lower case. The name of each option is among them."""
    directories = (runtime.bin_dir, runtime.sbin_dir, runtime.plugin_dir)
    here = [runtime.root / directory.relative_to(runtime.prefix) for directory in directories]
    files = [path for directory in here[:2] for path in directory.iterdir()]
    files = [path for path in files if path.name in runtime.programs] + [*here[2].glob("*.so")]
    return b"".join(path.read_bytes() for path in files if path.is_file()).lower()
