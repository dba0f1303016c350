"""An image with one Slurm runtime and this machine's basic tools, made without a registry."""

from __future__ import annotations

import hashlib
import io
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from atf._backends.containers.engine import Engine
from atf._backends.sandbox import machine, slurm_files, users
from atf._errors import EnvironmentFailure
from atf._hosts.local import LocalHost
from atf._runtimes import Runtime

#: On the images that are kept between runs. Its value says which runtime they hold.
IMAGE_LABEL = "slurm-atf.image"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_FORMAT = 1
#: The framework's own commands need these.
_REQUIRED = """
    base64 bash cat chmod chown cp date dd dirname env find getent getopt grep head id ln mkdir
    mktemp mv readlink realpath rm rmdir sed setpriv setsid sleep sort stat tail tar test timeout
    touch tr true uname
"""
#: Tests, jobs and hooks are likely to want these.
_OPTIONAL = """
    [ awk basename chgrp cmp comm cut df diff du echo egrep expr false flock free groups gzip
    hostname install ip kill ls md5sum mkfifo nice nohup nproc od paste pgrep pidof pkill printenv
    printf prlimit ps pwd seq sha256sum split ss stdbuf sync tac taskset tee
    truncate tty uniq wc which whoami xargs yes
"""
#: Opened by name at run time, so no program lists them.
_LOADED_LATER = re.compile(r"=> (/\S*/lib(?:gcc_s|nss_files|nss_dns|lua[\d.-]*)\.so\S*)")
_LIBRARY = re.compile(r"(?:=> |^\s+)(/\S+) \(0x", re.MULTILINE)
_SUDO = Path(machine.__file__).with_name("sudo.sh")


def provide(engine: Engine, runtime: Runtime, programs: Sequence[str]) -> str:
    """The name of the image, which is built unless the engine has it from an earlier run."""
    tools = _tools(programs)
    trees = _trees(runtime)
    origin = _digest([runtime.origin, *programs])[:8]
    stamps = map(_stamp, [Path(__file__), _SUDO, *tools.values(), *trees.values()])
    repository = f"localhost/slurm-atf-{origin}"
    name = f"{repository}:{runtime.version}-{_digest([_FORMAT, *stamps])[:12]}"
    if not engine.inspect("image", [name]):
        with tempfile.TemporaryFile() as archive:
            _write_archive(archive, runtime, tools, trees)
            archive.seek(0)
            changes = [f"--change=LABEL {IMAGE_LABEL}={origin}", f"--change=ENV PATH={PATH}"]
            engine.run("import", *changes, "-", name, input=archive.read())
        _remove_older(engine, origin, name)
    return name


def _remove_older(engine: Engine, origin: str, current: str) -> None:
    """A build that is compiled again and again would fill the disk. Those in use stay."""
    for image in engine.inspect("image", engine.labelled("image", f"{IMAGE_LABEL}={origin}")):
        for tag in image.get("RepoTags") or ():
            if tag != current and tag.startswith(current.partition(":")[0]):
                engine.attempt("rmi", "--", tag)


def _tools(extra: Sequence[str]) -> dict[Path, Path]:
    """Files of this machine, by their place in the image."""
    search = f"{PATH}:{os.environ.get('PATH', '')}"
    names = [*_REQUIRED.split(), *_OPTIONAL.split(), *extra]
    found = {name: shutil.which(name, path=search) for name in names}
    if missing := [name for name in (*_REQUIRED.split(), *extra) if not found[name]]:
        raise EnvironmentFailure(
            f"The containers' image takes its tools from this machine, which has no "
            f"{', '.join(missing)}. Install that here."
        )
    return {Path("/usr/bin", Path(name).name): Path(file) for name, file in found.items() if file}


def _trees(runtime: Runtime) -> dict[Path, Path]:
    """The runtime's files, by their place in the image."""
    files = {}
    trees = [(tool.prefix, tool.root) for tool in runtime.tools]
    if runtime.root != runtime.prefix:
        trees.append((runtime.prefix, runtime.root))
    else:  # A prefix such as /usr holds much else.
        trees.append((runtime.plugin_dir, runtime.plugin_dir))
        own = [
            folder / name
            for folder in (runtime.bin_dir, runtime.sbin_dir)
            for name in runtime.programs
        ]
        own += [*runtime.lib_dir.glob("libslurm.so*"), runtime.munged]
        files = {path: path for path in own if path.exists()}
    for prefix, root in trees:
        files |= {prefix / p.relative_to(root): p for p in sorted(root.rglob("*")) if p.is_file()}
    return files


def _libraries(files: Iterable[Path]) -> dict[Path, Path]:
    """What the programs and plugins load from this machine."""
    host = LocalHost()
    needed = _LIBRARY.findall(host.run(["ldd", *map(str, files)]).stdout)
    needed += _LOADED_LATER.findall(host.run(f"PATH={PATH} ldconfig -p").stdout)
    paths = {Path(os.path.normpath(path)) for path in needed} | {Path("/etc/ld.so.cache")}
    return {path: path for path in sorted(paths) if path.is_file()}


def _write_archive(
    stream: IO[bytes], runtime: Runtime, tools: Mapping[Path, Path], trees: Mapping[Path, Path]
) -> None:
    native = [source for place, source in trees.items() if place == source]
    files = {**_libraries([*tools.values(), *native]), **tools, **trees}
    with tarfile.open(fileobj=stream, mode="w") as tar:
        archive = _Archive(tar)
        for name in ("bin", "sbin", "lib", "lib64"):
            archive.directory(Path("/usr", name))
            archive.link(Path("/", name), Path("usr", name))
        for place, source in files.items():
            archive.file(place, source.read_bytes(), 0o755 if os.access(source, os.X_OK) else 0o644)
        archive.link(Path("/usr/bin/sh"), Path("bash"))
        for place, target in _links(runtime):
            archive.link(place, target)
        _add_system(archive, runtime, tools[Path("/usr/bin/setpriv")])


def _links(runtime: Runtime) -> Iterator[tuple[Path, Path]]:
    yield from runtime.links.items()
    yield Path("/var/run"), Path("../run")
    for name in runtime.programs:
        for folder in (runtime.bin_dir, runtime.sbin_dir):
            if (runtime.root / (folder / name).relative_to(runtime.prefix)).exists():
                yield Path("/usr/local/bin", name), folder / name


def _add_system(archive: _Archive, runtime: Runtime, setpriv: Path) -> None:
    """The sandbox's users and sudo, so that a test finds the same in both."""
    texts = {"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n"}
    for path, text in (texts | users.account_files({}, {})).items():
        archive.file(Path(path), text.encode(), 0o644)
    archive.file(machine.SETPRIV, setpriv.read_bytes(), 0o4755)
    archive.file(Path("/usr/bin/sudo"), _SUDO.read_bytes(), 0o755)
    for path in ("/tmp", "/var/tmp"):
        archive.directory(Path(path), 0o1777)
    for user, uid in users.USERS.items():
        archive.directory(users.HOMES / user, owner=uid)
    spool = slurm_files.SPOOL_DIR
    for directory in (slurm_files.LOG_DIR, slurm_files.RUN_DIR, spool, spool / "state"):
        archive.directory(directory, owner=users.USERS[users.SLURM_USER])
    sockets = Path(re.sub("^/var/run/", "/run/", str(runtime.munge_socket.parent)))
    for path in (str(sockets), "/etc/munge", "/var/lib/munge", "/var/log/munge"):
        archive.directory(Path(path), owner=users.USERS["munge"])


class _Archive:
    """A root file system in which /bin and /lib lead into /usr. The first entry of a name wins."""

    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._present = {Path("/")}

    def directory(self, path: Path, mode: int = 0o755, owner: int = 0) -> None:
        self._add(path, tarfile.DIRTYPE, mode, owner=owner)

    def link(self, path: Path, target: Path) -> None:
        self._add(path, tarfile.SYMTYPE, 0o777, target=str(target))

    def file(self, path: Path, data: bytes, mode: int) -> None:
        self._add(path, tarfile.REGTYPE, mode, data=data)

    def _add(
        self,
        path: Path,
        kind: bytes,
        mode: int,
        owner: int = 0,
        target: str = "",
        data: bytes = b"",
    ) -> None:
        path = Path(re.sub("^/(s?bin|lib|lib64)/", r"/usr/\1/", str(path)))
        if path in self._present:
            return
        self.directory(path.parent)
        self._present.add(path)
        entry = tarfile.TarInfo(str(path.relative_to("/")))
        entry.type, entry.mode, entry.linkname, entry.size = kind, mode, target, len(data)
        entry.uid = entry.gid = owner
        self._tar.addfile(entry, io.BytesIO(data))


def _stamp(file: Path) -> str:
    status = file.stat()
    return f"{file} {status.st_size} {status.st_mtime_ns}"


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(map(str, parts)))).hexdigest()
