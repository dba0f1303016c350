"""Starting and stopping a daemon in the way that its site does."""

from __future__ import annotations

import json
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from atf._backends.attached.fleet import SwitchedHost, output_of
from atf._backends.attached.processes import ADDED_ARGUMENTS, Launch
from atf._backends.base import Daemon
from atf._backends.settings.model import Control
from atf._clock import Clock
from atf._errors import DaemonError, EnvironmentFailure, Unavailable
from atf._hosts.base import Host, Result
from atf._hosts.shell_host import quote
from atf._wait import polls

#: Real seconds for a command that starts or stops a daemon. systemd allows a unit 90.
_TIMEOUT = 120
_CLEAN_START = frozenset({"-c", "-i"})

_BECOME = """
become=()
if [ "$(id -u)" != {uid} ]; then
    become=(setpriv --reuid={uid} --regid="$(id -g {uid})" --init-groups)
fi
"""
# Returns once the process has become the daemon, or has ended, so that it is never overlooked.
_IN_BACKGROUND = """
setsid {command} </dev/null >/dev/null 2>&1 &
while read -r _ name state _ </proc/$!/stat && [[ $name != '(slurm'* && $state != Z ]]; do :; done
"""
# A process may have ended in the meantime, but one that is not ours to signal is an error.
_SIGNAL = 'for p; do kill -s "$0" "$p" || [ ! -d "/proc/$p" ] || exit; done'
# Overrides the unit that is the first argument with the input, for as long as the script runs.
_OVERRIDE = """
set -e
unit=$(systemctl show --property=Id --value -- "$1"); shift
folder=/run/systemd/system/$unit.d
trap 'rm -f -- "$folder/zz-atf.conf"; rmdir -- "$folder" || :; systemctl daemon-reload' EXIT
mkdir -p -- "$folder"
cat >"$folder/zz-atf.conf"
systemctl daemon-reload
"""


@dataclass(frozen=True)
class Target:
    """A daemon, and all that is known about running it."""

    daemon: Daemon
    host: Host
    settings: Control
    #: How it ran before, or else how it would be run by default.
    launch: Launch
    seen: bool
    pids: Callable[[], list[int]]
    #: The files that it recovers its jobs and the like from.
    state_files: Sequence[str] = ()


class Method(ABC):
    """One way to control a daemon. ``stop`` need not wait for the end."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._host = target.host

    @abstractmethod
    def start(self, arguments: Sequence[str]) -> Result:
        """Return when the daemon's process exists, or the attempt has failed."""

    def require_accepted(self, arguments: Sequence[str]) -> None:  # noqa: B027 (most take any)
        """Raise ``Unavailable`` unless ``start`` can pass these on."""

    def stop(self, pids: Sequence[int]) -> None:
        self.signal(pids, "TERM")

    def kill(self, pids: Sequence[int], name: str) -> None:
        """Stop the daemon by a signal, after which nothing must start it again."""
        self.signal(pids, name)

    def signal(self, pids: Sequence[int], name: str) -> None:
        result = self._as_admin(["bash", "-c", _SIGNAL, name, *map(str, pids)])
        if result.exit_code == 1:
            raise EnvironmentFailure(
                f"Cannot signal {self._target.daemon} on {self._host.name}: {result.stderr.strip()}"
            )

    def _as_admin(self, command: Sequence[str], input: str | None = None) -> Result:
        data = None if input is None else input.encode(errors="surrogateescape")
        return self._host.run(command, user=self._host.admin, cwd="/", input=data, timeout=_TIMEOUT)

    def _require(self, result: Result) -> None:
        if not result.ok:
            raise DaemonError(f"Cannot stop {self._target.daemon} on {self._host.name}. {result}")

    def _await_process(self, result: Result, hopeless: Callable[[], bool] = bool) -> Result:
        for _ in polls(Clock(), _TIMEOUT / 2 if result.ok else 0):
            if self._target.pids() or hopeless():
                break
        return result


class Direct(Method):
    """Runs the program again as it ran: same user, arguments, environment and limits."""

    def start(self, arguments: Sequence[str]) -> Result:
        launch = self._target.launch
        variables = {**launch.environment, ADDED_ARGUMENTS: str(len(arguments))}
        # A container's root may not read another user's environment. Then ours has to do.
        fresh = ["-i"] if launch.environment else []
        words = ["env", *fresh, *map("=".join, variables.items()), *launch.argv, *arguments]
        command = '"${become[@]}" ' + " ".join(map(quote, words))
        lines = [f"cd -- {quote(launch.directory)} 2>/dev/null", _BECOME.format(uid=launch.uid)]
        for option, (soft, hard) in launch.limits.items():
            lines.append(f"{{ ulimit {option} {hard}; ulimit -S {option} {soft}; }} 2>/dev/null")
        if launch.foreground or "-D" in arguments:
            lines += [_IN_BACKGROUND.format(command=command), "exit 0"]
        else:
            lines.append(f"exec {command} </dev/null")
        # On stdin, so that no secret in the environment shows in a message.
        result = self._as_admin(["bash"], input="\n".join(lines))
        return replace(result, command=shlex.join([*launch.argv, *arguments]))


class Systemd(Method):
    @property
    def _unit(self) -> str:
        target = self._target
        return target.settings.unit or target.launch.unit or target.daemon.program

    def start(self, arguments: Sequence[str]) -> Result:
        # Tests restart a daemon more often than a unit's start limit allows.
        self._as_admin(["systemctl", "reset-failed", "--", self._unit])
        if arguments:
            result = self._start_overridden(arguments)
        else:
            result = self._as_admin(["systemctl", "start", "--", self._unit])
        if not result.ok:  # Or a unit with Restart= would go on trying, behind our back.
            self._as_admin(["systemctl", "stop", "--", self._unit])
        return self._await_process(result)

    def _start_overridden(self, arguments: Sequence[str]) -> Result:
        """systemctl passes no arguments on."""
        self.require_accepted(arguments)
        line = " ".join(map(_unit_word, [*self._target.launch.argv, *arguments]))
        override = (
            f"[Service]\nEnvironment={ADDED_ARGUMENTS}={len(arguments)}\n"
            f"ExecStart=\nExecStart={line}\n"
        )
        script = f'{_OVERRIDE}systemctl start -- "$unit"'
        result = self._as_admin(["bash", "-c", script, "bash", self._unit], override)
        return replace(result, command=f"systemctl start {self._unit}")

    def require_accepted(self, arguments: Sequence[str]) -> None:
        if not self._target.seen:
            raise Unavailable(f"Cannot add arguments to {self._unit}, which was not seen running.")

    def stop(self, pids: Sequence[int]) -> None:
        self._require(self._as_admin(["systemctl", "stop", "--no-block", "--", self._unit]))

    def kill(self, pids: Sequence[int], name: str) -> None:
        policy = self._as_admin(["systemctl", "show", "--property=Restart", "--", self._unit])
        if not policy.ok or policy.stdout.strip() == "Restart=no":
            self.signal(pids, name)
            return
        # Stopping the unit is enough to keep it down, but may come after the first restart.
        script = f'{_OVERRIDE}{_SIGNAL}; systemctl stop --no-block -- "$unit"'
        command = ["bash", "-c", script, name, self._unit, *map(str, pids)]
        result = self._as_admin(command, "[Service]\nRestart=no\n")
        self._require(replace(result, command=f"systemctl stop {self._unit}"))


class WithContainer(Method):
    """The daemon is what its container runs, so one ends and starts with the other."""

    _host: SwitchedHost

    def require_accepted(self, arguments: Sequence[str]) -> None:
        if not _CLEAN_START.issuperset(arguments):
            raise Unavailable(
                f"{self._target.daemon} starts with container {self._host.name}, "
                f"which cannot be given the arguments {shlex.join(arguments)}."
            )

    def start(self, arguments: Sequence[str]) -> Result:
        self.require_accepted(arguments)
        self._host.switch_off()  # It may be on its way out.
        # Slurm takes an empty state file for none, and a stopped container cannot lose a file.
        for path in filter(self._host.stat, self._target.state_files if "-c" in arguments else ()):
            self._host.write(path, b"")
        result = self._await_process(self._host.switch_on(), lambda: not self._host.is_on())
        if result.ok and not self._target.pids():
            return replace(result, exit_code=1, stderr_bytes=self._host.last_words().encode())
        return result

    def stop(self, pids: Sequence[int]) -> None:
        if 1 not in pids:  # The script above the daemon may not pass a signal on.
            self.signal(pids, "TERM")
        self._host.switch_off()

    def signal(self, pids: Sequence[int], name: str) -> None:
        if 1 in pids:
            self._host.signal_first_process(name)
        else:
            with suppress(EnvironmentFailure):  # The container may end before it answers.
                super().signal(pids, name)


class SiteCommands(Method):
    """The site's own commands, and ``fallback`` for what they leave out."""

    def __init__(self, target: Target, fallback: Method) -> None:
        super().__init__(target)
        self._fallback = fallback

    def require_accepted(self, arguments: Sequence[str]) -> None:
        if (text := self._target.settings.start) is None:
            self._fallback.require_accepted(arguments)
        elif arguments and not re.search(r"\$\{?[@*]", text):
            raise Unavailable(
                f"The `start` command for {self._target.daemon.program} in atf.yaml cannot pass "
                f'on {shlex.join(arguments)}. Put "$@" where arguments go.'
            )

    def start(self, arguments: Sequence[str]) -> Result:
        if (text := self._target.settings.start) is None:
            return self._fallback.start(arguments)
        self.require_accepted(arguments)
        return self._await_process(self._run(text, arguments))

    def stop(self, pids: Sequence[int]) -> None:
        if (text := self._target.settings.stop) is None:
            self._fallback.stop(pids)
        else:
            self._require(self._run(text, ()))

    def kill(self, pids: Sequence[int], name: str) -> None:
        self._fallback.kill(pids, name)

    def signal(self, pids: Sequence[int], name: str) -> None:
        self._fallback.signal(pids, name)

    def _run(self, text: str, arguments: Sequence[str]) -> Result:
        daemon = self._target.daemon
        variables = [f"ATF_NODE={daemon.node}", f"{ADDED_ARGUMENTS}={len(arguments)}"]
        result = self._as_admin(["env", *variables, "bash", "-c", text, daemon.program, *arguments])
        return replace(result, command=text)


def method_for(target: Target) -> Method:
    """The way that atf.yaml states, or else the one by which the daemon was found to run."""
    mode = target.settings.control if target.settings.control != "auto" else _detect(target)
    method = {"direct": Direct, "systemd": Systemd, "container": WithContainer}[mode](target)  # type: ignore[abstract]
    return SiteCommands(target, method) if target.settings.start or target.settings.stop else method


def _detect(target: Target) -> str:
    host = target.host
    if target.launch.unit:
        return "systemd"
    if isinstance(host, SwitchedHost) and (target.launch.is_main or not host.is_on()):
        return "container"
    if target.seen:
        return "direct"
    script = 'if [ -d /run/systemd/system ] && systemctl -q is-enabled -- "$1"; then echo yes; fi'
    return "systemd" if output_of(host, script, target.daemon.program) else "direct"


def _unit_word(word: str) -> str:
    return json.dumps(word, ensure_ascii=False).replace("%", "%%").replace("$", "$$")
