"""The directories that hosts have in common, found by writing on one and looking on others."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from atf._backends.attached.fleet import Fleet, output_of
from atf._backends.attached.manifest import RunManifest
from atf._backends.attached.site import Site
from atf._backends.base import SLURMCTLD, SLURMDBD, Daemon, Sharing
from atf._backends.settings.model import Attached
from atf._clock import Clock
from atf._errors import EnvironmentFailure, Unavailable
from atf._hosts.base import Host
from atf._hosts.side_by_side import where_reachable

#: How many nodes stand for all in a probe.
_SAMPLE = 6
#: Seconds before a host that turned us away is tried again. Sites ban those who insist.
_RETRY = 120
_NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "fhgfs", "beegfs", "ceph", "panfs", "wekafs")
_MAKE_SHARED = 'mkdir -m 1777 -- "$1" && stat -f -c %T -- "$1"'
_IS_OPEN = 'd=$1; while [ -n "$d" ]; do find "$d/" -maxdepth 0 ! -perm -o=x; d=${d%/*}; done'


class SiteFiles:
    def __init__(self, settings: Attached, site: Site, fleet: Fleet, manifest: RunManifest) -> None:
        self._settings = settings
        self._site = site
        self._fleet = fleet
        self._manifest = manifest
        self._run_name = manifest.entries.directory.name
        self._reached: set[Host] = {fleet.login}
        #: When each host last turned us away.
        self._refused: dict[Host, float] = {}

    def reachable(self, hosts: Iterable[Host]) -> list[Host]:
        """Those that let us in. One that did not is not pestered again for a while."""
        chosen, now = list(hosts), Clock().now()
        untried = [
            host
            for host in chosen
            if host not in self._reached and now - self._refused.get(host, -math.inf) > _RETRY
        ]
        self._reached.update(where_reachable(lambda host: host.run(["true"], cwd="/"), untried))
        self._refused.update(dict.fromkeys(set(untried) - self._reached, now))
        return [host for host in chosen if host in self._reached]

    def node_hosts(self, most: int | None = None, *, down: bool = False) -> list[Host]:
        """The hosts of the nodes that are up, or of ``most`` that are spread evenly among them."""
        nodes = self._site.nodes(down=down)
        if most and len(nodes) > most:
            nodes = [nodes[index * (len(nodes) - 1) // (most - 1)] for index in range(most)]
        hosts = where_reachable(lambda node: self._site.host_of(Daemon("slurmd", node)), nodes)
        return list(dict.fromkeys(hosts.values()))

    def find_shared(self) -> Sharing:
        """Make this run's directory in the first candidate that the nodes turn out to share."""
        stated, login = self._settings.shared_dir, self._fleet.login
        if stated is False:
            return Sharing(problem="atf.yaml says that it has no shared directory")
        nodes = [host for host in self.node_hosts(_SAMPLE) if host is not login]
        if isinstance(stated, Path):
            candidates: Sequence[Path] = [stated]
        elif not nodes:
            candidates = [self._settings.temp_dir]
        else:
            candidates = self._fleet.shared_candidates(self._site.login.home)
        problems = []
        for base in candidates:
            # pytest resolves the links in tmp_path, so the hosts must agree on the outcome.
            real = output_of(login, 'realpath -mz -- "$1"', base).rstrip("\0")
            directory = Path(real, f"{self._run_name}.shared")
            if problem := self._try_shared(directory, nodes):
                problems.append(f"{base} {problem}")
            elif directory.is_dir():
                return Sharing(directory, seen_here=True)
            else:
                remedy = "Mount it here at the same path, or run pytest on the login host"
                return Sharing(directory, problem=f"this machine does not see its {base}. {remedy}")
        found = "; ".join(problems) or "its hosts have no directory in common"
        return Sharing(problem=f"{found}. Give one that all have as `shared_dir` in atf.yaml")

    def serves_daemons(self, directory: Path) -> bool:
        """Whether hooks can live in a shared directory: every user and the controller reach it."""
        if output_of(self._fleet.login, _IS_OPEN, directory, user=self._settings.test_user):
            return False
        return self._has(self._site.host_of(SLURMCTLD), directory)

    def find_config_hosts(self) -> list[Host]:
        """One host for each copy of the config directory, the controller's first."""
        site, layout = self._site, self._settings.config_layout
        first = site.config_host
        if layout == "shared":
            return [first]
        hosts = [self._fleet.login, *site.backup_controllers()]
        if site.has_slurmdbd():
            hosts += where_reachable(site.host_of, [SLURMDBD]).values()
        sample = self.node_hosts(_SAMPLE) if layout == "auto" else []
        copies = self._with_own_config([*hosts, *sample])
        if layout == "copied" or set(copies) & set(sample) - set(hosts):
            copies += self._with_own_config(set(self.node_hosts(down=True)) - {*hosts, *sample})
        return [first, *sorted(copies, key=lambda host: host.name)]

    def _try_shared(self, directory: Path, nodes: Sequence[Host]) -> str | None:
        """What is wrong with the directory's place, if anything. It stays only if nothing is."""
        login, user = self._fleet.login, self._settings.test_user
        self._manifest.add_path(login, directory)
        made = login.run(["bash", "-c", _MAKE_SHARED, "bash", str(directory)], user=user, cwd="/")
        if not made.ok:
            return f"cannot be written on {login.name} ({made.stderr.strip().rpartition(': ')[2]})"
        seen = where_reachable(lambda host: self._has(host, directory), self.reachable(nodes))
        # Many sites let users log in only to nodes where they have a job.
        vouched = self._settings.shared_dir or made.stdout.startswith(_NETWORK_FILE_SYSTEMS)
        if blind := [host.name for host, sees in seen.items() if not sees]:
            problem = f"is not the same on {login.name} and {', '.join(blind)}"
        elif nodes and not seen and not vouched:
            problem = "is on a local disk, and no node lets us in to look"
        else:
            return None
        login.run(["rmdir", "--", str(directory)], user=user, cwd="/")
        return problem

    def _with_own_config(self, hosts: Iterable[Host]) -> list[Host]:
        """Those that have a slurm.conf in a directory which is not the controller's."""
        first, conf = self._site.config_host, self._site.conf
        others = [host for host in hosts if host is not first]
        if not others:
            return []
        marker = conf.with_name(f".{self._run_name}")
        self._manifest.add_path(first, marker)
        try:
            first.write(marker, b"")
        except EnvironmentFailure as error:
            raise Unavailable(
                f"The config of {self._settings.name} cannot be changed. {error}"
            ) from None
        try:
            own = where_reachable(lambda h: self._has(h, conf) and not self._has(h, marker), others)
        finally:
            first.remove(marker)
        return [host for host, has_copy in own.items() if has_copy]

    def _has(self, host: Host, path: Path) -> bool:
        return host.run(["test", "-e", str(path)], user=self._settings.test_user, cwd="/").ok
