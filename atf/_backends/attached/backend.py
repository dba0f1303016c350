"""One backend for every cluster that we attach to, whatever carries the commands."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path, PurePath
from threading import RLock

from atf._backends.attached import leftovers
from atf._backends.attached.daemons import SiteDaemons
from atf._backends.attached.files import SiteFiles
from atf._backends.attached.fleet import Fleet, SwitchedHost, output_of
from atf._backends.attached.login import RemoteLogin, ThisMachine
from atf._backends.attached.manifest import RunManifest, owner_of
from atf._backends.attached.site import Site
from atf._backends.base import (
    Backend,
    ClientRoute,
    Consent,
    Daemon,
    Exit,
    IsOver,
    Sharing,
    StateDirectory,
)
from atf._backends.devices import LINK_DEVICES
from atf._backends.settings.model import Attached
from atf._clock import Clock
from atf._errors import AtfError, Unavailable
from atf._formats.config import ConfigFile
from atf._hosts.base import Host, Result
from atf._hosts.side_by_side import side_by_side, where_reachable

#: Up to this many nodes, all get a scratch directory at once, since a job may land on any.
_FEW_NODES = 32

_log = logging.getLogger("atf")


class AttachedBackend(Backend):
    """Takes over ``fleet``, and closes it even if attaching fails."""

    throwaway = False

    def __init__(self, settings: Attached, fleet: Fleet) -> None:
        self.name = settings.name
        self.kind = settings.backend
        self.consent = settings.consent
        self.clock = Clock(max_pause=1.0)  # Other people use this controller too.
        self._settings = settings
        self._fleet = fleet
        self._lock = RLock()
        self._sharing: Sharing | None = None
        self._scratch: Path | None = None
        self._handed_out: set[Host] = set()
        self._with_directory: set[Host] = set()
        self._devices: list[str] = []
        self._manifest = manifest = RunManifest(fleet, settings.temp_dir)
        try:
            self._site = site = Site(settings, fleet, self._recall_host)
        except BaseException:
            fleet.close()
            raise
        self._daemons = SiteDaemons(settings, site, manifest)
        self.unreachable = self._daemons.unreachable
        self._files = SiteFiles(settings, site, fleet, manifest)
        self.build = site.build
        self.config_dir = site.conf.parent
        self.test_user = settings.test_user or site.login.user
        self.login = fleet.login
        if not isinstance(fleet.login, ThisMachine):
            self.login = RemoteLogin(fleet.login, settings.test_user, lambda: self._sharing)

    @property
    def scratch_dir(self) -> Path:  # type: ignore[override]
        """In the shared directory if that will do, and else on each host when it is first used."""
        with self._lock:
            if self._scratch is None:
                self._scratch = self._make_shared_scratch() or self._make_local_scratch()
            return self._scratch

    def sharing(self) -> Sharing:
        with self._lock:
            if self._sharing is None:
                self._sharing = self._files.find_shared()
            return self._sharing

    def client_route(self) -> ClientRoute:
        login = self._fleet.login
        return login.client_route() if isinstance(login, ThisMachine) else super().client_route()

    def host_of(self, daemon: Daemon) -> Host:
        host = self._site.host_of(daemon)
        self._handed_out.add(host)
        if self._scratch == self._manifest.entries.directory:
            self._provide_directory([host])
        return host

    def host_with(self, path: PurePath, daemon: Daemon) -> Host:
        # The writer's own host if it lets us in, since NFS shows others an open file late.
        host, shared = self.host_of(daemon), self._sharing and self._sharing.directory
        if shared and path.is_relative_to(shared) and not self._files.reachable([host]):
            return self._fleet.login
        return host

    def config_hosts(self) -> Sequence[Host]:
        return self._config_hosts if self.consent >= Consent.MODIFY else [self._site.config_host]

    def pids(self, daemons: Sequence[Daemon]) -> Mapping[Daemon, list[int]]:
        return self._daemons.pids(daemons)

    def start(
        self, daemons: Sequence[Daemon], config: ConfigFile, arguments: Sequence[str] = ()
    ) -> Mapping[Daemon, Result]:
        self.require_consent(Consent.MODIFY, "Starting a daemon")
        results = self._daemons.start(daemons, config, arguments)
        if self._devices:  # A container's /dev is new at each start.
            where_reachable(self._link_devices, [self.host_of(d) for d in daemons if d.node])
        return results

    def stop(self, daemons: Sequence[Daemon]) -> None:
        self.require_consent(Consent.MODIFY, "Stopping a daemon")
        self._daemons.stop(daemons)

    def kill(self, daemons: Sequence[Daemon], name: str) -> None:
        self.require_consent(Consent.MODIFY, "Stopping a daemon")
        self._daemons.kill(daemons, name)

    def signal(self, daemons: Sequence[Daemon], name: str) -> None:
        self.require_consent(Consent.MODIFY, "Signalling a daemon")
        self._daemons.signal(daemons, name)

    def require_arguments(self, daemons: Sequence[Daemon], arguments: Sequence[str]) -> None:
        self._daemons.require_accepted(daemons, arguments)

    def absent_nodes(self) -> set[str]:
        unheard = self._site.silent_nodes() - {daemon.node for daemon in self._daemons.reached}
        return unheard | {daemon.node for daemon in self.unreachable}

    def exits(self) -> Sequence[Exit]:
        return list(self._daemons.watch.exits)

    def caller_of(self, host: Host) -> str:
        return output_of(host, 'echo "${SSH_CONNECTION%% *}"').strip()

    def stand_in_devices(self, paths: Sequence[str]) -> None:
        script = 'for d; do [ -c "$d" ] || echo "$d"; done'
        hosts = self._files.node_hosts()
        missing = side_by_side(lambda host: output_of(host, script, *paths).splitlines(), hosts)
        lacking = [host for host, absent in missing.items() if absent]
        if not lacking:
            return
        names = sorted({path for absent in missing.values() for path in absent})
        action = f"Standing in for {', '.join(names)}, which {lacking[0].name} lacks,"
        self.require_consent(Consent.MODIFY, action)
        if any(Path(name).parent != Path("/dev") for name in names):
            raise Unavailable(f"{action} is possible only directly in /dev.")
        self._devices += names
        self._provide_directory(lacking)
        side_by_side(self._link_devices, lacking)

    def state_directory(self, *, shared: bool) -> StateDirectory:
        site, spare = self._site, str(self._settings.temp_dir)
        if shared:
            return StateDirectory(site.config_host, site.config_host.admin, str(site.conf), spare)
        return StateDirectory(self._fleet.login, None, str(site.login_conf or site.conf), spare)

    def label(self, host: Host) -> str:
        # Each user has their own name for the login host, and "localhost" is another everywhere.
        if host is not self._fleet.login or isinstance(host, SwitchedHost):
            return host.name
        return self._site.login.names[0]

    def host_labelled(self, label: str) -> Host:
        hosts = (*self.config_hosts(), self._fleet.login)
        # A node that is down now is not among them.
        return next((h for h in hosts if self.label(h) == label), None) or self._fleet.named(label)

    def pin(self, pinned: bool, *, in_conflict: bool = False) -> None:
        self._manifest.pin(str(self._site.conf) if pinned else "", in_conflict)

    def has_conflict(self) -> bool:
        names = {str(self._site.conf), str(self._site.login_conf)}
        return any(run.in_conflict and run.pinned_by in names for run in self._manifest.others())

    def sweep(self, dry_run: bool = False, is_over: IsOver | None = None) -> list[str]:
        is_over = is_over or (lambda owner, pinned: owner.is_abandoned() and not pinned)
        lines = []
        for run in self._manifest.others():
            owner, is_ours = owner_of(run.directory.name), run.pinned_by == str(self._site.conf)
            if not (owner and is_over(owner, is_ours)) or (run.pinned_by and not is_ours):
                continue
            things = leftovers.describe(run, self._fleet)
            user = self._settings.test_user
            kept = [] if dry_run else leftovers.remove(run, self._fleet, self._daemons, user)
            lines += [f"{thing}, left by {owner}" for thing in things]
            if kept:
                lines[-1] += f" (kept, since {'; '.join(kept)})"
        return lines

    def close(self) -> None:
        with closing(self._fleet):
            if self._manifest.exists and not self._manifest.entries.pinned_by:
                self._remove_own_files()
                self._manifest.exists = False

    @cached_property
    def _config_hosts(self) -> Sequence[Host]:
        return self._files.find_config_hosts()

    def _recall_host(self, daemon: Daemon) -> str | None:
        seen = self._manifest.recall(daemon)
        return seen.host if seen else None

    def _make_shared_scratch(self) -> Path | None:
        shared = self.sharing().directory
        # Without consent there are no hooks, so only the test user needs to get there.
        if not shared or (
            self.consent >= Consent.MODIFY and not self._files.serves_daemons(shared)
        ):
            return None
        output_of(self.login, 'mkdir -m 1777 -- "$1"', shared / "scratch")
        return shared / "scratch"

    def _make_local_scratch(self) -> Path:
        few = len(self._site.nodes()) <= _FEW_NODES
        nodes = self._files.node_hosts() if few else []
        self._provide_directory([self._fleet.login, *self._handed_out, *nodes])
        return self._manifest.entries.directory

    def _provide_directory(self, hosts: Iterable[Host]) -> None:
        """A host that is out of reach is passed over. Whoever needs it will hear why."""
        if new := self._files.reachable(set(hosts) - self._with_directory):
            self._manifest.add_hosts(new)
            made = where_reachable(
                lambda h: self._manifest.create_directory(h, self.test_user), new
            )
            self._with_directory |= made.keys()

    def _link_devices(self, host: Host) -> None:
        self._provide_directory([host])
        directory = self._manifest.entries.directory
        output_of(host, LINK_DEVICES, directory, *self._devices, user=host.admin)

    def _remove_own_files(self) -> None:
        run = self._manifest.entries
        if self._scratch == run.directory:
            with suppress(AtfError):
                self._provide_directory(self._hosts_with_job_output())
        try:
            reasons = leftovers.remove(run, self._fleet, self._daemons, self._settings.test_user)
        except AtfError as error:
            reasons = [str(error)]
        if reasons:
            where = f"{run.directory} on {self.login.name}"
            _log.warning("%s is left for a later run to sweep: %s.", where, "; ".join(reasons))

    def _hosts_with_job_output(self) -> list[Host]:
        """Where Slurm made the directory, on a cluster too large for us to have done so."""
        if len(self._site.nodes()) <= _FEW_NODES:
            return []
        command = ["squeue", "--me", "-ah", "--states=all", "--Format=BatchHost:256,StdOut:1024"]
        lines = self.login.run(command, cwd="/").stdout.splitlines()
        nodes = {line.split()[0] for line in lines if str(self._manifest.entries.directory) in line}
        return [
            self._site.host_of(Daemon("slurmd", node)) for node in nodes & {*self._site.nodes()}
        ]
