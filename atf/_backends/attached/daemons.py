"""A site's daemons: finding their processes, and remembering how to bring them back."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence

from atf._backends.attached import processes
from atf._backends.attached.control import Method, Target, method_for
from atf._backends.attached.exits import ExitWatch
from atf._backends.attached.fleet import SwitchedHost, output_of
from atf._backends.attached.installation import Installation
from atf._backends.attached.manifest import FoundDaemon, RunManifest
from atf._backends.attached.processes import Launch, Running
from atf._backends.attached.site import Site
from atf._backends.base import Consent, Daemon
from atf._backends.settings.model import Attached, Control
from atf._errors import EnvironmentFailure
from atf._formats.config import ConfigFile
from atf._formats.config_places import spool_dir, state_dir
from atf._hosts.base import Host, HostUnreachable, Result
from atf._hosts.side_by_side import side_by_side

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class SiteDaemons:
    def __init__(self, settings: Attached, site: Site, manifest: RunManifest) -> None:
        self._settings = settings
        self._site = site
        self._manifest = manifest
        #: Those that were down before any run stopped them, and so may be left down.
        self._optional: set[Daemon] = set()
        self.watch = ExitWatch()
        self.unreachable: dict[Daemon, HostUnreachable] = {}
        #: Those whose hosts have answered at some time.
        self.reached: set[Daemon] = set()

    def pids(self, daemons: Sequence[Daemon]) -> dict[Daemon, list[int]]:
        """Surveys each host once. What a test might stop or crash is noted at first sight."""
        hosts = {daemon: self._site.host_of(daemon) for daemon in daemons}
        tables = side_by_side(_survey, hosts.values())
        found = {}
        for daemon, host in hosts.items():
            if not isinstance(table := tables[host], HostUnreachable):
                found[daemon] = [process for process in table if self._is(daemon, host, process)]
                self.unreachable.pop(daemon, None)
            elif daemon.node and host is not self._site.config_host:
                self.unreachable[daemon] = table
            else:
                raise table
        self.reached.update(found)
        self.watch.saw(found)
        if self._settings.consent >= Consent.MODIFY:
            self._manifest.add_found(
                {d: FoundDaemon(hosts[d].name, own[0].launch) for d, own in found.items() if own}
            )
        return {daemon: [process.pid for process in found.get(daemon, ())] for daemon in daemons}

    def start(
        self, daemons: Sequence[Daemon], config: ConfigFile, arguments: Sequence[str]
    ) -> Mapping[Daemon, Result]:
        self._optional.update(d for d in daemons if self._manifest.recall(d) is None)
        results = side_by_side(lambda d: self._method(d, config).start(arguments), daemons)
        self._manifest.mark([d for d, result in results.items() if result.ok], stopped=False)
        return results

    def require_accepted(self, daemons: Sequence[Daemon], arguments: Sequence[str]) -> None:
        """Raise ``Unavailable`` unless each can be started with these arguments."""
        self.pids(daemons)
        for daemon in daemons:
            self._method(daemon, None).require_accepted(arguments)

    def stop(self, daemons: Sequence[Daemon]) -> None:
        self._act(daemons, lambda method, pids: method.stop(pids), ending=True)

    def kill(self, daemons: Sequence[Daemon], name: str) -> None:
        self._act(daemons, lambda method, pids: method.kill(pids, name), ending=True)

    def signal(self, daemons: Sequence[Daemon], name: str) -> None:
        self._act(daemons, lambda method, pids: method.signal(pids, name), ending=False)

    def _act(
        self,
        daemons: Sequence[Daemon],
        action: Callable[[Method, list[int]], None],
        *,
        ending: bool,
    ) -> None:
        running = {daemon: pids for daemon, pids in self.pids(daemons).items() if pids}
        self._manifest.mark(running.keys() - self._optional, stopped=True)
        self.watch.dismiss(running if ending else ())
        side_by_side(lambda daemon: action(self._method(daemon, None), running[daemon]), running)

    def _method(self, daemon: Daemon, config: ConfigFile | None) -> Method:
        host, seen = self._site.host_of(daemon), self._manifest.recall(daemon)
        target = Target(
            daemon=daemon,
            host=host,
            settings=self._settings.daemons.get(daemon.program, Control()),
            launch=seen.launch if seen else self._default_launch(daemon, host, config),
            seen=seen is not None,
            pids=lambda: self.pids([daemon])[daemon],
            state_files=_state_files(daemon, config) if config else (),
        )
        return method_for(target)

    def _default_launch(self, daemon: Daemon, host: Host, config: ConfigFile | None) -> Launch:
        """For a daemon that no run has seen alive."""
        if isinstance(host, SwitchedHost) and not host.is_on():
            return Launch([daemon.program], {}, 0, "/", {}, foreground=True, is_main=True)
        there = Installation.examine(host)
        argv = [str(there.sbin_dir / daemon.program), *["-N", daemon.node] * bool(daemon.node)]
        environment = {"PATH": f"{there.bin_dir}:{_SYSTEM_PATH}"}
        if host.stat(self._site.conf):
            environment["SLURM_CONF"] = str(self._site.conf)
        elif daemon.node and config:
            server = config.get_all("SlurmctldHost")[0].partition("(")[0]
            argv.append(f"--conf-server={server}:{config.get('SlurmctldPort', '6817')}")
        key = "SlurmdUser" if daemon.node else "SlurmUser"
        uid = output_of(host, 'id -u -- "$1"', config.get(key, "root") if config else "root")
        return Launch(argv, environment, int(uid), "/", {}, foreground=False)

    def _is(self, daemon: Daemon, host: Host, process: Running) -> bool:
        if process.program != daemon.program or self._is_foreign(host, process):
            return False
        if not daemon.node:
            return daemon.program != "slurmd" or process.node is None
        if process.node:
            return process.node == daemon.node
        return self._site.is_default_node(daemon.node)

    def _is_foreign(self, host: Host, process: Running) -> bool:
        """Whether the daemon serves another cluster on the same host, as a developer may run."""
        site = self._site
        if process.configless or process.executable is None:
            return False
        ours = {str(path) for path in (site.conf, site.login_conf) if path}
        if process.conf:
            return process.conf not in ours and not self._same_file(host, process.conf, ours)
        if host is not site.login.host:
            return False
        if os.path.dirname(process.executable) != str(site.login.sbin_dir):
            return True
        default = str(site.login.default_conf)
        return bool(site.login.chosen_conf) and not self._same_file(host, default, ours)

    @staticmethod
    def _same_file(host: Host, path: str, others: set[str]) -> bool:
        script = 'for f; do if [ "$0" -ef "$f" ]; then exit 0; fi; done; exit 1'
        return path in others or host.run(["bash", "-c", script, path, *others], cwd="/").ok


def _survey(host: Host) -> list[Running] | HostUnreachable:
    if isinstance(host, SwitchedHost) and not host.is_on():
        return []
    try:
        return processes.survey(host)
    except EnvironmentFailure as error:
        if isinstance(host, SwitchedHost) and not host.is_on():
            return []  # It ended while we looked.
        if isinstance(error, HostUnreachable):
            return error
        raise


def _state_files(daemon: Daemon, config: ConfigFile) -> list[str]:
    if daemon.node:
        stems = [f"{spool_dir(config, daemon.node)}/cred_state"]
    else:  # Not node_state, without which dynamic nodes would be forgotten for good.
        stems = [f"{state_dir(config)}/{kind}_state" for kind in ("job", "resv", "trigger")]
    return [stem + suffix for stem in stems for suffix in ("", ".old")]
