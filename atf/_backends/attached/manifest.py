"""What a run has put on a cluster and learned about its daemons, kept where later runs find it.

Each run has a directory on the login host, named after its owner. The manifest in it is written
before whatever it lists is created, so a run that is killed leaves nothing that is not listed.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from threading import RLock

from atf._backends.attached.fleet import Fleet, output_of
from atf._backends.attached.processes import Launch
from atf._backends.base import Daemon
from atf._backends.owner import Owner
from atf._errors import EnvironmentFailure
from atf._hosts.base import Host

FORMAT = 1
_FILE = "ledger.json"

# Anyone may make a directory of such a name, and root must not act on what they wrote in it.
_LIST = r"""
for d in "$1"/atf-*; do
    [ -d "$d" ] && [ ! -L "$d" ] && [ -O "$d" ] || continue
    printf '%s\0' "${d##*/}"
    f=$d/$2
    if [ -f "$f" ] && [ ! -L "$f" ] && [ -O "$f" ]; then cat -- "$f"; fi
    printf '\0'
done
"""
# From 23.02 Slurm makes the directory for a job's output, so it may be there already.
_CREATE = r"""
set -e
mkdir -m 1777 -- "$1" 2>/dev/null && exit
[ -d "$1" ] || { mkdir -m 1777 -- "$1"; exit; }
if [ -L "$1" ] || ! { [ -O "$1" ] || [ "$(stat -c %U -- "$1")" = "$2" ]; }; then
    echo "$1 belongs to someone else" >&2
    exit 1
fi
chown -h -- "$(id -u)" "$1"
chmod 1777 -- "$1"
"""


def new_run_name() -> str:
    """A name for the directories of one cluster of this process."""
    return f"atf-{Owner.current().token}.{secrets.token_hex(2)}"


def owner_of(run_name: str) -> Owner | None:
    """Who made the directory of that name, if a run did."""
    return Owner.parse(run_name[4:].rpartition(".")[0]) if run_name.startswith("atf-") else None


@dataclass
class FoundDaemon:
    """A daemon as a run found it."""

    host: str
    launch: Launch
    #: Whether the run stopped it, and has not started it since.
    stopped: bool = False


@dataclass
class Entries:
    """The content of one run's manifest."""

    #: Its directory, which has the same path on each host.
    directory: Path
    #: The names of the hosts, besides the login host, that have that directory.
    hosts: list[str] = field(default_factory=list)
    #: Other files and directories, each as a host's name and a path.
    paths: list[tuple[str, str]] = field(default_factory=list)
    daemons: dict[Daemon, FoundDaemon] = field(default_factory=dict)
    #: The slurm.conf of the cluster to which the run may have made changes that need its files.
    pinned_by: str = ""
    #: Whether it left a change that conflicts with someone else's. Read-only runs see no journal.
    in_conflict: bool = False

    def encode(self) -> bytes:
        daemons = [{**asdict(daemon), **asdict(seen)} for daemon, seen in self.daemons.items()]
        data = {"format": FORMAT, "hosts": self.hosts, "paths": self.paths, "daemons": daemons}
        return json.dumps(
            data | {"pinned_by": self.pinned_by, "in_conflict": self.in_conflict}
        ).encode()

    @classmethod
    def decode(cls, directory: Path, text: str) -> Entries | None:
        """``None`` if it is garbled or of another format, and so is best left alone."""
        try:
            if not text:  # The run was killed before it wrote one.
                return cls(directory)
            if (data := json.loads(text))["format"] != FORMAT:
                return None
            daemons = {
                Daemon(item["program"], item["node"]): FoundDaemon(
                    item["host"], Launch(**item["launch"]), item["stopped"]
                )
                for item in data["daemons"]
            }
            paths = [(str(host), str(path)) for host, path in data["paths"]]
            hosts = list(map(str, data["hosts"]))
            pin = str(data.get("pinned_by", "")), bool(data.get("in_conflict"))
            return cls(directory, hosts, paths, daemons, *pin)
        except (ValueError, LookupError, TypeError, RecursionError):
            return None


class RunManifest:
    """This run's manifest. Nothing is written until there is something to record."""

    def __init__(self, fleet: Fleet, temp_dir: Path) -> None:
        self._login = fleet.login
        self._lock = RLock()
        self.entries = Entries(temp_dir / new_run_name())
        self.exists = False

    def add_hosts(self, hosts: Iterable[Host]) -> None:
        """Note that the run's directory is about to be made on these hosts."""
        with self._lock:
            known = {self._login.name, *self.entries.hosts}
            self.entries.hosts += sorted({host.name for host in hosts} - known)
            self._save()

    def add_path(self, host: Host, path: Path) -> None:
        """Note that something with the run's name is about to be made."""
        with self._lock:
            self.entries.paths.append((host.name, str(path)))
            self._save()

    def add_found(self, found: Mapping[Daemon, FoundDaemon]) -> None:
        """Note how daemons run, unless that is known from before a test could change it."""
        with self._lock:
            if found.keys() - self.entries.daemons.keys():
                self.entries.daemons = {**found, **self.entries.daemons}
                self._save()

    def mark(self, daemons: Iterable[Daemon], *, stopped: bool) -> None:
        """Note that daemons are about to be stopped, or that they have been started."""
        with self._lock:
            known = filter(None, map(self.entries.daemons.get, daemons))
            if changed := [seen for seen in known if seen.stopped != stopped]:
                for seen in changed:
                    seen.stopped = stopped
                self._save()

    def pin(self, conf: str, in_conflict: bool) -> None:
        """Note which cluster's changes need the run's files, or that none do."""
        with self._lock:
            self.entries.pinned_by, self.entries.in_conflict = conf, in_conflict
            if self.exists or in_conflict:
                self._save()

    def recall(self, daemon: Daemon) -> FoundDaemon | None:
        """How this run, or else another, last found a daemon."""
        if daemon in self.entries.daemons:
            return self.entries.daemons[daemon]
        found = [run.daemons[daemon] for run in self.others() if daemon in run.daemons]
        return max(found, key=lambda seen: seen.stopped, default=None)

    def others(self) -> list[Entries]:
        """The manifests of other runs, dead or alive."""
        own = self.entries.directory
        words = output_of(self._login, _LIST, own.parent, _FILE, user=self._login.admin).split("\0")
        runs = [
            Entries.decode(own.parent / name, text)
            for name, text in zip(words[::2], words[1::2], strict=False)
            if name != own.name and owner_of(name)
        ]
        return [run for run in runs if run]

    def create_directory(self, host: Host, test_user: str = "") -> None:
        """Make the run's directory, in which every user may create files."""
        try:
            output_of(host, _CREATE, self.entries.directory, test_user, user=host.admin)
        except EnvironmentFailure as error:
            raise EnvironmentFailure(
                f"{error}\nIf that is no place for our files, give another `temp_dir` in atf.yaml."
            ) from None

    def _save(self) -> None:
        if not self.exists:
            self.exists = True
            self._login.mkdir(self.entries.directory, mode=0o1777)
        self._login.write(self.entries.directory / _FILE, self.entries.encode(), mode=0o600)
