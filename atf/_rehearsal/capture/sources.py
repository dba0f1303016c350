"""``Sources``: the hosts on which a cluster's files may be found."""

from __future__ import annotations

import base64
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from atf._backends.base import SLURMCTLD, SLURMDBD, Backend, Daemon
from atf._errors import EnvironmentFailure
from atf._hosts.base import Host, HostUnreachable
from atf._site.folder import File

MAX_FILE_BYTES = 32 << 20

#: Where a configless slurmd or sackd keeps its copy.
_CACHE = "/run/slurm/conf"
# A configless client holds what the controller has sent it in files without a path. It has
# them by the time that it refuses a command.
_FROM_A_CLIENT = """
coproc { exec scontrol 2>&1 >/dev/null; }; client=$COPROC_PID
echo no-such-command >&"${COPROC[1]}"
while read -rt 30 -u "${COPROC[0]}" line && [[ $line != *no-such-command* ]]; do :; done
for file in /proc/$client/fd/*; do
    name=$(readlink "$file"); name=${name% (deleted)}
    [[ $name != /memfd:* ]] || echo "${name#/memfd:} $(base64 -w0 <"$file")"
done
kill $client
"""
_MATCHING = 'IFS=; for file in $1; do [ ! -f "$file" ] || printf "%s\\0" "$file"; done'


class Sources:
    """``live`` is what ``scontrol show config`` says."""

    def __init__(self, backend: Backend, live: Mapping[str, str], node: str | None) -> None:
        self._backend = backend
        self._live = live
        self._node = node
        self._is_configless = "enable_configless" in live.get("SlurmctldParameters", "").lower()
        #: Why each host that has turned us away did so.
        self.closed: dict[str, str] = {}
        #: Why a path that exists could not be read.
        self.refusals: dict[str, str] = {}

    @property
    def config_dir(self) -> str:
        """The controller's."""
        conf = self._live.get("SLURM_CONF")
        return posixpath.dirname(conf) if conf else str(self._backend.config_dir)

    def read(self, path: str) -> File | None:
        """From the first host that has it. A relative path is in the config directory."""
        for host, place in self._places(path):
            try:
                if (info := host.stat(place)) and not info.is_dir:
                    if info.size > MAX_FILE_BYTES:
                        raise EnvironmentFailure(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
                    return File(host.read(place, limit=MAX_FILE_BYTES), bool(info.mode & 0o111))
            except HostUnreachable as error:
                self.closed[host.name] = error.cause
            except (EnvironmentFailure, FileNotFoundError) as error:
                self.refusals.setdefault(path, str(error).rpartition(": ")[2])
        name = path.removeprefix(f"{self.config_dir}/")
        return self._sent.get(name) if self._is_configless else None

    def matching(self, pattern: str) -> list[str]:
        """The files that a path with wildcards names, on the first host that has any."""
        for host, place in self._places(pattern):
            try:
                found = host.run(["sh", "-c", _MATCHING, "sh", place], user=host.admin, cwd="/")
            except HostUnreachable as error:
                self.closed[host.name] = error.cause
                continue
            if paths := found.stdout.split("\0")[:-1]:
                return [path.removeprefix(place.removesuffix(pattern)) for path in paths]
        return []

    def _places(self, path: str) -> Iterator[tuple[Host, str]]:
        directories = [self.config_dir, str(self._backend.config_dir)]
        directories += [_CACHE] if self._is_configless else []
        places = dict.fromkeys(posixpath.join(directory, path) for directory in directories)
        for host in self._hosts(is_for_database="slurmdbd" in path):
            yield from ((host, place) for place in places if host.name not in self.closed)

    def _hosts(self, *, is_for_database: bool) -> list[Host]:
        daemons = [SLURMCTLD, *([Daemon("slurmd", self._node)] if self._node else ())]
        hosts = [self._backend.login]
        for daemon in [SLURMDBD, SLURMCTLD] if is_for_database else daemons:
            with suppress(EnvironmentFailure):  # Nothing may say where it runs.
                hosts.append(self._backend.host_of(daemon))
        return list({host.name: host for host in hosts}.values())

    @cached_property
    def _sent(self) -> dict[str, File]:
        lines = self._backend.login.run(["bash", "-c", _FROM_A_CLIENT], cwd="/").stdout
        pairs = (line.partition(" ")[::2] for line in lines.splitlines())
        return {name: File(base64.b64decode(content)) for name, content in pairs if content}
