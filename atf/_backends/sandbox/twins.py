"""Making a sandbox the twin of a site."""

from __future__ import annotations

import os
import shlex
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from atf._backends.sandbox import linux, network, slurm_files
from atf._backends.sandbox.mounts import View
from atf._backends.sandbox.users import SLURM_USER, TEST_USER, USERS
from atf._errors import UsageError
from atf._runtimes import Runtime
from atf._site.folder import CONFIG_DIR, SiteFolder
from atf._site.rewrite import rewrite
from atf._site.target import Target
from atf._site.twin import CALLS, RECORDERS, Twin

#: A twin with more nodes than this starts their slurmds on demand.
MOST_STARTED = 32

#: Showing each entry of a host's folder takes a mount.
_MOST_ENTRIES = 200
#: A call is the number of arguments, these, and the environment, each ended by a NUL.
_RECORDER = """\
#!/bin/bash
umask 022
call={calls}/$(/bin/date +%s%N).$$
{{ printf '%s\\0' $# "$@"; /bin/cat /proc/$$/environ; }} >"$call.part" && /bin/mv "$call"{{.part,}}
"""
#: The nodes that a recorder acts on: its last argument, or for a reboot the one that it runs on.
_NODES = {"boot": "${!#}", "halt": "${!#}", "reboot": "${SLURM_NODE_NAME:-$HOSTNAME}"}


def twin_of(site: SiteFolder, runtime: Runtime) -> Twin:
    target = Target(
        runtime.version,
        runtime.plugins,
        slurm_files.idle_cgroup_plugin(runtime),
        network.HOME_ADDRESS,
        str(slurm_files.LOG_DIR),
        str(slurm_files.RUN_DIR),
        USERS,
        TEST_USER,
        SLURM_USER,
        MOST_STARTED,
    )
    return rewrite(site, target)


def hosts_file(twin: Twin) -> str:
    given = [twin.host_name, slurm_files.HOST_NAME, *twin.host_names]
    # srun tells the controller its short host name, and one that is unknown stalls that.
    names = dict.fromkeys(form for name in given for form in (name, name.partition(".")[0]))
    lines = [f"{network.HOME_ADDRESS} {name}\n" for name in names if name not in ("", "localhost")]
    return "".join(["127.0.0.1 localhost\n", *lines])


def install(view: View, twin: Twin, runtime: Runtime, needed: Collection[Path]) -> None:
    """Lay the twin's files over the host's. The ``needed`` directories stay in sight."""
    uids = {**USERS, **{name: user.uid for name, user in twin.users.items()}}
    slurm = uids.get(twin.slurm_user, 0)
    needed = [*needed, runtime.prefix]
    with suppress(OSError):  # It may be out of sight.
        linux.bind(twin.folder.root, twin.folder.root)
        linux.make_read_only(twin.folder.root)
    for path in sorted(map(Path, twin.assumed_directories - twin.directories.keys())):
        with suppress(OSError):  # What a script mentions need not be a directory at all.
            _assume(view, path.resolve(), needed)
    for name, (origin, mode, owner) in sorted(twin.directories.items()):
        try:
            _provide(view, Path(name).resolve(), mode, uids.get(owner, 0), needed)
        except OSError as error:
            raise UsageError(f"{origin}: the twin cannot make {name}: {error.strerror}.") from None
    view.directory(Path(CONFIG_DIR), owner=slurm)
    if runtime.config_dir.resolve() != Path(CONFIG_DIR).resolve():
        view.show(Path(CONFIG_DIR), runtime.config_dir)
    slurm_files.install_surroundings(view, runtime, slurm, Path(twin.state_dir))
    for name, (content, is_executable) in twin.files.items():
        mode = 0o600 if name in twin.private else 0o755 if is_executable else 0o644
        _put(view, name, content, mode, slurm if name.startswith(f"{CONFIG_DIR}/") else 0)
    for name in twin.keys:
        _put(view, name, slurm_files.jwt_key(runtime).read_bytes(), 0o600, slurm)
    log = slurm_files.LOG_DIR / "slurmctld.log"
    if Path(twin.controller_log).resolve() != log.resolve():
        log.symlink_to(twin.controller_log)
    for device in sorted(map(Path, twin.devices)):
        if device.is_relative_to("/dev"):
            view.show(Path(os.devnull), device)
    for key, effect in twin.recorders.items():
        view.directory(Path(CALLS, key), 0o777)
        script = _RECORDER.format(calls=shlex.quote(f"{CALLS}/{key}"))
        script += f'exec {slurm_files.TELL} {effect} <<<"{_NODES[effect]}"\n' if effect else ""
        view.file(Path(RECORDERS, key), script.encode(), 0o755)


def _assume(view: View, path: Path, needed: Collection[Path]) -> None:
    """Let a script add entries to a directory. Those of the host stay as they are."""
    existing = next(each for each in (path, *path.parents) if each.exists())
    is_hosts = not view.owns(existing)
    if is_hosts and not os.statvfs(existing).f_flag & os.ST_RDONLY:
        return  # It is the project's.
    if is_hosts and len(os.listdir(existing)) > _MOST_ENTRIES:
        if any(each.is_relative_to(existing) for each in needed):
            return
        view.blank(existing, 0o1777)
    if not path.exists():
        view.directory(path, 0o1777)
    view.take_over(path, mode=0o1777)


def _provide(view: View, path: Path, mode: int, owner: int, needed: Collection[Path]) -> None:
    if any(each.is_relative_to(path) for each in needed):
        view.take_over(path)
    is_everyones = path.exists() and view.owns(path) and path.stat().st_mode & stat.S_ISVTX
    if not is_everyones:  # Such as /tmp.
        view.directory(path, mode, owner)


def _put(view: View, name: str, content: bytes, mode: int, owner: int) -> None:
    path = Path(name)
    try:
        view.replace(path.parent.resolve() / path.name, content, mode, owner)
    except OSError as error:
        raise UsageError(f"The twin cannot have the site's {name}: {error.strerror}.") from None
